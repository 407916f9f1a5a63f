import os
import sys
from itertools import chain
from typing import Any, BinaryIO

import click

from bus_core import wire
from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import note, print_json
from bus_core.client.blocking import Client
from bus_core.client.drafts import TEXT, make_draft
from bus_core.errors import BusError
from bus_core.transfer.lines import is_json, line_records, read_blocks
from bus_core.transfer.records import cause_of, sparing
from bus_core.units import counted


def _content_type(payload: bytes) -> str:
    try:
        payload.decode()
    except UnicodeDecodeError:
        return wire.BYTES
    return wire.JSON if payload.lstrip()[:1] in (b"{", b"[") and is_json(payload) else TEXT


def _publish_lines(
    bus: Client,
    topic: str,
    key: str | None,
    tags: dict[str, str],
    event_time: str | None,
    content_type: str | None,
) -> int:
    """Each batch is what came while the one before was on its way, so no line lingers."""
    count = 0
    runs = line_records(read_blocks(sys.stdin.buffer, sys.stdin.buffer, patience=0))
    for records in sparing(runs, chain([key or ""], *tags.items())):
        drafts = [
            make_draft(
                topic, line, key, None, tags, event_time, content_type or _content_type(line)
            )
            for line in records.values
        ]
        try:
            count += bus.publish_batch(drafts).count
        except BusError as error:
            if error.position:
                count += bus.publish_batch(drafts[: error.position]).count
            line = records.places[error.position or 0]
            raise BusError(
                f"Stopped at line {line}, after {counted(count)}: {cause_of(error)}"
            ) from None
    return count


@click.command()
@click.argument("topic", shell_complete=options.complete_topic)
@click.argument("text", required=False)
@click.option(
    "--file", type=click.File("rb"), help="Publish this whole file (or -) as one message."
)
@click.option("--key", help="Groups messages for ordering.")
@click.option("--id", help="A repeat of this id on the topic, soon after, stores nothing.")
@options.tag_option("A tag. Repeats.")
@click.option("--event-time", metavar="TIME", help="RFC 3339, or nanoseconds since 1970.")
@click.option("--content-type", help="[default: JSON for an object or array, or else text]")
@click.option(
    "--expect-topic-seq",
    type=click.IntRange(0),
    metavar="N",
    help="Publish only if N is the topic's latest topic_seq.",
)
@options.json_option
@with_client
def publish(
    bus: Client,
    topic: str,
    text: str | None,
    file: BinaryIO | None,
    id: str | None,
    expect_topic_seq: int | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Publish TEXT, or each line of standard input.

    It exits with 0 only when everything is on disk. Blank lines are left out.

    \b
    bus publish orders.created '{"id": 7}' --key 7 --tag region:eu
    tail -f app.log | bus publish app
    bus publish images --file logo.png --content-type image/png
    """
    if file and text is not None:
        raise click.UsageError("Give TEXT or --file, not both.")
    if text is not None or file:
        payload = file.read() if file else os.fsencode(text or "")
        fields["content_type"] = fields["content_type"] or _content_type(payload)
        stored = bus.publish(topic, payload, id=id, expect_topic_seq=expect_topic_seq, **fields)
        if as_json:
            print_json(stored)
        elif stored.duplicate:
            note(f"Nothing was stored: seq {stored.seq} has the same id.")
        elif sys.stderr.isatty():
            note(f"Published as seq {stored.seq}.")
        return
    if id is not None or expect_topic_seq is not None:
        raise click.UsageError("--id and --expect-topic-seq are for one message: TEXT or --file.")
    if sys.stdin.isatty():
        note("Each line that you type is a message. Ctrl-D ends.")
    count = _publish_lines(bus, topic, **fields)
    if as_json:
        print_json({"count": count})
    elif sys.stderr.isatty():
        note(f"Published {counted(count)}.")
