import json

import pytest

from bus_core.access import keyring


class Holder:
    """Calls a LocalBus with a new token."""

    def __init__(self, bus, name, *grants):
        self.bus, self.secret = bus, keyring.create(bus.root, name, grants)
        self.headers = {"Authorization": f"Bearer {self.secret}"}

    def send(self, method, path, body=None, headers=(), **query):
        data = body if isinstance(body, bytes | str | None) else json.dumps(body)
        headers = self.headers | dict(headers)
        return self.bus.http.open(
            path, method=method, data=data, query_string=query or None, headers=headers
        )

    def call(self, method, path, body=None, status=200, **query):
        response = self.send(method, path, body, **query)
        assert response.status_code == status, response.text
        return response.get_json(silent=True)

    def get(self, path, status=200, **query):
        return self.call("GET", path, None, status, **query)

    def texts(self, path="/v1/messages", method="GET", **query):
        return [message["text"] for message in self.call(method, path, **query)["messages"]]


@pytest.fixture
def holder(bus):
    names = iter(range(1000))
    return lambda *grants, name=None: Holder(bus, name or f"t{next(names)}", *grants)
