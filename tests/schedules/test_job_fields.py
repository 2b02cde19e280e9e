"""Each field of a Job does what it says."""

import uuid
from datetime import timedelta

from dueline.v1 import job_pb2
from tests.schedules.history import EVERY_MINUTE, fired, get_job, hold, pass_minutes, skipped
from tests.support.calls import refused
from tests.support.clock import at, moment

DAY_MS = 86_400_000


def test_a_bare_job_gets_the_defaults_and_server_fields_are_ignored(api):
    long_ago = at("2020-01-01")
    times = "next_run_at last_success_at claim_lease_until run_once_claimed_at"
    unset = [*times.split(), "run_once_claim_expires_at", "run_once_completed_at"]
    blank = "claim_lease_id run_once_claimed_by external_type external_id schedule_error".split()  # noqa: SIM905
    forged = dict.fromkeys([*unset, "created_at", "updated_at"], long_ago)
    forged |= dict.fromkeys(blank, "forged") | {"current_revision": 9, "partition_hash": 99}
    reply = api.UpsertJob(job={"job_name": "job", "script_name": "work", **forged})

    job = reply.job
    assert (reply.changed, reply.warnings, job) == (True, [], get_job(api))
    assert uuid.UUID(job.job_id)
    assert (job.enabled, job.current_revision) == (True, 1)
    assert (job.schedule_kind, job.timezone) == (job_pb2.SCHEDULE_KIND_MANUAL, "UTC")
    assert (job.pool, job.actor_json, job.params_json) == ("default", "null", "{}")
    assert (job.concurrency, job.overlap_policy) == (1, job_pb2.OVERLAP_POLICY_BUFFER_ONE)
    assert (job.timeout_ms, job.priority, job.weight, job.jitter_ms) == (0, 0, 1, 0)
    assert (job.retry_policy.max_retries, job.misfire_policy.max_catch_up) == (0, 1)
    assert (job.parent_limits.max_children, job.parent_limits.max_depth) == (1_000, 10)
    assert moment(job.created_at) == moment(job.updated_at) == at("2027-01-01")
    assert 0 <= job.partition_hash < 64
    assert not any(job.HasField(field) for field in [*unset, "tenant_id"])
    assert not any(getattr(job, field) for field in blank)
    assert not api.UpsertJob(job=job).changed


def test_the_id_is_the_callers_at_first_and_the_stored_one_afterwards(api):
    chosen = str(uuid.uuid4())
    first = api.upsert(job_id=chosen)
    assert first.job_id == chosen
    assert api.upsert(job_id=str(uuid.uuid4()), priority=1).job_id == chosen
    with refused("ALREADY_EXISTS", "job_id"):
        api.upsert("other", job_id=chosen)

    api.DeleteJob(job_name="job")
    assert api.upsert("other", job_id=chosen).partition_hash == first.partition_hash


def test_the_kind_is_inferred_and_must_agree_with_the_fields(server, api):
    soon = at("2027-01-01 00:01")
    assert api.upsert("c", cron_expr="@daily").schedule_kind == job_pb2.SCHEDULE_KIND_CRON
    assert api.upsert("o", run_once_at=soon).schedule_kind == job_pb2.SCHEDULE_KIND_RUN_ONCE
    api.upsert("m")
    for kind, fields, fault in [
        ("CRON", {}, "cron_expr"),
        ("RUN_ONCE", {}, "run_once_at"),
        ("CRON", {"cron_expr": "@daily", "run_once_at": soon}, "run_once_at"),
        ("RUN_ONCE", {"cron_expr": "@daily", "run_once_at": soon}, "cron_expr"),
        ("MANUAL", {"cron_expr": "@daily"}, "cron_expr"),
        ("MANUAL", {"run_once_at": soon}, "run_once_at"),
        ("UNSPECIFIED", {"cron_expr": "@daily", "run_once_at": soon}, "run_once_at"),
    ]:
        with refused("INVALID_ARGUMENT", fault):
            api.upsert(schedule_kind=f"SCHEDULE_KIND_{kind}", **fields)

    server.advance(86_400)
    assert sorted(run.job_name for run in api.all_runs()) == ["c", "o"]


def test_ticks_lie_between_the_start_included_and_the_end_excluded(server, api):
    bounds = {"start_at": at("2027-01-01 00:02"), "end_at": at("2027-01-01 00:05")}
    job = api.upsert(cron_expr=EVERY_MINUTE, concurrency=9, **bounds)
    assert moment(job.next_run_at) == bounds["start_at"]
    pass_minutes(server, 6)
    assert (fired(api), skipped(api)) == (["00:02", "00:03", "00:04"], [])
    assert not get_job(api).HasField("next_run_at")


def test_a_run_keeps_the_job_as_it_was_when_the_run_was_made(server, api):
    params, actor = '{ "big": 12345678901234567890,\n"nul": "\\u0000" }', '{"user":"ada"}'
    api.upsert(
        cron_expr="@hourly",
        pool="reports",
        params_json=params,
        actor_json=actor,
        priority=-4,
        weight=3,
        tenant_id=0,
        timeout_ms=5_000,
        retry_policy={"max_retries": 1, "base_delay_ms": 7_000, "backoff_randomization": 0},
    )
    server.advance(to="2027-01-01 01:00")
    [made] = api.all_runs()
    api.upsert(cron_expr="@hourly", pool="reports", params_json="[]", priority=9, tenant_id=5)
    assert api.all_runs() == [made]
    assert (made.job_name, made.job_revision, made.priority) == ("job", 1, -4)

    assert api.reserve(2, queues=["reports"]) == []
    [run] = api.reserve(3, queues=["reports"])
    assert (run.job_type, run.queue, run.data, run.actor_json) == ("work", "reports", params, actor)
    assert (run.weight, run.timeout_ms, run.max_retries) == (3, 5_000, 1)
    assert run.HasField("tenant_id") and run.tenant_id == 0
    server.advance(5)
    assert moment(api.status(run.id).run_at) == at("2027-01-01 01:00:12")
    api.report(run, "TIMED_OUT")
    server.advance(7)
    api.report(*api.reserve(3, queues=["reports"]), "FAILED")
    assert (api.state(run.id), api.outcomes(run.id)) == ("FAILED", ["TIMED_OUT", "FAILED"])
    assert not get_job(api).HasField("last_success_at")

    later = api.RunNow(job_name="job").status
    assert (later.job_revision, later.payload, later.tenant_id) == (2, "[]", 5)
    [run] = api.reserve(queues=["reports"])
    server.advance(3)
    api.report(run)
    assert moment(get_job(api).last_success_at) == at("2027-01-01 01:00:15")


def test_a_worker_needs_the_region_every_label_and_a_matching_signature(api):
    needs = {"gpu": "a100", "disk": "ssd"}
    api.upsert(region="eu", placement={"labels": needs}, script_sig_hash="v1", concurrency=9)
    api.upsert("anywhere", "chore")
    for name in ["job", "job", "job", "anywhere"]:
        api.RunNow(job_name=name)
    able = {"region": "eu", "labels": needs | {"extra": "x"}, "job_types": ["work"]}

    for flaw in [
        {"region": ""},
        {"region": "us"},
        {"labels": {"gpu": "a100"}},
        {"labels": needs | {"gpu": "t4"}},
        {"script_sig_hashes": {"work": "v2"}},
    ]:
        assert api.reserve(**able | flaw) == [], flaw
    for hashes in [{"work": "v1"}, {"work": ""}, {"other": "v2"}]:
        assert len(api.reserve(**able, script_sig_hashes=hashes)) == 1, hashes
    assert len(api.reserve(region="us", script_sig_hashes={"chore": "v7"})) == 1


def test_concurrency_bounds_the_running_runs_and_follows_edits(api):
    api.upsert(concurrency=2)
    for _ in range(6):
        api.RunNow(job_name="job")
    held = hold(api, 9)
    assert len(held) == 2
    api.upsert(concurrency=3)
    held += hold(api, 9)
    assert len(held) == 3

    api.upsert(concurrency=1)
    for run in held:
        assert hold(api, 9) == []
        api.report(run)
    assert len(hold(api, 9)) == 1


def test_jitter_is_below_its_bound_and_depends_only_on_job_and_tick(
    server, api, start_server, tmp_path, clock
):
    elsewhere = start_server(str(tmp_path / "other.db"), clock=clock)
    job = {"cron_expr": EVERY_MINUTE, "jitter_ms": 30_000, "concurrency": 99}
    for each in (api, elsewhere.api):
        for number in (1, 2):
            each.upsert(f"job{number}", job_id=str(uuid.UUID(int=number)), **job)
    for _ in range(8):
        server.advance(60)
        elsewhere.advance()

    def offsets(api, name):
        return [moment(r.run_at) - moment(r.scheduled_for) for r in api.all_runs(job_name=name)]

    ours = offsets(api, "job1")
    assert len(set(ours)) == 8
    assert all(timedelta(0) <= offset < timedelta(seconds=30) for offset in ours)
    assert ours == offsets(elsewhere.api, "job1") != offsets(api, "job2")


def test_a_value_past_its_bound_is_refused_for_a_job_as_for_a_run(api):
    for path, given, bound in [
        ("concurrency", 1_001, 1_000),
        ("concurrency", -1, 1),
        ("timeout_ms", DAY_MS + 1, DAY_MS),
        ("timeout_ms", -1, 0),
        ("retry_policy.max_retries", 101, 100),
        ("retry_policy.max_retries", -1, 0),
        ("retry_policy.base_delay_ms", DAY_MS + 1, DAY_MS),
        ("retry_policy.max_delay_ms", DAY_MS + 1, DAY_MS),
        ("retry_policy.backoff_multiplier", 0.5, 1),
        ("retry_policy.backoff_multiplier", float("nan"), 1),
        ("retry_policy.backoff_multiplier", float("inf"), 1),
    ]:
        outer, _, field = path.rpartition(".")
        past, at_the_bound = ({outer: {field: v}} if outer else {field: v} for v in (given, bound))
        job = {"job_name": "job", "script_name": "work"}
        stored = api.UpsertJob(job=job | at_the_bound).job
        assert getattr(stored.retry_policy if outer else stored, field) == bound
        with refused("INVALID_ARGUMENT", f"job.{path}"):
            api.UpsertJob(job=job | past)
        with refused("INVALID_ARGUMENT", f"jobs[0].{path}"):
            api.SyncJobs(owner="shop", jobs=[job | past])
        schedule = {"id": "s", "cron": "0 0 0 * * *", "capability": "c", **past}
        with refused("INVALID_ARGUMENT", f"schedules[0].{path}"):
            api.ApplyManifest(manifest={"name": "a", "provides": ["c"], "schedules": [schedule]})
        assert api.ListJobs().jobs == [stored]
        if path != "concurrency":
            with refused("INVALID_ARGUMENT", path):
                api.enqueue(**past)


def test_jobs_are_listed_by_name_under_every_filter(api):
    api.upsert("b/two", "y", pool="slow", tenant_id=0, enabled=False)
    api.upsert("b/one", "x", cron_expr="@daily", tenant_id=7)
    api.upsert("B_one", "x", run_once_at=at("2030-01-01"))
    schedule = {"id": "s", "cron": "0 0 0 * * *", "capability": "c"}
    api.ApplyManifest(manifest={"name": "a", "provides": ["c"], "schedules": [schedule]})

    for filters, names in [
        ({}, ["B_one", "a/s", "b/one", "b/two"]),
        ({"name_prefix": "b"}, ["b/one", "b/two"]),
        ({"name_prefix": "b_"}, []),
        ({"script_name": "x"}, ["B_one", "b/one"]),
        ({"pool": "slow"}, ["b/two"]),
        ({"schedule_kind": "SCHEDULE_KIND_RUN_ONCE"}, ["B_one"]),
        ({"enabled": False}, ["b/two"]),
        ({"tenant_id": 0}, ["b/two"]),
        ({"external_type": "a"}, ["a/s"]),
        ({"name_prefix": "b", "enabled": True}, ["b/one"]),
    ]:
        assert [job.job_name for job in api.ListJobs(**filters).jobs] == names, filters
