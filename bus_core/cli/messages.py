"""Messages on standard output: a line each for a terminal, and NDJSON for anything else."""

import os
import sys
from collections.abc import Sequence

import click

from bus_core import wire
from bus_core.cli.output import note, safe, safe_json, write
from bus_core.message import Message
from bus_core.times import format_time
from bus_core.units import format_size


def warn_of_gap() -> None:
    note("Warning: some messages were removed before they could be read.")


def _line(message: Message) -> str:
    try:
        payload = safe(message.text.rstrip("\r\n"))
    except UnicodeDecodeError:
        payload = click.style(f"({format_size(message.size)} of binary data)", dim=True)
    labels = [f"key={message.key}"] if message.key is not None else []
    labels += [f"{name}:{value}" for name, value in message.tags.items()]
    parts = (
        click.style(f"{format_time(message.receive_ns)[:23]}Z {message.seq}", dim=True),
        click.style(safe(message.topic), fg="cyan"),
        *(click.style(safe(label), fg="yellow") for label in labels),
        payload,
    )
    return " ".join(parts) + "\n"


def _ndjson(messages: Sequence[Message]) -> bytes:
    import pyarrow as pa  # noqa: PLC0415

    from bus_core.schema import MESSAGES  # noqa: PLC0415
    from bus_core.wire.encode import encode_page  # noqa: PLC0415

    schema = MESSAGES
    if hasattr(messages[0], "attempt"):
        schema = schema.append(pa.field("attempt", pa.int64()))
    columns = [[getattr(message, name) for message in messages] for name in schema.names]
    return encode_page(pa.record_batch(columns, schema=schema), wire.NDJSON, None, gap=False)


def wants_json(as_json: bool) -> bool:
    return as_json or not sys.stdout.isatty()


def print_messages(messages: Sequence[Message], as_json: bool) -> None:
    if not messages:
        return
    if wants_json(as_json):
        write(safe_json(_ndjson(messages)))
    else:
        text = "".join(map(_line, messages))
        write((click.unstyle(text) if os.environ.get("NO_COLOR") else text).encode())
