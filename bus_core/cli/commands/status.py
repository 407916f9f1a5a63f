import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import print_fields, print_json
from bus_core.client.blocking import Client
from bus_core.units import counted, format_duration, format_size


@click.command()
@options.json_option
@with_client
def status(bus: Client, as_json: bool) -> None:
    """Show what the bus holds, and what needs attention.

    \b
    bus status
    bus status --json | jq .notices
    """
    now = bus.status()
    if as_json:
        print_json(now)
        return
    day_left = format_duration(max(now.next_rotation - now.time, 0) / 1e9)
    # A token that may not read all topics is told nothing of these.
    root, *load = [
        ("Store root", f"{now.store_root}, {format_size(now.free_disk)} free"),
        ("In journal", f"{counted(now.unarchived)} not yet in a file"),
        ("Waiting", counted(now.waiters, "long-poll")),
    ]
    print_fields(
        [
            ("Server", f"{bus.url}, version {now.version}"),
            *([root] if now.store_root else ()),
            ("Day", f"{now.day} at {now.timezone}, ends in {day_left}"),
            ("Messages", f"{now.messages:,} ({format_size(now.bytes)}), last seq {now.last_seq}"),
            ("Topics", f"{now.topics:,}"),
            ("Files", f"{now.files:,} ({format_size(now.file_bytes)})"),
            *(load if now.store_root else ()),
            *(("Problem" if each.blocking else "Notice", each.detail) for each in now.notices),
        ]
    )
