import json
import random

import pytest

from bus_core import Draft

pytestmark = pytest.mark.xdist_group("transfer-export")
PAYLOADS = [
    *(b"", b"null", b" 1 ", b'{"id":1712238412889623552,"n":1.10}', b'{\r\n  "a": [1,\t2]\n}\n'),
    *(b"{broken", b"\xef\xbb\xbf{}", b'"\\ud800"', b'"\x7f"', '"\x9b\u2028é"'.encode(), b"a\r\nb"),
    *(b"\x00\x1b", b'"\xff"', random.Random(1).randbytes(5000)),
    *(b"[" * depth + b"]" * depth for depth in range(900, 1010)),
]


def own_fields(m):
    return m.key, m.id, m.tags, m.event_ns, m.transmit_ns, m.content_type, m.payload


def test_an_export_imports_with_only_the_servers_fields_changed(shell, server, open_shell):
    types = (None, "", "application/json", "application/ld+json; x=y", "text/plain")
    drafts = [Draft(shell.topic, content_type=kind, payload=p) for p in PAYLOADS for kind in types]
    drafts.append(Draft(f"{shell.topic}/é ", "", "i", {"a:b": "", "c": "\n"}, 10**18 + 1, 10**18))
    drafts.append(Draft(shell.topic, event_time="1969-12-31T23:59:59.999999999Z"))
    shell.client.publish_batch(drafts)
    path, other = shell.folder / "all.ndjson.gz", open_shell(server)
    shell.call("export", f"{shell.topic}*", "-o", path)
    other.call("import", path, "--envelopes")
    before, after = shell.messages(), other.messages("*")
    assert [m.topic for m in after] == [draft.topic for draft in drafts]
    assert list(map(own_fields, after)) == list(map(own_fields, before))


def test_export_chooses_by_tag_and_time_and_keeps_plain_json_readable(shell):
    stored = [shell.client.publish(shell.topic, [n], tags={"odd": str(n % 2)}) for n in range(6)]
    times = ["--from", stored[2].receive_time, "--until", stored[5].receive_time]
    lines = shell.call("export", shell.topic, "--tag", "odd:1", *times).stdout.splitlines()
    assert [json.loads(line)["data"] for line in lines] == [[3]]


def test_an_export_ends_where_the_log_ended_when_it_began(shell):
    shell.client.publish_batch([Draft(shell.topic)] * 10_001)
    export = shell.start("export", shell.topic)
    export.stdout.readline()
    shell.client.publish(shell.topic, "late")
    assert len(export.stdout.readlines()) == 10_000


def test_a_failed_export_leaves_the_earlier_file(shell):
    path = shell.file("a.ndjson", "earlier")
    shell.call("export", "re:(", "-o", path, status=1)
    assert [each.read_text() for each in shell.folder.iterdir()] == ["earlier"]


def test_envelopes_go_to_another_topic_and_an_unknown_field_is_refused(shell):
    path = shell.file("a.ndjson", '{"topic":"!dead/a","seq":5,"text":"x"}\n{"txet":"y"}\n')
    result = shell.call("import", path, "--envelopes", "--topic", shell.topic, "--skip-bad")
    assert "Line 2" in result.stderr
    assert "txet" in result.stderr
    assert shell.payloads() == [b"x"]


@pytest.mark.parametrize("byte", [b"\x00", b"\x7f"])
def test_a_large_payload_of_controls_is_exported_in_a_line_that_imports(shell, byte):
    shell.client.publish(shell.topic, payload := byte * (11 << 20))
    shell.call("export", shell.topic, "-o", path := shell.folder / "one.ndjson")
    shell.call("import", path, "--envelopes")
    assert shell.payloads() == [payload] * 2
