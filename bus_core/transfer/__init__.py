"""Messages from files and to files."""
