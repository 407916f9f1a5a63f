import json
from datetime import UTC, datetime

import pytest
import requests
from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent

from bus_core import wire

EVENT = {"specversion": "1.0", "type": "order.paid", "source": "/shop", "id": "1"}
TIME = "2027-01-02T03:04:05.123456789Z"


def post(bus, *events):
    return bus.http.post("/v1/messages", data=json.dumps(events), content_type=wire.CLOUDEVENTS)


@pytest.mark.xdist_group("http")
@pytest.mark.parametrize(
    ("content_type", "data", "payload"),
    [
        ("application/json", {"n": 2**63}, b'{"n": 9223372036854775808}'),
        ("text/plain", "é\n", "é\n".encode()),
        ("image/png", b"\x89\0\xff", b"\x89\0\xff"),
    ],
)
def test_the_sdk_sends_the_same_message_in_both_modes(shared_server, content_type, data, payload):
    topic = f"sdk.{content_type}"
    for number, mode in enumerate((to_binary_event, to_structured_event)):
        attributes = {"type": topic, "source": "/shop", "id": str(number), "subject": 'é "50%"'}
        attributes |= {"time": datetime(2027, 1, 2, tzinfo=UTC), "datacontenttype": content_type}
        request = mode(CloudEvent(attributes | {"retries": 3}, data))
        for expected in (1, 0):
            url = f"{shared_server.url}/v1/messages"
            assert (
                requests.post(url, request.body, headers=request.headers).json()["count"]
                == expected
            )
    with shared_server.client() as client:
        messages = list(client.read(topic, follow=False))
    tags = {"specversion": "1.0", "source": "/shop", "subject": 'é "50%"', "retries": "3"}
    assert [(m.id, m.tags, m.event_ns, m.content_type, m.payload) for m in messages] == [
        (f"/shop {number}", tags, 1798848000 * 10**9, content_type, payload) for number in (0, 1)
    ]


def test_time_keeps_its_nanoseconds_and_attributes_become_tags(bus):
    post(
        bus, EVENT | {"time": TIME, "partitionkey": "k", "urgent": True, "unset": None, "data": [1]}
    )
    headers = {f"ce-{name}": value for name, value in (EVENT | {"id": "2", "time": TIME}).items()}
    bus.http.post("/v1/messages", data="x", headers=headers | {"ce-subject": '"a \\"b\\""'})
    first, second = bus.read(topic="order.paid")
    assert first["event_time"] == second["event_time"] == TIME
    assert (first["key"], first["data"], second["tags"]["subject"]) == ("k", [1], 'a "b"')
    assert first["tags"] == {
        "specversion": "1.0",
        "source": "/shop",
        "partitionkey": "k",
        "urgent": "true",
    }


def test_only_the_same_source_and_id_are_a_duplicate(bus):
    pairs = [("a", "1"), ("b", "1"), ("a", "b 1"), ("a b", "1"), ("a%20b", "1"), ("a", "1")]
    answer = post(bus, *(EVENT | {"source": source, "id": id} for source, id in pairs)).json
    assert (answer["count"], answer["duplicates"]) == (5, 1)


@pytest.mark.parametrize(
    ("field", "wrong"),
    [
        ("id", {"id": None}),
        ("specversion", {"specversion": "0.3"}),
        ("type", {"type": "a*"}),
        ("time", {"time": "today"}),
        ("nested", {"nested": {}}),
        ("data", {"data": 1, "data_base64": "AA=="}),
        ("data_base64", {"data_base64": "%"}),
    ],
)
def test_a_bad_event_is_named_by_its_attribute(bus, field, wrong):
    problem = post(bus, EVENT, EVENT | wrong).json
    assert (problem["status"], problem["position"], problem["field"]) == (400, 1, field)
    assert bus.read() == []
