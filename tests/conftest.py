import pytest
from hypothesis import HealthCheck, settings

from tests.harness import FakeClock, LocalBus, Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in ("BUS_URL", "BUS_TOKEN", "BUS_CONFIG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def open_bus(tmp_path, clock):
    """Opens a bus in this process, on a fake clock, with the given settings."""
    opened = []

    def open_(**given):
        opened.append(LocalBus(tmp_path / f"bus{len(opened) or ''}", clock, **given))
        return opened[-1]

    yield open_
    for each in opened:
        each.close()


@pytest.fixture
def bus(open_bus):
    return open_bus()


@pytest.fixture
def start_server(tmp_path):
    """Starts a real `bus serve` with the given flags."""
    started = []

    def start(*flags, root=None, **options):
        started.append(Server(root or tmp_path / f"server{len(started) or ''}", *flags, **options))
        return started[-1].start()

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def server(start_server):
    return start_server()
