"""A workflow as a picture, and the button that sends its signal."""

from dueline_server.store.summaries import workflow_outline
from tests.dashboard import scenes
from tests.support.calls import lease, result
from tests.support.web import Web

PLACES = """
    return [...document.querySelectorAll(".timeline svg")].map((row) =>
        ["x1", "x2"].map((end) => Math.round(parseFloat(row.lastElementChild.getAttribute(end)))));
"""


def test_steps_children_and_dependencies_share_a_timeline(sqlite_site, tab, visit):
    [path] = scenes.workflow(sqlite_site)
    visit(path)
    assert tab.texts(".timeline h3") == [
        *("Comes after", "This run", "Steps", "Children", "Comes before")
    ]
    names, states = tab.texts(".timeline bdi"), tab.texts(".timeline .badge")
    assert list(zip(names, states, tab.run(PLACES), strict=True)) == [
        ("fetch_orders", "succeeded", [0, 10]),
        ("close_month", "awaiting signal", [10, 50]),
        ("freeze ledger", "succeeded", [10, 20]),
        ("approval", "waiting", [50, 100]),
        ("invoice", "failed", [30, 40]),
        ("invoice", "succeeded", [30, 40]),
        ("invoice", "pending", [20, 100]),
        ("mail_report", "pending", [0, 100]),
    ]
    assert tab.texts(".timeline b") == ["39 ×", "20 ×"]  # noqa: RUF001
    tab.assert_clean()

    tab.click("Cancel", ".title")
    assert tab.text("h1") == "Cancel this run and 21 other runs?"
    tab.click("Cancel them")
    assert len(sqlite_site.api.all_runs(state="JOB_STATE_CANCELLED")) == 22
    assert "cut short" in tab.texts(".timeline .badge")


def test_the_awaited_signal_is_sent_once_with_what_was_typed(sqlite_site, tab, visit):
    [path] = scenes.workflow(sqlite_site)
    web = Web(sqlite_site.running.http_url)
    form = web.page(path).form("/runs/signal")
    assert "Data: " in web.post("/runs/signal", **form, data_json="{yes").words

    visit(path)
    tab.type("data_json", '{"approved": true}')
    tab.run("document.activeElement.blur()")
    sqlite_site.advance(5)
    tab.refresh()
    tab.click("Send the signal")
    assert tab.text("#notice").startswith("Sent the signal approval to run")
    assert web.post("/runs/signal", **form, data_json="1").notice.startswith("Sent nothing")

    [run] = sqlite_site.api.reserve(queues=["close"], job_types=["close_month"])
    wait = {"kind": "STEP_KIND_SIGNAL", "name": "approval", "number": 1}
    step = sqlite_site.api.StartWait(**lease(run), **wait).step
    assert step.value_json == '{"approved": true}'


def test_hundreds_of_steps_and_children_fold_into_a_few_rows(site, monkeypatch):
    api, web = site.api, Web(site.running.http_url)
    run_id = api.enqueue("crawl")
    [run] = api.reserve()
    for name in [*(f"page {n}" for n in range(30)), *"abcdefghijklmnopqrstuvw"]:
        api.StoreStep(
            **lease(run), name=name, number=1, outcome="OUTCOME_SUCCEEDED", value_json="1"
        )
    api.Enqueue(runs=[{"job_type": "fetch", "parent": lease(run)}] * 1_000)
    api.ReportResult(results=[result(child) for child in api.reserve(900)])
    page = web.page(f"/runs/{run_id}")
    assert page.body.count('<svg role="img"') == 1 + 20 + 2
    for words in ("And 34 more.", "900 × fetch succeeded", "100 × fetch pending"):  # noqa: RUF001
        assert words in page.words

    last = api.enqueue("index", after=[run_id])
    api.enqueue("clean up", after=[run_id], on_dependency_failure="DEPENDENCY_FAILURE_RUN")
    api.enqueue("announce", after=[last, run_id])
    assert "Comes after crawl" in web.page(f"/runs/{last}").words
    assert "Comes before announce" in web.page(f"/runs/{last}").words
    assert api.CancelRun(run_id=run_id, dry_run=True).other_runs == 102

    monkeypatch.setattr(workflow_outline, "MOST_RELATIVES", 500)
    assert "these are only a part" in web.page(f"/runs/{run_id}").words
