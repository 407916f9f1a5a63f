"""The person or the program at the other end of a command."""

import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import click

from bus_core.cli.output import counted, note, safe, write
from bus_core.message import Message
from bus_core.times import format_time
from bus_core.units import format_size


def confirm(question: str) -> None:
    """Exits unless the answer is yes."""
    try:
        agreed = click.confirm(safe(question), err=True)
    except click.Abort:
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise click.ClickException("Nothing was changed. Pass --yes to go ahead without asking.")


def leave_with_reader() -> None:
    """Exits when the pipe's reader does, so that `| head` does not wait for one more message."""

    def watch() -> None:
        poller = select.poll()
        poller.register(sys.stdout, 0)
        if poller.poll()[0][1] & (select.POLLERR | select.POLLHUP):
            signal.pthread_kill(main_thread, signal.SIGUSR1)

    main_thread = threading.get_ident()
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    threading.Thread(target=watch, daemon=True).start()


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


def show_messages(messages: Iterable[Message]) -> None:
    """One line each, for a person."""
    text = "".join(map(_line, messages))
    write((click.unstyle(text) if os.environ.get("NO_COLOR") else text).encode())


@contextmanager
def progress(total: int | None, *, shown: bool = True) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal's standard error. Give it the work done, and the messages so far."""
    if not (shown and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from rich.console import Console  # noqa: PLC0415
    from rich.progress import Progress  # noqa: PLC0415

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, count: bar.update(task, completed=done, description=counted(count))
