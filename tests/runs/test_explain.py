"""Each reason is provoked, names its blocker and a remedy, and goes once the remedy is applied."""

from contextlib import closing

import pytest

from dueline.v1.job_pb2 import Job
from dueline.v1.status_pb2 import ReasonCode
from dueline_server.store import tables
from tests.support.calls import Api, lease, refused
from tests.support.servers import create_token
from tests.support.tools import ROOT, eventually
from tests.workflows.moves import suspend


def why(api, **subject):
    reasons = api.Explain(**subject).reasons
    return {ReasonCode.Name(r.code).removeprefix("REASON_CODE_"): r.message for r in reasons}


def assert_only(reasons, code, *fragments):
    assert list(reasons) == [code], reasons
    for fragment in fragments:
        assert fragment in reasons[code]


def provoke_not_due(server, api):
    api.subscribe()
    run_id = api.enqueue(delay_ms=600_000)
    reasons = why(api, run_id=run_id)
    assert_only(reasons, "NOT_DUE", "2027-01-01T00:10:00Z (in 10 min)", "dueline runs update")
    api.upsert("nightly", cron_expr="0 3 * * *")
    assert_only(why(api, job_name="nightly"), "NOT_DUE", "03:00:00Z (in 3 h)", "dueline run")
    api.upsert("by hand")
    assert_only(why(api, job_name="by hand"), "NOT_DUE", "is manual", "dueline run")


def provoke_backing_off(server, api):
    run_id = api.enqueue(retry_policy={"backoff_randomization": 0})
    api.report(api.reserve()[0], "FAILED")
    assert_only(why(api, run_id=run_id), "BACKING_OFF", "Try 1 failed", "(in 20 s)", "update")


def provoke_debounced(server, api):
    first = api.enqueue(debounce={"key": "doc"})
    api.reserve()
    api.subscribe()
    run_id = api.enqueue(debounce={"key": "doc", "wait_ms": 5_000})
    assert_only(why(api, run_id=run_id), "DEBOUNCED", "`doc`", f"until run {first}", "(in 5 s)")


def provoke_job_paused(server, api):
    api.subscribe()
    api.upsert(cron_expr="@hourly", enabled=False)
    assert_only(why(api, job_name="job"), "JOB_PAUSED", "`job`", "dueline jobs resume")
    api.ResumeJob(job_name="job")
    assert_only(why(api, job_name="job"), "NOT_DUE")


def provoke_queue_paused(server, api):
    api.UpdateQueue(name="default", paused=True)
    stream, run_id = api.subscribe(), api.enqueue()
    assert_only(why(api, run_id=run_id), "QUEUE_PAUSED", "`default`", "dueline queues resume")
    api.UpdateQueue(name="default", paused=False)
    assert stream.take()[0].id == run_id


def provoke_no_ticker(server, api):
    api.subscribe()
    api.upsert(cron_expr="* * * * *")
    server.advance(70)
    assert_only(why(api, job_name="job"), "NO_TICKER", "(10 s ago)", "--no-ticker")
    api.ClaimDue()
    assert "NO_TICKER" not in why(api, job_name="job")


def provoke_broken_schedule(server, api):
    api.subscribe()
    api.upsert(cron_expr="* * * * *", timezone="Europe/Berlin")

    def drop_its_zone(tx):
        job = Job.FromString(tx.execute(tables.jobs.select()).one().definition)
        job.timezone = "Europe/Atlantis"
        tx.execute(tables.jobs.update().values(definition=job.SerializeToString()))

    server.run(server.engine.storage.change(drop_its_zone))
    server.advance(60)
    assert_only(why(api, job_name="job"), "BROKEN_SCHEDULE", "Europe/Atlantis", "Upsert")
    api.upsert(cron_expr="* * * * *", timezone="Europe/Paris")
    assert "BROKEN_SCHEDULE" not in why(api, job_name="job")


def provoke_no_worker(server, api):
    run_id = api.enqueue("resize", queue="media", delay_ms=1_000)
    assert "none has been seen" in why(api, run_id=run_id)["NO_WORKER"]
    api.subscribe(queues=["media"], job_types=["crop"])
    api.subscribe(queues=["media"], worker_id="gone").cancel()
    eventually(lambda: sum(worker.connected for worker in api.ListWorkers().workers) == 1)
    server.advance(40)
    assert_only(
        why(api, run_id=run_id),
        "NO_WORKER",
        "No connected worker takes `resize` on queue `media`; the last one was seen 40 s ago.",
    )
    assert api.subscribe(queues=["media"]).take()[0].id == run_id


def provoke_placement(server, api):
    api.subscribe(region="eu")
    run_id = api.enqueue(region="eu", placement={"labels": {"gpu": "a100"}})
    assert_only(why(api, run_id=run_id), "PLACEMENT", "region `eu`", "`gpu=a100`", "Start one")
    assert api.subscribe(region="eu", labels={"gpu": "a100"}).take()[0].id == run_id


def provoke_signature(server, api):
    stream = api.subscribe(script_sig_hashes={"work": "new"})
    api.upsert(script_sig_hash="old")
    run_id = api.RunNow(job_name="job").status.id
    assert_only(why(api, run_id=run_id), "SIGNATURE", "`old`", "Upsert the job")
    api.upsert(script_sig_hash="new")
    assert stream.take()[0].id == run_id


def provoke_too_heavy(server, api):
    stream, run_id = api.subscribe(capacity=4), api.enqueue(weight=5)
    assert_only(why(api, run_id=run_id), "TOO_HEAVY", "weight of 5", "lower the weight")
    api.UpdateRun(run_id=run_id, weight=4)
    assert stream.take()[0].id == run_id


def provoke_workers_busy(server, api):
    stream, _ = api.subscribe(), api.enqueue()
    stream.take()
    run_id = api.enqueue()
    assert_only(why(api, run_id=run_id), "WORKERS_BUSY", "1 connected", "Add workers")
    assert api.subscribe().take()[0].id == run_id


def provoke_concurrency(server, api):
    stream = api.subscribe(capacity=10)
    _, keyed = (api.enqueue(concurrency_key="acct-7") for _ in range(2))
    assert_only(why(api, run_id=keyed), "CONCURRENCY", "key `acct-7` allows 1", "raised")

    api.upsert()
    _, of_job = (api.RunNow(job_name="job").status.id for _ in range(2))
    assert_only(why(api, run_id=of_job), "CONCURRENCY", "job `job` allows 1")

    stream.take(2)
    api.UpdateQueue(name="default", concurrency_limit=2)
    assert_only(
        why(api, run_id=api.enqueue()), "CONCURRENCY", "`default` allows 2", "queues update"
    )


def provoke_rate_limit(server, api):
    api.UpdateQueue(name="default", rate_limit={"runs": 1, "per_ms": 10_000})
    stream, _ = api.subscribe(capacity=10), api.enqueue()
    stream.take()
    run_id = api.enqueue()
    assert_only(why(api, run_id=run_id), "RATE_LIMIT", "may start in 10 s", "queues update")
    server.advance(11)
    assert stream.take()[0].id == run_id


def provoke_paused(server, api):
    stream = api.subscribe()
    api.Pause(job_type="work", for_ms=10_000)
    run_id = api.enqueue()
    server.advance()
    assert_only(why(api, run_id=run_id), "PAUSED", "in 10 s", "dueline resume --type work")
    server.advance(10)
    assert stream.take()[0].id == run_id


def provoke_running(server, api):
    run_id = api.enqueue()
    api.reserve(worker_id="w1")
    server.advance(5)
    assert_only(why(api, run_id=run_id), "RUNNING", "worker `w1` for 5 s")
    api.CancelRun(run_id=run_id)
    assert_only(why(api, run_id=run_id), "RUNNING", "asked to stop")
    limited = api.enqueue(timeout_ms=5_000)
    api.reserve()
    assert_only(why(api, run_id=limited), "RUNNING", "times out at 2027-01-01T00:00:10Z")


def provoke_finished(server, api):
    for outcome, fragments in (
        ("SUCCEEDED", ["succeeded at 2027-01-01T00:00:00Z"]),
        ("FAILED_PERMANENTLY", ["failed at", "dueline runs retry"]),
        ("CANCELLED", ["was cancelled at", "dueline runs retry"]),
    ):
        run_id = api.enqueue()
        api.report(api.reserve()[0], outcome)
        assert_only(why(api, run_id=run_id), "FINISHED", *fragments)
    api.upsert(run_once_at=server.clock.now)
    server.advance(1)
    api.report(api.reserve()[0])
    assert_only(why(api, job_name="job"), "FINISHED", "no more ticks", "Upsert")


def provoke_dependencies(server, api):
    api.subscribe(job_types=["last"])
    done, backing_off, ready = (api.enqueue(retry_policy={"max_retries": 1}) for _ in range(3))
    run_id = api.enqueue("last", after=[done, backing_off, ready])
    for outcome in ("SUCCEEDED", "FAILED"):
        api.report(api.reserve()[0], outcome)
    server.advance(5)
    assert_only(
        why(api, run_id=run_id),
        "DEPENDENCIES",
        f"Waits for 2 of 3 runs: {backing_off}, which is backing off; and {ready}, which waits for",
        "since 2027-01-01T00:00:00Z (5 s ago)",
    )
    api.CancelRun(run_id=ready)
    cause = f"1 of the 3 runs before it did not succeed: {ready}, which was cancelled"
    assert_only(why(api, run_id=run_id), "FINISHED", cause, "dueline runs retry")


def explain_suspended(api, kind, **fields):
    api.upsert()
    run_id = api.RunNow(job_name="job").status.id
    suspend(api, api.reserve()[0], kind, "it", **fields)
    api.subscribe(job_types=["work"])
    assert why(api, job_name="job")[kind] == why(api, run_id=run_id)[kind]
    return why(api, run_id=run_id)


def provoke_timer(server, api):
    reasons = explain_suspended(api, "TIMER", delay_ms=600_000)
    assert_only(reasons, "TIMER", "`it`, until 2027-01-01T00:10:00Z", "dueline runs update")


def provoke_signal(server, api):
    reasons = explain_suspended(api, "SIGNAL", delay_ms=600_000)
    assert_only(reasons, "SIGNAL", "the signal `it`, until", "since", "dueline runs signal")


def provoke_event(server, api):
    reasons = explain_suspended(api, "EVENT", delay_ms=600_000, events=[{"name": "paid"}])
    assert_only(reasons, "EVENT", "`paid`")


def provoke_undoing(server, api):
    run_id = api.enqueue()
    [run] = api.reserve()
    api.StoreStep(**lease(run, name="charge", is_start=True, has_undo=True))
    api.report(run, "FAILED_PERMANENTLY")
    assert "undoing its steps, with 1 step to go" in why(api, run_id=run_id)["UNDOING"]


def provoke_children(server, api):
    reasons = explain_suspended(api, "CHILDREN", children=[{"job_type": "child"}] * 5)
    assert_only(reasons, "CHILDREN", "Waits for 5 of 5 children of `it`", "; and 2 more.")


def provoke_blocked_by_parent(server, api):
    api.enqueue("parent")
    stream = api.subscribe(worker_id="only")
    [parent] = stream.take()
    child = api.enqueue(parent=lease(parent))
    reasons = why(api, run_id=child)
    assert_only(reasons, "BLOCKED_BY_PARENT", parent.id, "worker `only`", "`wait_for_children`")
    suspend(api, parent, "TIMER", delay_ms=600_000)
    assert stream.take()[0].id == child


def provoke_task_conflict(server, api):
    for module in ("billing", "news"):
        api.subscribe(tasks={"work": {"module": module}}).sync()
    api.upsert()
    message = why(api, job_name="job")["TASK_CONFLICT"]
    assert "`billing.work`" in message and '@task(name="news.work")' in message


def provoke_handler_overrun(server, api):
    run_id = api.enqueue(concurrency_key="k", timeout_ms=1_000)
    [run] = api.reserve()
    server.advance(2)
    assert f"dueline runs cancel --force {run_id}" in why(api, run_id=run_id)["HANDLER_OVERRUN"]
    api.report(run, "TIMED_OUT")
    assert "HANDLER_OVERRUN" not in why(api, run_id=run_id)


CODES = [name.removeprefix("REASON_CODE_").lower() for name, number in ReasonCode.items() if number]


@pytest.mark.parametrize("code", CODES)
def test_each_reason_can_be_provoked(code, database, start_server, clock):
    server = start_server(database, clock=clock, ticker=code != "no_ticker")
    globals()[f"provoke_{code}"](server, server.api)


def test_every_blocker_is_named_not_just_the_first(api):
    api.UpdateQueue(name="media", paused=True)
    api.upsert(cron_expr="@daily", pool="media", enabled=False)
    assert set(why(api, job_name="job")) == {"JOB_PAUSED", "QUEUE_PAUSED", "NO_WORKER"}


@pytest.mark.parametrize(
    ("outcome", "info", "code", "told"),
    [
        ("RELEASED", '{"message": "missing \'to\'"}', "NOT_DUE", "handed back (missing 'to'), and"),
        ("RELEASED", "", "NOT_DUE", "was handed back, and is due"),
        ("FAILED", "no\n  disk", "BACKING_OFF", "Try 1 failed (no disk), and"),
        ("FAILED", "x" * 5_000, "BACKING_OFF", f"({'x' * 300}\u2026)"),
        ("FAILED", '{"message": "\\ud800"}', "BACKING_OFF", "Try 1 failed (?)"),
    ],
    ids=["snoozed", "no cause", "lines", "long", "surrogate"],
)
def test_a_run_that_waits_for_another_try_says_why(api, outcome, info, code, told):
    run_id = api.enqueue()
    api.report(api.reserve()[0], outcome, info=info, delay_ms=3_000)
    assert told in why(api, run_id=run_id)[code]


def test_a_wrong_queue_or_a_misspelt_type_is_pointed_out(api):
    api.subscribe(queues=["mail"], job_types=["send_receipt"])
    for job_type, queue, ending in (
        ("send_receipt", "default", "Workers do take that type on queue `mail`."),
        ("send_reciept", "mail", "Workers there do take `send_receipt`."),
        ("shop.mail.tasks.send_receipt", "mail", "Workers there do take `send_receipt`."),
        ("send_invoice", "mail", "Start one."),
    ):
        run_id = api.enqueue(job_type, queue=queue)
        assert why(api, run_id=run_id)["NO_WORKER"].endswith(ending)


def test_a_hint_names_no_worker_that_the_asker_may_not_see(sqlite_db, start_server):
    admin = create_token(sqlite_db, "ops", "admin")
    confined = create_token(sqlite_db, "shop", "producer", queues=["default"])
    server = start_server(sqlite_db, auth=True)
    ops, shop = Api(server.address, admin), Api(server.address, confined)
    with closing(ops), closing(shop):
        ops.subscribe(queues=["payroll"], job_types=["work"])
        run_id = shop.enqueue()
        assert "`payroll`" in why(ops, run_id=run_id)["NO_WORKER"]
        assert "payroll" not in why(shop, run_id=run_id)["NO_WORKER"]


def test_a_wait_for_a_signal_names_those_that_came_instead(api):
    run_id = api.enqueue()
    suspend(api, api.reserve()[0], "SIGNAL", "approved", delay_ms=600_000)
    assert "has been sent" not in why(api, run_id=run_id)["SIGNAL"]
    for name in ("aproved", "Approved", "aproved"):
        api.SignalRun(run_id=run_id, name=name)
    assert why(api, run_id=run_id)["SIGNAL"].endswith("not waited for: `aproved`, `Approved`.")


def test_a_job_says_that_its_last_tick_was_skipped(server, api):
    api.upsert(cron_expr="0 3 * * *", misfire_policy={"max_misfire_window_secs": 60})
    server.advance(to="2027-01-01 09:00")
    assert "at 2027-01-01T03:00:00Z, was skipped" in why(api, job_name="job")["NOT_DUE"]


def test_the_manual_lists_every_reason():
    manual = (ROOT / "docs/operating.md").read_text()
    assert [code for code in CODES if f"| `{code.upper()}` |" not in manual] == []


def test_explain_needs_exactly_one_subject_that_exists(api):
    run_id = api.enqueue()
    for subject in ({}, {"run_id": run_id, "job_name": "job"}):
        with refused("INVALID_ARGUMENT", "either run_id or job_name"):
            api.Explain(**subject)
    with refused("NOT_FOUND"):
        api.Explain(job_name="job")
