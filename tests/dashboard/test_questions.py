"""A button does what its question counted, whatever happens before the answer, and says so."""

import pytest

from tests.runs.steps import child_of, enqueue_many, ids
from tests.support.web import Web
from tests.workflows.moves import finish, standing, suspend, take, wait


@pytest.fixture
def api(sqlite_site):
    return sqlite_site.api


def test_runs_that_come_due_after_the_question_are_left_alone(sqlite_site, api, tab, visit):
    later = enqueue_many(api, 40, delay_ms=5_000)
    enqueue_many(api, 3)
    visit("/runs?state=due")
    tab.click("Cancel all…")
    assert tab.text("h1") == "Cancel 3 runs?"
    web = Web(sqlite_site.running.http_url)
    form = web.page("/confirm/cancel", state="due").form("/runs/cancel-all")

    [started] = api.reserve()
    sqlite_site.advance(5)
    tab.click("Cancel 3 runs")
    assert tab.text("#notice") == (
        "Cancelled 2 runs. Left alone 1 run that had changed since the question."
    )
    assert web.post("/runs/cancel-all", **form).notice.startswith("Cancelled 0 runs.")
    assert web.post("/runs/cancel-all", filters=form["filters"]).status == 400
    assert ids(api.all_runs(due=True)) == later
    assert not api.status(started.id).cancel_requested


def test_runs_that_start_after_the_question_are_not_asked_to_stop(api, tab, visit):
    enqueue_many(api, 6)
    counted = api.reserve(4)
    visit("/confirm/cancel?state=running")
    assert "4 runs are running, and can only be asked to stop" in tab.text()
    api.reserve(2)
    tab.click("Cancel 4 runs")
    assert tab.text("#notice") == (
        "Asked to cancel 4 runs. 4 runs are still running, and may yet succeed."
    )
    assert [run.id for run in api.all_runs() if run.cancel_requested] == ids(counted)


def test_a_bulk_cancel_counts_dependents_and_asks_again_if_they_grow(api, tab, visit):
    first = api.enqueue("first")
    enqueue_many(api, 30, "next", after=[first])
    visit("/confirm/cancel?state=due")
    api.enqueue("next", after=[first])
    tab.click("Cancel 1 run and 30 other runs")
    assert "Nothing was cancelled" in tab.text("#notice")
    assert api.state(first) == "PENDING"
    tab.click("Cancel 1 run and 31 other runs")
    assert tab.text("#notice") == "Cancelled 1 run. 31 other runs go with it."

    visit("/confirm/retry?state=cancelled&job_type=next")
    tab.click("Retry 31 runs")
    assert tab.text("#notice").startswith("Retried 0 runs. 31 runs were cancelled again at once")
    tab.click("Retry", "td")
    assert "it was cancelled again at once" in tab.text("#notice")


def test_a_parent_that_gains_children_is_asked_about_again(api, tab, visit):
    api.enqueue()
    parent = take(api)
    enqueue_many(api, 2, "child", parent=child_of(parent))
    visit(f"/runs/{parent.id}")
    tab.click("Cancel", ".title")
    enqueue_many(api, 5, "child", parent=child_of(parent))
    tab.click("Cancel them")
    assert tab.text("#notice").startswith("Nothing was cancelled")
    assert tab.text("h1") == "Cancel this run and 7 other runs?"
    assert not api.status(parent.id).cancel_requested


def test_the_children_of_a_finished_parent_can_be_cancelled(api, tab, visit):
    api.enqueue()
    parent = take(api)
    enqueue_many(api, 2, "child", parent=child_of(parent))
    api.report(parent)
    api.reserve()
    visit(f"/runs/{parent.id}")
    tab.click("Cancel the runs below it")
    assert tab.text("h1") == "Cancel 2 other runs?"
    tab.click("Cancel them")
    assert tab.text("#notice").endswith(
        "2 other runs go with it. 1 run is still running, and may yet succeed."
    )


def test_a_run_that_went_with_its_dependency_can_be_cancelled_for_good(api, tab, visit):
    first = api.enqueue("first")
    dependent = api.enqueue(after=[first])
    finish(api, "first", "FAILED_PERMANENTLY")
    visit(f"/runs/{dependent}")
    tab.click("Cancel for good")
    assert tab.texts(".title button") == ["Retry"]
    api.RetryRun(run_id=first)
    assert standing(api, dependent) == ["REQUESTED"]


def test_a_form_answers_only_the_wait_that_it_showed(api, tab, visit):
    run_id = api.enqueue()
    suspend(api, take(api), "SIGNAL", "approval", delay_ms=60_000)

    def answer_elsewhere(number):
        api.SignalRun(run_id=run_id, name="approval")
        run = take(api)
        wait(api, run, "SIGNAL", "approval", number=number)
        suspend(api, run, "SIGNAL", "approval", number=number + 1, delay_ms=60_000)

    visit("/runs?state=awaiting+signal")
    assert tab.texts("td .badge, td small") == ["awaiting signal", "approval"]
    visit(f"/runs/{run_id}")
    tab.type("data_json", '"for the first"')
    answer_elsewhere(1)
    tab.click("Send the signal")
    assert tab.text("#notice").endswith("'approval' has been answered already.")
    assert api.reserve() == []

    tab.type("data_json", '"for the second"')
    tab.run("document.activeElement.blur()")
    answer_elsewhere(2)
    tab.refresh()
    assert tab.run("return document.querySelector('[name=data_json]').value") == ""


def test_a_signal_that_is_refused_keeps_what_was_typed(sqlite_site, api, tab, visit):
    run_id = api.enqueue()
    suspend(api, take(api), "SIGNAL", "approval", item="order 7", delay_ms=60_000)
    web = Web(sqlite_site.running.http_url)
    form = web.page(f"/runs/{run_id}").form("/runs/signal")
    assert "is empty; type null" in web.post("/runs/signal", **form, data_json=" ").words
    too_long = web.post("/runs/signal", **form, data_json="7" * 300_000)
    assert (too_long.status, "7" * 300_000 in too_long.body) == (400, True)

    visit(f"/runs/{run_id}")
    tab.type("data_json", '{"ok": "<b>"')
    tab.click("Send the signal")
    assert tab.text("[role=alert]").startswith("Data: ")
    tab.run("document.querySelector('[name=data_json]').value += '}'")
    tab.click("Send the signal")
    assert tab.driver.current_url.endswith(run_id)
    step = wait(api, take(api), "SIGNAL", "approval", item="order 7")
    assert step.value_json == '{"ok": "<b>"}'


def test_a_notice_goes_once_the_state_that_it_told_of_has_changed(api, tab, visit):
    api.enqueue()
    visit("/queues")
    tab.click("Pause")
    tab.refresh()
    assert tab.text("#notice").startswith("Paused queue")
    api.UpdateQueue(name="default", paused=False)
    tab.refresh()
    assert tab.texts("#notice") == [""]
