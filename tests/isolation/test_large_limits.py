"""A concurrency key's limit may change by any amount. Its runs follow in batches, exactly."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from dueline_server.domain.granting import Grants
from dueline_server.domain.runs import Phase
from dueline_server.engine import limit_transitions
from dueline_server.engine.coordination import limiting
from tests.support.tools import eventually

BATCH, RUNS = 10, 95


def keyed(limit, **fields):
    return {"job_type": "work", "concurrency_key": "k", "concurrency_limit": limit, **fields}


def counts(api):
    [queue] = api.ListQueues().queues
    return queue.ready, queue.blocked


@pytest.fixture
def batches(monkeypatch):
    """How many slots each step has granted or revoked."""
    monkeypatch.setattr(limiting, "RUNS_PER_BATCH", BATCH)
    sizes = []
    for name in ("grant_limits", "revoke_limits"):

        def counting(tx, runs, change=getattr(limit_transitions, name)):  # noqa: B008
            sizes.append(len([*runs.ready, *runs.awaited] if isinstance(runs, Grants) else runs))
            change(tx, runs)

        monkeypatch.setattr(limit_transitions, name, counting)
    return sizes


def test_a_raised_limit_is_filled_in_batches(server, batches):
    server.api.Enqueue(runs=[keyed(1)] * RUNS)
    server.api.Enqueue(runs=[keyed(90)])
    server.advance()
    assert counts(server.api) == (90, 6)
    assert max(batches) <= BATCH + 1


def test_a_lowered_limit_holds_at_once_and_its_slots_come_back_in_batches(server, batches):
    api = server.api
    api.Enqueue(runs=[keyed(RUNS)] * RUNS)
    server.advance()
    api.Enqueue(runs=[keyed(3)])
    taken = api.reserve(RUNS)
    server.advance()
    taken += api.reserve(RUNS)
    assert len(taken) == 3
    assert counts(api) == (0, RUNS - 2)
    assert max(batches) <= BATCH + 1


def test_a_run_that_starts_as_its_limit_is_lowered_counts_against_it(
    postgres_db, start_server, clock
):
    api = start_server(postgres_db, clock=clock).api
    _, last = api.Enqueue(runs=[keyed(2)] * 2).runs
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with psycopg.connect(postgres_db) as other_server, ThreadPoolExecutor() as pool:
        other_server.execute(
            "UPDATE dueline.run_states SET phase = %s WHERE id = %s", [Phase.RUNNING.value, last.id]
        )
        lowering = pool.submit(api.Enqueue, runs=[keyed(1)])
        eventually(lambda: other_server.execute(waiting).fetchone())
        other_server.commit()
        lowering.result()
    assert api.reserve(3) == []
