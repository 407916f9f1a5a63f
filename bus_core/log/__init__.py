"""The log: one durable order of messages, from the journal to DuckDB files."""
