"""The Python client. It loads neither DuckDB nor gevent, and PyArrow only to read."""
