"""The servers that are compared: how each is started, spoken to and checked."""
