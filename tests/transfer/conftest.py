from tests.cli.shell import open_shell, shared_server, shell

__all__ = ["open_shell", "shared_server", "shell"]
