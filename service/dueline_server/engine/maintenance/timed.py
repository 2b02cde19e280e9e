"""The loops that sleep until something stored comes due. To add one, add it to `_timed_loops`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from dueline_server.domain.runs import CancelCause, Phase
from dueline_server.engine import job_health, transitions
from dueline_server.engine.alarm import Alarm
from dueline_server.engine.maintenance.cascades import Cascades
from dueline_server.engine.maintenance.loops import Loops, not_at_once
from dueline_server.engine.maintenance.promoter import Promoter
from dueline_server.engine.maintenance.reaper import Reaper
from dueline_server.engine.maintenance.refiller import refill
from dueline_server.engine.maintenance.ticker import NEXT_TICK, Ticker
from dueline_server.engine.storage import Storage
from dueline_server.engine.writer.writer import Writer
from dueline_server.store.changes import Changes, Due, RunExpired
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.next_due import (
    END_OF_A_LEASE,
    ROOM_IN_A_LIMIT,
    NextDue,
    at_once_if_any,
    earliest,
)
from dueline_server.store.runs import finish
from dueline_server.store.tables import cascades, jobs, run_states

_EXPIRED_PER_BATCH = 1_000


class TimedLoop(NamedTuple):
    # A commit wakes it sooner than the next poll with `changes.note_due(name, at)`.
    name: str
    next_due: NextDue
    # Does a bounded amount of what is due, and returns whether there may be more.
    batch: Callable[[Transaction], bool]
    # For a loop that knows better than `next_due` when to look again after its last batch.
    due_after_batch: Callable[[Transaction], int] | None = None


def _timed_loops(writer: Writer) -> list[TimedLoop]:
    run, reaper = run_states.c, Reaper(writer)
    return [
        TimedLoop(Due.REAP, END_OF_A_LEASE, reaper, reaper.next_expiry),
        TimedLoop(Due.EXPIRE, earliest(run.start_deadline_at), _cancel_late_runs),
        TimedLoop(Due.PROMOTE, earliest(run.run_at, run.phase == Phase.SCHEDULED), Promoter()),
        TimedLoop(Due.REFILL, ROOM_IN_A_LIMIT, refill),
        TimedLoop(Due.CASCADE, at_once_if_any(cascades.c.seq), Cascades()),
        TimedLoop(Due.OVERDUE, earliest(jobs.c.overdue_at), job_health.mark_overdue),
    ]


def _cancel_late_runs(tx: Transaction) -> bool:
    late = finish.lock_past_deadline(tx, _EXPIRED_PER_BATCH)
    transitions.cancel(tx, late, CancelCause.EXPIRED)
    for run in late:
        tx.changes.emit(RunExpired(run.lane_id))
    return len(late) == _EXPIRED_PER_BATCH


class _Running(NamedTuple):
    next_due: NextDue
    run_once: Callable[[], Awaitable[None]]
    alarm: Alarm


class TimedLoops:
    def __init__(self, storage: Storage, writer: Writer, ticker: Ticker | None) -> None:
        self._storage = storage
        self._by_name = {
            loop.name: _Running(loop.next_due, partial(self._run, loop, asyncio.Lock()), Alarm())
            for loop in _timed_loops(writer)
        }
        # The ticker claims in one transaction and fires in the next, so it has no single batch.
        if ticker is not None:
            self._by_name[Due.TICK] = _Running(NEXT_TICK, ticker.run_once, Alarm())

    async def _run(self, loop: TimedLoop, one_at_a_time: asyncio.Lock) -> None:
        def batch(tx: Transaction) -> bool:
            if loop.batch(tx):
                return True
            at = loop.due_after_batch(tx) if loop.due_after_batch else tx.run(loop.next_due)[0][0]
            tx.changes.note_due(loop.name, not_at_once(at, tx.now))
            return False

        # Of two batches in one group, the second would not see all that the first has left to do.
        async with one_at_a_time:
            await self._storage.change_in_batches(batch)

    def start(self, loops: Loops) -> None:
        for name, loop in self._by_name.items():
            loops.start_on_alarm(name, loop.alarm, loop.run_once)

    async def run_once(self) -> None:
        for loop in self._by_name.values():
            await loop.run_once()

    def next_due(self, tx: Transaction) -> dict[str, int]:
        replies = {name: tx.send(loop.next_due) for name, loop in self._by_name.items()}
        return {name: reply.rows[0][0] for name, reply in replies.items()}

    def set_alarms(self, changes: Changes, now: int) -> None:
        for name, at in changes.due.items():
            if loop := self._by_name.get(name):
                loop.alarm.set(at, now)

    def wake_all(self) -> None:
        for loop in self._by_name.values():
            loop.alarm.ring()
