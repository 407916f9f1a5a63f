"""The person or the program at the other end of a command."""

import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from bus_core.cli.output import safe
from bus_core.units import counted


def confirm(question: str) -> None:
    """Exits unless the answer is yes."""
    try:
        agreed = click.confirm(safe(question), err=True)
    except click.Abort:
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise click.ClickException("Nothing was changed. Pass --yes to go ahead without asking.")


def leave_with_reader(leave: Callable[[], object] = sys.exit) -> None:
    """Exits when the pipe's reader does, so that `| head` does not wait for one more message."""

    def watch() -> None:
        poller = select.poll()
        poller.register(sys.stdout, 0)
        if poller.poll()[0][1] & (select.POLLERR | select.POLLHUP):
            signal.pthread_kill(main_thread, signal.SIGUSR1)

    main_thread = threading.get_ident()
    signal.signal(signal.SIGUSR1, lambda *_: leave())
    threading.Thread(target=watch, daemon=True).start()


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
