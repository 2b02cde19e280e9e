"""A handler that blocks the event loop costs no run its lease."""

import asyncio
import threading
import time

from dueline import JobState, NewRun, Worker
from tests.sdk.statuses import WAIT_S, outcomes

LEASE_MS = 2_000


def test_a_blocked_loop_loses_no_lease_and_the_log_shows_where(live_server, client, start, caplog):
    worker = Worker(live_server.address, capacity=4, lease_ms=LEASE_MS, keepalive=1, prefetch=0)
    waiting, blocking, unblock = threading.Event(), threading.Event(), threading.Event()

    @worker.handler
    async def neighbour(ctx):
        waiting.set()
        while not unblock.is_set():
            await asyncio.sleep(0.01)

    @worker.handler
    async def blocker(ctx):
        blocking.set()
        unblock.wait(WAIT_S)

    start(worker)
    runs = [client.enqueue(neighbour)]
    assert waiting.wait(WAIT_S)
    runs.append(client.enqueue(blocker))
    assert blocking.wait(WAIT_S)
    # The server sends this one before it knows that the worker cannot read it.
    runs.append(client.enqueue(neighbour))
    time.sleep(2 * LEASE_MS / 1000)
    runs.append(client.enqueue(neighbour))
    assert client.get_run(runs[-1].id).state == JobState.JOB_STATE_PENDING
    unblock.set()
    assert [outcomes(run.wait(WAIT_S)) for run in runs] == [["SUCCEEDED"]] * 4
    [warning] = [each for each in caplog.messages if "event loop has been blocked" in each]
    assert "in blocker\n    unblock.wait(WAIT_S)" in warning


def test_a_run_that_a_blocked_loop_has_not_read_goes_to_another_worker(live_server, client, start):
    blocked, other = (Worker(live_server.address, capacity=2) for _ in range(2))
    blocking, unblock, called_by = threading.Event(), threading.Event(), []

    @blocked.handler
    async def blocker(ctx):
        blocking.set()
        unblock.wait(WAIT_S)

    @blocked.handler(name="work")
    async def work_here(ctx):
        called_by.append("blocked")

    @other.handler(name="work")
    async def work_there(ctx):
        called_by.append("other")

    start(blocked)
    first = client.enqueue(blocker)
    assert blocking.wait(WAIT_S)
    unread = client.enqueue(NewRun("work"))
    start(other)
    assert outcomes(unread.wait(WAIT_S / 2))[-1] == "SUCCEEDED"
    unblock.set()
    assert outcomes(first.wait(WAIT_S)) == ["SUCCEEDED"]
    # This comes down the same stream, so the worker has read the other run before it.
    assert outcomes(client.enqueue(blocker).wait(WAIT_S)) == ["SUCCEEDED"]
    assert called_by == ["other"]
