"""Who may use each HTTP route, and from where."""

import ssl

import pytest
import trustme
from starlette.datastructures import Headers

from dueline_server.domain.errors import PermissionDenied
from dueline_server.store import tokens
from dueline_server.web.app import dashboard
from dueline_server.web.origins import Hosts
from tests.support.calls import Api
from tests.support.servers import create_token
from tests.support.tools import eventually
from tests.support.web import Web

READERS = {"viewer", "producer", "admin"}
PRODUCERS = {"producer", "admin"}
ALLOWED = {
    **dict.fromkeys(["/", "/jobs", "/job", "/runs", "/runs/{run_id}", "/queues"], READERS),
    **dict.fromkeys(["/workers", "/apps", "/metrics", "/failures", "/events"], READERS),
    **dict.fromkeys(["/confirm/retry", "/confirm/cancel", "/confirm/cancel-family"], PRODUCERS),
    **dict.fromkeys(
        ["/runs/cancel", "/runs/retry", "/runs/cancel-all", "/runs/retry-all"], PRODUCERS
    ),
    **dict.fromkeys(["/runs/signal", "/runs/repeat"], PRODUCERS),
    **dict.fromkeys(["/keys/pause", "/keys/resume"], frozenset({"admin"})),
    "/keys": READERS,
    "/audit": {"viewer", "admin"},
    **dict.fromkeys(["/jobs/pause", "/jobs/resume", "/jobs/run"], frozenset({"admin"})),
    **dict.fromkeys(["/queues/pause", "/queues/resume", "/runs/make-due"], frozenset({"admin"})),
}
ABOUT_ONE_RECORD = ("/job", "/runs/{run_id}", "/confirm/cancel-family")
PAUSES = ("/queues/pause", "/queues/resume", "/keys/pause", "/keys/resume")
ROUTES = [r for r in dashboard(None).routes if r.path not in ("/sign-in", "/sign-out")]


class Guarded:
    """A server with --auth, where everything of tenant 1 has "secret" in its name."""

    def __init__(self, db, start_server, clock):
        self.db = db
        self.server = start_server(db, clock=clock, auth=True, http="127.0.0.1:0")
        self.url = self.server.running.http_url
        self.api = api = Api(self.server.address, create_token(db, "owner", "admin"))
        api.upsert("secret-job", "secret-type", pool="secret-q", tenant_id=1, cron_expr="@daily")
        api.ApplyManifest(manifest={"name": "secret-app"})
        self.succeeded_id = api.enqueue("secret-type", queue="secret-q", tenant_id=1)
        api.report(*api.reserve(queues=["secret-q"], worker_id="secret-worker"))
        self.run_id = api.RunNow(job_name="secret-job").status.id
        [run] = api.reserve(queues=["secret-q"], worker_id="secret-worker")
        api.report(run, "FAILED", info="secret-error")
        self.selection = api.CancelRuns(queue="secret-q", dry_run=True).selection

    def web(self, name, role, **confinement):
        return Web(self.url, create_token(self.db, name, role, **confinement))

    def visit(self, web, route):
        run_id = self.succeeded_id if route.path == "/runs/repeat" else self.run_id
        if "POST" in route.methods:
            subjects = {"job_name": "secret-job", "name": "secret-q", "filters": "state=pending"}
            subjects |= {"data_json": "null", "selection": self.selection}
            if route.path.startswith("/keys/"):
                subjects |= {"key": "secret-key", "tenant_id": "1"}
            if "retry-all" in route.path:
                subjects["filters"] = "state=cancelled"
            return web.post(route.path, run_id=run_id, **subjects)
        query = {"name": "secret-job"} if route.path == "/job" else {}
        if route.path.startswith("/confirm/"):
            query = {"state": "failed" if "retry" in route.path else "pending", "run_id": run_id}
        return web.get(route.path.format(run_id=run_id), **query)

    def state(self):
        return self.api.ListJobs(), self.api.ListRuns(), self.api.ListQueues()


@pytest.fixture
def guarded(database, start_server, clock):
    guarded = Guarded(database, start_server, clock)
    yield guarded
    guarded.api.close()


def test_every_route_needs_a_token_with_the_right_role(guarded):
    assert {route.path for route in ROUTES} == set(ALLOWED)
    before = guarded.state()
    for web in (Web(guarded.url), Web(guarded.url, "dl_unknown")):
        assert web.get("/no-such-page").status == 401
        for route in ROUTES:
            answer = guarded.visit(web, route)
            assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")
            assert "secret" not in answer.words
    for role in ("worker", "viewer", "producer", "admin"):
        if role == "producer":
            assert guarded.state() == before
        web = guarded.web(role, role)
        for route in ROUTES:
            allowed = 303 if "POST" in route.methods else 200
            expected = allowed if role in ALLOWED[route.path] else 403
            assert guarded.visit(web, route).status == expected, (role, route.path)


@pytest.mark.parametrize("confinement", [{"tenant_id": 2}, {"queues": ["other"]}], ids=str)
def test_a_confined_token_sees_and_changes_nothing_of_others(guarded, confinement):
    web, before = guarded.web("stranger", "admin", **confinement), guarded.state()
    for route in ROUTES:
        answer = guarded.visit(web, route)
        if route.path in ("/metrics", *PAUSES) or (
            route.path == "/events" and "queues" in confinement
        ):
            assert answer.status == 403
        elif route.path.endswith("-all"):
            assert answer.notice.endswith(" 0 runs.")
        elif "POST" in route.methods or route.path in ABOUT_ONE_RECORD:
            assert answer.status == 404, route.path
        else:
            assert answer.status == 200
            assert "secret" not in answer.body
            assert guarded.run_id not in answer.body
    assert "Throughput" not in web.page("/").words
    assert guarded.state() == before


def test_a_job_that_changed_tenant_does_not_bring_its_runs_along(guarded):
    old, new = (guarded.web(f"tenant {n}", "viewer", tenant_id=n) for n in (1, 2))
    assert guarded.run_id in old.page("/jobs").body
    guarded.api.upsert("secret-job", tenant_id=2, cron_expr="@daily")
    assert guarded.run_id not in new.page("/jobs").body + new.page("/job", name="secret-job").body


def test_a_tenant_does_not_inherit_the_skips_of_a_deleted_job(guarded):
    web, skipped = guarded.web("tenant", "viewer", tenant_id=2), "Skipped (misfire)"
    guarded.server.advance(3 * 86_400)
    guarded.api.DeleteJob(job_name="secret-job")
    guarded.api.upsert("secret-job", tenant_id=2)
    assert skipped in guarded.web("everyone", "viewer").page("/jobs").body
    assert skipped not in web.page("/jobs").body


def test_a_session_lasts_until_its_token_is_revoked(guarded, monkeypatch):
    monkeypatch.setattr("dueline_server.api.auth.TRUST_FOR_S", 0.01)
    web, token = Web(guarded.url), create_token(guarded.db, "ada", "viewer")
    for wrong, status in (("", 401), ("é\n", 401), (create_token(guarded.db, "w", "worker"), 403)):
        answer = web.post("/sign-in", token=wrong)
        assert (answer.status, answer.headers["set-cookie"]) == (status, None)

    answer = web.post("/sign-in", token=f" Bearer {token}\n", back="/jobs?name_prefix=s")
    assert (answer.status, answer.headers["location"]) == (303, "/jobs?name_prefix=s")
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax"} <= set(attributes)
    page = web.get("/jobs", {"cookie": cookie})
    assert "secret-job" in page.words
    assert "Pause" not in page.words.split()
    assert token not in page.body

    server = guarded.server
    server.run(server.engine.storage.change(lambda tx: tokens.revoke(tx, "ada")))
    eventually(lambda: web.get("/jobs", {"cookie": cookie}).status == 401)


def test_cross_site_posts_are_refused(sqlite_site):
    url, api = sqlite_site.running.http_url, sqlite_site.api
    api.upsert()
    posts = [route.path for route in dashboard(None).routes if "POST" in route.methods]
    for headers in (
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": url},
        {"origin": "http://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": f"{url}.elsewhere.example"},
        {"origin": "null"},
        {"referer": "http://elsewhere.example/page"},
    ):
        for path in posts:
            assert Web(url).post(path, headers, job_name="job").status == 403, (path, headers)
    assert api.all_runs() == []
    for headers in ({"sec-fetch-site": "same-origin"}, {"origin": url}, {}):
        assert Web(url).post("/jobs/run", headers, job_name="job").status == 303
    assert len(api.all_runs()) == 3


def test_a_form_cannot_send_the_browser_to_another_site(sqlite_site):
    web = Web(sqlite_site.running.http_url)
    for back in ("//a.example", "/\\a.example", "https://a.example", "/\t/a.example", "/\r\nx: y"):
        assert web.post("/sign-in", back=back).headers["location"] == "/"


def test_foreign_host_headers_are_refused(sqlite_db, start_server):
    server = start_server(sqlite_db, http="127.0.0.1:0", http_hosts=("https://Jobs.example/",))
    web = Web(server.running.http_url)
    for host in (
        "elsewhere.example",
        "localhost.elsewhere.example",
        "a@localhost",
        "192.0.2.1",
        "",
    ):
        for route in dashboard(None).routes:
            answer = web.request(min(route.methods), route.path, headers={"host": host})
            assert (answer.status, "--http-host" in answer.body) == (403, True), (host, route.path)
    for host in ("localhost:9000", "LOCALHOST.", "[::1]:7718", "jobs.example:443"):
        assert web.get("/jobs", {"host": host}).status == 200


def test_a_server_on_the_network_answers_to_any_address_but_not_any_name():
    hosts = Hosts(["0.0.0.0:7718"], only_loopback=False)
    hosts.check(Headers({"host": "192.0.2.1:7718"}))
    with pytest.raises(PermissionDenied):
        hosts.check(Headers({"host": "elsewhere.example:7718"}))


def test_the_dashboard_uses_the_servers_certificate(sqlite_db, start_server, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    token = create_token(sqlite_db, "ada", "viewer")
    server = start_server(sqlite_db, http="127.0.0.1:0", auth=True, tls_cert=pem, tls_key=pem)
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)

    assert server.running.http_url.startswith("https://")
    answer = Web(server.running.http_url, tls=trusting).post("/sign-in", token=token)
    assert "Secure" in answer.headers["set-cookie"].split("; ")
