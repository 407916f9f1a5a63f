import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import print_json, print_table
from bus_core.client.blocking import Client
from bus_core.units import format_size


@click.command()
@options.patterns_argument
@options.json_option
@with_client
def topics(bus: Client, patterns: tuple[str, ...], as_json: bool) -> None:
    """List topics, with what each holds.

    \b
    bus topics
    bus topics 'orders.*' --json
    bus topics '!*'
    """
    found = []
    after: str | None = ""
    while after is not None:
        page = bus.topics(patterns or "*", after=after, limit=10_000)
        found += page.topics
        after = page.next
    if as_json:
        print_json({"topics": found})
        return
    print_table(
        ("TOPIC", "STORE", "MESSAGES", "SIZE", "LAST RECEIVED"),
        (
            (t.topic, t.store, t.count, format_size(t.bytes), f"{str(t.last_receive_time)[:19]}Z")
            for t in found
        ),
        right=["SIZE"],
    )
