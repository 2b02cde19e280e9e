import pytest

from tests.cli.command import Cli


@pytest.fixture
def server(sqlite_db, start_server, clock):
    """On SQLite alone: the command cannot tell the databases apart."""
    return start_server(sqlite_db, clock=clock)


@pytest.fixture
def cli(server):
    return Cli(server.address)


@pytest.fixture
def offline():
    """For commands that call no server."""
    return Cli()
