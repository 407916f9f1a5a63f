import gzip
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from bus_core import disk
from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.messages import warn_of_gap
from bus_core.cli.output import ACTIVE_IN_JSON, note, safe_json, write
from bus_core.cli.terminal import progress
from bus_core.client.blocking import Client
from bus_core.units import counted


@contextmanager
def _writer(path: Path) -> Iterator[Callable[[bytes], object]]:
    """A file appears only when it is whole, so a failed export leaves an earlier one as it was."""
    if str(path) == "-":
        yield write
        return
    with ExitStack() as stack:
        if path.exists() and not path.is_file():
            yield stack.enter_context(path.open("wb")).write
            return
        zipped, path = path.suffix.lower() == ".gz", path.resolve()
        draft = path.with_name(f"{path.name}.draft")
        stack.callback(draft.unlink, missing_ok=True)
        with gzip.open(draft, "wb", compresslevel=1) if zipped else draft.open("wb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file.write
        disk.replace(draft, path)


@click.command()
@options.patterns_argument
@options.topic_option
@options.from_option
@options.until_option
@options.tag_option()
@options.key_option
@options.limit_option
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="Write to this file, gzipped if its name ends in .gz.  [default: standard output]",
)
@with_client
def export(
    bus: Client, patterns: tuple[str, ...], topics: tuple[str, ...], output: Path, **read: Any
) -> None:
    """Write messages as NDJSON that imports again unchanged.

    It takes what the bus held when it began. Times are those at which messages were received.

    \b
    bus export 'orders.*' --from 7d -o orders.ndjson.gz
    bus export --tag region:eu | bus import - --envelopes --url http://localhost:42001
    """
    from bus_core.transfer.envelopes import export_lines  # noqa: PLC0415

    last_seq, count = bus.status().last_seq, 0
    pages = bus.pages(patterns + topics or "*", follow=False, on_gap=warn_of_gap, **read)
    to_file = str(output) != "-"
    with (
        _writer(output) as put,
        progress(last_seq, shown=to_file or not sys.stdout.isatty()) as show,
    ):
        for page in pages:
            if not page.rows:
                continue
            batch = page.arrow()
            seqs = batch["seq"].to_numpy()
            held = int(seqs.searchsorted(last_seq, "right"))
            put(safe_json(export_lines(batch[:held], ACTIVE_IN_JSON)))
            show(int(seqs[-1]), count := count + held)
            if held < page.rows:
                break
    if to_file:
        note(f"Exported {counted(count)} to {output}.")
