import pytest

from tests.cli.command import Cli


@pytest.fixture
def cli(live_server):
    return Cli(live_server.address)
