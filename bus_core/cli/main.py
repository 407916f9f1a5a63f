"""The `bus` command. It imports only the command that is run, so that it starts quickly."""

import importlib
import os
import pkgutil
import signal
from functools import partial
from typing import Any

import click

from bus_core.cli import commands
from bus_core.cli.output import drop_output, safe
from bus_core.errors import BusError
from bus_core.no_pandas import keep_pandas_out

_ARROW_ALONE = ("consume", "export", "import", "subscriptions", "tail")
_WRITE_A_STORE = ("backup", "rebuild", "restore", "serve", "token", "up")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                loaded = importlib.import_module(f"{commands.__name__}.{module.name}")
                command: click.Command = getattr(loaded, module.name)
                return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BusError as error:
            # An error may quote a topic or a record.
            raise click.ClickException("\n".join(map(safe, error.detail.split("\n")))) from None
        except BrokenPipeError:
            drop_output()
            ctx.exit(0)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except UnicodeEncodeError as error:
            raise click.ClickException(
                f"{error.object!a} cannot be written as {error.encoding}."
            ) from None
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(safe(f"{where}{error.strerror or error}.")) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="bus-core")
@click.pass_context
def main(ctx: click.Context) -> None:
    """An event log for one machine: publish and long-poll over HTTP, query with SQL.

    \b
    bus up
    bus publish orders.created '{"id": 7}'
    bus tail 'orders.*'
    """
    if ctx.invoked_subcommand in _WRITE_A_STORE:
        ctx.call_on_close(partial(os.umask, os.umask(0o077)))
    if ctx.invoked_subcommand in _ARROW_ALONE:
        ctx.call_on_close(keep_pandas_out())
