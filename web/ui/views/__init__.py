"""The UI's pages. A view parses, makes one call and formats."""
