"""Large work is done in batches, which take turns with other work and survive a restart."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from dueline_server.domain.runs import Phase
from tests.support.calls import lease
from tests.support.clock import ManualClock, moment
from tests.support.rows import execute
from tests.support.tools import eventually

MIB = 2**20


class CountingClock(ManualClock):
    """Each transaction asks the time once, and gets a microsecond more than the last."""

    def __call__(self):
        self.now += timedelta(microseconds=1)
        return super().__call__()


def add_family(api, children, each):
    """Returns the root's id. The root and its children are running."""
    api.enqueue(queue="root")
    [root] = api.reserve(queues=["root"], lease_ms=600_000)
    api.Enqueue(runs=[{"job_type": "work", "queue": "children", "parent": lease(root)}] * children)
    for child in api.reserve(children, queues=["children"], lease_ms=600_000):
        api.Enqueue(runs=[{"job_type": "work", "queue": "leaves", "parent": lease(child)}] * each)
    return root.id


def test_a_large_cancel_goes_in_batches_and_outlives_its_server(
    database, start_process, start_server
):
    server = start_process(database)
    api = server.api
    root_id = add_family(api, children=5, each=1_000)
    api.CancelRun(run_id=root_id)
    server.kill()
    api = start_server(database).api

    api.enqueue()
    assert api.report(api.reserve()[0]).accepted
    eventually(lambda: not any(q.pending for q in api.ListQueues().queues), 60)
    cancelled = f"FROM run_states WHERE phase = {Phase.CANCELLED.value} GROUP BY finished_at"
    by_transaction = [count for (count,) in execute(database, f"SELECT count(*) {cancelled}")]
    assert sum(by_transaction) == 5_000
    assert max(by_transaction) <= 2_000


def test_a_run_comes_due_on_time_behind_a_crowd_of_another_queue(database, start_server):
    server = start_server(database, clock=CountingClock())
    api = server.api
    for _ in range(2):
        api.Enqueue(runs=[{"job_type": "work", "queue": "crowd", "delay_ms": 1_000}] * 8_000)
    api.enqueue(queue="lone", delay_ms=1_200)
    lone, crowd = api.subscribe(queues=["lone"]), api.subscribe(queues=["crowd"], capacity=4_000)
    lone.sync()
    crowd.sync()
    server.advance(2)
    # The whole crowd came due first, yet the run starts before a quarter of it has.
    [run] = lone.take()
    assert moment(run.reserved_at) < max(moment(each.reserved_at) for each in crowd.take(4_000))
    assert [queue.ready for queue in api.ListQueues().queues if queue.name == "crowd"] == [12_000]


def test_large_runs_are_not_written_again_when_they_come_due(sqlite_db, start_server, clock):
    server = start_server(sqlite_db, clock=clock)
    for _ in range(20):
        server.api.enqueue(data="x" * (MIB - 100), delay_ms=1_000)
    with closing(sqlite3.connect(sqlite_db, timeout=30, isolation_level=None)) as reader:
        eventually(lambda: reader.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
        # While a snapshot is open the log only grows, so its size is what was written.
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
        server.advance(1)
        assert Path(f"{sqlite_db}-wal").stat().st_size < MIB
    assert [len(run.data) for run in server.api.reserve(2)] == [MIB - 100] * 2
