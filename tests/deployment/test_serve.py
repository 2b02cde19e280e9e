"""`dueline serve` as a process: what it says, and what survives its death."""

import asyncio
import socket
import subprocess
import threading

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dueline import Client, Worker
from tests.support.calls import Api
from tests.support.servers import DUELINE
from tests.support.tools import eventually


def failure_of(*flags):
    listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    command = [*DUELINE, "serve", *listen, "--http", "off", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    return line


def test_it_says_where_it_listens_and_stores_and_does_not_share_its_port(
    sqlite_db, start_process, tmp_path
):
    server = start_process(f"sqlite:///{sqlite_db}")
    assert server.greeting == f"dueline: listening on {server.address}, storing in {sqlite_db}\n"
    health = health_pb2_grpc.HealthStub(server.api.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING

    line = failure_of("--listen", server.address, "--db", str(tmp_path / "other.db"))
    assert line == (
        f"dueline: cannot listen on {server.address}: the port is already in use; "
        "give --listen another address"
    )
    assert server.stop() == 0


def test_a_database_that_cannot_be_opened_is_one_clear_line(tmp_path):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unlistening.getsockname()[1]}/jobs"
        line = failure_of("--db", f"postgres://me:secret@{place}")
    assert line.startswith(f"dueline: cannot open postgresql://me@{place}: ")
    assert "refused" in line and "secret" not in line

    notes = tmp_path / "notes.txt"
    notes.write_text("not a database, and not to be overwritten")
    assert "not a database" in failure_of("--db", str(notes))
    assert notes.read_text() == "not a database, and not to be overwritten"


def test_kill_9_under_load_loses_nothing_acknowledged_and_workers_carry_on(database, start_process):
    server = start_process(database)
    enqueued, reported, stop = [], [], threading.Event()

    def until_stopped(step):
        api = Api(server.address)
        while not stop.is_set():
            try:
                step(api)
            except grpc.RpcError:
                stop.wait(0.05)
        api.close()

    def produce(api):
        runs = [{"job_type": "work", "queue": queue} for queue in ("raw", "sdk")] * 10
        enqueued.extend(run.id for run in api.Enqueue(runs=runs).runs)
        stop.wait(0.005)

    def report(api):
        for run in api.reserve(5, queues=["raw"], lease_ms=1_000):
            if api.report(run, info=run.lease_token).accepted:
                reported.append(run)

    worker = Worker(server.address, queues=["sdk"], capacity=50, lease_ms=2_000)

    @worker.handler
    async def work(ctx):
        await asyncio.sleep(0.01)

    threads = [threading.Thread(target=until_stopped, args=[step]) for step in (produce, report)]
    threads.append(threading.Thread(target=lambda: asyncio.run(worker.run_async())))
    for thread in threads:
        thread.start()
    try:
        for _ in range(2):
            so_far = len(reported)
            eventually(lambda so_far=so_far: len(reported) > so_far + 20, 60)
            server.kill()
            server.start()
        stop.set()
        threads[0].join()
        with Client(server.address) as client:
            assert client.enqueue("work", queue="sdk").wait(60).run_info[-1].success
        api = Api(server.address)
        eventually(lambda: all(run.finished_at.seconds for run in api.all_runs(queue="sdk")), 60)
    finally:
        stop.set()
        worker.stop()
        for thread in threads:
            thread.join()

    stored = {run.id: run for run in api.all_runs()}
    api.close()
    assert stored.keys() >= set(enqueued)
    assert all(stored[run.id].run_info[-1].info == run.lease_token for run in reported)
    assert all(run.run_info[-1].success for run in stored.values() if run.queue == "sdk")
