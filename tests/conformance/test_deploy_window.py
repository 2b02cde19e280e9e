"""Data that does not decode may be meant for a newer worker, so it waits before it fails."""

import json

from tests.conformance.languages import finished
from tests.support.tools import eventually

NO_RETRIES = {"max_retries": 0}


def enqueue_unfit(api, queue, **fields):
    return api.enqueue("echo", queue=queue, data="<newer/>", retry_policy=NO_RETRIES, **fields)


def test_the_run_reaches_a_worker_that_it_fits(api, language, start_worker):
    old = start_worker(language, deploy_window_ms=30_000)
    run_id = enqueue_unfit(api, language)
    eventually(lambda: "RELEASED" in api.outcomes(run_id), 40)
    old.await_line("snoozed")
    assert run_id in old.output()

    [run] = eventually(lambda: api.ReserveRun(worker={"queues": [language]}, wait_ms=5_000).runs)
    assert run.attempts == 0
    api.report(run)
    assert api.state(run_id) == "SUCCEEDED"
    assert json.loads(api.status(run_id).run_info[0].info)["message"].startswith("snoozed: ")


def test_a_run_that_fits_nobody_fails_when_the_window_ends(api, language, start_worker):
    start_worker(language, deploy_window_ms=4_000).await_connected(api)
    # The window counts from when the run came due, not from when it was made.
    run_id = enqueue_unfit(api, language, delay_ms=1_000)
    failing = api.enqueue("crash", queue=language, retry_policy=NO_RETRIES)

    status = finished(api, run_id)
    *snoozes, last = api.outcomes(run_id)
    assert (set(snoozes), last) == ({"RELEASED"}, "FAILED")
    assert status.run_info[-1].start.ToMilliseconds() - status.added_at.ToMilliseconds() >= 5_000
    finished(api, failing)
    assert api.outcomes(failing) == ["FAILED"]
