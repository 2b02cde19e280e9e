"""Run-once jobs, RunNow and Backfill."""

from tests.schedules.history import EVERY_MINUTE, fired, get_job, hold, skipped, states
from tests.support.calls import refused
from tests.support.clock import at, moment

NO_LATE_RUNS = {"max_misfire_window_secs": 60, "run_immediately": True}


def backfill(api, start, end, job_name="job", **options):
    return list(api.Backfill(job_name=job_name, start=at(start), end=at(end), **options).run_ids)


def test_a_run_once_job_fires_once_for_each_value(server, api):
    time = at("2027-01-01 00:01:00.000250")
    assert moment(api.upsert(run_once_at=time).next_run_at) == time
    server.advance(60)
    assert api.all_runs() == []
    server.advance(1)
    [run] = api.reserve()
    job = get_job(api)
    assert moment(run.scheduled_for) == time
    assert moment(job.run_once_completed_at) == at("2027-01-01 00:01:01")
    assert not job.HasField("next_run_at")
    api.report(run)

    # Its memory of having fired must not rest on the run, which retention takes away.
    server.advance(to="2027-02-01")
    server.run(server.engine.pruner.run_once())
    api.upsert(run_once_at=time)
    edited = api.upsert(run_once_at=time, priority=1, timezone="Asia/Tokyo")
    api.PauseJob(job_name="job")
    api.ResumeJob(job_name="job")
    server.advance(60)
    assert api.all_runs() == []
    assert edited.run_once_completed_at == job.run_once_completed_at

    rearmed = api.upsert(run_once_at=at("2027-02-01 06:00"))
    assert not rearmed.HasField("run_once_completed_at") and not rearmed.run_once_claimed_by
    server.advance(to="2027-02-01 06:00")
    assert fired(api) == ["06:00"]


def test_a_run_once_time_that_has_passed_follows_the_misfire_policy_or_the_pause(server, api):
    server.advance(to="2027-01-01 12:00")
    api.upsert("late", run_once_at=at("2027-01-01 09:00"))
    api.upsert("inside", run_once_at=at("2027-01-01 11:59"), misfire_policy=NO_LATE_RUNS)
    api.upsert("outside", run_once_at=at("2027-01-01 11:58"), misfire_policy=NO_LATE_RUNS)
    api.upsert("paused", run_once_at=at("2027-01-01 12:01"), enabled=False)
    server.advance()
    server.advance(120)
    api.ResumeJob(job_name="paused")
    server.advance()

    assert sorted(run.job_name for run in api.all_runs()) == ["inside", "late"]
    assert skipped(api, "outside") == [("MISFIRE", "11:58", "11:58", 1)]
    assert skipped(api, "paused") == [("PAUSED", "12:01", "12:01", 1)]
    assert not get_job(api, "outside").HasField("run_once_completed_at")


def test_rearming_to_an_earlier_time_leaves_the_earlier_skip_intact(server, api):
    server.advance(to="2027-01-01 12:00")
    for time in ("11:00", "10:00"):
        api.upsert(run_once_at=at(f"2027-01-01 {time}"), misfire_policy=NO_LATE_RUNS)
        server.advance()
    assert skipped(api) == [("MISFIRE", "11:00", "11:00", 1), ("MISFIRE", "10:00", "10:00", 1)]


def test_run_now_works_on_any_job_and_leaves_its_schedule_alone(api):
    for name, schedule in {
        "cron": {"cron_expr": "@daily", "jitter_ms": 9_000_000},
        "once": {"run_once_at": at("2030-01-01")},
        "paused": {"enabled": False},
    }.items():
        job = api.upsert(name, params_json='"usual"', **schedule)
        usual = api.RunNow(job_name=name).status
        special = api.RunNow(job_name=name, params_json='"special"').status
        assert get_job(api, name) == job
        assert (usual.payload, special.payload, usual.job_name) == ('"usual"', '"special"', name)
        assert not usual.HasField("scheduled_for")
        assert [run.id for run in api.reserve(9)] == [usual.id]


def test_runs_made_on_request_are_neither_counted_nor_replaced(server, api):
    requested = []
    for policy in ("SKIP", "REPLACE"):
        api.upsert(policy, cron_expr=EVERY_MINUTE, overlap_policy=f"OVERLAP_POLICY_{policy}")
        requested.append(api.RunNow(job_name=policy).status.id)
        requested += backfill(api, "2026-12-31 23:59", "2027-01-01", policy)
    assert len(hold(api, 9)) == 2
    server.advance(60)
    server.advance(60)

    assert states(api, "SKIP")[1:] == [("00:01", "PENDING")]
    assert states(api, "REPLACE")[1:] == [("00:01", "CANCELLED"), ("00:02", "PENDING")]
    assert list(map(api.state, requested)) == ["RUNNING", "PENDING"] * 2
    assert not any(api.status(run_id).cancel_requested for run_id in requested)
    assert hold(api, 9) == []


def test_backfill_makes_a_run_for_each_past_tick_that_has_none(server, api):
    api.upsert(cron_expr="@hourly", start_at=at("2027-01-01 01:00"))
    server.advance(to="2027-01-01 03:30")
    api.report(*api.reserve(), "FAILED")
    server.advance(to="2027-01-01 06:30")
    assert fired(api) == ["03:00", "06:00"]

    run_ids = backfill(api, "2027-01-01 02:00", "2027-01-01 05:00")
    assert [moment(api.status(run_id).scheduled_for).hour for run_id in run_ids] == [2, 4]
    assert backfill(api, "2027-01-01 02:00", "2027-01-01 05:00") == []
    backfill(api, "2026-12-31", "2027-01-09")
    assert sorted(fired(api)) == [f"0{hour}:00" for hour in range(1, 7)]
    assert moment(get_job(api).next_run_at) == at("2027-01-01 07:00")
    assert len(api.reserve(9)) == 1


def test_backfill_refuses_what_could_repeat_runs_or_never_end(api):
    api.upsert(cron_expr="@daily")
    with refused("FAILED_PRECONDITION", "force"):
        backfill(api, "2026-12-24 23:59:59", "2027-01-01")
    assert len(backfill(api, "2026-12-25", "2027-01-01")) == 7
    assert len(backfill(api, "2026-12-01", "2027-01-01", force=True)) == 24

    api.upsert(cron_expr="* * * * * *")
    with refused("INVALID_ARGUMENT", "10,000"):
        backfill(api, "2026-12-31", "2027-01-01")
    api.upsert(schedule_kind="SCHEDULE_KIND_MANUAL")
    with refused("FAILED_PRECONDITION", "not a cron job"):
        backfill(api, "2026-12-31", "2027-01-01")
    assert len(api.all_runs()) == 31


def test_a_backfill_that_overtakes_the_coordinator_is_not_doubled_or_replaced(
    database, start_server, clock
):
    server = start_server(database, clock=clock, ticker=False)
    api = server.api
    api.upsert(cron_expr="*/5 * * * * *", overlap_policy="OVERLAP_POLICY_REPLACE")
    server.advance(12)
    run_ids = backfill(api, "2027-01-01 00:00:01", "2027-01-02")
    api.ClaimDue()
    assert fired(api) == ["00:00:05", "00:00:10"]
    assert "CANCELLED" not in map(api.state, run_ids)
