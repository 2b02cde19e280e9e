"""Fixtures shared by all tests. Whatever uses `database` runs on SQLite and on PostgreSQL."""

import os
import shutil
import signal

import pytest

from dueline_server.engine.maintenance import poller
from dueline_server.store.opening import open_database
from tests.support.clock import ManualClock
from tests.support.postgres import Cluster, database_name, find_binaries
from tests.support.servers import Server, ServerProcess
from tests.support.tools import SKIP_MARK, missing
from tests.support.web import Web

CLIENT_BACKENDS = ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)]
# The tests in these folders start many processes or a browser, and so are all slow.
SLOW_FOLDERS = {"chaos", "cluster", "conformance", "dashboard", "deployment"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in SLOW_FOLDERS:
            item.add_marker(pytest.mark.slow)


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which our child processes would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cluster():
    """Shared, so never stop it: a test that needs an outage makes its own Cluster."""
    if find_binaries() is None:
        missing("PostgreSQL")
    # Its host never crashes during a test, so syncing would only be slow.
    with Cluster(fsync="off") as running:
        yield running


@pytest.fixture
def own_cluster():
    """One that a test may stop."""
    if find_binaries() is None:
        missing("PostgreSQL")
    with Cluster(fsync="off") as running:
        yield running


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("migrated") / "dueline.db")
    open_database(path).close()
    return path


@pytest.fixture(scope="session")
def migrated_postgres(cluster):
    url = cluster.create_database()
    open_database(url).close()
    return url


def starts_migrated(request):
    """Copying is quicker than migrating. A test that starts its own server gets an empty one."""
    return not {"server", "live_server"}.isdisjoint(request.fixturenames)


@pytest.fixture
def sqlite_db(request, tmp_path, migrated_sqlite):
    path = str(tmp_path / "dueline.db")
    if starts_migrated(request):
        shutil.copy(migrated_sqlite, path)
    return path


@pytest.fixture
def postgres_db(request, cluster, migrated_postgres):
    url = cluster.create_database(migrated_postgres if starts_migrated(request) else None)
    yield url
    cluster.execute(f"DROP DATABASE {database_name(url)} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """What to pass as --db."""
    return request.getfixturevalue(f"{request.param}_db")


def pytest_generate_tests(metafunc):
    """Tests on `client_db` run on PostgreSQL too, unless they are slow already."""
    if "client_db" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("slow"):
        metafunc.parametrize("client_db", CLIENT_BACKENDS, indirect=True)


@pytest.fixture
def client_db(request):
    """As `database`, but PostgreSQL's half is left to `make test-slow`."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_db")


@pytest.fixture(scope="module", params=CLIENT_BACKENDS)
def module_client_db(request, tmp_path_factory):
    """As `client_db`, for a server that a module's tests share."""
    if request.param == "postgres":
        return request.getfixturevalue("cluster").create_database()
    return str(tmp_path_factory.mktemp("shared") / "dueline.db")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def start_server():
    """`start_server(db, **settings)`, in this process. Name it after the database's fixture."""
    servers = []

    def start(db, **settings):
        servers.append(Server(db, **settings))
        return servers[-1]

    yield start
    for server in servers:
        server.api.close()
        server.stop()


@pytest.fixture
def start_process():
    """`start_process(db, *flags, env=None)`, as `dueline serve`."""
    servers = []

    def start(db, *flags, **options):
        servers.append(ServerProcess(db, *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.api.close()
        server.kill()


@pytest.fixture
def server(database, start_server, clock):
    """On the injected clock: time passes only in `server.advance`."""
    return start_server(database, clock=clock)


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def live_server(client_db, start_server):
    """On the real clock."""
    return start_server(client_db)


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


@pytest.fixture
def no_polling(monkeypatch):
    """Servers started in this process then hear of each other only by wake-ups."""
    monkeypatch.setattr(poller, "POLL_INTERVAL_S", 3_600)


@pytest.fixture(autouse=True)
def no_ambient_telemetry(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


def pytest_terminal_summary(terminalreporter):
    reasons = {str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", [])}
    for reason in sorted(reasons):
        if SKIP_MARK in reason:
            terminalreporter.write_sep("!", reason.removeprefix("Skipped: "), red=True, bold=True)
