"""The times and counts on a page are the true ones, and what an operator looks for is there."""

import re

import pytest

from dueline.v1.status_pb2 import Progress
from dueline_server.web import wording
from tests.runs.steps import child_of, enqueue_many
from tests.support.calls import lease
from tests.support.clock import at
from tests.support.tools import eventually
from tests.workflows.moves import finish, store, suspend, take, wait


def times_in(page):
    """The duration that each row of the timeline prints, by the row's name."""
    rows = re.findall(r'<bdi>([^<]*)</bdi>(?:(?!<bdi>).)*?class="took">([^<]*)', page.body, re.S)
    return dict(rows)


def test_each_row_of_a_timeline_prints_how_long_it_took(site, web):
    api = site.api
    api.enqueue("top")
    top = take(api, "top", lease_ms=600_000)
    run_id = api.enqueue(parent=child_of(top))
    run = take(api)
    site.advance(3)
    store(api, run, "pay", item="ann", duration_ms=2_500, started_after=0)
    site.advance(1)
    store(api, run, "untimed")
    suspend(api, run, "TIMER", "nap", delay_ms=3_000)
    site.advance(3)
    run = take(api)
    wait(api, run, "TIMER", "nap")
    site.advance(2)
    assert times_in(web.page(f"/runs/{run_id}")) == {
        "work": "9 s so far",
        "pay (ann)": "2.5 s",
        "untimed": "≤ 1 s",
        "nap": "3 s",
        "Step in flight": "2 s so far",
    }

    api.StoreStep(**lease(run), name="ship", is_start=True, duration_ms=2_000, started_after=3)
    site.advance(1)
    times = times_in(web.page(f"/runs/{run_id}"))
    assert (times["ship"], "Step in flight" in times) == ("3 s so far", False)
    api.report(run)
    assert times_in(web.page(f"/runs/{run_id}"))["work"] == "10 s"
    assert times_in(web.page(f"/runs/{top.id}"))["work"] == "9.5 s"
    assert "2 10 s" in web.page("/runs", job_type="work").words


def test_steps_past_twenty_keep_their_times(site, web):
    api = site.api
    run_id = api.enqueue()
    run = take(api, lease_ms=600_000)
    site.advance(60)
    for number in range(30):
        store(api, run, "mail", item=str(number), duration_ms=1_500, started_after=number)
    api.report(run)
    assert times_in(web.page(f"/runs/{run_id}"))["mail"] == "45 s in all"
    whole = times_in(web.page(f"/runs/{run_id}", whole=1))
    assert [whole[f"mail ({number})"] for number in range(30)] == ["1.5 s"] * 30


@pytest.mark.parametrize(
    ("span_ms", "words"),
    [(0.2, "< 1 ms"), (999.6, "1 s"), (7_240, "7.2 s"), (150_000, "2 min 30 s"), (9e7, "1 d 1 h")],
)
def test_a_duration_keeps_its_lesser_unit(span_ms, words):
    assert wording.duration(round(span_ms * 1_000)) == words


def test_a_percentage_is_exact_and_is_100_only_at_the_end():
    for percent in range(101):
        for done, total in ((percent, 100), (percent / 100, 1)):
            assert wording.progress(Progress(done=done, total=total)).startswith(f"{percent}%")
    assert wording.progress(Progress(done=9_999, total=10_000)).startswith("99%")


def test_ticks_that_were_backfilled_are_not_missed(site, web):
    api = site.api
    api.upsert(cron_expr="* * * * *", enabled=False)
    site.advance(7 * 60)
    api.Backfill(job_name="job", start=at("2027-01-01 00:01:00"), end=at("2027-01-01 00:05:30"))
    finish(api)
    page = web.page("/job", name="job")
    assert "It has missed 2 ticks" in page.words
    assert page.body.count('<span class="cell is-skipped" title') == 2

    api.ResumeJob(job_name="job")
    api.Backfill(job_name="job", start=at("2027-01-01 00:06:00"), end=at("2027-01-01 00:06:30"))
    page = web.page("/job", name="job")
    assert "The job was paused 1 made up by a backfill" in page.words
    assert page.body.count('<span class="cell is-skipped" title') == 1


def test_failed_runs_can_be_retried_from_a_page_that_shows_none(site, web):
    site.api.enqueue()
    finish(site.api, "work", "FAILED_PERMANENTLY")
    enqueue_many(site.api, 60, "other")
    assert "Retry all that failed…" in web.page("/runs").words
    assert "Retry all" not in web.page("/runs", job_type="other").words


def test_a_failing_job_leads_to_its_expired_runs_and_shows_its_alerts(site, web):
    api = site.api
    api.upsert(start_within_ms=1_000, alert={"no_success_for_ms": 7_200_000})
    run_id = api.RunNow(job_name="job").status.id
    site.advance(2)
    words = web.page("/job", name="job").words
    assert "Its expired runs" in words and "Its failed runs" not in words
    assert "after 1 failed run, or 2 h without a success" in words
    assert "Dueline job 'job' is failing" in words and '"health"' not in words
    assert f"…{run_id[-8:]} expired" in web.page("/runs", job_name="job", state="expired").words


def test_a_search_finds_jobs_that_are_gone_and_keeps_an_apps_prefix(site, web):
    api = site.api
    for name in ("meter/read", "meter/reset", "reader", "remade"):
        api.upsert(name)
    for name in ("meter/read", "reader", "remade"):
        api.DeleteJob(job_name=name)
    api.upsert("remade")
    assert web.page("/jobs", name_contains="RE").words.endswith("deleted meter/read reader")
    page = web.page("/jobs", name_prefix="meter/")
    assert page.words.endswith("Retired or deleted meter/read")
    assert 'type="hidden" name="name_prefix" value="meter/"' in page.body


def test_a_job_that_no_worker_is_placed_or_large_enough_for_is_warned_of(site, web):
    api = site.api
    api.subscribe(capacity=2, region="eu").sync()
    api.upsert("fits", cron_expr="@daily", region="eu", weight=2)
    api.upsert("far", cron_expr="@daily", region="us")
    api.upsert("picky", cron_expr="@daily", placement={"labels": {"gpu": "yes"}})
    api.upsert("heavy", cron_expr="@daily", weight=8)
    warned = re.findall(r"default with (.*?) , so the runs of (\w+)", web.page("/").words)
    assert warned == [("region us", "far"), ("weight 8", "heavy"), ("gpu=yes", "picky")]


@pytest.mark.parametrize("runs_own_worker", [False, True])
def test_an_app_with_no_worker_is_given_the_remedy_that_fits_it(site, web, runs_own_worker):
    manifest = {"name": "meter", "provides": ["read"]}
    for flag in (not runs_own_worker, runs_own_worker):
        site.api.ApplyManifest(manifest=manifest | {"runs_own_worker": flag})
    site.api.InvokeCapability(capability="read")
    for path in ("/", "/apps"):
        words = web.page(path).words
        assert ("Start the app itself" in words) == runs_own_worker
        assert ("dueline host" in words) != runs_own_worker


@pytest.mark.parametrize("keeps_its_run", [False, True])
def test_a_worker_that_restarts_under_its_name_does_not_hide_its_death(site, web, keeps_its_run):
    api, worker = site.api, {"worker_id": "w1", "lease_ms": 600_000, "capacity": 2}
    run_id = api.enqueue()
    stream = api.subscribe(**worker)
    [run] = stream.take()
    site.advance(120)
    stream.cancel()
    eventually(lambda: not api.ListWorkers().workers[0].connected)

    newer = api.enqueue()
    api.subscribe([lease(run)] * keeps_its_run, **worker).take()
    api.ListWorkers()
    words = web.page(f"/runs/{run_id}").words
    assert ("has restarted without this run" in words) != keeps_its_run
    assert "restarted" not in web.page(f"/runs/{newer}").words
    assert web.page("/runs").words.count("its worker has restarted") == (not keeps_its_run)
