"""Airflow DAGs, and building blocks for your own."""
