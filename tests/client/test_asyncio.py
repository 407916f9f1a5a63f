import asyncio

import pytest

import bus_core
from bus_core.client.async_subscription import AsyncSubscription
from bus_core.client.asynchronous import AsyncClient
from bus_core.client.subscription import Subscription
from bus_core.errors import NotStoredError


@pytest.mark.parametrize(
    ("blocking", "other"), [(bus_core.Client, AsyncClient), (Subscription, AsyncSubscription)]
)
def test_it_has_the_blocking_clients_methods(blocking, other):
    names = {name for name in vars(blocking) if not name.startswith("_")}
    assert names - set(vars(other)) <= {"download", "save"}


def test_it_publishes_reads_and_consumes_across_a_restart(server):
    async def produce(bus):
        async with bus.producer() as producer:
            for n in range(2000):
                await producer.send("t", n)
                if n == 1000:
                    await producer.flush()
                    server.kill()
                    restart = asyncio.create_task(asyncio.to_thread(server.start))
        await restart

    async def read(bus):
        return [message.data async for message in bus.read("t", limit=2000)]

    async def main():
        async with bus_core.connect_async(server.url, retry_for=120) as bus:
            assert (await bus.publish("a b/%é", "x", key="+")).seq == 1
            assert (await bus.topics()).topics[0].topic == "a b/%é"
            _, seen = await asyncio.gather(produce(bus), read(bus))
            assert seen == list(range(2000))
            subscription = bus.subscription("s")
            await subscription.configure("t")
            async with subscription.receive(timeout=5, limit=10) as batch:
                for message in batch:
                    if message.data == 3:
                        await message.nack("no", dead=True)
            info = await subscription.info()
            assert (info.lag, info.dead, info.in_flight) == (1990, 1, 0)
            producer = bus.producer()
            await producer.send("bad*")
            with pytest.raises(NotStoredError):
                await producer.close()

    asyncio.run(main())
