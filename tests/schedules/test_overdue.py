"""A job is overdue when a run that was due has not come about, and at no other time."""

import pytest

from tests.schedules.history import get_job
from tests.schedules.test_health import HOUR_MS, HOUR_S, alerted, alerts, health, run
from tests.support.clock import at

DAY_S = 24 * HOUR_S
SPAN = {"no_success_for_ms": 26 * HOUR_MS}


def hang(server, seconds, held):
    """Lets time pass, in steps that are short enough to keep a run's lease."""
    while seconds:
        server.advance(step := min(seconds, HOUR_S // 2))
        assert server.api.heartbeat(held).held
        seconds -= step


def take(api):
    [held] = api.reserve(lease_ms=HOUR_MS)
    return held


@pytest.mark.parametrize("policy", ["BUFFER_ONE", "SKIP", "BUFFER_ALL"])
def test_a_hung_run_makes_its_job_overdue_an_hour_after_the_next_tick(server, api, policy):
    api.upsert(cron_expr="@hourly", alert={}, overlap_policy=f"OVERLAP_POLICY_{policy}")
    server.advance(HOUR_S)
    held = take(api)
    hang(server, 2 * HOUR_S - 1, held)
    assert health(api) == "ok"
    hang(server, 1, held)
    [alert] = alerts(api)
    assert alert["health"] == "overdue" and "still unfinished an hour after" in alert["text"]

    hang(server, HOUR_S, held)
    api.report(held)
    server.advance(HOUR_S - 1)
    assert (health(api), alerted(api)) == ("ok", ["overdue", "ok"])


def test_a_run_that_no_worker_takes_makes_its_job_overdue_until_it_is_cancelled(server, api):
    api.upsert(cron_expr="@daily", overlap_policy="OVERLAP_POLICY_SKIP")
    for seconds in DAY_S, DAY_S, HOUR_S:
        assert health(api) == "ok"
        server.advance(seconds)
    assert health(api) == "overdue"
    api.CancelRun(run_id=api.all_runs(job_name="job")[0].id)
    assert health(api) == "ok"


def test_a_hung_run_on_request_holds_up_ticks_and_counts_too(server, api):
    api.upsert(cron_expr="@hourly")
    api.RunNow(job_name="job")
    hang(server, 2 * HOUR_S, take(api))
    assert health(api) == "overdue"


def test_a_run_that_is_late_by_design_has_not_stalled(server, api):
    api.upsert(cron_expr="@hourly", alert={})
    api.upsert("catching-up", "other", cron_expr="@hourly", misfire_policy={"max_catch_up": 9})
    server.advance(HOUR_S)
    for taken in api.reserve(2):
        snoozes = taken.job_name == "job"
        api.report(taken, "RELEASED" if snoozes else "SUCCEEDED", delay_ms=24 * HOUR_MS)
    server.advance(9 * HOUR_S + HOUR_S // 2)
    server.advance(HOUR_S // 2)
    assert (health(api), health(api, "catching-up"), alerts(api)) == ("ok", "ok", [])


def test_a_job_is_not_overdue_before_it_starts_after_it_ends_or_once_it_has_run(server, api):
    api.upsert("later", cron_expr="@daily", start_at=at("2027-02-01"), alert=SPAN)
    api.upsert("once-later", run_once_at=at("2027-02-01"), alert=SPAN)
    api.upsert("ended", cron_expr="@daily", end_at=at("2027-01-02 12:00"), alert=SPAN)
    api.upsert("once", run_once_at=at("2027-01-02"), alert=SPAN)
    server.advance(DAY_S)
    for taken in api.reserve(2):
        api.report(taken)
    server.advance(to="2027-02-02 01:59:59")
    assert alerts(api) == []
    server.advance(1)
    assert sorted(alert["job_name"] for alert in alerts(api)) == ["later", "once-later"]


def test_a_gap_in_the_schedule_is_not_held_against_a_job(server, api):
    api.upsert(cron_expr="0 9 * * mon-fri", alert=SPAN)
    server.advance(to="2027-01-01 09:00")
    api.report(*api.reserve())
    server.advance(to="2027-01-05 10:59:59")
    assert health(api) == "ok"
    server.advance(1)
    assert health(api) == "overdue"


def test_a_last_tick_that_never_succeeded_is_overdue_after_the_job_has_ended(server, api):
    api.upsert(cron_expr="@daily", end_at=at("2027-01-02 12:00"), alert=SPAN, pool="unserved")
    server.advance(DAY_S)
    server.advance(DAY_S)
    assert health(api) == "overdue" and not get_job(api).HasField("next_run_at")


def test_a_job_with_a_span_is_judged_by_that_alone(server, api):
    api.upsert(cron_expr="@hourly", alert=SPAN)
    run(api, "SUCCEEDED")
    for _ in range(4):
        server.advance(HOUR_S)
    assert health(api) == "ok"
