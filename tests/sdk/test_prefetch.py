"""What prefetch must not change in a Python worker. The conformance suite has the rest."""

import asyncio
import threading
from queue import SimpleQueue

import pytest

from dueline import InvalidArgumentError, NewRun, Worker
from dueline.v1.status_pb2 import JOB_STATE_RUNNING
from tests.sdk import sample_tasks as tasks
from tests.sdk.statuses import WAIT_S, outcomes
from tests.support.tools import eventually


def test_no_limit_is_exceeded(live_server, client, start):
    client.update_queue("limited", concurrency_limit=2)
    worker = Worker(live_server.address, queues=["limited", "default"], capacity=5, prefetch=50)
    at_once = dict.fromkeys(["weight", "limited", "keyed", "plain"], 0)
    most = dict(at_once)

    @worker.handler
    async def count(ctx, kind):
        shares = {"weight": ctx.payload.weight, kind: 1}
        for name, share in shares.items():
            at_once[name] += share
            most[name] = max(most[name], at_once[name])
        await asyncio.sleep(0.001)
        for name, share in shares.items():
            at_once[name] -= share

    runs = [NewRun("count", {"kind": "limited"}, queue="limited")] * 30
    for n in range(400):
        runs.append(NewRun("count", {"kind": "plain"}, weight=1 + n % 3))
        if n % 40 == 0:
            runs.append(NewRun("count", {"kind": "keyed"}, concurrency_key="k"))
    handles = client.enqueue_many(runs)
    start(worker)
    statuses = [handle.wait(WAIT_S) for handle in handles]
    assert {outcomes(status)[-1] for status in statuses} == {"SUCCEEDED"}
    assert (most["weight"], most["limited"], most["keyed"]) == (5, 2, 1)
    tries = [
        (status.run_info[-1].start.ToMicroseconds(), status.run_info[-1].end.ToMicroseconds())
        for status in statuses
    ]
    most_held = max(sum(start <= at < end for start, end in tries) for at, _ in tries)
    assert 5 < most_held <= 55


def test_a_blocked_event_loop_does_not_keep_what_was_sent_ahead(live_server, client, start):
    worker, blocked, unblocked = Worker(live_server.address), SimpleQueue(), SimpleQueue()
    done = threading.Event()

    @worker.handler
    async def work(ctx, n):
        if n % 100 == 50 and not done.is_set():
            blocked.put(n)
            unblocked.get(timeout=WAIT_S)

    def was_sent(handle):
        status = client.get_run(handle.id)
        return status.state == JOB_STATE_RUNNING or status.run_info

    handles = client.enqueue_many([NewRun("work", {"n": n}) for n in range(1_000)])
    start(worker)
    try:
        # The run that blocks may be the last that was sent. Then a later one gets its turn.
        while not was_sent(behind := handles[blocked.get(timeout=WAIT_S) + 1]):
            unblocked.put(True)
        eventually(lambda: "RELEASED" in live_server.api.outcomes(behind.id), WAIT_S)
    finally:
        done.set()
        unblocked.put(True)
    *before, last = outcomes(behind.wait(WAIT_S))
    assert (set(before), last) == ({"RELEASED"}, "SUCCEEDED")


def test_child_processes_take_runs_that_were_sent_ahead(live_server, client, start):
    start(Worker(live_server.address, tasks=[tasks.echo], processes=True))
    runs = client.enqueue_many(tasks.echo.bind(n) for n in range(100))
    assert [run.result(WAIT_S) for run in runs] == list(range(100))


def test_a_negative_prefetch_is_refused():
    with pytest.raises(InvalidArgumentError, match="prefetch: must not be negative"):
        Worker(prefetch=-1)
