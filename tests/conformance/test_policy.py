"""A worker says what its tasks declare and how its tries end, so that the server can decide."""

import json
import time

from tests.conformance.languages import enqueue, finished, result_of
from tests.support.tools import eventually


def test_a_run_enqueued_by_name_gets_its_tasks_policy(api, language, start_worker):
    start_worker(language)
    by_name = enqueue(api, language, "charge", {"ms": 60_000})
    unlimited = enqueue(api, language, "charge", {"ms": 1_500}, no_timeout=True)
    finished(api, by_name)
    assert (api.state(by_name), api.outcomes(by_name)) == ("FAILED", ["TIMED_OUT"])
    assert result_of(api, unlimited) == {"slept": 1_500}


def test_a_shutdown_fails_a_run_that_must_not_start_twice(api, language, start_worker):
    worker = start_worker(language)
    once = enqueue(api, language, "charge", {"ms": 60_000}, no_timeout=True)
    ordinary = enqueue(api, language, "sleep", {"ms": 60_000})
    for run_id in (once, ordinary):
        worker.await_line("started", run_id)
    assert worker.stop() == 0
    assert (api.state(ordinary), api.outcomes(ordinary)) == ("PENDING", ["RELEASED"])
    assert (api.state(once), api.outcomes(once)) == ("FAILED", ["FAILED"])
    assert "shut down" in json.loads(api.status(once).run_info[0].info)["message"]


def test_a_handler_that_outlives_its_timeout_keeps_its_key(api, language, start_worker, tmp_path):
    lease_s, done = 4, tmp_path / "done"
    worker = start_worker(language, lease_ms=lease_s * 1_000)
    limited = {"timeout_ms": 2_000, "retry_policy": {"max_retries": 0}}
    first = enqueue(api, language, "stubborn", {"path": str(done)}, concurrency_key="k", **limited)
    second = enqueue(api, language, "sleep", {"ms": 0}, concurrency_key="k")
    finished(api, first)
    assert api.outcomes(first) == ["TIMED_OUT"]
    # Only heartbeats can keep the key for longer than a lease.
    time.sleep(lease_s * 1.25)
    assert api.state(second) == "PENDING"
    done.touch()
    assert result_of(api, second) == {"slept": 0}
    assert "not accepted" not in worker.output()


def test_a_handler_that_stops_at_its_timeout_frees_its_key(api, language, start_worker):
    start_worker(language, lease_ms=3_600_000)
    enqueue(api, language, "sleep", {"ms": 60_000}, concurrency_key="k", timeout_ms=300)
    assert result_of(api, enqueue(api, language, "sleep", {"ms": 0}, concurrency_key="k"))


def test_data_that_does_not_fit_is_snoozed_by_default(api, language, start_worker):
    worker = start_worker(language)
    run_id = api.enqueue("echo", queue=language, data="<newer/>", retry_policy={"max_retries": 0})
    assert eventually(lambda: api.outcomes(run_id), 40)[0] == "RELEASED"
    worker.await_line("does not fit")
