"""Replaces two servers of the last release by new ones, under load, starting the new first."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import grpc
import pytest

from dueline_server.domain.ids import new_id
from tests.release.make_databases import unpack_release
from tests.release.stored import RELEASED_SCHEMA
from tests.support.calls import refused, result
from tests.support.probes import wait_for_health
from tests.support.rows import execute
from tests.support.tools import eventually

BETWEEN_CALLS_S = 0.02
RUNS_PER_STAGE = 50


class Callers:
    """A producer, a worker and a reader, which each stay with a server until it is unavailable."""

    def __init__(self, servers):
        self.apis = [server.api for server in servers]
        self.enqueued_at, self.accepted = {}, []
        self.stopping = threading.Event()

    def repeat(self, step, place):
        def call(method, **fields):
            nonlocal place
            while not self.stopping.wait(BETWEEN_CALLS_S):
                try:
                    return getattr(self.apis[place % len(self.apis)], method)(**fields)
                except grpc.RpcError as error:
                    # gRPC itself cancels a call that arrives just as its server stops.
                    assert error.code().name in ("UNAVAILABLE", "CANCELLED"), error.details()
                    place += 1
            raise InterruptedError

        with pytest.raises(InterruptedError):
            while True:
                step(call)

    def produce(self, call):
        [run] = call("Enqueue", runs=[{"id": new_id(), "job_type": "work"}]).runs
        self.enqueued_at[run.id] = time.monotonic()

    def work(self, call):
        if runs := call("ReserveRun", worker={"capacity": 20, "lease_ms": 10_000}).runs:
            acks = call("ReportResult", results=[result(run) for run in runs]).acks
            self.accepted += [ack.run_id for ack in acks if ack.accepted]

    def read(self, call):
        if self.enqueued_at:
            call("GetRun", run_id=list(self.enqueued_at)[-1])
        call("ListRuns", page_size=5)


@pytest.mark.slow
def test_new_servers_replace_running_old_ones_and_nothing_is_lost(
    postgres_db, start_process, tmp_path, record_property
):
    unpack_release(tmp_path)
    packages = [Path(tmp_path, name) for name in ("service", "clients/python", "clients/cli")]
    release = {
        "env": {"PYTHONPATH": os.pathsep.join(map(str, packages))},
        "command": [sys.executable, "-P", "-m", "dueline_cli"],
    }
    # Nobody calls the third, so it has to learn of the upgrade by itself.
    *old, idle = (start_process(postgres_db, **release) for _ in range(3))
    assert execute(postgres_db, "SELECT schema_version FROM servers") == [(RELEASED_SCHEMA,)] * 3
    old[0].api.upsert("nightly", cron_expr="@daily")
    old[0].api.enqueue(queue="long")
    [held] = old[1].api.reserve(queues=["long"], lease_ms=600_000)
    callers = Callers(old)

    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:
        stack.callback(callers.stopping.set)
        steps = [callers.produce, callers.produce, callers.work, callers.read]
        loops = [pool.submit(callers.repeat, step, place) for place, step in enumerate(steps)]

        def let_runs_through():
            wanted = len(callers.accepted) + RUNS_PER_STAGE
            eventually(lambda: len(callers.accepted) >= wanted or any(f.done() for f in loops), 90)

        let_runs_through()
        first = start_process(postgres_db)
        callers.apis.append(first.api)
        for server in (*old, idle):
            wait_for_health(server.api, "NOT_SERVING")
            for call in (server.api.enqueue, server.api.upsert, server.api.ListRuns):
                with refused("UNAVAILABLE", "upgrade the server"):
                    call()
        let_runs_through()
        assert old[0].stop() == 0
        callers.apis.append(start_process(postgres_db).api)
        assert old[1].stop() == 0
        let_runs_through()
    for server in (*old, idle):
        assert "Traceback" not in server.log(), server.log()[-3_000:]
    for loop in loops:
        loop.result()

    api = first.api
    assert api.report(held).accepted
    assert [job.job_name for job in api.ListJobs().jobs] == ["nightly"]

    def has_drained():
        for run in api.reserve(capacity=1_000):
            api.report(run)
        return not api.all_runs(state="JOB_STATE_PENDING") + api.all_runs(state="JOB_STATE_RUNNING")

    eventually(has_drained, 60)
    succeeded = {run.id for run in api.all_runs(state="JOB_STATE_SUCCEEDED")}
    assert succeeded >= {*callers.enqueued_at, *callers.accepted}
    assert len(set(callers.accepted)) == len(callers.accepted)
    pause_s = max(b - a for a, b in pairwise(sorted(callers.enqueued_at.values())))
    record_property("pause_s", pause_s)
    print(f"the longest pause between {len(callers.enqueued_at)} enqueues was {pause_s:.1f} s")
