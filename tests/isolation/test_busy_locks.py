"""Work whose lock is busy waits for that lock alone, while everything else commits."""

import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from dueline.v1.service_pb2 import CancelRunRequest, EnqueueRequest, ReportResultRequest
from dueline_server.api import serving
from dueline_server.engine.writer import writer
from tests.support.calls import CALL_TIMEOUT_S, refused, result
from tests.support.link import Link
from tests.support.probes import code_of
from tests.support.rows import execute
from tests.support.tools import eventually

KEYED = {
    "limits": {"concurrency_key": "stuck"},
    "debounce_keys": {"debounce": {"key": "stuck", "wait_ms": 1_000}},
}


@pytest.fixture
def server(postgres_db, start_server, clock):
    return start_server(postgres_db, clock=clock)


@pytest.fixture
def halvings(monkeypatch):
    """Gains an item whenever a group fails and is split."""
    batches, split = [], writer.Writer._split

    def recording(self, batch):
        batches.append(batch)
        split(self, batch)

    monkeypatch.setattr(writer.Writer, "_split", recording)
    return batches


@contextmanager
def rows_locked(db, table):
    with psycopg.connect(db) as intruder:
        assert intruder.execute(f"SELECT FROM dueline.{table} FOR UPDATE").rowcount
        yield


def be_patient(monkeypatch):
    for module in (serving, writer):
        monkeypatch.setattr(module, "_DEADLINE_S", CALL_TIMEOUT_S)


def start_enqueue(api, **fields):
    request = EnqueueRequest(runs=[{"job_type": "work", **fields}])
    return api.stub.Enqueue.future(request, CALL_TIMEOUT_S)


@pytest.mark.parametrize("table", KEYED)
def test_a_stuck_key_holds_up_only_its_own_calls(postgres_db, api, halvings, monkeypatch, table):
    be_patient(monkeypatch)
    api.enqueue(**KEYED[table])
    with rows_locked(postgres_db, table):
        stuck = []
        for _ in range(10):
            stuck += [start_enqueue(api, **KEYED[table]) for _ in range(5)]
            api.enqueue(queue="other", concurrency_key="other", unique_key="other")
            assert api.report(api.reserve(queues=["other"])[0]).accepted
        assert not any(call.done() for call in stuck)
    assert {call.code().name for call in stuck} == {"OK"}
    assert halvings == []


def test_a_result_on_a_stuck_key_is_stored_and_its_slot_passed_on_later(
    postgres_db, server, api, halvings
):
    api.enqueue(**KEYED["limits"])
    second = api.enqueue(**KEYED["limits"])
    delayed = api.enqueue(**KEYED["limits"], delay_ms=1_000)
    other = api.enqueue(queue="other", delay_ms=1_000)
    [run] = api.reserve()
    with rows_locked(postgres_db, "limits"):
        assert api.report(run).accepted
        server.advance(1)
        assert [run.id for run in api.reserve(5, queues=["default", "other"])] == [other]
    for run_id in (second, delayed):
        [run] = eventually(lambda: api.reserve(5))
        assert (run.id, api.report(run).accepted) == (run_id, True)
    assert halvings == []


def test_results_for_a_stuck_run_hold_up_no_others(postgres_db, api, halvings, monkeypatch):
    be_patient(monkeypatch)
    api.enqueue()
    [held] = api.reserve()
    request = ReportResultRequest(results=[result(held)])
    with rows_locked(postgres_db, "run_states"):
        stuck = [api.stub.ReportResult.future(request, CALL_TIMEOUT_S) for _ in range(5)]
        for _ in range(5):
            api.enqueue(queue="other")
            assert api.report(api.reserve(queues=["other"])[0]).accepted
        assert not any(call.done() for call in stuck)
    assert all(call.result().acks[0].accepted for call in stuck)
    assert halvings == []


def test_a_cancel_and_a_run_from_sql_wait_for_their_own_locks(
    postgres_db, server, api, halvings, monkeypatch
):
    be_patient(monkeypatch)
    run_id = api.enqueue(**KEYED["debounce_keys"])
    options = json.dumps({"debounce": {"key": "stuck", "wait_ms": 1_000}})
    with rows_locked(postgres_db, "debounce_keys"), rows_locked(postgres_db, "run_states"):
        execute(postgres_db, "SELECT dueline.enqueue('work', '{}', ?)", options)
        admitting = server.begin(server.engine.inbox.run_once())
        cancel = api.stub.CancelRun.future(CancelRunRequest(run_id=run_id), CALL_TIMEOUT_S)
        for _ in range(5):
            api.enqueue(queue="other")
            assert api.report(api.reserve(queues=["other"])[0]).accepted
        assert not (admitting.done() or cancel.done())
        assert halvings == []
    admitting.result(CALL_TIMEOUT_S)
    assert cancel.code().name == "OK"


def test_a_call_that_waits_too_long_is_told_for_which_key(postgres_db, server, monkeypatch):
    server.api.enqueue(**KEYED["limits"])
    with rows_locked(postgres_db, "limits"), monkeypatch.context() as patch:
        patch.setattr(writer, "_DEADLINE_S", 1.5)
        with refused("UNAVAILABLE", "holds the lock of the concurrency key 'stuck'"):
            server.api.enqueue(**KEYED["limits"])
    assert server.engine.writer.trouble is None
    assert len(server.api.all_runs()) == 1


def test_a_whole_call_has_a_deadline_besides_its_wait(postgres_db, api, monkeypatch):
    run_id = api.enqueue(**KEYED["limits"])
    monkeypatch.setattr(serving, "_DEADLINE_S", 0.2)
    with rows_locked(postgres_db, "limits"), refused("UNAVAILABLE", "it is too slow"):
        api.enqueue(**KEYED["limits"])
    monkeypatch.setattr(serving, "_DEADLINE_S", 0)
    eventually(lambda: code_of(api.GetRun, run_id=run_id) == "UNAVAILABLE")
    api.CancelRuns(queue="default")
    assert api.GetRun(run_id=run_id, wait_ms=20_000).status.HasField("finished_at")


def test_a_unique_key_that_another_server_is_storing_is_waited_for(
    postgres_db, api, start_server, clock, halvings
):
    with Link(postgres_db) as link:
        slow = start_server(link.url, clock=clock)
        # The data is sent only with the insert, by which time the key's lock is held.
        link.stall_requests_with("on its way")
        first = start_enqueue(slow.api, unique_key="new", binary_data=b"on its way")
        eventually(lambda: link.stalled_requests)
        second = start_enqueue(api, unique_key="new")
        assert api.enqueue(unique_key="other")
        link.resume()
        [stored], [repeat] = first.result().runs, second.result().runs
        slow.stop()
    assert (repeat.duplicate, repeat.id) == (True, stored.id)
    assert halvings == []


def test_three_servers_that_want_the_same_keys_answer_every_call(postgres_db, start_server, clock):
    apis = [start_server(postgres_db, clock=clock).api for _ in range(3)]

    def enqueue(number):
        chance = random.Random(number)
        unique, debounce, concurrency = (f"key-{chance.randrange(4)}" for _ in range(3))
        options = [
            {"job_type": "unique", "unique_key": unique},
            {"job_type": "debounced", "debounce": {"key": debounce, "wait_ms": 1_000}},
            {"job_type": "limited", "concurrency_key": concurrency},
        ]
        chance.shuffle(options)
        apis[number % 3].Enqueue(runs=[{"id": str(uuid.uuid4()), **each} for each in options])

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(enqueue, range(150)))
    counts = [len(apis[0].all_runs(job_type=name)) for name in ("unique", "debounced", "limited")]
    assert counts == [4, 4, 150]
    assert len(apis[0].reserve(200, job_types=["limited"])) == 4
