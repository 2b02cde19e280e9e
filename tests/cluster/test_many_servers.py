"""Several servers on one PostgreSQL act as one."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import result
from tests.support.postgres import database_name
from tests.support.probes import listeners
from tests.support.tools import eventually


@pytest.fixture
def pair(cluster, postgres_db, start_server, no_polling):
    servers = start_server(postgres_db), start_server(postgres_db)
    eventually(lambda: len(listeners(cluster, postgres_db)) == 2)
    eventually(lambda: all(server.engine.registry.has_peers for server in servers))
    return [server.api for server in servers]


def test_a_run_its_cancel_and_its_end_each_cross_to_the_other_server(pair):
    here, there = pair
    stream = there.subscribe(worker_id="far")
    stream.sync()
    run_id = here.enqueue()
    [run] = stream.take()
    assert run.id == run_id
    eventually(lambda: [w.worker_id for w in here.ListWorkers().workers] == ["far"])

    with ThreadPoolExecutor() as pool:
        # The call's own deadline is shorter than this wait, so only a wake-up can end it.
        waiting = pool.submit(here.GetRun, run_id=run_id, wait_ms=60_000)
        here.CancelRun(run_id=run_id)
        assert stream.take(1, "leases")[0].cancel_requested
        assert not waiting.done()
        stream.send(results=[result(run, "CANCELLED")])
        assert waiting.result().status.HasField("finished_at")


def test_a_pause_recalls_what_the_other_server_sent_ahead(pair):
    here, there = pair
    there.Enqueue(runs=[{"job_type": "work"}] * 2)
    stream = there.subscribe(prefetch=1)
    stream.take(2)
    here.UpdateQueue(name="default", paused=True)
    eventually(lambda: stream.recalls)


def test_a_result_sent_to_the_other_server_frees_the_streams_capacity(pair):
    here, there = pair
    stream = there.subscribe(capacity=1)
    first, second = here.enqueue(), here.enqueue()
    [run] = stream.take()
    assert run.id == first
    assert here.report(run).accepted
    assert stream.take()[0].id == second


def test_a_queues_pause_and_limit_hold_on_both_and_lift_on_both(pair):
    here, there = pair
    here.UpdateQueue(name="default", paused=True, concurrency_limit=1)
    stream = there.subscribe(capacity=10)
    first, second = here.enqueue(), here.enqueue()
    stream.sync()
    assert stream.runs.empty()

    here.UpdateQueue(name="default", paused=False)
    [run] = stream.take()
    assert (run.id, here.reserve(10), there.reserve(10)) == (first, [], [])
    here.report(run)
    assert stream.take()[0].id == second


def test_a_rate_limit_is_spent_by_both(postgres_db, start_server, clock):
    servers = [start_server(postgres_db, clock=clock) for _ in range(2)]
    here, there = (server.api for server in servers)
    here.UpdateQueue(name="default", rate_limit={"runs": 5, "per_ms": 60_000})
    here.Enqueue(runs=[{"job_type": "work"}] * 20)
    assert [len(api.reserve(3)) for api in (here, there, here, there)] == [3, 2, 0, 0]
    servers[1].advance(60)
    assert [len(api.reserve(3)) for api in (there, here, there)] == [3, 2, 0]


def test_racing_enqueues_of_one_unique_key_make_one_run(pair):
    with ThreadPoolExecutor(8) as pool:
        for key in map(str, range(10)):
            calls = [pool.submit(api.enqueue, unique_key=key) for api in pair * 4]
            assert len({call.result() for call in calls}) == 1
    assert len(pair[0].all_runs()) == 10


def test_a_key_limit_peaks_at_exactly_its_value_while_urgent_runs_arrive(postgres_db, start_server):
    apis = [start_server(postgres_db).api for _ in range(2)]
    keyed = {"job_type": "work", "concurrency_key": "k", "concurrency_limit": 3}
    changed, running, done, levels = threading.Condition(), set(), [], []

    def work(stream):
        while run := stream.take()[0]:
            with changed:
                running.add(run.id)
                levels.append(len(running))
                changed.notify_all()
                # The first tries wait for each other, so that reaching the limit takes no luck.
                assert changed.wait_for(lambda: max(levels) >= 3, 30)
            time.sleep(0.003)
            with changed:
                running.remove(run.id)
                done.append(run.id)
            if len(done) <= 300 and len(done) % 2:
                apis[len(done) % 4 // 2].enqueue(**keyed, priority=len(done))
            stream.send(results=[result(run)])

    apis[0].Enqueue(runs=[keyed] * 500)
    streams = [api.subscribe(lease_ms=600_000) for api in apis * 8]
    with ThreadPoolExecutor(len(streams)) as pool:
        try:
            for stream in streams:
                pool.submit(work, stream)
            eventually(lambda: len(done) > 500 and not _unfinished(apis[0]), 100)
        finally:
            for stream in streams:
                stream.runs.put(None)

    assert max(levels) == 3
    assert sorted(done) == sorted(run.id for run in apis[1].all_runs())


def _unfinished(api):
    return sum(queue.pending + queue.running for queue in api.ListQueues().queues)


def _terminate(cluster, pids):
    for pid in pids:
        cluster.execute(f"SELECT pg_terminate_backend({pid}, 10000)")


def test_while_listening_is_broken_the_poll_finds_runs(cluster, postgres_db, start_server):
    name = database_name(postgres_db)
    # A role of its own, so that only the listener is kept from coming back.
    cluster.execute(f"CREATE ROLE ear_{name} LOGIN")
    deaf = start_server(postgres_db, wakeup_db=postgres_db.replace("dueline@", f"ear_{name}@"))
    stream = deaf.api.subscribe()
    listening = eventually(lambda: listeners(cluster, postgres_db))
    other = start_server(postgres_db).api
    cluster.execute(f"ALTER ROLE ear_{name} NOLOGIN")
    _terminate(cluster, listening)

    run_id = other.enqueue()
    assert stream.take()[0].id == run_id


def test_wake_ups_return_by_themselves(cluster, postgres_db, pair):
    here, there = pair
    stream = there.subscribe(capacity=2)
    terminated = listeners(cluster, postgres_db)
    _terminate(cluster, terminated)
    unheard = here.enqueue()
    assert stream.take()[0].id == unheard

    eventually(lambda: len(listeners(cluster, postgres_db) - terminated) == 2)
    stream.sync()
    heard = here.enqueue()
    assert stream.take()[0].id == heard
