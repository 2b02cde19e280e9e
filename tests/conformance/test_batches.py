"""A batch's handler is called once, and each of its runs ends by itself."""

import json

import pytest

from tests.conformance.languages import finished, result_of
from tests.support.tools import eventually


@pytest.fixture
def gate(tmp_path):
    """The batch's handler returns once this file exists."""
    return tmp_path / "gate"


@pytest.fixture
def enqueue_batch(api, language, gate):
    def enqueue(*actions, **fields):
        run = {"job_type": "batch", "queue": language, **fields}
        items = [{"item": {"action": action, "path": str(gate)}} for action in actions]
        runs = [{**run, "data": json.dumps(item)} for item in items]
        return [reply.id for reply in api.Enqueue(runs=runs).runs]

    return enqueue


@pytest.fixture
def start(start_worker, language):
    return lambda **settings: start_worker(language, batches=1, capacity=1, **settings)


def places(api, run_ids):
    return [result_of(api, run_id) for run_id in run_ids]


def test_a_failing_item_fails_alone_and_a_failing_call_fails_all(api, start, enqueue_batch, gate):
    gate.touch()
    start(deploy_window_ms=0)
    once = {"retry_policy": {"max_retries": 0}}
    first, failing, last = enqueue_batch("succeed", "fail", "succeed", **once)
    assert places(api, [first, last]) == ["0 of 3", "2 of 3"]
    assert "item failure" in finished(api, failing).run_info[-1].info
    for action, message in ("crash", "boom"), ("shorten", "2 results for 3 items"):
        for run_id in enqueue_batch("succeed", action, "succeed", **once):
            assert message in finished(api, run_id).run_info[-1].info
            assert api.outcomes(run_id) == ["FAILED"]


def test_an_item_that_does_not_fit_is_left_out(api, language, start, enqueue_batch, gate):
    gate.touch()
    start()
    misfit = api.enqueue("batch", queue=language, data="not JSON")
    assert places(api, enqueue_batch("succeed", "succeed")) == ["0 of 2", "1 of 2"]
    assert eventually(lambda: api.outcomes(misfit))[0] == "RELEASED"


def test_a_cancelled_item_leaves_the_others_running(api, start, enqueue_batch, gate):
    worker = start()
    cancelled, *others = enqueue_batch(*["succeed"] * 3)
    worker.await_line("started", others[-1])
    api.CancelRun(run_id=cancelled)
    worker.await_line("stopped", cancelled)
    gate.touch()
    assert places(api, others) == ["1 of 3", "2 of 3"]
    finished(api, cancelled)
    assert api.outcomes(cancelled) == ["CANCELLED"]


def test_the_handler_stops_once_every_item_is_cancelled(api, start, enqueue_batch):
    worker = start()
    run_ids = enqueue_batch(*["succeed"] * 3)
    worker.await_line("started", run_ids[-1])
    for run_id in run_ids:
        api.CancelRun(run_id=run_id)
    for run_id in run_ids:
        finished(api, run_id)
        assert api.outcomes(run_id) == ["CANCELLED"]


def test_a_killed_workers_batch_is_run_again(api, start, enqueue_batch, gate):
    worker = start(lease_ms=5_000)
    run_ids = enqueue_batch(*["succeed"] * 3)
    worker.await_line("started", run_ids[-1])
    worker.process.kill()
    worker.process.wait()
    gate.touch()
    start()
    assert sorted(places(api, run_ids)) == ["0 of 3", "1 of 3", "2 of 3"]
    assert [api.outcomes(run_id) for run_id in run_ids] == [["LOST", "SUCCEEDED"]] * 3
