"""Group commit: what one of the writer's transactions does, in order. Runs on its thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dueline_server.domain.errors import StorageFault
from dueline_server.domain.runs import Lane
from dueline_server.engine import reactions
from dueline_server.engine.commands import damage, results
from dueline_server.engine.dispatch.dispatcher import Dispatched, Dispatcher, Wakeups
from dueline_server.engine.writer import work
from dueline_server.engine.writer.availability import Availability
from dueline_server.engine.writer.backlog import Waiting
from dueline_server.engine.writer.clock_watch import ClockStepped, ClockWatch
from dueline_server.engine.writer.locking import Locking
from dueline_server.store import lanes
from dueline_server.store.changes import Changes
from dueline_server.store.cluster import presence
from dueline_server.store.db import locks
from dueline_server.store.db.database import LOCK_TIMEOUT_MS, Database
from dueline_server.store.db.transaction import Conflict, DamagedStorage, LockBusy, Transaction
from dueline_server.store.named_locks import Lock

# A conflict is another transaction's commit, so each attempt starts further on.
_MAX_ATTEMPTS = 4


@dataclass(slots=True)
class Group:
    batch: Sequence[Waiting]
    # False for work that is tried apart, so that a fault can be traced to it.
    leasing: bool = True
    lock_timeout_ms: int = LOCK_TIMEOUT_MS
    wakeups: Wakeups = field(default_factory=Wakeups)
    # Run ids by lease token, to check for what other servers have done to them.
    audited_tries: Mapping[int, str] = field(default_factory=dict)


@dataclass(slots=True)
class Committed:
    # None if there was nothing to ask of the database.
    now: int | None
    changes: Changes
    # The answer or the Refusal of each work that was applied, and a busy lock for each other.
    answers: dict[Waiting, Any]
    refused: dict[Waiting, Lock]
    dispatched: Dispatched
    # The lanes that the events of `changes` name.
    lanes: dict[int, Lane]
    # It is the first after a start, an outage or a standstill.
    has_recovered: bool
    # From `now`, which is when it began, until it had committed.
    took_us: int


class Committer:
    def __init__(
        self, database: Database, server_id: str, dispatcher: Dispatcher, availability: Availability
    ) -> None:
        self._database = database
        self._server_id = server_id
        self._dispatcher = dispatcher
        self._availability = availability
        self._locking = Locking()
        self._clock = ClockWatch(is_injected=database.has_injected_clock)
        # The runs that have spoiled a transaction, and that the next one fails.
        self._unreadable: list[damage.Unreadable] = []
        self._leasing: list[int] = []

    def commit(self, group: Group) -> Committed:
        self._dispatcher.wake(group.wakeups)
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            try:
                return self._attempt(group, cautious=attempt > 1)
            except BaseException as error:
                self._dispatcher.rolled_back()
                if isinstance(error, ClockStepped):
                    self._availability.interrupt()
                elif isinstance(error, StorageFault):
                    # If following a step is what fails, it must not fail every transaction.
                    self._clock.forget_step()
                may_pass = isinstance(error, LockBusy) and self._locking.note_timeout()
                if isinstance(error, DamagedStorage):
                    self._unreadable = damage.find(self._database, self._leasing)
                    may_pass = bool(self._unreadable)
                if not (may_pass or isinstance(error, Conflict)) or attempt == _MAX_ATTEMPTS:
                    raise
        raise AssertionError("unreachable")

    def probe(self) -> None:
        """Commits a trivial write. Only what this fails on too is an outage."""
        with self._database.write() as tx:
            self._prove_writable(tx)

    def _attempt(self, group: Group, *, cautious: bool) -> Committed:
        dispatcher = self._dispatcher
        self._availability.note_begin()
        recovering = self._availability.is_interrupted
        with self._database.write(group.lock_timeout_ms) as tx:
            tx.cautious, changes = cautious, tx.changes
            self._leasing = tx.leasing
            dispatcher.begin(tx)
            self._clock.begin(tx)
            refused = self._locking.refusals(tx, group.batch) if tx.shared else {}
            recovered_at = self._prove_writable(tx) if recovering else None
            going = [each for each in group.batch if each not in refused]
            answers = dict(zip(going, work.apply(tx, [each.work for each in going]), strict=True))
            if group.audited_tries:
                results.audit(tx, group.audited_tries)
            if self._unreadable:
                damage.fail(tx, self._unreadable)
            reactions.react(tx)
            lane_of = lanes.load(tx, changes.lanes_of_events())
            dispatcher.dispatch(tx, leasing=group.leasing)
            self._clock.check(tx)
        self._clock.forget_step()
        self._unreadable = []
        dispatched = dispatcher.committed(tx, leasing=group.leasing)
        now = tx.now if tx.has_begun else None
        if now is not None:
            self._availability.note_commit(recovered_at)
        lane_of |= dispatched.lanes
        took_us = self._clock.elapsed_us()
        return Committed(now, changes, answers, refused, dispatched, lane_of, recovering, took_us)

    def _prove_writable(self, tx: Transaction) -> int:
        """Returns the time at which storage proved usable."""
        # A real write, so that a full disk does not pass for a recovery.
        presence.see_server(tx, self._server_id, ticked_at=None)
        locks.check_runs_writable(tx)
        tx.flush()
        [(now,)] = tx.send_clock_read().rows
        return now
