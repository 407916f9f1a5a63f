import pytest

from tests.harness import FakeClock, LocalBus
from tests.query.asking import put_report


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Shared by tests that change nothing. Its root would be a pattern to DuckDB."""
    bus = LocalBus(tmp_path_factory.mktemp("query") / "it's [a]*", FakeClock())
    bus.batch(
        [
            {"topic": "shop.orders", "key": "7", "tags": {"region": "eu"}, "data": {"total": 5}},
            {"topic": "shop.cards", "key": "secret-key", "text": "secret-card"},
            {"topic": "staff", "text": "secret-salary"},
            {"topic": "clicks", "base64": "/wA="},
        ]
    )
    bus.rotate()
    bus.batch([{"topic": "shop.cards", "text": "secret-new"}, {"topic": "shop.orders", "data": 2}])
    rollups = [{"name": "sales", "code": "1", "topics": ["shop.orders"]}, {"name": "everything"}]
    bus.call("PUT", "/v1/rollups", {"rollups": rollups})
    put_report(bus, "sales", "2027-01-01", total=[1, 2])
    put_report(bus, "sales", "2027-01-02", total=[4], added=["x"])
    put_report(bus, "everything", "2027-01-02", day=["its own"])
    yield bus
    bus.close()
