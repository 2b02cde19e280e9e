"""Pruning keeps up with work, bounds each batch, and makes room on a full disk."""

import asyncio
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from dueline_server.engine.maintenance import pruner
from dueline_server.store import pruning
from dueline_server.store.db import sqlite_room
from tests.runs.steps import child_of, enqueue_many, prune
from tests.support.calls import refused, result

DAY_S = 86_400
MIB = 2**20


@pytest.fixture(autouse=True)
def no_sweeps_in_the_background(monkeypatch):
    monkeypatch.setattr(pruner.Pruner, "run", lambda _: asyncio.Event().wait())


@pytest.fixture
def batches(monkeypatch):
    """How many runs each of the pruner's transactions deleted."""
    counts = []

    def prune_runs(*arguments, unwatched=pruning.prune_runs):
        count, place = unwatched(*arguments)
        counts.append(count)
        return count, place

    monkeypatch.setattr(pruning, "prune_runs", prune_runs)
    return counts


def succeed_all(api, **worker):
    while runs := api.reserve(1_000, **worker):
        api.ReportResult(results=[result(run) for run in runs])


def test_a_batch_takes_more_runs_than_have_finished_since_the_last(server, api, monkeypatch):
    enqueue_many(api, 300)
    succeed_all(api)
    enqueue_many(api, 200)
    server.advance(8 * DAY_S)
    running = api.reserve(200)
    monkeypatch.setattr(pruner, "ROWS_PER_BATCH", 10)
    sweep = server.engine.pruner._batches(pruner.Phase.SUCCEEDED, pruning.Place())

    async def next_batch():
        return (await anext(sweep))[0]

    assert server.run(next_batch()) == 10
    api.ReportResult(results=[result(run) for run in running])
    assert [server.run(next_batch()) for _ in range(2)] == [210, 10]


def test_a_batch_of_large_runs_is_bounded_in_bytes(server, api, batches, monkeypatch):
    monkeypatch.setattr(pruning, "_MAX_BYTES", MIB)
    enqueue_many(api, 12, data="x" * (MIB // 4))
    succeed_all(api)
    server.advance(8 * DAY_S)
    prune(server)
    assert list(filter(None, batches)) == [4, 4, 4]


def test_a_sweep_looks_again_at_only_a_part_of_the_runs_that_are_kept(
    server, api, batches, monkeypatch
):
    monkeypatch.setattr(pruner, "ROWS_PER_BATCH", 5)
    monkeypatch.setattr(pruner, "_RUNS_TO_REVISIT", 10)
    parent_id = api.enqueue("parent")
    [parent] = api.reserve()
    enqueue_many(api, 100, parent=child_of(parent))
    api.report(parent, "RELEASED")
    succeed_all(api, job_types=["work"])
    server.advance(8 * DAY_S)
    prune(server)
    assert len(batches) > 20 and not any(batches)
    batches.clear()
    prune(server)
    assert len(batches) < 10

    succeed_all(api)
    prune(server)
    prune(server)
    assert [run.id for run in api.all_runs()] == [parent_id]


def test_pruning_makes_room_on_a_full_disk(sqlite_db, start_server, clock, monkeypatch):
    def disk_usage(_):
        """A disk that has room for 3 MiB of database, beside the reserve."""
        free = sqlite_room.RESERVE_BYTES + 3 * MIB - Path(sqlite_db).stat().st_size
        return SimpleNamespace(total=1_000 * MIB, free=free)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    server = start_server(sqlite_db, clock=clock)
    api, data = server.api, "x" * 200_000
    with refused("UNAVAILABLE", "disk is full"):
        for _ in range(30):
            api.enqueue(data=data)
            succeed_all(api)

    server.advance(8 * DAY_S)
    assert prune(server) >= 10
    api.enqueue(data=data)
    assert len(api.all_runs()) == 1
