"""Syncing the wrong list is refused where that shows, and syncing the right one undoes it."""

from tests.schedules.history import fired, get_job
from tests.support.calls import refused
from tests.support.clock import at


def job(name, **fields):
    return {"job_name": name, "script_name": "work", **fields}


def sync(api, *jobs, **options):
    return api.SyncJobs(owner="shop", jobs=jobs, **options)


def test_keeping_none_of_several_jobs_needs_allow_empty(api):
    sync(api, job("only"))
    assert sync(api, job("a"), job("b"), job("c")).retired == ["only"]
    api.upsert("adopted")
    for dry_run in True, False:
        with refused("FAILED_PRECONDITION", "none of the 3 jobs", "'a', 'b', 'c'", "allow_empty"):
            sync(api, job("x"), job("adopted"), dry_run=dry_run)
    assert sync(api, job("a", priority=1), job("x")).retired == ["b", "c"]
    assert sync(api, job("y"), allow_empty=True).retired == ["a", "x"]


def test_a_job_that_comes_back_keeps_its_pause_and_what_it_has_fired(server, api):
    right = [
        job("hourly", cron_expr="@hourly"),
        job("once", run_once_at=at("2027-01-01 00:30")),
        job("paused", cron_expr="@hourly"),
    ]
    sync(api, *right)
    api.PauseJob(job_name="paused")
    server.advance(3_600)
    for taken in api.reserve(2):
        api.report(taken)
    before = get_job(api, "once")
    sync(api, job("wrong"), allow_empty=True)
    server.advance(to="2027-01-03 00:10")

    reply = sync(api, *right)
    server.advance(1)
    assert reply.warnings == ["job 'paused' is paused, as it was when it was retired"]
    assert not get_job(api, "paused").enabled and get_job(api, "hourly").enabled
    once = get_job(api, "once")
    assert fired(api, "once") == ["00:30"] and not once.HasField("next_run_at")
    assert once.run_once_completed_at == before.run_once_completed_at
    api.Backfill(job_name="hourly", start=at("2027-01-01 00:30"), end=at("2027-01-01 02:30"))
    assert fired(api, "hourly") == ["01:00", "02:00"]


def test_a_job_that_comes_back_obeys_what_its_list_says(server, api):
    sync(api, job("a", enabled=False), job("once", run_once_at=at("2027-01-01")))
    server.advance(1)
    sync(api, allow_empty=True)
    sync(api, job("a", enabled=True), job("once", run_once_at=at("2027-01-01 00:01")))
    server.advance(60)
    assert get_job(api, "a").enabled and fired(api, "once") == ["00:00", "00:01"]


def test_a_job_that_comes_back_leaves_its_id_to_the_job_that_took_it(api):
    sync(api, job("a", enabled=False))
    job_id = get_job(api, "a").job_id
    sync(api, job("b", job_id=job_id))
    sync(api, job("a"), job("b"))
    assert get_job(api, "a").job_id != job_id and not get_job(api, "a").enabled


def test_only_a_listed_job_of_the_same_tenant_comes_back_and_only_within_retention(server, api):
    names = ("tenant", "by-hand", "late")
    sync(api, *(job(name, enabled=False) for name in names))
    sync(api, allow_empty=True)
    sync(api, job("tenant", tenant_id=7))
    api.upsert("by-hand")
    server.advance(8 * 86_400)
    server.run(server.engine.pruner.run_once())
    sync(api, job("tenant", tenant_id=7), job("late"))
    assert all(get_job(api, name).enabled for name in names)


def test_an_apps_schedule_that_comes_back_keeps_its_pause(api):
    schedule = {"id": "a", "cron": "0 0 * * * *", "capability": "go"}
    manifest = {"name": "app", "provides": ["go"], "schedules": [schedule]}
    api.ApplyManifest(manifest=manifest)
    api.PauseJob(job_name="app/a")
    api.DeleteApp(name="app")
    [warning] = api.ApplyManifest(manifest=manifest).warnings
    assert "is paused" in warning and not get_job(api, "app/a").enabled
