import shutil

import pyarrow as pa
import pytest
from bus_core.spark_jobs.source import BusDataSource
from pyspark.sql import functions

from bus_core import Draft
from bus_core.errors import FileDamagedError, NotFoundError
from bus_core.schema import COLUMNS
from tests.spark.history import DAYS

pytestmark = pytest.mark.xdist_group("spark")


def load(spark, *paths, **options):
    return spark.read.format("bus").options(**options).load(list(paths) or None)


def from_api(server, patterns="*", **filters):
    with server.client() as bus:
        pages = bus.pages(patterns, follow=False, **filters)
        return pa.Table.from_batches([page.arrow() for page in pages])


def seqs(frame):
    return sorted(row.seq for row in frame.collect())


def read_here(**options):
    """What Spark's workers do, in this process."""
    source = BusDataSource({name: str(value) for name, value in options.items()})
    reader = source.reader(source.schema())
    return [batch for partition in reader.partitions() for batch in reader.read(partition)]


def seqs_here(**options):
    return sorted(seq for batch in read_here(**options) for seq in batch["seq"].to_pylist())


def fill(server, count=100):
    with server.client() as bus:
        bus.publish_batch([Draft("a", payload=b"%d" % n, key=f"k{n % 2}") for n in range(count)])
        return bus.rotate()[0]


def test_it_gives_the_rows_of_the_api_and_a_filter_does_not_stick(spark, history):
    frame, expected = load(spark, url=history.url), from_api(history)
    assert tuple(frame.columns) == COLUMNS
    assert 0 < frame.where("topic = 'clicks'").count() < len(expected)
    assert frame.toArrow().sort_by("seq").to_pylist() == expected.to_pylist()


def test_options_choose_rows_columns_and_fields(spark, history):
    frame = load(
        spark,
        url=history.url,
        topics=["orders.*", "it's, odd/?"],
        tags="region:eu",
        day=DAYS[1],
        columns="seq, receive_time, store, day",
        fields="country, amount DECIMAL(9, 2)",
    )
    assert frame.schema.simpleString() == (
        "struct<seq:bigint,receive_time:timestamp,store:string,day:date,"
        "country:string,amount:decimal(9,2)>"
    )
    expected = from_api(
        history, ["orders.*", "it*"], tags={"region": "eu"}, start="2024-10-27T00:00:00+05:30"
    )
    rows = frame.withColumn("us", functions.unix_micros("receive_time")).orderBy("seq").collect()
    assert [(row.seq, row.us, row.day, bool(row.country)) for row in rows] == [
        (m["seq"], m["receive_ns"] // 1000, DAYS[1], m["topic"].startswith("orders"))
        for m in expected.to_pylist()
    ]


def test_one_job_reads_several_buses_and_a_folder(spark, history, server, tmp_path):
    folder = tmp_path / "it's a copy?"
    shutil.copytree(history.root / "stores" / "clicks", folder)
    fill(server)
    frame = load(spark, str(folder), url=f"{history.url}, {server.url}", columns="seq")
    assert dict(frame.groupBy("bus").count().collect()) == {
        history.url: len(from_api(history)),
        server.url: 100,
        str(folder): len(from_api(history, "clicks")),
    }


def test_a_root_whose_name_is_a_pattern_gives_its_own_rows_alone(spark, start_server, tmp_path):
    own = start_server(root=tmp_path / "data[1]")
    fill(own, 3)
    assert seqs_here(url=own.url) == seqs_here(path=own.root) == [1, 2, 3]
    fill(start_server(root=tmp_path / "data1"), 5)
    assert seqs(load(spark, url=own.url)) == seqs(load(spark, str(own.root))) == [1, 2, 3]


def test_no_files_make_an_empty_frame(spark, history):
    assert load(spark, url=history.url, topics="none").count() == 0


def test_a_frame_that_is_used_again_leaves_out_what_has_gone_since(spark, server):
    with server.client() as bus:
        bus.publish("a", "old")
        cut = bus.publish("a", "kept").receive_time
        fill(server, 10)
        frame = load(spark, url=server.url, columns="seq", partition_rows=5, download=True)
        assert frame.rdd.getNumPartitions() == 3
        assert len(seqs(frame)) == 12
        bus.prune("a", str(cut))
        bus.erase(key="k0")
        assert len(from_api(server)) == 6
        assert seqs(frame.select("seq")) == from_api(server)["seq"].to_pylist()


@pytest.mark.parametrize("download", [False, True])
@pytest.mark.parametrize("rows", [7, 1000])
def test_split_and_grouped_files_give_each_row_once(history, download, rows, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    found = seqs_here(
        url=history.url, topics="clicks,it*", download=download, partition_rows=rows * 5
    )
    assert found == from_api(history, ["clicks", "it*"])["seq"].to_pylist()
    assert len(list(tmp_path.rglob("*.duckdb"))) <= 4


@pytest.mark.parametrize("source", ["url", "path"])
def test_from_and_until_are_days_and_both_are_included(history, source):
    where = {source: history.url if source == "url" else history.root / "stores" / "clicks"}
    first = seqs_here(**where, topics="clicks", until=DAYS[0])
    second = seqs_here(**where, topics="clicks", **{"from": DAYS[1]})
    assert min(len(first), len(second)) > 0
    assert first + second == from_api(history, "clicks")["seq"].to_pylist()


def flip(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[:-70_000])


@pytest.mark.parametrize("damage", [flip, cut, lambda path: path.unlink()])
def test_a_damaged_file_is_an_error(server, damage, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    path = server.root / fill(server).path
    damage(path)
    for options in ({}, {"download": True}, {"partition_rows": 30}):
        with pytest.raises(FileDamagedError, match=path.name):
            read_here(url=server.url, columns="seq", **options)
    with pytest.raises((FileDamagedError, NotFoundError)):
        read_here(path=path)


def test_large_payloads_come_in_batches_of_bounded_size(server):
    with server.client() as bus:
        for number in range(10):
            bus.publish("a", bytes([number]) * (15 << 20))
        bus.rotate()
    batches = read_here(url=server.url)
    assert sum(map(len, batches)) == 10
    assert max(batch.nbytes for batch in batches) < 81 << 20


def test_long_tags_come_in_batches_of_bounded_size(server):
    tags = {f"t{n}": "x" * 4096 for n in range(64)}
    with server.client() as bus:
        for _ in range(4):
            bus.publish_batch([Draft("a", tags=tags)] * 100)
        bus.rotate()
    batches = read_here(url=server.url, columns="tags")
    assert sum(map(len, batches)) == 400
    assert max(batch.nbytes for batch in batches) < 65 << 20
