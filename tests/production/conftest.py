import pytest

from dueline_server.engine import engine
from tests.support.postgres import Cluster, find_binaries
from tests.support.tools import missing


@pytest.fixture
def own_cluster():
    """One that a test may stop."""
    if find_binaries() is None:
        missing("PostgreSQL")
    with Cluster(fsync="off") as running:
        yield running


@pytest.fixture
def no_polling(monkeypatch):
    """Servers started in this process then hear of each other only by wake-ups."""
    monkeypatch.setattr(engine, "POLL_INTERVAL_S", 3_600)
