"""Storage fails: callers are told, health says so, and everything resumes by itself."""

import asyncio
import resource
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import grpc
import psycopg
import pytest

from dueline.v1.service_pb2 import EnqueueRequest
from dueline_server.api.health import is_healthy
from dueline_server.domain.errors import Unavailable
from tests.support.calls import refused, result
from tests.support.probes import code_of, health, wait_for_health
from tests.support.relay import Relay
from tests.support.tools import eventually

# The promise is 10 s, which the chaos run checks. The rest is for a busy machine.
PROMISED_S = 20
LEASE_S = 60


def assert_unavailable(api):
    """Past the promised time, the call would end as DEADLINE_EXCEEDED."""
    with refused("UNAVAILABLE", "storage is unavailable"):
        api.stub.Enqueue(EnqueueRequest(runs=[{"job_type": "refused"}]), timeout=PROMISED_S)
    wait_for_health(api, "NOT_SERVING")
    assert health(api, "dueline.v1.SchedulerService") == "NOT_SERVING"


def outlast(server, outage):
    """The outage lasts ten leases. One worker lives through it, and one does not."""
    api = server.api
    api.upsert(cron_expr="0 5 0 * * *", pool="ticks")
    api.Enqueue(runs=[{"job_type": "work"}] * 2)
    alive, dead = api.reserve(2, lease_ms=LEASE_S * 1000)
    assert health(api) == "SERVING"

    with outage:
        assert_unavailable(api)
        server.clock.now += timedelta(seconds=10 * LEASE_S)
    wait_for_health(api, "SERVING")

    server.advance(LEASE_S - 1)
    assert api.outcomes(alive.id) == api.outcomes(dead.id) == []
    assert api.report(alive).accepted
    server.advance(2)
    assert api.outcomes(dead.id) == ["LOST"]
    assert len(api.all_runs(job_name="job")) == 1
    assert api.state(api.enqueue()) == "PENDING"


def test_postgres_crashes_and_restarts(own_cluster, start_server, clock):
    @contextmanager
    def outage():
        own_cluster.stop("immediate")
        yield
        assert code_of(server.api.ListJobs) == "UNAVAILABLE"
        own_cluster.start()

    server = start_server(own_cluster.url(), clock=clock)
    outlast(server, outage())


def test_postgres_stops_answering(cluster, postgres_db, start_server, clock):
    @contextmanager
    def outage():
        relay.go_dark()
        yield
        relay.cut()

    with closing(Relay(cluster.port)) as relay:
        url = postgres_db.replace(f"127.0.0.1:{cluster.port}", relay.address)
        server = start_server(url, clock=clock)
        outlast(server, outage())
        server.stop()


def test_another_process_locks_a_postgres_table(postgres_db, start_server, clock):
    @contextmanager
    def outage():
        with psycopg.connect(postgres_db) as intruder:
            intruder.execute("LOCK dueline.run_states")
            yield

    outlast(start_server(postgres_db, clock=clock), outage())


def test_another_process_locks_the_sqlite_file(sqlite_db, start_server, clock):
    @contextmanager
    def outage():
        with closing(sqlite3.connect(sqlite_db, timeout=30)) as intruder:
            intruder.execute("BEGIN IMMEDIATE")
            yield
            assert server.api.GetJob(job_name="job").job.pool == "ticks"

    server = start_server(sqlite_db, clock=clock)
    outlast(server, outage())


def test_a_short_wait_for_a_lock_spares_a_lease_that_ends_in_it_and_renews_no_other(
    sqlite_db, start_server
):
    api = start_server(sqlite_db).api
    api.Enqueue(runs=[{"job_type": "work"}] * 2)
    [long], [short] = (api.reserve(lease_ms=lease_ms) for lease_ms in (60_000, 1_000))
    with closing(sqlite3.connect(sqlite_db, timeout=30)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        waiting = api.stub.Enqueue.future(EnqueueRequest(runs=[{"job_type": "work"}]))
        # Stalls are measured on the real clock.
        time.sleep(1.1)
    waiting.result()
    assert api.heartbeat(short).held
    assert api.status(long.id).expires_at == long.expires_at


def test_a_commit_that_began_before_an_outage_does_not_end_it(server):
    engine, began, may_commit = server.engine, threading.Event(), threading.Event()

    def slow_task(tx):
        tx.flush()
        began.set()
        may_commit.wait(PROMISED_S)

    async def declare_an_outage_meanwhile():
        committing = asyncio.create_task(engine.storage.change(slow_task))
        await asyncio.to_thread(began.wait)
        engine.writer.give_up(Unavailable("storage is unavailable"))
        may_commit.set()
        await committing
        return is_healthy(engine)

    assert not server.run(declare_an_outage_meanwhile())
    server.advance()
    wait_for_health(server.api, "SERVING")


def test_a_server_that_was_down_grants_grace_too(server):
    run_id = server.api.enqueue()
    [run] = server.api.reserve(lease_ms=LEASE_S * 1000)
    server.stop()
    server.clock.now += timedelta(seconds=10 * LEASE_S)
    server.restart()
    server.advance(LEASE_S - 1)
    assert server.api.report(run).accepted
    assert server.api.outcomes(run_id) == ["SUCCEEDED"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_the_disk_fills_up(sqlite_db, start_process):
    server = start_process(sqlite_db)
    api, kept = server.api, []
    stream = api.subscribe(queues=["held"], lease_ms=3_000)
    api.enqueue(queue="held")
    [run] = stream.take()

    _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    full_at = Path(f"{sqlite_db}-wal").stat().st_size + 500_000
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (full_at, most))
    with pytest.raises(grpc.RpcError):
        for _ in range(1_000):
            assert api.heartbeat(run).held
            kept.append(api.enqueue(data="x" * 50_000))
    # Small writes could still fit the last gap.
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (50_000, most))
    assert_unavailable(api)
    stream.send(results=[result(run)])
    assert stream.ending().name == "UNAVAILABLE"

    full_until = time.monotonic() + 3.5
    eventually(lambda: health(api) == "SERVING" or time.monotonic() > full_until)
    assert health(api) == "NOT_SERVING"
    assert api.state(kept[-1]) == "PENDING"

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    wait_for_health(api, "SERVING")
    assert api.report(run).accepted
    kept.append(api.enqueue())
    assert [run.id for run in api.all_runs(queue="default")] == kept
    assert "storage is available again" in server.log() and "Traceback" not in server.log()
    assert server.stop() == 0
    with closing(sqlite3.connect(sqlite_db)) as raw:
        assert raw.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
