"""Likely slips are refused with what to write, and settings mean what they say."""

import pytest

from dueline import JobBuilder, MisfirePolicy
from dueline_server.domain import job_sync
from tests.schedules.history import fired, get_job
from tests.support.calls import refused
from tests.support.clock import at, moment

SLIPS = [
    ({"job_name": "nightly "}, "job_name: 'nightly ' starts or ends with white space"),
    ({"script_name": "\xa0work"}, "write 'work'"),
    ({"pool": "ep-*"}, "pool: 'ep-*' has a *"),
    ({"alert": {"queue": "ops "}}, "write 'ops'"),
    ({"cron_expr": "@every 6M"}, "for minutes, write '@every 6m'"),
    ({"cron_expr": "0 9 1-7 * tue"}, "write '0 9 1-7 * +tue'"),
    ({"cron_expr": "@hourly", "jitter_ms": 3 * 3_600_000}, "write at most 7,200 s"),
    ({"run_once_at": at("2026-03-01")}, "2026-03-01T00:00:00Z was 306 days ago"),
]


def job(fields):
    return {"job_name": "job", "script_name": "work", **fields}


@pytest.fixture
def as_the_release_did(monkeypatch):
    """Stores a job as it is given, with none of these rules."""

    def store(api, fields):
        with monkeypatch.context() as patch:
            patch.setattr(job_sync, "slips_in", lambda *_: ())
            patch.setattr(job_sync, "counted_from_start", lambda job, _: job)
            return api.UpsertJob(job=job(fields)).job

    return store


def test_a_slip_is_refused_in_a_new_job_and_in_an_edit(api):
    for _ in "new", "edited":
        for fields, advice in SLIPS:
            with refused("INVALID_ARGUMENT", advice):
                api.UpsertJob(job=job(fields))
            with refused("INVALID_ARGUMENT", advice):
                api.SyncJobs(owner="shop", jobs=[job(fields)])
        assert api.upsert().current_revision == 1


def test_a_stored_job_with_a_slip_can_be_saved_again_and_edited(api, as_the_release_did):
    for fields, _ in SLIPS:
        name = as_the_release_did(api, fields).job_name
        assert not api.UpsertJob(job=job(fields)).changed
        assert api.SyncJobs(owner="shop", jobs=[job(fields | {"priority": 1})]).updated == [name]
        api.DeleteJob(job_name=name)


def test_a_one_off_fires_late_if_that_is_by_hours_or_within_its_window(server, api):
    api.upsert("hours", run_once_at=at("2026-12-31 01:00"))
    year = {"max_misfire_window_secs": 365 * 86_400}
    api.upsert("months", run_once_at=at("2026-03-01 02:00"), misfire_policy=year)
    server.advance(1)
    assert (fired(api, "hours"), fired(api, "months")) == (["01:00"], ["02:00"])


def test_an_upsert_removes_a_schedule_only_when_it_says_so(api):
    api.upsert(cron_expr="@daily")
    with refused("INVALID_ARGUMENT", "send the whole definition", "SCHEDULE_KIND_MANUAL"):
        api.upsert(retry_policy={"max_retries": 3})
    assert get_job(api).cron_expr == "@daily"
    assert api.upsert(schedule_kind="SCHEDULE_KIND_MANUAL").cron_expr == ""


@pytest.mark.parametrize(("start", "first"), [("09:00", "09:00"), ("09:00:00.5", "09:00:01")])
def test_an_interval_counts_from_its_start(server, api, start, first):
    fields = {"cron_expr": "@every 14d", "start_at": at(f"2027-01-04 {start}")}
    assert moment(api.upsert(**fields).next_run_at) == at(f"2027-01-04 {first}")
    assert not api.UpsertJob(job=job(fields)).changed
    assert not api.UpsertJob(job=get_job(api)).changed
    server.advance(to="2027-01-05")
    assert moment(get_job(api).next_run_at) == at(f"2027-01-18 {first}")


def test_a_stored_interval_goes_on_counting_from_the_epoch(api, as_the_release_did):
    fields = {"cron_expr": "@every 14d", "start_at": at("2027-01-04 09:00")}
    next_run_at = as_the_release_did(api, fields).next_run_at
    assert next_run_at.seconds % (14 * 86_400) == 0
    assert not api.UpsertJob(job=job(fields)).changed
    api.SyncJobs(owner="shop", jobs=[job(fields | {"priority": 1})])
    assert get_job(api).next_run_at == next_run_at


def test_a_missed_tick_inside_the_window_fires_unless_that_is_turned_off(server, api):
    for name, flag in {"unset": None, "true": True, "false": False}.items():
        policy = MisfirePolicy(run_immediately=flag, max_misfire_window_secs=3_600)
        built = JobBuilder("work", name).cron("@hourly").misfire_policy(policy)
        assert not api.UpsertJob(job=api.UpsertJob(job=built.to_proto()).job).changed
    api.upsert("wire", cron_expr="@hourly", misfire_policy={"max_misfire_window_secs": 3_600})
    server.advance(3_660)
    names = ("unset", "true", "wire", "false")
    assert [fired(api, name) for name in names] == [["01:00"]] * 3 + [[]]


def test_a_pattern_in_place_of_a_queue_is_refused_unless_it_is_a_stored_queues_name(
    api, as_the_release_did
):
    calls = [
        lambda: api.UpdateQueue(name="ep-*", paused=False),
        lambda: api.ListJobs(pool="ep-*"),
        lambda: api.ListRuns(queue="ep-*"),
        lambda: api.ListFailures(queue="ep-*"),
        lambda: api.CancelRuns(queue="ep-*"),
        lambda: api.RetryRuns(queue="ep-*"),
        lambda: api.reserve(queues=["default", "ep-*"]),
    ]
    for call in calls:
        with refused("INVALID_ARGUMENT", "'ep-*' has a *", "name each in full"):
            call()
    with refused("INVALID_ARGUMENT", "queue: 'ep-*' has a *"):
        api.enqueue(queue="ep-*")
    assert api.subscribe(queues=["ep-*"]).ending().name == "INVALID_ARGUMENT"

    as_the_release_did(api, {"pool": "ep-*"})
    for call in calls:
        call()
    run_id = api.RunNow(job_name="job").status.id
    assert api.subscribe(queues=["ep-*"]).take()[0].id == run_id
