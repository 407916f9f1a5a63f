import codecs
from datetime import tzinfo
from pathlib import Path
from typing import Any

import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import note, print_json
from bus_core.cli.terminal import progress
from bus_core.client.blocking import Client
from bus_core.days import parse_offset, parse_timezone
from bus_core.transfer.options import FORMATS, Layout, Mapping, TimeStyle
from bus_core.units import counted


def _zone(text: str) -> tzinfo:
    return parse_offset(text) if text[:1] in "+-" else parse_timezone(text)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; write one like cp1252 or utf-16") from None
    return codecs.lookup(name).name


def _delimiter(text: str) -> str:
    if len(text := "\t" if text in ("tab", "\\t") else text) != 1 or text in '"\r\n':
        raise ValueError("write one character, or `tab`")
    return text


def _check(mapping: Mapping) -> None:
    if mapping.envelopes and (mapping.fields or mapping.tags):
        raise click.UsageError("With --envelopes each record has its own key, id, tags and time.")
    if not (mapping.envelopes or mapping.topic or mapping.topic_field):
        raise click.UsageError("Give --topic, --topic-field or, for an export, --envelopes.")


@click.command("import")
@click.argument(
    "file",
    default="-",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@click.option("--topic", shell_complete=options.complete_topic, help="The topic to publish to.")
@click.option("--envelopes", is_flag=True, help="Records are whole messages, as in an export.")
@click.option("--topic-field", metavar="FIELD", help="Gives the topic; --topic is the fallback.")
@click.option("--key-field", metavar="FIELD", help="Gives the key. user.id is a nested field.")
@click.option("--id-field", metavar="FIELD", help="Gives the id.")
@click.option(
    "--tag-field", "tag_fields", multiple=True, metavar="FIELD", help="Becomes a tag. Repeats."
)
@options.tag_option("A tag for every message. Repeats.")
@click.option("--time-field", metavar="FIELD", help="Gives the event time.")
@click.option("--timezone", type=_zone, metavar="ZONE", help="Of times that name none, like UTC.")
@click.option(
    "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Of dates like 01/02/2027."
)
@click.option(
    "--time-format", metavar="FORMAT", help="s, ms, us, ns, excel, or a pattern like %Y%m%d."
)
@click.option("--format", type=click.Choice(FORMATS), help="[default: by name and content]")
@click.option("--encoding", type=_encoding, default="utf-8", metavar="NAME", show_default=True)
@click.option("--delimiter", type=_delimiter, metavar="CHAR", help="CSV: what separates cells.")
@click.option(
    "--header-line", type=click.IntRange(1), metavar="N", help="CSV: the line that names columns."
)
@click.option("--columns", metavar="A,B,C", help="CSV: the names, for a file with no header.")
@click.option("--skip-bad", is_flag=True, help="Name each bad record and go on, rather than stop.")
@click.option("--again", is_flag=True, help="Import all of it, even what was imported before.")
@options.json_option
@with_client
def import_(
    bus: Client, file: Path, skip_bad: bool, again: bool, as_json: bool, **given: Any
) -> None:
    """Publish each record of a file, or of standard input.

    It reads NDJSON, a JSON array, CSV, Parquet and plain lines, gzipped or not. Run it again after
    an interruption or a fix, and it goes on where it stopped.

    \b
    bus import clicks.ndjson.gz --topic clicks
    bus import orders.csv --topic orders --key-field customer --time-field date --timezone UTC
    bus import backup.ndjson --envelopes
    zstdcat app.log.zst | bus import - --topic app
    """
    from bus_core.transfer.importer import Import  # noqa: PLC0415
    from bus_core.transfer.source import Source  # noqa: PLC0415

    layout = Layout(*(given.pop(name) for name in Layout._fields))
    style = TimeStyle(*(given.pop(name) for name in TimeStyle._fields))
    mapping = Mapping(**given)
    _check(mapping)
    with Source(None if str(file) == "-" else file) as source, progress(source.size) as show:
        job = Import(bus, source, layout, mapping, style, skip_bad=skip_bad, note=note)
        done = job.run(again=again, on_batch=lambda count: show(source.position, count))
    if as_json:
        print_json(done)
        return
    click.echo(f"Imported {counted(done.count)}.")
    for count, remark in (
        (done.earlier, "that an earlier run imported; --again imports everything once more"),
        (done.duplicates, "with the id of a recent message"),
        (done.skipped, "that could not be read"),
    ):
        if count:
            click.echo(f"Left out {counted(count, 'record')} {remark}.")
