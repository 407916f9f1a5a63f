"""Driving a subscription in a test."""


class Queue:
    """One subscription of a LocalBus, through the API."""

    def __init__(self, bus, name="work", **settings):
        self.bus, self.name, self.path = bus, name, f"/v1/subscriptions/{name}"
        if "start" in settings:
            settings["from"] = settings.pop("start")
        bus.call("PUT", self.path, settings)

    def post(self, action, status=200, **body):
        return self.bus.call("POST", f"{self.path}/{action}", body, status)

    def page(self, consumer="c", **query):
        return self.bus.call("POST", f"{self.path}/receive", consumer=consumer, **query)

    def receive(self, consumer="c", **query):
        return self.page(consumer, **query)["messages"]

    def settle(self, action, messages, **body):
        answer = self.post(action, receipts=[message["receipt"] for message in messages], **body)
        return answer["count"], answer["stale"]

    def ack(self, messages):
        return self.settle("ack", messages)

    def nack(self, messages, **body):
        return self.settle("nack", messages, **body)

    def drain(self, consumer="c"):
        """The texts of all that can be received now, acking them."""
        found = []
        while messages := self.receive(consumer):
            self.ack(messages)
            found += texts(messages)
        return found

    def seek(self, start, **body):
        return self.post("seek", **{"from": start}, **body)

    def info(self, *fields):
        info = self.bus.call("GET", self.path)
        return tuple(info[field] for field in fields) if fields else info

    def dead(self):
        return self.bus.read(topic=f"!dead/{self.name}")


def texts(messages):
    return [message["text"] for message in messages]


def publish(bus, *words, topic="jobs", **fields):
    """`a1` gets the key `a`."""
    keys = [word[0] if word[0].isalpha() and word[1:].isdigit() else None for word in words]
    bus.batch(
        [{"topic": topic, "text": w, "key": k} | fields for w, k in zip(words, keys, strict=True)]
    )
