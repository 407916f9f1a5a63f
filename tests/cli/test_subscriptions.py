import json
import os
import signal

import pytest

from tests.harness import wait_until

pytestmark = pytest.mark.xdist_group("cli-subscriptions")


@pytest.fixture
def name(shell):
    """A subscription with the messages a, b and c to go."""
    for text in "abc":
        shell.client.publish(shell.topic, text, key=f"$({text})")
    shell.call("subscriptions", "create", shell.topic, shell.topic, "--max-attempts", 1)
    return shell.topic


def standing(shell, name):
    info = shell.client.subscription(name).info()
    return info.lag, info.in_flight, info.dead


def texts(output):
    return [json.loads(line)["text"] for line in output.splitlines()]


def test_consume_acks_only_what_it_printed(shell, name):
    assert texts(shell.run("consume", name, "--limit", 2)[0]) == ["a", "b"]
    assert standing(shell, name) == (1, 0, 0)
    assert texts(shell.run("consume", name, "--timeout", "100ms")[0]) == ["c"]


def test_what_cannot_be_printed_is_released_with_no_attempt_counted(shell, name):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        assert shell.start("consume", name, stdout=full).wait(60) == 1
    reader, writer = os.pipe()
    os.close(reader)
    assert shell.start("consume", name, stdout=writer).wait(60) == 0
    os.close(writer)
    assert standing(shell, name)[::2] == (3, 0)


def test_a_commands_failures_become_dead_letters_to_redrive_or_discard(shell, name):
    script = 'text=$(cat); echo "$text $BUS_KEY $BUS_ATTEMPT"; [ "$text" = b ] || exit 3'
    out, said = shell.run("consume", name, "--limit", 3, "--", "sh", "-c", script)
    assert out == b"a $(a) 1\nb $(b) 1\nc $(c) 1\n"
    assert said.count("sh exited with status 3") == 2
    wait_until(lambda: standing(shell, name) == (0, 0, 2))
    first, _ = map(json.loads, shell.call("subscriptions", "dead", name).stdout.splitlines())
    assert (first["text"], first["tags"]["bus.reason"]) == ("a", "sh exited with status 3")
    shell.call("subscriptions", "redrive", name, first["seq"])
    shell.call("subscriptions", "discard", name, answer="n\n", status=1)
    assert standing(shell, name) == (1, 0, 1)
    shell.call("subscriptions", "discard", name, "--yes")
    assert standing(shell, name) == (1, 0, 0)
    assert texts(shell.call("subscriptions", "peek", name).stdout) == ["a"]


def test_a_command_that_cannot_run_costs_no_message(shell, name):
    shell.call("consume", name, "--", "no-such-program", status=2)
    (script := shell.file("no-interpreter", "#!/no/such/shell\n")).chmod(0o700)
    assert "Cannot run" in shell.run("consume", name, "--", script, status=1)[1]
    assert standing(shell, name) == (3, 0, 0)


def test_sigterm_lets_the_running_command_finish(shell, name):
    go = shell.folder / "go"
    script = 'echo started; for n in $(seq 3000); do [ -e "$0" ] && break; sleep 0.02; done'
    consume = shell.start("consume", name, "--", "sh", "-c", script, go)
    assert consume.stdout.readline() == b"started\n"
    consume.send_signal(signal.SIGTERM)
    go.touch()
    assert consume.wait(60) == 0
    assert standing(shell, name) == (2, 0, 0)


def test_a_subscription_is_listed_changed_moved_and_deleted(shell, name):
    shell.call("subscriptions", "pause", name)
    shell.call("subscriptions", "update", name, "--ack-timeout", "2min")
    assert f"{name}  shared, paused" in shell.call("subscriptions").stdout
    shell.call("subscriptions", "resume", name)
    info = shell.json("subscriptions", "show", name)
    assert (info["paused"], info["ack_timeout"], info["max_attempts"]) == (False, 120, 1)
    assert info["topics"] == [shell.topic]
    shell.env["BUS_URL"] = "not://used"
    shell.call("subscriptions", "--url", shell.server.url, "seek", name, "last:1")
    shell.env["BUS_URL"] = shell.server.url
    assert texts(shell.call("subscriptions", "peek", name).stdout) == ["c"]
    shell.call("subscriptions", "delete", name, answer="y\n")
    assert name not in [each["name"] for each in shell.json("subscriptions")["subscriptions"]]


@pytest.mark.parametrize("verb", ["pause", "resume", "update", "dead"])
def test_a_mistyped_name_makes_no_subscription(shell, verb):
    shell.call("subscriptions", verb, "mistyped", status=1)
    assert "mistyped" not in [each.name for each in shell.client.subscriptions()]


def test_the_list_says_when_a_damaged_file_holds_one_up(server, open_shell):
    shell = open_shell(server)
    shell.call("subscriptions", "create", "billing", "--tag", "a:b")
    shell.client.publish("orders", tags={"a": "b"})
    [file] = shell.client.rotate()
    server.stop()
    (server.root / file.path).unlink()
    server.start()
    said = shell.call("subscriptions").stderr
    assert said.startswith("billing is held up")
    assert file.path in said
