"""What earlier versions stored opens whole, and its leases, keys and limits go on holding."""

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from dueline.v1 import service_pb2
from dueline_server.domain.health import FAILING, OK
from tests.cli.command import Cli
from tests.release.stored import OLDEST_SCHEMA, RELEASED_SCHEMA, Upgraded, load_database
from tests.support.calls import refused
from tests.support.clock import moment
from tests.support.rows import execute


@pytest.fixture(params=[OLDEST_SCHEMA, RELEASED_SCHEMA])
def old(request, database, start_server):
    return Upgraded(database, start_server, request.param)


def test_the_releases_database_has_rows_in_every_table(database):
    load_database(database, RELEASED_SCHEMA)
    if database.startswith("postgres"):
        listing, unused = "SELECT tablename FROM pg_tables WHERE schemaname = 'dueline'", set()
    else:
        # These serve several servers and enqueuing from SQL, which both need PostgreSQL.
        unused = {"ready_feed", "inbox"}
        listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    tables = {name for (name,) in execute(database, listing)}
    assert len(tables) >= 24
    assert {name for name in tables if not execute(database, f"SELECT 1 FROM {name}")} == unused


def test_every_answer_is_as_it_was_also_after_a_second_start(old):
    for _ in range(2):
        old.server.advance(0)
        for recorded in old.notes["answers"]:
            method = recorded["method"]
            request = ParseDict(recorded["request"], getattr(service_pb2, f"{method}Request")())
            response = getattr(old.api.stub, method)(request, metadata=old.api.metadata)
            answer = MessageToDict(old.as_released(response), preserving_proto_field_name=True)
            assert answer == recorded["response"], (method, recorded["request"])
        for run in old.api.all_runs():
            assert old.as_released(old.api.status(run.id)) == old.as_released(run)
        for job in old.api.ListJobs().jobs:
            assert old.api.GetJob(job_name=job.job_name).job == job
        old.server.restart()
        old.api = old.holder_of("ops")


def test_each_jobs_health_is_worked_out_from_its_history(database, start_server):
    api = Upgraded(
        database,
        start_server,
        OLDEST_SCHEMA,
        "finished_runs SET phase = 5 WHERE job_name = 'manual'",
        "jobs SET last_success_at = NULL WHERE job_name = 'manual'",
    ).api
    unhealthy = {job.job_name: job.health for job in api.ListJobs().jobs if job.health != OK}
    assert unhealthy == {"manual": FAILING}


def test_a_misfire_window_that_fired_nothing_says_so(old):
    policy = old.api.GetJob(job_name="nightly").job.misfire_policy
    assert policy.max_misfire_window_secs and policy.HasField("run_immediately")
    assert not policy.run_immediately
    assert old.api.ListRevisions(job_name="nightly").revisions[0].job.misfire_policy == policy


def test_the_command_that_made_a_job_can_save_it_again(old):
    job = old.api.GetJob(job_name="misfired").job
    flags = ("--script", job.script_name, "--queue", job.pool, "--cron", job.cron_expr)
    token = old.notes["tokens"]["ops"]
    saved = Cli(old.server.address)("jobs", "upsert", "misfired", *flags, "--token", token)
    assert "next fires" in saved


def test_a_job_that_was_overdue_with_no_run_due_is_healthy_again(database, start_server):
    overdue = "jobs SET health = 3 WHERE job_name = 'manual'"
    old = Upgraded(database, start_server, RELEASED_SCHEMA, overdue)
    old.server.advance(0)
    assert old.api.GetJob(job_name="manual").job.health == OK


def test_the_function_of_an_upgraded_database_checks_nested_options(postgres_db, start_server):
    Upgraded(postgres_db, start_server, RELEASED_SCHEMA)
    options = '{"debounce": {"key": 7}}'
    with pytest.raises(Exception, match=r"debounce\.key: must be a string"):
        execute(postgres_db, "SELECT dueline.enqueue('work', '{}', ?::jsonb)", options)


def test_leases_go_on(old):
    api, ids = old.api, old.ids
    assert old.take("running") == []
    running, stopping = api.Heartbeat(leases=[old.leases["running"], old.leases["stopping"]]).leases
    assert (running.held, running.cancel_requested) == (True, False)
    assert (stopping.held, stopping.cancel_requested) == (True, True)
    old.finish("stopping", "FAILED")
    assert api.state(ids["stopping"]) == "CANCELLED"

    late_child = api.status(api.enqueue(parent=old.leases["parent"]))
    assert (late_child.root_run_id, late_child.tenant_id) == (ids["parent"], 7)
    api.CancelRun(run_id=ids["parent"])
    family = [ids["child"], ids["sibling"], ids["grandchild"], late_child.id]
    assert {run.id for run in api.all_runs(root_run_id=ids["parent"])} == set(family)
    assert [api.state(run_id) for run_id in family] == ["SUCCEEDED", *["CANCELLED"] * 3]

    old.server.advance(60)
    [again] = api.reserve(queues=["running"])
    assert (again.id, again.checkpoint, again.redeliveries) == (ids["running"], b"\xffstep 2", 1)
    stale = old.leases["running"] | {"outcome": "OUTCOME_SUCCEEDED"}
    assert not api.ReportResult(results=[stale]).acks[0].accepted
    assert api.report(again).accepted


def test_keys_and_limits_hold(old):
    api, ids = old.api, old.ids
    assert api.enqueue(unique_key="clé", tenant_id=7) == ids["unique"]
    assert api.enqueue(unique_key="clé", tenant_id=8) != ids["unique"]
    assert api.Enqueue(runs=[{"id": ids["succeeded"], "job_type": "work"}]).runs[0].duplicate

    api.enqueue(queue="elsewhere", concurrency_key="example.com", concurrency_limit=2)
    for queue in ("keyed", "elsewhere", "limited", "rated", "mail"):
        assert old.take(queue) == [], queue
    old.finish("key-holder")
    assert (old.take("keyed"), old.take("elsewhere")) == (["blocked"], [])
    old.finish("limit-holder")
    assert old.take("limited") == ["over-limit"]
    api.UpdateQueue(name="mail", paused=False)
    assert old.take("mail") == ["held-back"]
    old.server.advance(599)
    assert old.take("rated") == []
    old.server.advance(2)
    assert old.take("rated") == ["over-rate"]


def test_pending_runs_start_in_their_order_place_and_time(old):
    api, ids = old.api, old.ids
    ids["newest"] = api.enqueue(queue="ordered")
    assert old.take("ordered") == ["first", "second", "third", "newest"]
    assert {api.reserve(queues=["fair"])[0].tenant_id for _ in range(2)} == {1, 2}
    assert old.take("placed") == []
    assert old.take("placed", region="eu", labels={"gpu": "a100"}) == ["placed"]
    assert api.reserve(queues=["lost-twice"])[0].redeliveries == 2
    api.RetryRun(run_id=ids["failed"])
    assert api.report(api.reserve(queues=["failed"])[0]).accepted
    assert api.outcomes(ids["failed"]) == ["FAILED", "SUCCEEDED"]

    waiting = ["delayed", "backing-off", "snoozed"]
    old.server.advance(599)
    assert api.reserve(3, queues=waiting) == []
    old.server.advance(1)
    delayed, backing_off, snoozed = api.reserve(3, queues=waiting)
    assert (delayed.id, backing_off.attempts, snoozed.checkpoint) == (
        ids["delayed"],
        1,
        b"\x00half",
    )


def test_jobs_apps_and_tokens_go_on(old):
    api = old.api
    placed = {"region": "eu", "labels": {"disk": "ssd"}, "script_sig_hashes": {"report": "abc123"}}
    # The job has three runs from a backfill, and a concurrency of two.
    assert len(old.take("reports", **placed)) == 2
    nightly = api.GetJob(job_name="nightly").job
    assert not api.UpsertJob(job=nightly).changed

    old.server.advance(to="2027-01-01 02:00:00")
    for name in ("nightly", "later"):
        assert moment(api.ListRuns(job_name=name).runs[0].scheduled_for) == old.server.clock.now
    counts = {name: len(api.all_runs(job_name=name)) for name in ("once", "paused", "overlapping")}
    assert counts == {"once": 1, "paused": 0, "overlapping": 1}
    assert api.InvokeCapability(capability="meter.sample").status.queue == "app/meter"

    assert {run.tenant_id for run in old.holder_of("shop").all_runs()} == {7}
    assert old.holder_of("reader").ListApps().apps[0].name == "meter"
    assert old.holder_of("mailer").reserve(queues=["fair"])
    with refused("PERMISSION_DENIED"):
        old.holder_of("mailer").reserve(queues=["ordered"])
    with refused("PERMISSION_DENIED"):
        old.holder_of("reader").enqueue()
    with refused("UNAUTHENTICATED"):
        old.holder_of("revoked").ListJobs()


def test_debounces_large_data_and_unfinished_cancels_go_on(database, start_server):
    old = Upgraded(database, start_server, RELEASED_SCHEMA)
    api, ids = old.api, old.ids
    old.server.advance(0)
    assert {api.state(run.id) for run in api.all_runs(queue="chain")} == {"CANCELLED"}
    assert api.reserve(queues=["large"])[0].data == "large " * 600

    def debounced(data, **fields):
        debounce = {"key": "search", "wait_ms": 600_000}
        return api.enqueue(queue="debounced", debounce=debounce, data=data, **fields)

    assert debounced("third") == debounced("second", id=ids["absorbed"]) == ids["debounced"]
    old.server.advance(600)
    assert [run.data for run in api.reserve(9, queues=["debounced"])] == ["third"]
    if database.startswith("postgres"):
        assert old.take("from-sql") == ["from-sql"]
