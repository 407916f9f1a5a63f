"""Schemas, migrations, named statements and built-in rollups."""
