"""Options and arguments that several commands take."""

from collections.abc import Callable, Iterable
from datetime import date, datetime
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from bus_core.client.blocking import Client, connect
from bus_core.errors import BusError

F = TypeVar("F", bound=Callable[..., Any])
Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which the help shows in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _completer(names: Callable[[Client, str], Iterable[str]]) -> Completer:
    """Completes from the server. A shell must neither wait nor be shown an error."""

    def complete(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
        try:
            with connect(ctx.params.get("url"), timeout=1, retry_for=0) as bus:
                found = list(names(bus, start))
        except BusError:
            return []
        return [name for name in found if name.startswith(start) and name.isprintable()]

    return complete


complete_topic = _completer(lambda bus, start: (t.topic for t in bus.topics(f"{start}*").topics))
_complete_subscription = _completer(lambda bus, _: (each.name for each in bus.subscriptions()))


def _tags(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for pair in pairs:
        name, colon, value = pair.partition(":")
        if not colon:
            raise click.BadParameter(f"{pair!r} has no value; write it as name:value.")
        if tags.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given twice; each name takes one value.")
    return tags


def tag_option(
    help: str = "Only messages with this tag. Repeats; all must match.",
) -> Callable[[F], F]:
    return click.option(
        "--tag", "tags", multiple=True, metavar="NAME:VALUE", callback=_tags, help=help
    )


def _day(_: click.Context, __: click.Parameter, given: datetime | None) -> date | None:
    return given.date() if given else None


day_option = partial(click.option, type=click.DateTime(["%Y-%m-%d"]), metavar="DAY", callback=_day)
patterns_argument = click.argument(
    "patterns", nargs=-1, metavar="[PATTERN]...", shell_complete=complete_topic
)
topic_option = click.option(
    "--topic", "topics", multiple=True, metavar="PATTERN", help="The same as PATTERN."
)
name_argument = click.argument("name", shell_complete=_complete_subscription)
consumer_option = click.option(
    "--consumer", metavar="NAME", help="The consumer's name, which multicast needs."
)
key_option = click.option("--key", help="Only messages with this key.")
from_option = click.option(
    "--from",
    "start",
    default="earliest",
    show_default=True,
    metavar="PLACE",
    help="earliest, now, a time, an age like 15min, seq:N, topic_seq:N, last:N or a cursor.",
)
until_option = click.option("--until", metavar="PLACE", help="Stop before this time, age or seq:N.")
limit_option = click.option(
    "--limit", "-n", type=click.IntRange(0), metavar="N", help="Stop after N messages."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only count what would go.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The settings file.  [default: bus.toml, if there is one]",
)
