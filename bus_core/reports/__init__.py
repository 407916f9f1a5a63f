"""Reports: what rollups make of each day, kept as Parquet."""
