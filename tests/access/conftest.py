import pytest

from tests.support.calls import Api
from tests.support.connect import HttpApi
from tests.support.servers import create_token


@pytest.fixture
def guarded(database, start_server, clock):
    return start_server(database, clock=clock, auth=True, http="127.0.0.1:0", http_api=True)


@pytest.fixture
def holder_of(guarded):
    def connect(name, role, **confinement):
        token = create_token(guarded.settings.db, name, role, **confinement)
        return Api(guarded.address, token, guarded.api.channel)

    return connect


@pytest.fixture(params=["grpc", "http"])
def over_protocol(request, guarded):
    """Turns a gRPC client into one with the same token for the protocol under test."""
    if request.param == "grpc":
        return lambda api: api
    return lambda api: HttpApi(guarded.running.http_url, api)
