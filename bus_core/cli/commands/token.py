from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from bus_core.access import keyring
from bus_core.cli import options
from bus_core.cli.output import note, print_json, print_table
from bus_core.errors import NotFoundError
from bus_core.settings import load_settings
from bus_core.times import format_time


def _with_root(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--store-root", metavar="DIR", help="The bus's folder.  [default: bus-data]")
    @options.config_option
    @wraps(command)
    def run(store_root: str | None, config: Path | None, **given: Any) -> None:
        command(load_settings({"store_root": store_root}, config).root, **given)

    return run


@click.group()
def token() -> None:
    """Make, list and revoke tokens. Once there is one, every request needs one.

    These work on the store root, and take effect at once in a running server.

    \b
    bus token create me --allow admin
    bus token create shop --allow 'publish:orders.*' --allow 'read:stock.*'
    bus token revoke shop
    """


@token.command()
@click.argument("name")
@click.option(
    "--allow",
    multiple=True,
    required=True,
    metavar="ACTION[:PATTERN]",
    help="publish, read, consume, sql, erase, pipeline or admin, on all topics or those that "
    "match. Repeats.",
)
@_with_root
def create(root: Path, name: str, allow: tuple[str, ...]) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    existed, first = keyring.is_bus(root), not keyring.listed(root)
    click.echo(keyring.create(root, name, allow))
    if not existed:
        note(f"There was no bus in {root}, so a new one was made.")
    if first:
        note("From now on every request to this bus needs a token. Clients take it from BUS_TOKEN.")


@token.command("list")
@options.json_option
@_with_root
def list_(root: Path, as_json: bool) -> None:
    """Show the tokens' names and what they allow."""
    if not keyring.is_bus(root):
        raise NotFoundError(f"There is no bus in {root}. Name its folder with --store-root.")
    tokens = keyring.listed(root)
    if as_json:
        print_json({"tokens": tokens})
    else:
        rows = [
            (t.name, ", ".join(t.allow), f"{format_time(t.created_time)[:19]}Z") for t in tokens
        ]
        print_table(["NAME", "ALLOWS", "CREATED"], rows)


@token.command()
@click.argument("name")
@_with_root
def revoke(root: Path, name: str) -> None:
    """End a token, with its streams, waiting polls and logins."""
    keyring.revoke(root, name)
    if not keyring.listed(root):
        note(
            "That was the last token. On loopback and with no allowed_hosts, the bus now needs "
            "none; otherwise it refuses everyone until you make another."
        )
