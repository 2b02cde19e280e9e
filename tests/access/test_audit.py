"""The audit trail. One test walks every method, so that a new RPC cannot go unrecorded."""

from datetime import timedelta

import pytest
from google.protobuf.descriptor_pb2 import MethodOptions

from dueline_server.api.auditing import address_of
from dueline_server.api.rpcs import bulk
from dueline_server.engine.maintenance import pruner
from dueline_server.store import audit
from dueline_server.web.actions import ACTIONS
from tests.access.test_access import METHODS
from tests.support.calls import Api, lease, refused
from tests.support.probes import code_of
from tests.support.rows import execute
from tests.support.servers import create_token
from tests.support.tools import eventually
from tests.support.web import Web

# Enqueuing, and the traffic of workers and coordinators.
UNRECORDED = {"Enqueue", "ClaimDue", "ReserveRun", "ReportResult", "Heartbeat", "Subscribe"}
UNRECORDED |= {"StoreStep", "StartWait", "AddChild"}
# It needs a server of its own, and so has a test of its own.
ON_A_TEST_CLOCK = {"AdvanceClock"}
JOB = {"job_name": "nightly", "script_name": "work", "cron_expr": "* * * * *", "tenant_id": 1}
DAY_S = 86_400


def entries(api, **filters):
    """Every page, oldest first."""
    found, token = [], ""
    while True:
        page = api.ListAuditEntries(page_token=token, **filters)
        found += page.entries
        if not (token := page.next_page_token):
            return found[::-1]


def explained(api, **subject):
    return " ".join(reason.message for reason in api.Explain(**subject).reasons)


def changes(api, now):
    """For each method, in order: a request that changes tenant 1's records, a target, a count."""
    job, run_id = {"job_name": "nightly"}, api.enqueue(tenant_id=1, queue="one")
    run = {"run_id": run_id}
    api.Enqueue(
        runs=[{"job_type": "work", "queue": "many", "tenant_id": 1, "tags": {"a": "b"}}] * 3
    )
    synced = [JOB | {"job_name": name} for name in "ab"]
    cancelled = {"queue": "many", "state": "JOB_STATE_CANCELLED"}
    return {
        "UpsertJob": ({"job": JOB}, "nightly", 1),
        "SyncJobs": ({"owner": "shop", "jobs": synced}, "shop", 2),
        "PauseJob": (job, "nightly", 1),
        "ResumeJob": (job, "nightly", 1),
        "RunNow": (job | {"params_json": '{"key": "secret"}'}, "nightly", 1),
        "Backfill": (job | {"start": now - timedelta(minutes=2), "end": now}, "nightly", 2),
        "DeleteJob": (job, "nightly", 1),
        "UpdateRun": (run | {"data": "secret"}, run_id, 1),
        "SignalRun": (run | {"name": "go", "data_json": '"secret"'}, run_id, 1),
        "PublishEvent": ({"name": "paid", "tenant_id": 1, "data_json": '"secret"'}, "paid", 1),
        "CancelRun": (run, run_id, 1),
        "RepeatRun": (run, run_id, 1),
        "RetryRun": (run, run_id, 1),
        "CancelRuns": ({"tags": {"a": "b"}}, 'tags={"a": "b"}', 3),
        "RetryRuns": (cancelled, "queue=many state=JOB_STATE_CANCELLED", 3),
        "Pause": ({"tenant_id": 1, "key": "endpoint"}, "endpoint", 1),
        "Resume": ({"tenant_id": 1, "key": "endpoint"}, "endpoint", 1),
        "UpdateQueue": ({"name": "one", "paused": True}, "one", 1),
        "ApplyManifest": ({"manifest": {"name": "app", "provides": ["can"]}}, "app", 1),
        "InvokeCapability": ({"capability": "can", "payload_json": '{"a": "secret"}'}, "can", 1),
        "DeleteApp": ({"name": "app"}, "app", 1),
    }


def test_every_change_leaves_one_entry_that_no_other_tenant_can_read(
    guarded, holder_of, over_protocol
):
    ada, now = over_protocol(holder_of("ada", "admin")), guarded.clock.now
    walk = changes(ada, now)
    queries = {
        name
        for name, method in METHODS.items()
        if method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
    }
    expected = set(METHODS) - queries - UNRECORDED - ON_A_TEST_CLOCK
    assert walk.keys() == expected, "add to `changes` a call of each new method"

    for number, (method, (fields, target, count)) in enumerate(walk.items(), 1):
        getattr(ada, method)(**fields, reason=f"because of {method}")
        found = entries(ada, actor="ada")
        assert len(found) == number, method
        entry = found[-1]
        assert (entry.method, entry.target, entry.count) == (method, target, count)
        assert (entry.address, entry.reason) == ("127.0.0.1", f"because of {method}")
        assert entry.at.ToDatetime(now.tzinfo) == now
        assert "secret" not in str(entry)

    own = entries(over_protocol(holder_of("own", "viewer", tenant_id=1)), actor="ada")
    of_nobody = {"UpdateQueue", "ApplyManifest", "InvokeCapability", "DeleteApp"}
    assert {entry.method for entry in own} == walk.keys() - of_nobody
    for name, confinement in {"t": {"tenant_id": 2}, "q": {"queues": ["other"]}}.items():
        stranger = over_protocol(holder_of(name, "admin", **confinement))
        assert {entry.target for entry in entries(stranger)} <= {name}
        assert not [target for _, target, _ in walk.values() if entries(stranger, target=target)]


def test_every_button_leaves_an_entry_that_no_other_tenant_can_read(guarded, holder_of):
    root, db, url = holder_of("root", "admin"), guarded.settings.db, guarded.running.http_url
    web = Web(url, create_token(db, "ada", "admin"))
    root.UpsertJob(job=JOB)
    root.Enqueue(runs=[{"job_type": "work", "queue": "many", "tenant_id": 1}] * 2)
    waiting = root.enqueue(queue="waits", tenant_id=1)
    [held] = root.reserve(queues=["waits"])
    root.StartWait(**lease(held, name="go", kind="STEP_KIND_SIGNAL", delay_ms=60_000))
    job, run = {"job_name": "nightly"}, {"run_id": root.enqueue(tenant_id=1, delay_ms=60_000)}

    def asked(action, **filters):
        return web.page(f"/confirm/{action}", queue="many", **filters).form(f"/runs/{action}-all")

    forms = {
        **dict.fromkeys(["/jobs/pause", "/jobs/resume", "/jobs/run"], lambda: job),
        **dict.fromkeys(["/runs/make-due", "/runs/cancel"], lambda: run),
        **dict.fromkeys(["/runs/repeat", "/runs/retry"], lambda: run),
        "/runs/cancel-all": lambda: asked("cancel", state="pending"),
        "/runs/retry-all": lambda: asked("retry", state="cancelled"),
        "/runs/signal": lambda: {"run_id": waiting, "name": "go", "data_json": "1"},
        **dict.fromkeys(["/keys/pause", "/keys/resume"], lambda: {"key": "k", "tenant_id": 1}),
        **dict.fromkeys(["/queues/pause", "/queues/resume"], lambda: {"name": "many"}),
    }
    assert forms.keys() == ACTIONS.keys(), "add a press of each new button"
    for path, form in forms.items():
        assert web.post(path, **form(), reason=f"<b>pressed {path}").notice
    found = [(e.method, e.reason, e.address) for e in entries(root, actor="ada")]
    assert found == [(ACTIONS[path].method, f"<b>pressed {path}", "127.0.0.1") for path in forms]

    page = web.page("/audit", actor="ada", start="1h")
    assert all(f"<b>pressed {path}" in page.words for path in forms) and "<b>pr" not in page.body
    assert "/runs/retry" not in web.page("/audit", method="PauseJob").words
    assert web.get("/audit", start="soon").status == 400
    assert (
        "pressed" not in Web(url, create_token(db, "t", "admin", tenant_id=2)).page("/audit").words
    )
    producer = Web(url, create_token(db, "p", "producer"))
    assert producer.get("/audit").status == 403 and "/audit" not in producer.page("/").body


def test_moving_the_test_clock_leaves_an_entry(sqlite_db, start_server):
    api = start_server(sqlite_db, test_clock=True).api
    api.upsert(cron_expr="* * * * *")
    api.AdvanceClock(by_ms=180_000, reason="a test")
    found = [(e.actor, e.method, e.count, e.details) for e in entries(api, reason="TEST")]
    assert found == [("anonymous", "AdvanceClock", 1, "by_ms=180000")]


def test_what_changes_nothing_leaves_no_entry(api):
    api.upsert()
    api.PauseJob(job_name="job")
    cancelled = api.CancelRun(run_id=api.enqueue()).status.id
    api.enqueue()
    api.report(*api.reserve())
    api.PublishEvent(name="paid", event_id="1")
    pending, before = api.enqueue(), entries(api)
    assert [entry.method for entry in before] == [
        "UpsertJob",
        "PauseJob",
        "CancelRun",
        "PublishEvent",
    ]

    api.PublishEvent(name="paid", event_id="1")
    api.upsert()
    api.PauseJob(job_name="job")
    api.CancelRun(run_id=cancelled)
    api.CancelRun(run_id=pending, dry_run=True)
    api.CancelRuns(queue="empty")
    api.Resume(key="never paused")
    with refused("FAILED_PRECONDITION"):
        api.RetryRun(run_id=pending)
    with refused("INVALID_ARGUMENT", "filter"):
        api.CancelRuns(reason="a reason is no filter")
    for reason in ("x" * 201, "two\nlines"):
        with refused("INVALID_ARGUMENT", "reason"):
            api.CancelRun(run_id=pending, reason=reason)
    assert entries(api) == before and api.state(pending) == "PENDING"


def test_a_change_whose_entry_cannot_be_stored_is_not_made(database, api):
    run_id = api.enqueue()
    execute(database, "ALTER TABLE audit_subjects RENAME TO moved")
    with pytest.raises(Exception, match=r"INTERNAL|UNAVAILABLE"):
        api.CancelRun(run_id=run_id)
    execute(database, "ALTER TABLE moved RENAME TO audit_subjects")
    assert api.state(run_id) == "PENDING" and not entries(api)


def test_a_call_in_batches_has_one_entry_which_is_hidden_if_it_spans_tenants(
    holder_of, monkeypatch
):
    monkeypatch.setattr(bulk, "_RUNS_PER_CHANGE", 2)
    root, tenant = holder_of("root", "admin"), holder_of("t", "viewer", tenant_id=1)
    ids = [root.enqueue(tenant_id=tenant_id) for tenant_id in (1, 2, 2, 1, 1)]
    root.CancelRuns(queue="default", reason="tenant 2 flooded us")
    for run_id in ids:
        [entry] = entries(root, target=run_id)
        assert (entry.target, entry.count) == ("queue=default", 5)
    assert not entries(tenant, actor="root")
    assert "flooded" in explained(root, run_id=ids[0])
    assert "flooded" not in explained(tenant, run_id=ids[0])


def test_only_a_token_that_may_list_a_pause_is_told_who_set_it_and_why(holder_of):
    root, tenant = holder_of("root", "admin"), holder_of("t", "viewer", tenant_id=1)
    of_queue = holder_of("q", "viewer", queues=["default"])
    run_id = root.enqueue(tenant_id=1)
    root.Pause(job_type="work", reason="tenant 2 flooded us")
    assert "token:root (tenant 2 flooded us)" in explained(root, run_id=run_id)
    for confined in (tenant, of_queue):
        told = explained(confined, run_id=run_id)
        assert "is paused" in told and "flooded" not in told and "root" not in told

    root.Pause(tenant_id=1, reason="unpaid")
    assert "unpaid" in explained(tenant, run_id=run_id)


def test_a_filter_with_a_control_character_is_recorded_as_an_escape(api):
    api.enqueue(retry_policy={"max_retries": 0})
    api.report(api.reserve()[0], "FAILED", info="bad\0byte")
    assert api.RetryRuns(error_contains="bad\0byte").count == 1
    assert [entry.target for entry in entries(api)] == ['error_contains="bad\\u0000byte"']


def test_filters_and_pages(server, api, monkeypatch):
    monkeypatch.setattr(audit, "ENTRIES_PER_READ", 2)
    start = server.clock.now
    for number in range(7):
        api.UpdateQueue(name=f"q{number % 3}", concurrency_limit=number, reason=f"No. {number}")
        server.advance(1)
    api.upsert()

    def numbers(**filters):
        return "".join(entry.reason[-1:] or "-" for entry in entries(api, **filters))

    assert numbers() == numbers(page_size=3) == numbers(address="127.0.0.1") == "0123456-"
    assert numbers(target="q0") == numbers(target="q0", page_size=1) == "036"
    assert (numbers(method="UpsertJob"), numbers(reason="no. 4")) == ("-", "4")
    assert numbers(start=start + timedelta(seconds=2), end=start + timedelta(seconds=4)) == "23"
    assert numbers(actor="ada") == numbers(address="::1") == numbers(reason="%") == ""
    assert entries(api, reason="5")[0].details == "concurrency_limit=5"
    with refused("INVALID_ARGUMENT", "method", "CancelRun"):
        api.ListAuditEntries(method="cancel")
    assert address_of("ipv6:%5B::1%5D:7717") == "::1"


def test_explain_and_the_pages_say_who_cancelled_or_paused(guarded, holder_of):
    ada, bob = holder_of("ada", "admin"), holder_of("bob", "admin")
    web = Web(guarded.running.http_url, create_token(guarded.settings.db, "v", "viewer"))
    parent = ada.enqueue()
    [held] = ada.reserve()
    child = ada.enqueue(parent=lease(held), queue="below")
    ada.CancelRun(run_id=parent, reason="a wrong order")
    for run_id in (parent, child):
        assert "The cancel came from `ada`" in explained(bob, run_id=run_id)
        assert "a wrong order" in web.page(f"/runs/{run_id}").words
    ada.report(held, "CANCELLED")
    ada.RetryRun(run_id=parent)
    assert "ada" not in explained(bob, run_id=parent)
    bob.CancelRun(run_id=parent)
    assert "`bob`" in explained(bob, run_id=parent)

    ada.upsert(pool="slow")
    of_job = ada.RunNow(job_name="job").status.id
    ada.PauseJob(job_name="job", reason="the holidays")
    ada.UpdateQueue(name="slow", paused=True, reason="a full disk")
    bob.upsert(pool="slow", priority=1)
    bob.UpdateQueue(name="slow", concurrency_limit=1)
    words = web.page("/job", name="job").words
    assert "the holidays" in words and "a full disk" in words
    assert "`bob`" not in explained(ada, job_name="job")
    assert "The pause came from `ada`" in explained(ada, run_id=of_job)
    bob.DeleteJob(job_name="job")
    assert "The cancel came from `bob`" in explained(ada, run_id=of_job)


def test_entries_are_kept_for_ninety_days(database, server, api, monkeypatch):
    monkeypatch.setattr(pruner, "ROWS_PER_BATCH", 3)
    api.Enqueue(runs=[{"job_type": "work"}] * 10)
    api.CancelRuns(queue="default")
    server.advance(DAY_S)
    api.upsert()
    for days, left in ((88.9, ["CancelRuns", "UpsertJob"]), (0.2, ["UpsertJob"])):
        server.advance(days * DAY_S)
        server.run(server.engine.pruner.run_once())
        assert [entry.method for entry in entries(api)] == left
    assert execute(database, "SELECT name FROM audit_subjects") == [("job",)]


def test_an_expired_token_loses_its_calls_streams_and_sessions(guarded, holder_of):
    db, clock = guarded.settings.db, guarded.clock
    token = create_token(db, "brief", "admin", clock=clock, lifetime_us=3_600_000_000)
    api, web = Api(guarded.address, token, guarded.api.channel), Web(guarded.running.http_url)
    cookie = {"cookie": web.post("/sign-in", token=token).headers["set-cookie"].partition(";")[0]}
    stream = api.subscribe()
    guarded.advance(3_599)
    assert web.get("/jobs", cookie).status == 200
    stream.sync()

    guarded.advance(1)
    assert stream.ending().name == "UNAUTHENTICATED" and "'brief' expired" in stream.call.details()
    answer = web.get("/jobs", cookie)
    assert answer.status == 401 and "expired at" in answer.words
    eventually(lambda: code_of(api.ListJobs) == "UNAUTHENTICATED")
    with refused("UNAUTHENTICATED", "expired at", "dueline token create"):
        api.ListJobs()
    assert entries(holder_of("lasting", "admin"))
    api.close()
