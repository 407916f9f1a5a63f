import pytest
from bus_core.spark_jobs.session import spark_session

from tests.harness import Server
from tests.spark.history import QUICK_JAVA, write_history


@pytest.fixture(scope="package")
def spark():
    conf = {"spark.driver.extraJavaOptions": QUICK_JAVA, "spark.sql.shuffle.partitions": "1"}
    with pytest.MonkeyPatch.context() as patch:
        # Starting Spark sets these, and they are put back for the tests that follow.
        for name in ("PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON", "SPARK_LOCAL_IP", "JAVA_HOME"):
            patch.setenv(name, "")
            patch.delenv(name)
        with spark_session("local[1]", conf) as session:
            yield session


@pytest.fixture(scope="package")
def history(tmp_path_factory):
    """A server at +05:30 with two sealed days. Tests leave its messages as they are."""
    root = tmp_path_factory.mktemp("history") / "bus"
    write_history(root, "+05:30")
    server = Server(root, "--utc-offset", "+05:30").start()
    yield server
    server.kill()
