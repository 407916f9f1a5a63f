"""The Flask app: the API, the admin UI, and how they are served."""
