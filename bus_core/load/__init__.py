"""The load generator behind `bus bench`."""
