from typing import Any

import click

from bus_core import codec
from bus_core.cli import dead_letters, options
from bus_core.cli.connection import url_option, with_client
from bus_core.cli.messages import print_messages
from bus_core.cli.output import note, print_fields, print_json, print_table
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client
from bus_core.units import counted, format_duration

_settings_options = options.together(
    options.name_argument,
    options.patterns_argument,
    options.tag_option(),
    click.option("--mode", type=click.Choice(["shared", "key_shared", "multicast"])),
    click.option("--ack-timeout", metavar="TIME", help="How long a lease lasts, like 30s."),
    click.option("--max-attempts", type=int, metavar="N", help="Tries before a message is dead."),
    click.option("--backoff", metavar="TIME", help="The first pause before a retry. It doubles."),
    click.option("--max-backoff", metavar="TIME", help="The longest pause before a retry."),
    click.option("--max-in-flight", type=int, metavar="N", help="The most leases at once."),
    click.option(
        "--dead-holds-key/--dead-frees-key",
        default=None,
        help="key_shared: whether a dead letter holds up its key.",
    ),
    click.option("--forget-after", metavar="TIME", help="multicast: forget an absent consumer."),
)


def _configure(bus: Client, name: str, patterns: tuple[str, ...], settings: dict[str, Any]) -> None:
    given = {setting: value for setting, value in settings.items() if value not in (None, {})}
    info = bus.subscription(name).configure(patterns or None, **given)
    state = "is paused" if info.paused else f"takes {', '.join(info.topics)}"
    note(f"{name} {state}, with {counted(info.lag)} to go.")


def _change(bus: Client, name: str, patterns: tuple[str, ...] = (), **settings: Any) -> None:
    bus.subscription(name).info()  # A mistyped name must not make a subscription.
    _configure(bus, name, patterns, settings)


@click.group(
    invoke_without_command=True,
    commands=[dead_letters.dead, dead_letters.redrive, dead_letters.discard],
)
@options.json_option
@url_option
@click.pass_context
def subscriptions(ctx: click.Context, /, **given: Any) -> None:
    """List subscriptions, or manage one.

    \b
    bus subscriptions
    bus subscriptions create billing 'orders.*' --mode key_shared
    bus subscriptions dead billing
    """
    if ctx.invoked_subcommand:
        ctx.default_map = {ctx.invoked_subcommand: given}
    else:
        ctx.invoke(list_, **given)


@subscriptions.command("list")
@options.json_option
@with_client
def list_(bus: Client, as_json: bool) -> None:
    """List subscriptions, with how far behind each is.

    \b
    bus subscriptions list --json
    """
    found = bus.subscriptions()
    if as_json:
        print_json({"subscriptions": found})
        return
    print_table(
        ("NAME", "MODE", "LAG", "BEHIND", "IN FLIGHT", "DEAD", "MISSED", "CONSUMERS", "TOPICS"),
        (
            (
                s.name,
                f"{s.mode}, paused" if s.paused else s.mode,
                s.lag,
                format_duration(s.lag_seconds),
                *(s.in_flight, s.dead, s.missed, len(s.consumers)),
                " ".join(s.topics),
            )
            for s in found
        ),
        right=["BEHIND"],
    )
    for s in found:
        if s.damage:
            note(f"{s.name} is held up, and may be further behind. {s.damage}")


@subscriptions.command()
@options.name_argument
@options.json_option
@with_client
def show(bus: Client, name: str, as_json: bool) -> None:
    """Show a subscription's settings and consumers.

    \b
    bus subscriptions show billing
    """
    info = bus.subscription(name).info()
    if as_json:
        print_json(info)
        return
    fields = codec.to_builtins(info)
    del fields["consumers"]
    print_fields(
        (field, value if isinstance(value, str) else codec.to_json(value).decode())
        for field, value in ({"name": name} | fields).items()
    )
    if info.consumers:
        click.echo()
        print_table(
            ("CONSUMER", "IN FLIGHT", "IDLE", "LAG"),
            ((c.name, c.in_flight, format_duration(c.idle_seconds), c.lag) for c in info.consumers),
            right=["IDLE"],
        )


@subscriptions.command()
@_settings_options
@options.from_option
@with_client
def create(bus: Client, name: str, patterns: tuple[str, ...], **settings: Any) -> None:
    """Create a subscription.

    If it exists, it takes the given settings and keeps its position.

    \b
    bus subscriptions create billing 'orders.*' --mode key_shared
    bus subscriptions create alerts --tag level:error --from now --max-attempts 5
    """
    _configure(bus, name, patterns, settings)


@subscriptions.command()
@_settings_options
@with_client
def update(bus: Client, name: str, patterns: tuple[str, ...], **settings: Any) -> None:
    """Change the given settings of a subscription.

    \b
    bus subscriptions update billing --ack-timeout 2min
    """
    _change(bus, name, patterns, **settings)


@subscriptions.command()
@options.name_argument
@options.yes_option
@with_client
def delete(bus: Client, name: str, yes: bool) -> None:
    """Delete a subscription.

    \b
    bus subscriptions delete billing --yes
    """
    subscription = bus.subscription(name)
    if not yes:
        info = subscription.info()
        held = f"{counted(info.lag)} to go and {counted(info.dead, 'dead letter')}"
        confirm(f"Delete {name}, which has {held}?")
    subscription.delete()
    note(f"Deleted {name}.")


@subscriptions.command()
@options.name_argument
@with_client
def pause(bus: Client, name: str) -> None:
    """Stop delivering. Messages wait.

    \b
    bus subscriptions pause billing
    """
    _change(bus, name, paused=True)


@subscriptions.command()
@options.name_argument
@with_client
def resume(bus: Client, name: str) -> None:
    """Deliver again after a pause.

    \b
    bus subscriptions resume billing
    """
    _change(bus, name, paused=False)


@subscriptions.command()
@options.name_argument
@click.argument("place")
@options.consumer_option
@with_client
def seek(bus: Client, name: str, place: str, consumer: str | None) -> None:
    """Move a subscription's position.

    PLACE is any form that `bus tail --from` takes. `now` skips all there is, and `last:1` all but
    each topic's newest.

    \b
    bus subscriptions seek billing 2h
    bus subscriptions seek billing now
    """
    note(f"{name} has {counted(bus.subscription(name, consumer).seek(place).lag)} to go.")


@subscriptions.command()
@options.name_argument
@options.consumer_option
@click.option("--limit", "-n", type=click.IntRange(1), default=10, show_default=True, metavar="N")
@options.json_option
@with_client
def peek(bus: Client, name: str, consumer: str | None, limit: int, as_json: bool) -> None:
    """Print the next messages, without taking them.

    \b
    bus subscriptions peek billing --limit 3
    """
    print_messages(bus.subscription(name, consumer).peek(limit), as_json)
