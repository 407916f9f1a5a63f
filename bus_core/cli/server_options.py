"""The options of the commands that run a server."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bus_core.cli import options
from bus_core.settings import load_settings

_server_options = options.together(
    click.option("--address", help="HOST:PORT to listen on.  [default: 127.0.0.1:42000]"),
    click.option("--store-root", help="The folder that holds all data.  [default: bus-data]"),
    click.option(
        "--store-pattern",
        multiple=True,
        metavar="NAME:REGEX",
        help="Keep the topics that REGEX matches in the store NAME, which may hold {topic} or "
        "{root}. Repeats; the first match wins.",
    ),
    click.option("--utc-offset", help="Where days begin, like +05:30.  [default: +00:00]"),
    click.option("--timezone", help="In place of an offset, a zone like Europe/Berlin."),
    click.option("--max-file-size", help="Seal a file at this size.  [default: 1GiB]"),
    click.option("--retention", help="How long to keep messages, like 30d.  [default: for ever]"),
    click.option("--max-waiters", help="How many long-polls may wait at once.  [default: 20000]"),
    options.config_option,
    click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"], False)),
)


def _stores(patterns: tuple[str, ...]) -> list[dict[str, Any]]:
    topics: dict[str, list[str]] = {}
    for pattern in patterns:
        name, colon, regex = pattern.partition(":")
        if not colon:
            raise click.BadParameter(
                f"{pattern!r} is not NAME:REGEX.", param_hint="--store-pattern"
            )
        topics.setdefault(name, []).append(f"re:{regex}")
    return [{"name": name, "topics": regexes} for name, regexes in topics.items()]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the server's options, and passes the command the Settings that they make."""

    @functools.wraps(command)
    def run(config: Path | None, store_pattern: tuple[str, ...], **flags: Any) -> None:
        command(load_settings(flags | {"stores": _stores(store_pattern)}, config))

    return _server_options(run)
