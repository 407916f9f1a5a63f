"""The PySpark data source and the rollups."""
