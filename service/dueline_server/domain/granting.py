"""Decides which blocked runs take which limits. `engine.coordination.limiting` stores the result.

Runs are considered in dispatch order, and none takes a limit that an earlier run is waiting for.
So a dear run is not starved by cheap ones.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dueline_server.domain import keys
from dueline_server.domain.keys import Claim
from dueline_server.domain.runs import Limit
from dueline_server.domain.scoped_keys import callers_key
from dueline_server.domain.times import MILLISECOND, NEVER

# A run's place in dispatch order: its priority negated, its time and its seq.
Place = tuple[int, int, int]


class BlockedRun(NamedTuple):
    seq: int
    id: str
    lane_id: int
    priority: int
    run_at: int
    blocked_by: str | None
    tenant_id: int | None
    job_name: str | None
    slot_key: str | None
    concurrency_key: str | None
    keeps_slot: int
    is_resuming: int
    spec: bytes

    @property
    def place(self) -> Place:
        return -self.priority, self.run_at, self.seq


class Hold(NamedTuple):
    seq: int
    limit_name: str
    units: int
    # For a rate, when the units go back unless the run has started. NEVER while no run wants them.
    lapses_at: int | None


class Standing(NamedTuple):
    """A limit as it is stored, with what bears on its next grant."""

    # The fields of a `Limit`.
    name: str
    kind: int
    capacity: int
    per_ms: int
    pause: str | None

    # With one for each handler that goes on after its timeout.
    taken: int
    # A job's edit or a lowered limit has yet to reach all its runs, so none of them may start.
    is_held_back: bool
    is_paused: bool
    is_ordered: bool
    # The run whose turn it is: the first in the line of an ordered key, or else the first that is
    # blocked. Only the latter comes with its priority and time.
    next_seq: int | None
    next_priority: int | None
    next_run_at: int | None

    @property
    def limit(self) -> Limit:
        return Limit._make(self[: len(Limit._fields)])


class Supply:
    """What a limit that this transaction has locked can still grant."""

    __slots__ = ("first_waiter", "is_stuck", "room", "standing")

    def __init__(self, standing: Standing) -> None:
        self.standing = standing
        self.room = (0 if standing.is_held_back else standing.capacity) - standing.taken
        # The first run that is still waiting for it, as far as is known.
        self.first_waiter: Place | None = None
        if (run_at := standing.next_run_at) is not None:
            self.first_waiter = -(standing.next_priority or 0), run_at, standing.next_seq or 0
        # Its first waiter has been considered, and needs more room than there is.
        self.is_stuck = False

    def grants(self, run: BlockedRun, cost: int) -> bool:
        standing = self.standing
        if cost > self.room or standing.is_paused:
            return False
        if standing.is_ordered:
            return run.seq == standing.next_seq
        return self.first_waiter is None or run.place <= self.first_waiter


@dataclass(slots=True)
class Grants:
    # By name. A limit that is not here is locked by another server, and grants nothing.
    supplies: Mapping[str, Supply]
    now: int
    ready: list[BlockedRun] = field(default_factory=list)
    # By the seq of a run that goes on to wait at another limit, the name of that limit.
    awaited: dict[int, str] = field(default_factory=dict)
    # The seqs of runs that have taken an ordered key. Each stays first in line until it finishes.
    first_in_line: set[int] = field(default_factory=set)
    taken: list[Hold] = field(default_factory=list)
    dropped: list[Hold] = field(default_factory=list)
    # By the id of a run that can never start, why.
    failures: dict[str, str] = field(default_factory=dict)
    # By limit, the units that were taken less those that were dropped.
    units: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def park(self, run: BlockedRun, held: Sequence[Hold], pause_name: str) -> None:
        self._drop(held)
        self.awaited[run.seq] = pause_name

    def start_over(self, run: BlockedRun, claims: Sequence[Claim], held: Sequence[Hold]) -> None:
        self._drop(held)
        self.advance(run, claims, ())

    def advance(self, run: BlockedRun, claims: Sequence[Claim], held: Sequence[Hold]) -> None:
        """Takes the run as far as its limits allow. `held` leaves out a kept job's slot."""
        names_held = {hold.limit_name for hold in held} if held else ()
        slots: list[Claim] = []
        rates: list[Claim] = []
        for claim in claims:
            if claim.name not in names_held:
                (rates if claim.is_rate else slots).append(claim)
        if rates and (cause := self._why_too_dear(rates)):
            self.failures[run.id] = cause
            return
        key = self.supplies.get(run.concurrency_key or "")
        line = key.standing if key and key.standing.is_ordered else None
        if line and line.next_seq != run.seq and line.name not in names_held:
            # The first run in line may need the job's slot that this one holds.
            self._drop(held)
            return self._wait(run, line.name)
        for claim in slots:
            if not self._grants(run, claim):
                return self._wait(run, claim.name)
            self._take(run, claim, None)
        if line:
            self.first_in_line.add(run.seq)
        for claim in rates:
            if not self._grants(run, claim):
                return self._wait(run, self._await_rate(run, claims, held, rates))
        for claim in rates:
            supply = self.supplies.get(claim.name)
            is_wanted = supply is None or supply.first_waiter
            self._take(run, claim, self.now + keys.TAKEN_WITHIN_US if is_wanted else NEVER)
        self.ready.append(run)

    def _await_rate(
        self, run: BlockedRun, claims: Sequence[Claim], held: Sequence[Hold], rates: list[Claim]
    ) -> str:
        """Returns the slowest rate that the run lacks.

        Rates are taken all or none. But two busy rates might never have room at the same moment,
        so a run that has waited its turn at a slower one keeps that while it waits for a faster.
        No run keeps a faster one, and so no two runs can wait for each other.
        """
        latest = {claim.name: self._latest(claim) for claim in claims}
        lacking = (latest[claim.name] for claim in rates if not self._grants(run, claim))
        awaited = max(lacking, key=keys.slowness)

        def is_slower(name: str) -> bool:
            return keys.slowness(latest[name]) > keys.slowness(awaited)

        self._drop([hold for hold in held if hold.lapses_at and not is_slower(hold.limit_name)])
        lapses_at = self.now + 2 * awaited.per_ms * MILLISECOND + keys.TAKEN_WITHIN_US
        for claim in rates:
            if claim.name == run.blocked_by and is_slower(claim.name):
                self._take(run, claim, lapses_at)
        return awaited.name

    def _latest(self, claim: Claim) -> Limit:
        supply = self.supplies.get(claim.name)
        return supply.standing.limit if supply else claim.limit

    def _why_too_dear(self, rates: Sequence[Claim]) -> str:
        for claim in rates:
            supply = self.supplies.get(claim.name)
            if supply and claim.cost > (capacity := supply.standing.capacity):
                return (
                    f"its cost of {claim.cost:,} is above the limit of the rate key "
                    f"`{callers_key(claim.name)}`, which has been lowered to {capacity:,}"
                )
        return ""

    def _grants(self, run: BlockedRun, claim: Claim) -> bool:
        supply = self.supplies.get(claim.name)
        return not claim.cost or (supply is not None and supply.grants(run, claim.cost))

    def _take(self, run: BlockedRun, claim: Claim, lapses_at: int | None) -> None:
        self.taken.append(Hold(run.seq, claim.name, claim.cost, lapses_at))
        self._count(claim.name, claim.cost)

    def _drop(self, holds: Sequence[Hold]) -> None:
        self.dropped += holds
        for hold in holds:
            self._count(hold.limit_name, -hold.units)

    def _count(self, name: str, units: int) -> None:
        self.units[name] += units
        if supply := self.supplies.get(name):
            supply.room -= units

    def _wait(self, run: BlockedRun, name: str) -> None:
        supply = self.supplies.get(name)
        if supply and (supply.first_waiter is None or run.place <= supply.first_waiter):
            supply.first_waiter, supply.is_stuck = run.place, True
        if name != run.blocked_by or run.seq in self.first_in_line:
            self.awaited[run.seq] = name
