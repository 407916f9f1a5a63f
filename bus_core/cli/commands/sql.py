import base64
import sys
from decimal import Decimal

import click
import msgspec

from bus_core import codec, wire
from bus_core.cli.connection import with_client
from bus_core.cli.output import note, print_table, safe, safe_json, write
from bus_core.client.blocking import Client
from bus_core.client.calls import SLOW
from bus_core.client.protocol import Call
from bus_core.query.bodies import CSV, Answer, Query

_CUT = "The result was truncated at a limit. Narrow the query, or raise sql_max_rows or sql_memory."


def _cell(value: msgspec.Raw, kind: str) -> object:
    text = bytes(value).decode()
    if text == "null":
        return None
    if kind == "BLOB":
        return base64.b64decode(text[1:-1]).decode(errors="surrogateescape")
    if kind == "JSON" or text[0] in "[{tf":
        return text
    if text[0] != '"':
        return Decimal(text)
    string = msgspec.json.decode(value)
    return int(string) if kind.endswith("INT") else string


@click.command()
@click.argument("query")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
)
@with_client
def sql(bus: Client, query: str, form: str) -> None:
    """Run one read-only SQL query.

    Its tables are `messages` and `reports.<name>`. With `-`, it is read from standard input.

    \b
    bus sql "SELECT topic, count(*) FROM messages GROUP BY topic"
    bus sql "SELECT key, data->>'total' FROM messages" --format csv > totals.csv
    bus sql "SHOW TABLES"
    """
    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    headers = {"Content-Type": wire.JSON, "Accept": CSV if form == "csv" else wire.JSON}
    body = codec.to_json(Query(query))
    reply = bus.send(Call("POST", "/v1/sql", lambda whole: whole, {}, body, headers, SLOW))
    if form == "json":
        write(safe_json(reply.body) + b"\n")
    elif form == "table":
        answer = codec.from_json(reply.body, Answer)
        print_table(answer.columns, (list(map(_cell, row, answer.types)) for row in answer.rows))
    elif sys.stdout.isatty():
        click.echo("\n".join(map(safe, reply.body.decode().split("\r\n"))), nl=False)
    else:
        write(reply.body)
    if reply.headers["bus-truncated"] == "true":
        if form == "csv":  # The next program cannot tell it from a whole one.
            raise click.ClickException(_CUT)
        note(_CUT)
