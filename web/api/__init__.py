"""The HTTP API. Each module declares routes; a view parses, makes one call and formats."""
