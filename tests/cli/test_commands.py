import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_core.cli.main import main
from bus_core.cli.output import print_table, safe, safe_json
from bus_core.reports.bodies import RollupInfo
from tests.harness import free_port

pytestmark = pytest.mark.xdist_group("cli-commands")
CLIENT_COMMANDS = [
    *("publish", "tail", "consume", "subscriptions", "import", "export", "completion"),
    *("status", "topics", "files", "rotate", "erase", "prune"),
]


def test_publish_sets_every_field_and_a_repeated_id_stores_nothing(shell):
    command = ["publish", shell.topic, '{"n": 1}', "--key", "k", "--id", "i", "--tag", "a:b:c"]
    assert not shell.json(*command, "--event-time", "2027-01-01T00:00:00.000000001Z")["duplicate"]
    assert "Nothing was stored" in shell.call(*command).stderr
    [got] = shell.messages()
    assert (got.payload, got.key, got.id, got.tags) == (b'{"n": 1}', "k", "i", {"a": "b:c"})
    assert (got.event_ns, got.content_type) == (1798761600 * 10**9 + 1, "application/json")


def test_publish_takes_an_empty_text_and_a_whole_file(shell):
    shell.call("publish", shell.topic, "")
    shell.call("publish", shell.topic, "--file", shell.file("a.bin", b"\xff\n\x00\n"))
    assert shell.payloads() == [b"", b"\xff\n\x00\n"]


def test_tail_filters_and_prints_ndjson_with_every_digit(shell):
    for n in range(4):
        shell.client.publish(shell.topic, {"id": 2**64 + n}, tags={"odd": str(n % 2)})
    out, _ = shell.run("tail", shell.topic, "--tag", "odd:1", "--limit", 1)
    assert [json.loads(line)["data"] for line in out.splitlines()] == [{"id": 2**64 + 1}]


def test_status_topics_rotate_and_files_agree(shell):
    shell.client.publish(shell.topic, "abc")
    assert shell.json("status")["messages"] >= 1
    assert shell.server.url in shell.call("status").stdout
    assert shell.call("topics", shell.topic).stdout.split()[6:11] == [
        shell.topic,
        "t",
        "1",
        "3",
        "B",
    ]
    [sealed] = shell.json("rotate")["files"]
    assert sealed in shell.json("files", shell.topic, "--state", "sealed")["files"]
    assert sealed["path"] in shell.call("files", "--from", sealed["day"]).stdout
    assert shell.call("rotate").stdout == "There was nothing to seal.\n"
    assert "not over" in shell.call("rotate", "--day", "2200-01-01", status=1).stderr


@pytest.mark.parametrize("command", ["erase", "prune"])
def test_messages_are_removed_only_after_a_yes(shell, command):
    topic = f"{command}.a"
    shell.client.publish(topic, "secret")
    what = (
        [topic] if command == "erase" else ["--store", "prune", "--before", "2200-01-01T00:00:00Z"]
    )
    assert "1 message (6 B)" in shell.call(command, *what, answer="n\n", status=1).stderr
    assert "--yes" in shell.call(command, *what, answer="", status=1).stderr
    assert shell.json(command, *what, "--dry-run")["count"] == 1
    assert shell.payloads(topic) == [b"secret"]
    shell.call(command, *what, answer="y\n")
    assert shell.payloads(topic) == []


def test_erase_needs_to_be_told_what(shell):
    shell.client.publish(shell.topic, "kept")
    shell.call("erase", "--yes", status=2)
    assert shell.payloads() == [b"kept"]


def test_erase_names_the_reports_that_may_hold_what_it_erased(server, open_shell):
    shell, parquet = open_shell(server), io.BytesIO()
    bus = shell.client
    for topic in ("orders", "orders", "clicks"):
        bus.publish(topic, "secret")
    [day] = {file.day for file in bus.rotate()}
    pq.write_table(pa.table({"n": [1]}), parquet)
    bus.declare_rollups([RollupInfo("sales", None, ("orders",)), RollupInfo("web", None, ("c*",))])
    for name in ("sales", "web", "orphan"):
        bus.put_report(name, day, parquet.getvalue())
    assert shell.call("erase", "orders", "--dry-run").stderr == ""
    done = shell.call("erase", "orders", "--yes", "--json")
    assert json.loads(done.stdout)["count"] == 2
    assert done.stderr.splitlines() == [
        f"The report orphan may still hold erased data, for {day}. "
        "No rollup makes it now, so delete it.",
        f"The report sales may still hold erased data, for {day}. `bus rollup` makes it again.",
    ]
    token = shell.call("token", "create", "e", "--allow", "erase", "--store-root", server.root)
    shell.env["BUS_TOKEN"] = token.stdout
    assert "may not list them" in shell.call("erase", "clicks", "--yes").stderr


@pytest.mark.parametrize("url", ["localhost", "bus-1", "bus.example.com/bus", "localhost:1/bus"])
def test_a_host_with_no_scheme_does_not_become_a_new_bus(shell, monkeypatch, tmp_path, url):
    monkeypatch.chdir(tmp_path)
    assert f"./{url}" in shell.call("publish", "t", "lost", "--url", url, status=2).stderr
    shell.env["BUS_URL"] = url
    shell.call("verify", status=2)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_server_is_one_line_with_no_retry(shell, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited"))
    url = f"http://127.0.0.1:{free_port()}"
    [line] = shell.call("tail", "--url", url, status=1).stderr.splitlines()
    assert f"Cannot reach a bus at {url}" in line


def _with_subcommands(command, path):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _with_subcommands(subcommand, [*path, name])


@pytest.mark.parametrize("name", CLIENT_COMMANDS)
def test_each_command_has_an_example_and_the_docs_name_its_options(name):
    docs = "".join(
        (Path(__file__).parents[2] / "docs" / page).read_text()
        for page in ("command.md", "import.md")
    )
    for path, command in _with_subcommands(main.get_command(click.Context(main), name), [name]):
        assert shlex.join(["bus", *path]) in command.help.partition("\b")[2]
        flags = [param.opts[0] for param in command.params if isinstance(param, click.Option)]
        assert [flag for flag in flags if flag not in docs] == []


def test_the_shell_completes_topics(shell):
    shell.client.publish(shell.topic)
    assert "complete " in shell.run("completion", "bash")[0].decode()
    words = {"COMP_WORDS": f"bus tail {shell.topic[:12]}", "COMP_CWORD": "2"}
    shell.env |= words | {"_BUS_COMPLETE": "bash_complete"}
    assert shell.run()[0].decode() == f"plain,{shell.topic}\n"


def test_listing_the_commands_loads_no_heavy_library():
    script = (
        "import sys; from bus_core.cli.main import main; main(['-h'], standalone_mode=False); "
        "print({'pyarrow', 'duckdb', 'numpy', 'rich', 'flask'} & set(sys.modules), file=sys.stderr)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b"set()\n"


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_safe_text_has_no_controls_and_safe_json_keeps_its_value(text):
    body = safe_json(json.dumps(text, ensure_ascii=False).encode())
    assert json.loads(body) == text
    for shown in (safe(text), body.decode()):
        assert not any(c < " " or "\x7f" <= c <= "\x9f" or c == "\u202e" for c in shown)


def test_a_table_aligns_wide_letters_and_numbers(capsys):
    print_table(("NAME", "N"), [("日本語", 5), ("a\nb", 1000)])
    assert capsys.readouterr().out.splitlines() == ["NAME       N", "日本語     5", "a\\nb    1000"]


def test_a_very_long_cell_pads_no_other_row(capsys):
    print_table(("A", "B"), [("x" * 1000, "1"), ("yy", "2")])
    assert capsys.readouterr().out.splitlines() == ["A   B", "x" * 1000 + "  1", "yy  2"]


def test_pruning_before_an_age_of_zero_says_what_to_write(shell):
    shell.call("publish", shell.topic, "x")
    command = ["prune", "--store", "t", "--dry-run", "--before"]
    assert "to prune everything write 1ms" in shell.call(*command, "0s", status=1).stderr
    assert shell.json(*command, "1ms")["count"] > 0
