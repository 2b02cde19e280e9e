"""Group commit: what one of the writer's transactions does, in order. Runs on its thread."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from dueline_server.domain.drafts import Drafts
from dueline_server.domain.errors import Refusal
from dueline_server.domain.runs import Lane
from dueline_server.domain.tries import LOST, Report
from dueline_server.domain.workers import MAX_LEASE_MS, MIN_LEASE_MS
from dueline_server.engine import admission, results
from dueline_server.engine.dispatcher import Appetite, Dispatch, portion_for
from dueline_server.engine.lineup import Turns
from dueline_server.engine.results import Renewals, Reports
from dueline_server.engine.takers import Delivery, Taker
from dueline_server.store import horizon, lanes, leases, presence, queues, runs, slots
from dueline_server.store.database import Database
from dueline_server.store.horizon import Horizon
from dueline_server.store.transaction import NEVER, Changes, Contended, Transaction

_PROMOTIONS_PER_TRANSACTION = 5_000
# The writer begins a transaction at least once a second. After a longer gap, or a long wait
# for a lock, workers' heartbeats have been held up through no fault of theirs.
_STALL_GAP_S = 3.0
_STALL_WAIT_S = 0.5
# After such a wait the heartbeats are next in line. A whole lease for each would let a busy
# database keep a dead worker's runs for ever.
_GRACE_AFTER_WAIT_MS = MIN_LEASE_MS


class Task(NamedTuple):
    """Any other change. It should raise a Refusal before it writes, which spares a rollback."""

    run: Callable[[Transaction], Any]
    # False for a task that counts nothing, and so need not hold up other servers.
    takes_turn: bool = True


Work = Drafts | Reports | Renewals | Task


@dataclass(slots=True)
class Group:
    works: Sequence[Work]
    # Without upkeep a group does its works and nothing else, so that a fault can be traced.
    upkeep: bool = True
    # Whether to ask the database what is ready and due, rather than trust memory.
    survey: bool = False
    may_reap: bool = True
    hungry: Sequence[Taker] = ()
    audited_tries: Sequence[tuple[str, int]] = ()


@dataclass(slots=True)
class Committed:
    now: int
    changes: Changes
    # For each work, its answer or its Refusal.
    answers: list[Any]
    expired: list[Report] = field(default_factory=list)
    deliveries: list[tuple[Taker, Delivery]] = field(default_factory=list)
    # Those that `changes` counts in its waits and outcomes.
    lanes: dict[int, Lane] = field(default_factory=dict)
    # The takers that the dispatcher had in view.
    offered: set[Taker] = field(default_factory=set)
    dispatch_at: int = NEVER


class Committer:
    """Remembers between transactions what is ready and due, so that most need not ask."""

    def __init__(
        self, database: Database, server_id: str, holders: dict[int, Taker], watch_stalls: bool
    ) -> None:
        self._database = database
        self._server_id = server_id
        self._holders = holders
        self._watch_stalls = watch_stalls
        self._turns = Turns()
        self._needed_turn = False
        self._last_began = time.monotonic()
        self._memory_is_sound = False
        # Set at start, too: while the server was down, its workers could not report.
        self.owes_grace = True
        self._owes_short_grace = False
        self.ready_lanes: dict[int, Lane] = {}
        self.horizon = Horizon()
        self.any_queue_capped = False

    def commit(self, group: Group) -> Committed:
        takes_turn = any(isinstance(work, Task) and work.takes_turn for work in group.works)
        try:
            return self._attempt(group, exclusive=takes_turn or self._needed_turn, cautious=False)
        except Contended:
            return self._attempt(group, exclusive=True, cautious=True)

    def _attempt(self, group: Group, *, exclusive: bool, cautious: bool) -> Committed:
        survey = group.survey or not self._memory_is_sound
        self._memory_is_sound = False
        asked_at = time.monotonic()
        with self._database.write(exclusive=exclusive, cautious=cautious) as tx:
            self._note_stall(asked_at)
            committed = Committed(tx.now, tx.changes, _apply(tx, group.works))
            if group.upkeep:
                self._keep_up(tx, group, committed, survey)
            slots.settle(tx)
            self._remember(tx)
            if group.upkeep and self.ready_lanes:
                dispatch = Dispatch(tx, self.ready_lanes, self._turns)
                appetites = self._appetites(group, committed)
                committed.offered = {appetite.taker for appetite in appetites}
                committed.deliveries = dispatch.serve(appetites)
                committed.dispatch_at = dispatch.retry_at
                self._remember_times(tx.changes)
            counted = (*tx.changes.waits, *tx.changes.outcomes)
            committed.lanes = lanes.load(tx, (key[0] for key in counted))
        self._needed_turn = tx.needed_turn
        self._memory_is_sound = group.upkeep
        if group.upkeep:
            self.owes_grace = self._owes_short_grace = False
        return committed

    def _note_stall(self, asked_at: float) -> None:
        began = time.monotonic()
        if self._watch_stalls:
            self.owes_grace |= began - self._last_began > _STALL_GAP_S
            self._owes_short_grace |= began - asked_at > _STALL_WAIT_S
        self._last_began = began

    def _keep_up(self, tx: Transaction, group: Group, committed: Committed, survey: bool) -> None:
        if self.owes_grace:
            leases.grant_grace(tx, MAX_LEASE_MS)
            # A real write, so that a full disk does not pass for a recovery.
            presence.see_server(tx, self._server_id, ticked_at=None)
        elif self._owes_short_grace:
            leases.grant_grace(tx, _GRACE_AFTER_WAIT_MS)
        if group.audited_tries:
            committed.expired += results.audit(tx, group.audited_tries)
        if survey:
            self.horizon = horizon.read(tx)
            self.ready_lanes = lanes.load(tx, horizon.ready_lanes(tx))
            self.any_queue_capped = self._database.shared and queues.any_capped(tx)
        reaping = group.may_reap and self.horizon.reap_at <= tx.now
        promoting = self.horizon.promote_at <= tx.now
        if reaping:
            committed.expired += results.reap(tx)
        if promoting:
            runs.promote_due(tx, _PROMOTIONS_PER_TRANSACTION)
        if reaping or promoting:
            self.horizon = horizon.read(tx)

    def _remember(self, tx: Transaction) -> None:
        self.ready_lanes |= lanes.load(tx, tx.changes.ready_lanes)
        self._remember_times(tx.changes)

    def _remember_times(self, changes: Changes) -> None:
        soonest = changes.promote_at, changes.reap_at, changes.tick_at
        self.horizon = Horizon(*map(min, self.horizon, soonest))

    def _appetites(self, group: Group, committed: Committed) -> list[Appetite]:
        """Counts the room that this very transaction frees, so one commit ends and starts runs."""
        ended_tokens = set(map(itemgetter(1), committed.changes.ended_tries))
        holders = filter(None, set(map(self._holders.get, ended_tokens)))
        silent = {self._holders.get(v[1]) for v in committed.expired if v[2] == LOST}
        appetites = []
        for taker in dict.fromkeys([*group.hungry, *holders]):
            ended = taker.lanes_of(ended_tokens)
            room = taker.declaration.profile.capacity - taker.load
            room += sum(map(attrgetter("weight"), ended))
            if room > 0 and taker.is_taking and taker not in silent:
                suspects = taker.suspects and taker.suspects - sum(lane.suspect for lane in ended)
                appetites.append(Appetite(taker, room, not suspects, portion_for(taker)))
        return appetites


def _apply(tx: Transaction, works: Sequence[Work]) -> list[Any]:
    """Each kind of work as one set. Checkpoints go before the results that would outdate them."""
    renewed = iter(results.apply_renewals(tx, [w for w in works if isinstance(w, Renewals)]))
    admitted = iter(admission.admit(tx, [w for w in works if isinstance(w, Drafts)]))
    acked = iter(results.apply_reports(tx, [w for w in works if isinstance(w, Reports)]))
    answers_by_kind: dict[type, Any] = {Renewals: renewed, Drafts: admitted, Reports: acked}
    return [
        _run_task(tx, work) if isinstance(work, Task) else next(answers_by_kind[type(work)])
        for work in works
    ]


def _run_task(tx: Transaction, task: Task) -> Any:
    if task.takes_turn:
        # So that it reads, and reports, runs as they will be.
        slots.settle(tx)
    writes_before = tx.writes
    try:
        return task.run(tx)
    except Refusal as refusal:
        if tx.writes != writes_before:
            raise
        return refusal
