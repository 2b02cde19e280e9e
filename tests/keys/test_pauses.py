"""Pauses of a type, a tenant or a key."""

import pytest

from dueline_server.engine.coordination import limiting, pausing
from tests.keys.moves import ORDERED, finish, rate, reasons, take
from tests.runs.steps import enqueue_many, get_queue, ids
from tests.support.calls import Api, lease, refused
from tests.support.servers import create_token


@pytest.mark.parametrize(
    ("target", "covered"),
    [
        ({"job_type": "send"}, {"job_type": "send", "tenant_id": 1}),
        ({"tenant_id": 0}, {"tenant_id": 0}),
        ({"key": "k", "tenant_id": 7}, {"tenant_id": 7, "concurrency_key": "k"}),
        ({"key": "r"}, {"tenant_id": 7, "rate_limits": [rate(1, shared=True)]}),
    ],
)
def test_nothing_that_a_pause_covers_starts_until_it_is_resumed(server, api, target, covered):
    before = api.enqueue(**covered)
    api.Pause(**target, reason="unpaid")
    after = api.enqueue(**covered)
    other = api.enqueue(concurrency_key="k", tenant_id=8, rate_limits=[rate(1)])
    assert finish(server) == [other]
    for run_id in (before, after):
        assert "(unpaid). Resume it (`dueline resume --" in reasons(api, run_id)["PAUSED"]
    assert (get_queue(api).ready, get_queue(api).blocked) == (0, 2)
    assert [pause.reason for pause in api.ListPauses().pauses] == ["unpaid"]

    assert api.Resume(**target).resumed
    assert not api.Resume(**target).resumed
    done = finish(server)
    server.advance(1)
    assert done + finish(server) == [before, after]
    assert api.outcomes(before) == ["SUCCEEDED"]


def test_a_pause_ends_by_itself_and_reaches_many_runs_in_batches(server, api, monkeypatch):
    for module in (limiting, pausing):
        monkeypatch.setattr(module, "RUNS_PER_BATCH", 5)
    enqueue_many(api, 40, tenant_id=1)
    api.Pause(tenant_id=1, for_ms=60_000)
    assert api.reserve(9) == []
    server.advance(59.999)
    assert get_queue(api).blocked == 40
    server.advance(0.001)
    assert len(take(server)) == 40
    assert not api.ListPauses().pauses


def test_a_paused_run_holds_no_rate_and_no_unordered_key(server, api):
    api.enqueue("paused", concurrency_key="plain", rate_limits=[rate(1)])
    api.enqueue("paused", concurrency_key="waiting", rate_limits=[rate(1)])
    api.enqueue("paused", **ORDERED)
    free = [api.enqueue(concurrency_key="plain", rate_limits=[rate(1)])]
    free.append(api.enqueue(concurrency_key="waiting"))
    api.enqueue(**ORDERED)
    api.Pause(job_type="paused")
    assert finish(server) == free


def test_a_paused_rate_stops_a_run_that_resumes_from_a_wait(server, api):
    api.enqueue(rate_limits=[rate(5)])
    [run] = take(server)
    api.StartWait(**lease(run), name="nap", kind="STEP_KIND_TIMER", delay_ms=1_000)
    api.report(run, "SUSPENDED")
    api.Pause(key="r", for_ms=5_000)
    server.advance(1)
    assert take(server) == []
    server.advance(4)
    assert ids(take(server)) == [run.id]


@pytest.mark.parametrize(
    ("keyed", "result"),
    [
        ({"concurrency_key": "k"}, {"outcome": "RELEASED", "delay_ms": 30_000}),
        ({"rate_limits": [rate(9)]}, {"outcome": "FAILED", "min_delay_ms": 30_000}),
        ({"concurrency_key": "k"}, {"outcome": "FAILED"}),
    ],
)
def test_a_result_pauses_its_runs_key_alone(server, api, keyed, result):
    policy = {"base_delay_ms": 30_000, "backoff_randomization": 0}
    api.enqueue(**keyed, tenant_id=1, retry_policy=policy)
    api.report(*take(server), **result, pause_key=True)
    _, other = (api.enqueue(**keyed, tenant_id=tenant) for tenant in (1, 2))
    assert finish(server) == [other]
    server.advance(29.999)
    assert take(server) == []
    server.advance(0.001)
    assert take(server)


def test_a_result_never_shortens_a_pause(server, api):
    api.enqueue(concurrency_key="k")
    [run] = take(server)
    api.Pause(key="k")
    api.report(run, "RELEASED", delay_ms=1_000, pause_key=True)
    server.advance(5)
    assert take(server) == []


def test_a_pause_with_two_readings_is_refused(api):
    for fields in (
        {},
        {"job_type": "a", "tenant_id": 1},
        {"key": "k", "for_ms": 0},
        {"key": "k", "until_at": {"seconds": 1}},
        {"key": "k", "for_ms": 1, "until_at": {"seconds": 2**32}},
    ):
        with refused("INVALID_ARGUMENT"):
            api.Pause(**fields)
    assert not api.ListPauses().pauses


def test_a_tenants_token_reaches_only_that_tenants_keys(sqlite_db, start_server):
    token = create_token(sqlite_db, "shop", "admin", tenant_id=7)
    api = Api(start_server(sqlite_db, auth=True).address, token)
    assert api.Pause(key="k").pause.tenant_id == 7
    for call in (api.enqueue, api.upsert):
        with refused("PERMISSION_DENIED", "shared key"):
            call(rate_limits=[rate(1, shared=True)])
    api.close()


def test_the_dashboard_lists_busy_keys_and_pauses_with_buttons(site, web):
    api = site.api
    first, *_ = enqueue_many(api, 3, **ORDERED, tenant_id=7, tags={"order": "<42>"})
    api.Pause(job_type="other", for_ms=60_000, reason="a deploy")
    page = web.page("/keys")
    assert "k 7 in order 1 2" in page.words
    assert "a deploy" in page.words
    assert "Resumed type" in web.post("/keys/resume", **page.form("/keys/resume")).notice
    assert (
        "Paused key `k` of tenant 7" in web.post("/keys/pause", **page.form("/keys/pause")).notice
    )
    assert take(site) == []
    web.post("/keys/resume", **web.page("/keys").form("/keys/resume"))
    assert ids(take(site)) == [first]

    assert 'href="/runs?tag=order%3D%3C42%3E"' in web.page(f"/runs/{first}").body
    api.enqueue()
    assert "3 runs" in web.page("/runs", tag="order=<42>").words
