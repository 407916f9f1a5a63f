"""What a load could do to the bus's real messages, as sentences for the user to agree to."""

from collections.abc import Iterator

from bus_core.client.blocking import Client
from bus_core.client.protocol import json_call
from bus_core.load.bodies import Destination
from bus_core.load.plan import Plan
from bus_core.patterns import Patterns

_CHECKED_TOPICS = 100
_MANY_TOPICS = 10_000


def _to_acked_messages(plan: Plan) -> Iterator[str]:
    for pattern in plan.patterns:
        if not pattern.startswith(f"{plan.prefix}."):
            yield (
                f"{pattern!r} may match other topics, and a store with delete_when_acked drops "
                "what is acked."
            )


def _to_subscriptions(bus: Client, plan: Plan) -> Iterator[str]:
    names = plan.topic_names
    for each in bus.subscriptions():
        wanted = Patterns.parse(each.topics)
        if each.tags.items() <= plan.tags.items() and any(map(wanted.matches, names)):
            yield f"The subscription {each.name!r} would be sent the made-up messages."


def _to_stores(bus: Client, plan: Plan) -> Iterator[str]:
    for topic in plan.topic_names[:_CHECKED_TOPICS]:
        found = bus.send(json_call("GET", "/v1/destination", Destination, topic=topic))
        if found.capped:
            yield (
                f"{topic} goes to the store {found.store!r}, whose limits may drop or refuse other "
                "messages to make room."
            )
            return


def hazards(bus: Client, plan: Plan) -> Iterator[str]:
    if plan.ack:
        yield from _to_acked_messages(plan)
    if plan.publishers:
        if plan.topics > _MANY_TOPICS:
            yield f"Its {plan.topics:,} topics would count against max_topics for good."
        yield from _to_subscriptions(bus, plan)
        yield from _to_stores(bus, plan)
