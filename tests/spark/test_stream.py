import pytest
from bus_core.spark_jobs.source import BusDataSource
from pyspark.errors import StreamingQueryException

from bus_core import Draft
from bus_core.errors import ConflictError, ForeignCursorError
from tests.harness import wait_until

pytestmark = pytest.mark.xdist_group("spark")


def publish(server, numbers, topic="a"):
    with server.client() as bus:
        bus.publish_batch([Draft(topic, payload=b'{"n": %d}' % n, key=str(n)) for n in numbers])


def test_a_stream_resumes_from_its_checkpoint_with_nothing_lost_or_repeated(
    spark, server, tmp_path
):
    batches, failing = {}, set()

    def sink(frame, number):
        rows = sorted(row.n for row in frame.collect())
        assert batches.setdefault(number, rows) == rows
        assert not failing.intersection(rows), "the sink fails"

    def start(**trigger):
        options = {"url": server.url, "topics": "a", "fields": "n INT", "max_batch_rows": 20}
        writer = spark.readStream.format("bus").options(**options).load().writeStream
        writer = writer.foreachBatch(sink).option("checkpointLocation", str(tmp_path / "state"))
        return writer.trigger(**trigger).start()

    def seen():
        return [n for number in sorted(batches) for n in batches[number]]

    publish(server, range(10))
    publish(server, [-1], topic="other")
    query = start(processingTime="0 seconds")
    wait_until(lambda: len(seen()) == 10 or not query.isActive, 120)
    failing.add(10)
    publish(server, range(10, 20))
    with pytest.raises(StreamingQueryException, match="the sink fails"):
        query.awaitTermination(120)

    failing.clear()
    publish(server, range(20, 30))
    server.client().rotate()
    server.kill()
    server.start()
    publish(server, range(30, 50))
    assert start(availableNow=True).awaitTermination(120)
    assert seen() == list(range(50))
    assert max(map(len, batches.values())) <= 20


class Stream:
    """Calls the reader as Spark's driver and workers do, in this process."""

    def __init__(self, offset=None, **options):
        source = BusDataSource({"fields": "n INT"} | options)
        self.reader = source.streamReader(source.schema())
        self.offset = offset or self.reader.initialOffset()

    def plan(self):
        return self.reader.latestOffset(self.offset, None)

    def run(self, end=None):
        end = end or self.plan()
        partitions, self.offset = self.reader.partitions(self.offset, end), end
        batches = [batch for partition in partitions for batch in self.reader.read(partition)]
        return [n for batch in batches for n in batch["n"].to_pylist()]


def test_a_first_batch_from_now_is_the_same_when_it_is_run_again(server):
    options = {"url": server.url, "from": "now", "partition_rows": "2"}
    publish(server, [0])
    stream = Stream(**options)
    publish(server, range(1, 6))
    end = stream.plan()
    publish(server, [6])
    assert stream.run(end) == Stream(**options).run(end) == [1, 2, 3, 4, 5]


def test_other_messages_start_no_batch(server):
    stream = Stream(url=server.url, key="7")
    publish(server, range(5))
    assert stream.plan() == stream.offset
    publish(server, range(5, 10))
    assert stream.run() == [7]


def test_each_of_several_buses_keeps_its_own_place(start_server):
    first, second = start_server(), start_server()
    stream = Stream(url=f"{first.url},{second.url}")
    publish(first, [1])
    assert stream.run() == [1]
    publish(second, [2])
    assert stream.run() == [2]
    with pytest.raises(ForeignCursorError):
        Stream(stream.offset, url=f"{second.url},{first.url}").run()


def test_only_messages_that_go_before_they_are_read_stop_a_stream(server):
    bus = server.client()
    publish(server, range(4))
    bus.erase(key="2")
    stream = Stream(url=server.url, partition_rows="1")
    assert stream.run() == [0, 1, 3]
    bus.erase(key="3")
    publish(server, [4])
    assert stream.run() == [4]
    publish(server, range(5, 8))
    offset, end = stream.offset, stream.plan()
    bus.erase(key="6")
    for run in (Stream(offset, url=server.url).run, lambda: stream.run(end)):
        with pytest.raises(ConflictError, match="on_gap"):
            run()
    assert Stream(offset, url=server.url, on_gap="skip").run() == [5, 7]
