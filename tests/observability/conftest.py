import os

import pytest

from tests.observability.web import Web


@pytest.fixture(autouse=True)
def no_ambient_telemetry(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site(database, start_server, clock):
    """A server with its dashboard, on the injected clock."""
    return start_server(database, clock=clock, http="127.0.0.1:0")


@pytest.fixture
def sqlite_site(sqlite_db, start_server, clock):
    """For what does not depend on the database."""
    return start_server(sqlite_db, clock=clock, http="127.0.0.1:0")


@pytest.fixture
def web(site):
    return Web(site.running.http_url)
