"""A dashboard session is no token: it ends, and it opens nothing but the dashboard."""

import pytest

from dueline_server.store import sessions, tokens
from tests.support.calls import Api, refused
from tests.support.connect import HttpApi
from tests.support.servers import create_token
from tests.support.web import Web

HOUR = 3_600
# Behind a load balancer, every server is asked for under one name.
ONE_NAME = {"host": "localhost"}


@pytest.fixture
def start(database, start_server, clock):
    return lambda: start_server(database, clock=clock, auth=True, http="127.0.0.1:0", http_api=True)


def sign_in(server, token):
    answer = Web(server.running.http_url).post("/sign-in", ONE_NAME, token=token)
    return ONE_NAME | {"cookie": answer.headers["set-cookie"].partition(";")[0]}


def visit(server, session):
    return Web(server.running.http_url).get("/jobs", session)


def test_the_cookie_is_good_only_for_the_dashboard(start, database):
    site, token = start(), create_token(database, "ada", "admin")
    session = sign_in(site, token)
    name, _, secret = session["cookie"].partition("=")
    assert visit(site, session).status == 200
    assert token not in secret

    as_token = Api(site.address, secret, site.api.channel)
    for api in (as_token, HttpApi(site.running.http_url, as_token)):
        with refused("UNAUTHENTICATED"):
            api.ListJobs()
    assert Web(site.running.http_url).post("/sign-in", token=secret).status == 401
    for not_a_session in (token, tokens.hash_of(secret), "\xe9"):
        assert visit(site, ONE_NAME | {"cookie": f"{name}={not_a_session}"}).status == 401


def test_a_session_ends_with_time_a_sign_out_or_its_token(start, database):
    site, token = start(), create_token(database, "ada", "viewer")
    oldest = sign_in(site, token)
    site.advance(11 * HOUR)
    leaving, staying = sign_in(site, token), sign_in(site, token)

    def statuses():
        return [visit(site, session).status for session in (oldest, leaving, staying)]

    assert statuses() == [200, 200, 200]
    site.advance(HOUR)
    assert statuses() == [401, 200, 200]
    assert "the session has ended" in visit(site, oldest).words
    Web(site.running.http_url).post("/sign-out", leaving)
    assert statuses() == [401, 401, 200]
    site.run(site.engine.storage.change(lambda tx: tokens.revoke(tx, "ada")))
    create_token(database, "ada", "admin")
    assert statuses() == [401, 401, 401]


def test_a_tokens_oldest_session_makes_room_for_a_new_one(start, database, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_PER_TOKEN", 2)
    site, token = start(), create_token(database, "ada", "viewer")
    signed_in = [sign_in(site, create_token(database, "bo", "viewer"))]
    for _ in range(3):
        site.advance(1)
        signed_in.append(sign_in(site, token))
    assert [visit(site, session).status for session in signed_in] == [200, 401, 200, 200]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_every_server_knows_a_session_and_its_end(start, database):
    first, second = start(), start()
    session = sign_in(first, create_token(database, "ada", "viewer"))
    assert visit(second, session).status == 200
    Web(second.running.http_url).post("/sign-out", session)
    assert visit(first, session).status == 401
