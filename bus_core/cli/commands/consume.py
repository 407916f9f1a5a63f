import errno
import math
import os
import shutil
import signal
import subprocess
import sys
from typing import Any

import click

from bus_core import codec
from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.messages import print_messages, warn_of_gap
from bus_core.cli.output import drop_output, note
from bus_core.cli.terminal import leave_with_reader
from bus_core.client.batch import Batch, Delivery
from bus_core.client.blocking import Client
from bus_core.units import Duration


def _environment(message: Delivery[Any]) -> dict[bytes, bytes]:
    """A message's text reaches the command as variables and input, and never as arguments."""
    fields = {
        "TOPIC": message.topic,
        "SEQ": message.seq,
        "KEY": message.key,
        "ID": message.id,
        "TAGS": codec.to_json(message.tags).decode(),
        "CONTENT_TYPE": message.content_type,
        "ATTEMPT": message.attempt,
    }
    return dict(os.environb) | {
        f"BUS_{name}".encode(): str(value or "").replace("\0", "\\x00").encode()
        for name, value in fields.items()
    }


def _handle(command: tuple[str, ...], message: Delivery[Any]) -> None:
    try:
        status = subprocess.run(
            command, input=message.payload, env=_environment(message)
        ).returncode
    except OSError as error:
        if error.errno != errno.E2BIG:  # No fault of the message, which an exit releases.
            sys.exit(f"Error: Cannot run {command[0]}: {error.strerror}.")
        reason = "its tags are too large for a command's environment"
    else:
        if not status:
            return
        ending = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
        reason = f"{command[0]} {ending}"
    message.nack(reason)
    note(f"Seq {message.seq} failed on attempt {message.attempt}: {reason}.")


def _print(batch: Batch[Any], as_json: bool) -> None:
    try:
        print_messages(list(batch), as_json)
    except OSError as error:
        # An exit releases the batch, where an exception would count an attempt against it.
        drop_output()
        sys.exit(0 if error.errno == errno.EPIPE else f"Error: Cannot write: {error.strerror}.")


class _Stop:
    """SIGTERM ends a wait at once, but lets what has been received be finished and acked."""

    def __init__(self) -> None:
        self.asked = self.busy = False
        signal.signal(signal.SIGTERM, self.ask)

    def ask(self, *_: object) -> None:
        self.asked = True
        if not self.busy:
            sys.exit(0)


@click.command()
@options.name_argument
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@options.consumer_option
@options.limit_option
@click.option(
    "--timeout", type=Duration.parse, metavar="TIME", help="Stop when none has come for this long."
)
@click.option("--no-follow", is_flag=True, help="Stop as soon as none is ready.")
@options.json_option
@with_client
def consume(
    bus: Client,
    name: str,
    command: tuple[str, ...],
    consumer: str | None,
    limit: int | None,
    timeout: float | None,
    no_follow: bool,
    as_json: bool,
) -> None:
    """Print a subscription's messages, or run a command on each.

    A message is acked when it has been printed, or when COMMAND exits with 0. Any other status
    nacks it. COMMAND gets the payload on standard input, and BUS_TOPIC, BUS_SEQ, BUS_KEY, BUS_ID,
    BUS_TAGS, BUS_CONTENT_TYPE and BUS_ATTEMPT.

    \b
    bus consume billing --limit 10
    bus consume billing -- ./charge.py
    bus consume mail --timeout 30s -- sh -c 'mail -s "$BUS_TOPIC" root'
    """
    if command and not shutil.which(command[0]):
        raise click.UsageError(f"{command[0]!r} is not a program that can be run.")
    subscription, stop = bus.subscription(name, consumer), _Stop()
    if not command:
        leave_with_reader(stop.ask)
    left = math.inf if limit is None else limit
    while left and not stop.asked:
        # A command takes one at a time, so that other consumers can have the rest.
        most = 1 if command else int(min(left, 1000))
        with subscription.receive(0 if no_follow else timeout, limit=most) as batch:
            stop.busy = True
            if batch.gap:
                warn_of_gap()
            elif not batch:
                return
            if command:
                for message in batch:
                    _handle(command, message)
            else:
                _print(batch, as_json)
        stop.busy = False
        left -= len(batch)
