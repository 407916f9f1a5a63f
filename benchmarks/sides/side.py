"""What a benchmark may ask of any server."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import chain
from typing import Self, TypeVar

from benchmarks.processes import Running
from benchmarks.results import check
from benchmarks.traffic import PATIENCE, Layout, Traffic, stamped
from benchmarks.workloads import CHOSEN, PLAIN, Columns, Workload, listed


class Side(ABC):
    """A server on a fresh folder. Leaving its block checks that it holds all that was sent."""

    name: str

    def __init__(self, workload: Workload = PLAIN) -> None:
        self.workload = workload
        self.source = workload.batches()
        self.sent_by_client = 0
        self._traffic: list[Traffic] = []
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._resources:
            self.server = self._resources.enter_context(self.start())
            self.prepare()
            self._resources = self._resources.pop_all()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._resources:
            if not failure:
                sent = self.sent_by_client + sum(traffic.sent for traffic in self._traffic)
                check(f"messages in {self.name}", self.count(), sent)

    @abstractmethod
    def start(self) -> AbstractContextManager[Running]: ...

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def single(self, widths: dict[str, int]) -> Layout:
        """A request that publishes one message."""

    @abstractmethod
    def answered(self, received: bytes) -> bool: ...

    def connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.server.port), PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def next_request(self, requests: Iterator[bytes], connection: int) -> bytes:
        """`connection` is the descriptor of the socket that will send it."""
        return next(requests)

    def traffic(self, requests: Iterator[bytes], messages_each: int, connections: int) -> Traffic:
        self._traffic.append(
            Traffic(
                self.connect,
                self.answered,
                partial(self.next_request, requests),
                messages_each,
                connections,
            )
        )
        return self._traffic[-1]

    def encode_singly(self, batches: Iterable[Columns]) -> Iterator[bytes]:
        return chain.from_iterable(map(listed, stamped(self.single, batches)))


class BatchSide(Side):
    @abstractmethod
    def encode(self, batches: Iterable[Columns]) -> Iterator[bytes]:
        """For each batch, a request that is answered once, when all of it is stored."""

    def settle(self) -> None:
        """Returns when all that was acknowledged is where it will stay."""

    def disk(self) -> int:
        return self.server.disk()

    def batches(self, connections: int = 4) -> Traffic:
        return self.traffic(self.encode(self.source), self.workload.batch, connections)

    def fill(self, count: int) -> None:
        self.batches().send(count)
        self.settle()


S = TypeVar("S", bound=Side)


def of_peers(measure: Callable[[S], list[float]], *peers: S) -> dict[str, list[float]]:
    """Starts and measures one peer at a time, unless this run is of our side alone."""
    samples = {}
    for peer in peers if CHOSEN.peers else ():
        with peer:
            samples[peer.name] = measure(peer)
    return samples
