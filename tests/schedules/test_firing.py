"""Which ticks fire: across daylight saving, after downtime, and beside unfinished runs."""

import uuid
from datetime import timedelta

from dueline_server.domain import zones
from tests.schedules.history import (
    EVERY_MINUTE,
    fired,
    get_job,
    hold,
    pass_minutes,
    skipped,
    state_of,
    states,
)
from tests.support.calls import refused
from tests.support.clock import at, moment

# With this id, a minute of jitter moves the tick of 2027-01-01 09:00 by exactly 40 s.
JITTER_ID = 23082


def be_down_until(server, time):
    server.stop()
    server.clock.now = at(time)
    server.restart()
    server.advance()
    return server.api


def test_no_day_vanishes_when_the_clocks_go_forward(server, api):
    server.advance(to="2027-03-13 12:00")
    midnight = {"cron_expr": "0 0 * * *", "timezone": "America/Los_Angeles"}
    api.upsert("plain", **midnight)
    api.upsert("jittered", jitter_ms=1_800_000, **midnight)
    done = []
    for _ in range(72):
        server.advance(3_600)
        for run in api.reserve(2):
            done.append((run.job_name, moment(run.scheduled_for)))
            api.report(run)

    days = [at("2027-03-14 08:00"), at("2027-03-15 07:00"), at("2027-03-16 07:00")]
    assert sorted(done) == [(name, day) for name in ("jittered", "plain") for day in days]
    assert skipped(api, "plain") == skipped(api, "jittered") == []


def test_after_long_downtime_each_misfire_policy_fires_its_share_and_records_the_rest(server):
    server.advance(30)
    for name, policy in {
        "default": {},
        "fifty": {"max_catch_up": 50},
        "second": {"max_misfire_window_secs": 1, "run_immediately": True},
        "unwilling": {"max_misfire_window_secs": 3_600, "run_immediately": False},
        "edge": {"max_misfire_window_secs": 150, "run_immediately": True, "max_catch_up": 9},
    }.items():
        server.api.upsert(name, cron_expr=EVERY_MINUTE, misfire_policy=policy)

    api = be_down_until(server, "2027-01-01 10:00:30")
    assert fired(api, "default") == ["10:00"]
    assert skipped(api, "default") == [("MISFIRE", "00:01", "09:59", 599)]
    assert fired(api, "fifty") == [*(f"09:{minute}" for minute in range(11, 60)), "10:00"]
    assert skipped(api, "fifty") == [("MISFIRE", "00:01", "09:10", 550)]
    assert fired(api, "edge") == ["09:58", "09:59", "10:00"]
    for name in ("second", "unwilling"):
        assert (fired(api, name), skipped(api, name)) == ([], [("MISFIRE", "00:01", "10:00", 600)])
    assert sorted(run.job_name for run in hold(api, 99)) == ["default", "edge", "fifty"]

    server.advance(30)
    assert fired(api, "default") == ["10:00", "10:01"]
    assert fired(api, "second") == ["10:01"]
    assert skipped(api, "fifty")[-1] == ("OVERLAP", "10:01", "10:01", 1)


def test_a_year_of_missed_seconds_is_one_skip_settled_in_one_call(database, start_server, clock):
    api = start_server(database, clock=clock, ticker=False).api
    api.upsert("busy", cron_expr="* * * * * *", overlap_policy="OVERLAP_POLICY_BUFFER_ALL")
    api.upsert("yearly", cron_expr="@yearly")
    clock.now = at("2028-01-01")

    # The second call is for a host so slow that the first ends after one job.
    claims = [*api.ClaimDue().claims, *api.ClaimDue().claims]
    assert [claim.job_name for claim in claims] == ["busy"] * 17 + ["yearly"]
    [skip] = api.ListSkips(job_name="busy").skips
    assert moment(skip.first_at) == at("2027-01-01 00:00:01")
    assert moment(skip.last_at) == at("2027-12-31 23:59:43")
    assert not skip.HasField("count")


def test_a_tick_is_missed_only_past_fifteen_seconds(server, api):
    api.upsert(cron_expr=EVERY_MINUTE, misfire_policy={"max_misfire_window_secs": 1})
    server.advance(to="2027-01-01 00:01:15")
    server.advance(to="2027-01-01 00:02:15.000001")
    server.advance(to="2027-01-01 00:03:20")
    assert (fired(api), skipped(api)) == (["00:01"], [("MISFIRE", "00:02", "00:03", 2)])


def test_a_catch_up_larger_than_one_round_fires_whole_whatever_the_overlap_policy(server, api):
    api.upsert(
        cron_expr=EVERY_MINUTE,
        overlap_policy="OVERLAP_POLICY_REPLACE",
        misfire_policy={"max_catch_up": 2_100},
    )
    server.advance(2_200 * 60 + 30)
    runs = api.all_runs(omit_payload=True)
    assert [moment(run.scheduled_for) for run in runs] == [
        at("2027-01-01") + timedelta(minutes=minute) for minute in range(101, 2_201)
    ]
    assert {state_of(run) for run in runs} == {"PENDING"}
    assert skipped(api) == [("MISFIRE", "00:01", "01:40", 100)]


def test_overlap_policies_count_up_to_the_concurrency(server, api):
    for policy in ("BUFFER_ONE", "SKIP", "BUFFER_ALL", "REPLACE"):
        overlap = f"OVERLAP_POLICY_{policy}"
        api.upsert(policy, cron_expr=EVERY_MINUTE, concurrency=2, overlap_policy=overlap)
    pass_minutes(server, 2)
    held = hold(api, 99)
    assert len(held) == 8
    pass_minutes(server, 3)
    assert hold(api, 99) == []

    running = [("00:01", "RUNNING"), ("00:02", "RUNNING")]
    assert states(api, "SKIP") == running
    assert skipped(api, "SKIP") == [("OVERLAP", "00:03", "00:05", 3)]
    assert states(api, "BUFFER_ONE") == [*running, ("00:03", "PENDING")]
    assert skipped(api, "BUFFER_ONE") == [("OVERLAP", "00:04", "00:05", 2)]
    assert states(api, "BUFFER_ALL") == running + [(f"00:0{n}", "PENDING") for n in (3, 4, 5)]
    assert states(api, "REPLACE")[2:] == [
        ("00:03", "CANCELLED"),
        ("00:04", "PENDING"),
        ("00:05", "PENDING"),
    ]
    assert [run.job_name for run in held if api.heartbeat(run).cancel_requested] == ["REPLACE"] * 2

    for run in held:
        api.report(run)
    pass_minutes(server, 3)
    assert fired(api, "SKIP") == ["00:01", "00:02", "00:06", "00:07"]
    assert skipped(api, "SKIP")[1:] == [("OVERLAP", "00:08", "00:08", 1)]


def test_a_run_waiting_to_retry_still_overlaps(server, api):
    api.upsert(
        cron_expr=EVERY_MINUTE,
        overlap_policy="OVERLAP_POLICY_SKIP",
        retry_policy={"max_retries": 1, "base_delay_ms": 600_000},
    )
    server.advance(60)
    api.report(*api.reserve(), "FAILED")
    server.advance(60)
    assert (fired(api), skipped(api)) == (["00:01"], [("OVERLAP", "00:02", "00:02", 1)])


def test_a_worker_that_dies_and_returns_under_its_name_leaks_no_slot(server, api):
    api.upsert(cron_expr="@hourly")
    killed = api.subscribe(worker_id="w1")
    server.advance(3_600)
    [first] = killed.take()
    killed.cancel()
    reborn = api.subscribe(worker_id="w1", capacity=5)
    server.advance(29)
    reborn.sync()
    assert reborn.runs.empty()

    server.advance(1)
    [again] = reborn.take()
    assert (again.id, again.attempts, again.redeliveries) == (first.id, 0, 1)
    api.report(again)
    assert api.outcomes(first.id) == ["LOST", "SUCCEEDED"]
    server.advance(to="2027-01-01 02:00")
    assert moment(reborn.take()[0].scheduled_for) == at("2027-01-01 02:00")


def test_saving_the_same_job_does_not_swallow_a_jittered_run(server, api):
    job = {"job_name": "job", "script_name": "work", "cron_expr": "0 9 * * *", "jitter_ms": 60_000}
    api.UpsertJob(job=job | {"job_id": str(uuid.UUID(int=JITTER_ID))})
    server.advance(to="2027-01-01 09:00")
    server.advance(15)
    saved = api.UpsertJob(job=job)
    assert (saved.changed, saved.job.current_revision) == (False, 1)

    server.advance(to="2027-01-01 09:00:39.999")
    assert api.reserve() == []
    server.advance(to="2027-01-01 09:00:40")
    [run] = api.reserve(9)
    assert moment(run.scheduled_for) == at("2027-01-01 09:00")
    assert [status.job_revision for status in api.all_runs()] == [1]


def test_a_job_whose_zone_is_dropped_is_set_aside_and_the_others_fire(server, api, monkeypatch):
    for name in ("mended", "waits"):
        api.upsert(name, cron_expr=EVERY_MINUTE, timezone="Europe/Kiev")
    api.upsert("zealous", cron_expr=EVERY_MINUTE, concurrency=9)
    remaining = {key: name for key, name in zones._names().items() if name != "Europe/Kiev"}
    monkeypatch.setattr(zones, "_names", lambda: remaining)

    pass_minutes(server, 2)
    assert (fired(api, "zealous"), fired(api, "mended")) == (["00:01", "00:02"], [])
    assert [bool(job.schedule_error) for job in api.ListJobs().jobs] == [True, True, False]
    assert "Europe/Kiev" in get_job(api, "mended").schedule_error
    assert "Europe/Kiev" in api.Explain(job_name="mended").reasons[0].message
    assert api.RunNow(job_name="waits").status.id

    assert not api.upsert("mended", cron_expr=EVERY_MINUTE, timezone="Europe/Kyiv").schedule_error
    server.advance(60)
    assert fired(api, "mended") == ["00:03"]

    monkeypatch.undo()
    api = be_down_until(server, "2027-01-01 00:03:30")
    assert not get_job(api, "waits").schedule_error
    assert fired(api, "waits") == ["00:03"]
    assert skipped(api, "waits") == [("MISFIRE", "00:01", "00:02", 2)]


def test_preview_gives_the_times_strictly_after_and_says_them_in_words(api):
    def times(**request):
        return [moment(time) for time in api.PreviewSchedule(**request).times]

    assert times(cron_expr="@hourly") == [at(f"2027-01-01 0{hour}:00") for hour in range(1, 6)]
    assert times(cron_expr="@every 90s", after=at("2030-01-01 00:01:30"), count=1) == [
        at("2030-01-01 00:03")
    ]
    assert len(times(cron_expr="* * * * * *", count=5_000)) == 1_000
    preview = api.PreviewSchedule(cron_expr="  30 8  * * MON-friday ", timezone="europe/berlin")
    assert moment(preview.times[1]) == at("2027-01-04 07:30")
    assert all(word in preview.description for word in ("08:30", "Monday", "Europe/Berlin"))

    with refused("INVALID_ARGUMENT", "cron_expr", "hour"):
        api.PreviewSchedule(cron_expr="0 24 * * *")
    with refused("INVALID_ARGUMENT", "timezone", "Europe/Berlin"):
        api.upsert(cron_expr="@daily", timezone="Europe/Berln")
    assert not api.ListJobs().jobs
