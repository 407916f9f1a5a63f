import json
import re
import signal

import pytest

from bus_core import Draft
from tests.harness import wait_until

pytestmark = pytest.mark.xdist_group("cli-pipes")


def test_each_line_is_published_as_it_comes_with_its_bytes(shell):
    publish = shell.start("publish", shell.topic)
    publish.stdin.write(b"first\r\n\n half")
    publish.stdin.flush()
    assert wait_until(shell.payloads) == [b"first"]
    assert publish.communicate(b" a line\n\xff\rlast", 60) == (b"", b"")
    assert shell.payloads() == [b"first", b" half a line", b"\xff\rlast"]


def test_a_line_that_is_refused_is_named_and_those_before_it_are_stored(start_server, open_shell):
    shell = open_shell(start_server(config='max_message_size = "1KiB"'))
    _, said = shell.run("publish", shell.topic, stdin=b"a\n\n" + b"x" * 2000 + b"\nb\n", status=1)
    assert "line 3, after 1 message" in said
    assert "max_message_size" in said
    assert shell.payloads() == [b"a"]


@pytest.mark.parametrize(("command", "count"), [("tail", 1), ("tail", 5000), ("export", 5000)])
def test_a_reader_that_leaves_ends_the_command_quietly(shell, command, count):
    shell.client.publish_batch([Draft(shell.topic, payload=b"x" * 100)] * count)
    process = shell.start(command, shell.topic)
    assert json.loads(process.stdout.readline())["topic_seq"] == 1
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_tail_and_publish_ride_out_a_restart_and_an_interrupt_is_quiet(server, open_shell):
    shell = open_shell(server)
    tail, publish = shell.start("tail"), shell.start("publish", "t")
    publish.stdin.write(b"before\n")
    publish.stdin.flush()
    assert json.loads(tail.stdout.readline())["text"] == "before"
    server.kill()
    publish.stdin.write(b"after\n")
    publish.stdin.close()
    server.start()
    assert json.loads(tail.stdout.readline())["text"] == "after"
    assert publish.wait(60) == 0
    tail.send_signal(signal.SIGINT)
    assert (tail.wait(60), tail.stdout.read(), tail.stderr.read()) == (130, b"", b"")


def test_nothing_in_a_message_can_command_a_terminal(shell):
    evil, topic = "\x1b]0;title\x07\x9b2J\u202e", f"{shell.topic}\u202e"
    shell.client.publish(topic, evil, key=evil, tags={evil: evil})
    shell.client.publish(topic, {"text": evil})
    shell.client.subscription(shell.topic).configure(topic, tags={evil: evil})
    for command in (
        ["tail", topic, "--no-follow"],
        ["tail", topic, "--no-follow", "--json"],
        ["export", topic],
        ["topics", topic],
        ["subscriptions", "show", shell.topic],
        ["consume", shell.topic, "--no-follow"],
    ):
        shown = re.sub(r"\x1b\[\d+m|\r\n", "", shell.on_terminal(*command))
        assert shell.topic in shown
        assert shown.isprintable(), command


def test_a_directory_serves_as_the_url(shell):
    shell.env["BUS_IDLE_EXIT"] = "2s"
    where = ["--url", shell.folder / "bus"]
    shell.run("publish", "t", "hello", *where)
    assert json.loads(shell.run("tail", "--no-follow", *where)[0])["text"] == "hello"


@pytest.mark.parametrize("command", [["publish"], ["import", "-", "--format", "lines", "--topic"]])
def test_lines_with_long_tags_go_in_batches_that_fit(start_server, open_shell, command):
    shell = open_shell(start_server(config='max_request_size = "4MiB"\nmax_message_size = "1MiB"'))
    shell.run(*command, shell.topic, "--tag", "a:" + "x" * 4096, stdin=b"line\n" * 2000)
    assert shell.payloads() == [b"line"] * 2000
