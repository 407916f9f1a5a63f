"""One module per command, named as the command is, with a Click command of that name."""
