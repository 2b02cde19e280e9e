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
from dueline_server.domain.runs import Limit, LimitKind, callers_key
from dueline_server.domain.times import MILLISECOND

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
    # For a rate, when the units go back unless the run has started.
    lapses_at: int | None


class Move(NamedTuple):
    seq: int
    lane_id: int
    # None: the run is ready.
    blocked_by: str | None
    # It has taken an ordered key, and stays at the front of that line until it finishes.
    is_at_front: bool = False


@dataclass(slots=True)
class Supply:
    """What a limit that this transaction has locked can still grant."""

    limit: Limit
    room: int
    is_paused: bool
    # The first run that is still waiting for it, as far as is known.
    first_waiter: Place | None
    # For an ordered key, the seq of the run whose turn it is.
    front_seq: int | None
    # Some of it is held by runs that no worker has taken, and that may have to give way.
    has_idle_holders: bool
    # Its first waiter has been considered, and needs more room than there is.
    is_stuck: bool = False

    def grants(self, run: BlockedRun, cost: int) -> bool:
        if self.limit.kind == LimitKind.ORDERED:
            is_next = run.seq == self.front_seq
        else:
            is_next = self.first_waiter is None or run.place <= self.first_waiter
        return is_next and cost <= self.room and not self.is_paused


@dataclass(slots=True)
class Grants:
    # By name. A limit that is not here is locked by another server, and grants nothing.
    supplies: Mapping[str, Supply]
    now: int
    moves: list[Move] = field(default_factory=list)
    taken: list[Hold] = field(default_factory=list)
    dropped: list[Hold] = field(default_factory=list)
    # By the id of a run that can never start, why.
    failures: dict[str, str] = field(default_factory=dict)
    # By limit, the units that were taken less those that were dropped.
    units: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def park(self, run: BlockedRun, held: Sequence[Hold], pause_name: str) -> None:
        self._drop(held)
        self.moves.append(Move(run.seq, run.lane_id, pause_name))

    def start_over(self, run: BlockedRun, held: Sequence[Hold]) -> None:
        self._drop(held)
        self.advance(run, ())

    def advance(self, run: BlockedRun, held: Sequence[Hold]) -> None:
        """Takes the run as far as its limits allow. `held` leaves out a kept job's slot."""
        names_held = {hold.limit_name for hold in held}
        claims = [claim for claim in keys.claims_of(run) if claim.name not in names_held]
        rates = [claim for claim in claims if claim.limit.kind == LimitKind.RATE]
        if cause := self._why_too_dear(rates):
            self.failures[run.id] = cause
            return
        line = self.supplies.get(run.concurrency_key or "")
        is_in_line = line is not None and line.limit.kind == LimitKind.ORDERED
        if line and is_in_line and line.front_seq != run.seq and line.limit.name not in names_held:
            # The run at the front may need the job's slot that this one holds.
            self._drop(held)
            return self._wait(run, line.limit.name)
        for claim in claims[: len(claims) - len(rates)]:
            if not self._grants(run, claim):
                return self._wait(run, claim.name)
            self._take(run, claim, None)
        if lacking := [claim for claim in rates if not self._grants(run, claim)]:
            return self._wait(run, self._await_rate(run, held, rates, lacking), is_in_line)
        for claim in rates:
            self._take(run, claim, self.now + keys.TAKEN_WITHIN_US)
        self.moves.append(Move(run.seq, run.lane_id, None, is_in_line))

    def _await_rate(
        self, run: BlockedRun, held: Sequence[Hold], rates: list[Claim], lacking: list[Claim]
    ) -> str:
        """Returns the slowest rate that the run lacks.

        Rates are taken all or none. But two busy rates might never have room at the same moment,
        so a run that has waited its turn at a slower one keeps that while it waits for a faster.
        No run keeps a faster one, and so no two runs can wait for each other.
        """
        awaited = max(map(self._latest, lacking), key=keys.slowness)
        latest = {claim.name: self._latest(claim) for claim in keys.claims_of(run)}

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
        return supply.limit if supply else claim.limit

    def _why_too_dear(self, rates: Sequence[Claim]) -> str:
        for claim in rates:
            if claim.cost > (capacity := self._latest(claim).capacity):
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

    def _wait(self, run: BlockedRun, name: str, is_at_front: bool = False) -> None:
        supply = self.supplies.get(name)
        if supply and (supply.first_waiter is None or run.place <= supply.first_waiter):
            supply.first_waiter, supply.is_stuck = run.place, True
        if name != run.blocked_by or is_at_front:
            self.moves.append(Move(run.seq, run.lane_id, name, is_at_front))
