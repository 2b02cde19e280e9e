"""An operator finds what has gone wrong, and puts it right."""

from dueline_server.store.runs import search
from tests.dashboard import scenes
from tests.support.calls import lease, result
from tests.support.tools import eventually
from tests.support.web import Web


def fail(api, count, message, job_type="work", **fields):
    api.Enqueue(runs=[{"job_type": job_type, **fields}] * count)
    taken = api.reserve(count, job_types=[job_type])
    api.ReportResult(results=[result(run, "FAILED_PERMANENTLY", info=message) for run in taken])
    return [run.id for run in taken]


def test_jobs_are_found_however_their_name_is_typed(sqlite_site, tab, visit):
    for name in ("finance-invoice-019", "finance-payroll-020", "ops-backup-021"):
        sqlite_site.api.upsert(name)
    visit("/jobs")
    for typed, total in {
        "invoice": "1 job",
        "Finance": "2 jobs",
        "ops-backup-021 ": "1 job",
    }.items():
        tab.type("name_contains", typed)
        tab.click("Filter")
        assert tab.text("#total") == total


def test_500_failed_runs_are_retried_at_once_after_a_question(sqlite_site, tab, visit, monkeypatch):
    # On a busy machine the count would otherwise be cut short.
    monkeypatch.setattr("dueline_server.web.visit.SEARCH_MS", 5_000)
    api = sqlite_site.api
    fail(api, 500, "SMTP is down")
    others = fail(api, 2, "no such user")
    visit("/runs")
    tab.type("error_contains", "smtp")
    tab.click("Filter")
    assert tab.text("#total") == "500 runs"
    tab.click("Retry all that failed…")
    assert tab.text("h1") == "Retry 500 runs?"

    sqlite_site.advance(1)
    others += fail(api, 1, "SMTP is down", "latecomer")
    tab.click("Retry 500 runs")
    assert tab.text("#notice") == "Retried 500 runs."
    assert [run.id for run in api.all_runs(state="JOB_STATE_FAILED")] == others

    visit("/runs?state=due")
    tab.click("Cancel all…")
    tab.click("Cancel 500 runs")
    assert tab.text("#notice") == "Cancelled 500 runs."
    tab.assert_clean()


def test_runs_are_found_by_id_tenant_and_time_of_failure(sqlite_site, tab, visit):
    api = sqlite_site.api
    [early] = fail(api, 1, "boom", tenant_id=7)
    sqlite_site.advance(3 * 3_600)
    [late] = fail(api, 1, "boom", "other")
    for field, typed, run_id in [
        ("id_contains", f"…{late[-8:]}", late),
        ("tenant_id", " 7", early),
        ("finished_from", "2h", late),
        ("finished_from", "2h59m", late),
        ("finished_before", "2 hours 59 min ago", early),
        ("finished_before", "2027-01-01 00:00:01 UTC", early),
        ("job_type", "other ", late),
    ]:
        visit("/runs")
        tab.type(field, typed)
        tab.click("Filter")
        assert tab.texts("td code") == [f"…{run_id[-8:]}"], field
    web = Web(sqlite_site.running.http_url)
    for typed in ("last night", "6M", "500ms"):
        words = web.get("/runs", finished_from=typed).words
        assert f"Finished from: '{typed}' is not a time such as" in words


def test_a_search_that_is_cut_short_says_so(sqlite_site, monkeypatch):
    monkeypatch.setattr("dueline_server.web.visit.SEARCH_MS", 1)
    monkeypatch.setattr(search, "_LONGEST_STRETCH_RUNS", 10)
    sqlite_site.api.Enqueue(runs=[{"job_type": "work"}] * 5_000)
    words = Web(sqlite_site.running.http_url).page("/runs", tenant_id=7).words
    assert "searched only the newest part" in words and "Search older runs" in words


def test_cancelling_a_parent_says_how_many_runs_go_with_it(sqlite_site, tab, visit):
    api = sqlite_site.api
    run_id = api.enqueue()
    [parent] = api.reserve()
    api.Enqueue(runs=[{"job_type": "page", "parent": lease(parent)}] * 20)
    visit(f"/runs/{run_id}")
    tab.click("Cancel", ".title")
    assert tab.text("h1") == "Cancel this run and 20 other runs?"
    assert not api.status(run_id).cancel_requested
    tab.click("Cancel them")
    assert tab.text("#notice").endswith("20 other runs go with it.")


def test_the_overview_names_the_trouble_and_its_links_keep_their_counts(sqlite_site, tab, visit):
    api = sqlite_site.api
    api.upsert("first-job", "greet", pool="new", cron_expr="@daily")
    api.subscribe(queues=["images"], job_types=["crop"])
    api.enqueue("sharpen", queue="images")
    scenes.in_trouble(sqlite_site)
    visit("/")
    warnings = " ".join(tab.texts("#warnings p"))
    for words in (
        "No worker on images takes sharpen, which has been due for 5 min.",
        "No worker is connected to media",
        "No connected worker takes greet on new, so the runs of first-job will wait.",
        "A run of charge has failed 4 tries",
    ):
        assert words in warnings
    subjects = tab.texts("#failures td:first-child")
    assert (sorted(subjects[:2]), subjects[2:]) == (["charge", "finance-invoice-020"], ["send_sms"])

    links = ".tiles [href^='/runs'], #failures .num a, #queues .num a"
    script = "return [...document.querySelectorAll(arguments[0])].map((a) => a.pathname + a.search)"
    web = Web(sqlite_site.running.http_url)
    for path, text in zip(tab.run(script, links), tab.texts(links), strict=True):
        count = "".join(filter(str.isdigit, text))
        assert web.page(path).words.startswith(f"Runs {count} run"), path


def test_a_killed_workers_run_and_the_worker_lead_to_each_other(sqlite_site, tab, visit):
    api = sqlite_site.api
    run_id = api.enqueue()
    stream = api.subscribe(worker_id="w1", lease_ms=600_000)
    stream.take()
    visit(f"/runs/{run_id}")
    assert tab.texts("#gone") == []
    stream.cancel()
    eventually(lambda: not api.ListWorkers().workers[0].connected)
    tab.refresh()
    assert "Its worker, w1, is gone" in tab.text("#gone")
    tab.click("w1", "#gone")
    assert tab.texts("td .badge") == ["gone"]
    tab.click("1 run")
    assert tab.texts("td small") == ["its worker is gone"]
