"""The Airflow that `bus up` runs. Nothing here imports Airflow, so the server starts at once."""
