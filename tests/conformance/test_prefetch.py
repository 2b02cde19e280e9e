"""By default a worker holds runs ahead only while its handlers are quick."""

import json
import signal

import pytest

from tests.conformance.languages import enqueue, finished
from tests.support.tools import eventually

CAPACITY = 2
NO_RETRIES = {"max_retries": 0}
FOR_EVER = {"ms": 600_000}


def sleep(data, **options):
    return {"job_type": "sleep", "data": json.dumps(data), **options}


def enqueue_together(api, language, *runs):
    """A worker is sent runs ahead only along with one that it has room for, or for a result."""
    return [reply.id for reply in api.Enqueue(runs=[{"queue": language, **r} for r in runs]).runs]


def started(worker, run_ids):
    return [run_id for run_id in run_ids if f"started {run_id}" in worker.output()]


@pytest.fixture
def quick_worker(api, language, start_worker):
    """It has seen only quick handlers, and so is sent runs ahead."""
    worker = start_worker(language, capacity=CAPACITY, grace_ms=60_000)
    quick = {"job_type": "echo", "queue": language, "data": '{"text": "", "number": 0}'}
    for reply in api.Enqueue(runs=[quick] * 100).runs:
        finished(api, reply.id)
    return worker


def test_slow_runs_spread_over_idle_workers(api, language, quick_worker, start_worker):
    run_ids = enqueue_together(api, language, *[sleep(FOR_EVER)] * 6)
    eventually(lambda: api.outcomes(run_ids[CAPACITY]) == ["RELEASED"])
    idle = start_worker(language, capacity=4)
    eventually(lambda: started(idle, run_ids) == run_ids[CAPACITY:], 40)
    assert started(quick_worker, run_ids) == run_ids[:CAPACITY]
    # Handing back cost nothing, and the slowed worker was sent no more.
    assert all(api.outcomes(run_id) in ([], ["RELEASED"]) for run_id in run_ids)
    extra = enqueue(api, language, "sleep", FOR_EVER)
    assert (api.state(extra), api.outcomes(extra)) == ("PENDING", [])


def test_a_waiting_run_keeps_its_timeout(api, language, quick_worker):
    timed = sleep({"ms": 300}, timeout_ms=1_000, retry_policy=NO_RETRIES)
    *_, waiting = enqueue_together(api, language, *[sleep({"ms": 800})] * CAPACITY, timed)
    assert finished(api, waiting).run_info[-1].success


def test_a_waiting_run_can_be_cancelled(api, language, quick_worker):
    *_, waiting = enqueue_together(api, language, *[sleep(FOR_EVER)] * (CAPACITY + 1))
    api.CancelRun(run_id=waiting)
    finished(api, waiting)
    assert started(quick_worker, [waiting]) == []


def test_a_drain_hands_back_what_has_not_started(api, language, quick_worker):
    runs = [sleep({"ms": 700})] * CAPACITY
    *running, waiting = enqueue_together(api, language, *runs, sleep(FOR_EVER))
    quick_worker.await_line("started", running[-1])
    assert quick_worker.stop() == 0
    assert [api.outcomes(run_id) for run_id in running] == [["SUCCEEDED"]] * CAPACITY
    assert (api.outcomes(waiting), started(quick_worker, [waiting])) == (["RELEASED"], [])


def test_a_pause_recalls_what_has_not_started(api, language, quick_worker):
    runs = [sleep({"ms": 700})] * CAPACITY
    *running, waiting = enqueue_together(api, language, *runs, sleep(FOR_EVER))
    api.UpdateQueue(name=language, paused=True)
    for run_id in running:
        finished(api, run_id)
    eventually(lambda: api.state(waiting) == "PENDING")
    assert started(quick_worker, [waiting]) == []


def test_a_frozen_worker_uses_up_no_retry(api, language, start_worker):
    frozen = start_worker(language, capacity=CAPACITY)
    frozen.await_connected(api)
    frozen.process.send_signal(signal.SIGSTOP)
    timed = sleep({"ms": 0}, timeout_ms=6_000, retry_policy=NO_RETRIES)
    run_ids = enqueue_together(api, language, *[timed] * 20)
    start_worker(language)
    for run_id in run_ids:
        finished(api, run_id)
    ends = [api.outcomes(run_id) for run_id in run_ids]
    assert ends[:CAPACITY] == [["LOST", "SUCCEEDED"]] * CAPACITY
    assert {outcomes[-1] for outcomes in ends} == {"SUCCEEDED"}


def test_prefetch_can_be_turned_off(api, language, start_worker):
    start_worker(language, capacity=1, prefetch=0)
    quick = {"job_type": "echo", "data": '{"text": "", "number": 0}'}
    *_, slow, extra = enqueue_together(api, language, *[quick] * 30, *[sleep(FOR_EVER)] * 2)
    eventually(lambda: api.state(slow) == "RUNNING")
    assert (api.state(extra), api.outcomes(extra)) == ("PENDING", [])
