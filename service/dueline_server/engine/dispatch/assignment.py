"""Shares ready runs out among consumers of one kind."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from operator import attrgetter

from dueline_server.domain.limits import MIB, REPLY_BUDGET_BYTES
from dueline_server.domain.prefetch import MAX_RUN_BYTES, may_send_ahead
from dueline_server.domain.runs import Lane
from dueline_server.domain.workers import Profile
from dueline_server.engine.dispatch.consumers import Consumer
from dueline_server.store.runs.ready import Head

# Below this, a second transaction costs more than the overlap gains.
_SMALLEST_HALF_RUNS = 200
# A payload's ids, times and framing.
_PAYLOAD_OVERHEAD_BYTES = 256


@dataclass(slots=True)
class Budget:
    """Keeps one transaction short and its memory small. The next one carries on."""

    runs: int = 2_000
    bytes: int = 32 * MIB

    @property
    def is_spent(self) -> bool:
        return self.runs <= 0 or self.bytes <= 0


@dataclass(slots=True, eq=False)
class Demand:
    """What one consumer can still be given in this transaction."""

    consumer: Consumer
    room: int
    takes_suspect: bool
    runs_left: int
    # The weight that may be sent ahead once `room` is filled.
    prefetch: int = 0
    bytes_left: int = REPLY_BUDGET_BYTES
    # Its next run is too heavy for now, and it takes nothing until that one has gone.
    waits_for_room: bool = False

    @classmethod
    def of(cls, consumer: Consumer, ending: Sequence[Lane]) -> "Demand":
        """Counts the room that this very transaction frees, so one commit ends and starts runs."""
        room = consumer.room + sum(map(attrgetter("weight"), ending))
        suspects = consumer.suspects and consumer.suspects - sum(lane.suspect for lane in ending)
        # A large stream is filled in halves, so that it works on one while the other is committed.
        # Its prefetch counts only while it is in use, since runs with limits are never sent ahead.
        prefetch = consumer.prefetch
        most = consumer.profile.capacity + (prefetch if consumer.room < 0 else 0)
        runs = max(_SMALLEST_HALF_RUNS, -(-most // 2)) if consumer.is_stream else most
        return cls(consumer, room, not suspects, runs, prefetch)

    @property
    def takes_runs_ahead(self) -> bool:
        return self.prefetch > max(0, -self.room) and self.runs_left > 0

    def ahead(self) -> "Demand":
        """What it can be sent beyond what it has been given so far."""
        return replace(self, room=self.room + self.prefetch, prefetch=0)

    def wants(self, lane: Lane) -> bool:
        """Whether it takes the lane's runs one at a time."""
        if lane.suspect and not self.takes_suspect:
            return False
        if lane.job_type in self.consumer.batches:
            return False
        return self.consumer.is_stream or self.room >= lane.weight


def count_sendable_ahead(heads: Sequence[Head], lanes: Mapping[int, Lane], profile: Profile) -> int:
    """Counts up to the first run that may not wait, which would starve if others passed it."""
    if max(map(attrgetter("size"), heads), default=0) > MAX_RUN_BYTES:
        heads = list(takewhile(lambda head: head.size <= MAX_RUN_BYTES, heads))
    keys = list(map(attrgetter("spec", "lane_id"), heads))
    barred = {
        (spec, lane_id)
        for spec, lane_id in set(keys)
        if spec is None or not may_send_ahead(spec, profile.policy_of(lanes[lane_id].job_type))
    }
    return next(n for n, key in enumerate(keys) if key in barred) if barred else len(heads)


def payload_overhead(lanes: Sequence[Lane]) -> int:
    """The most bytes that a run of these lanes takes to deliver, beyond its head's size."""
    # A character takes at most four bytes.
    return _PAYLOAD_OVERHEAD_BYTES + 4 * max(len(n.queue) + len(n.job_type) for n in lanes)


def assign(
    heads: Sequence[Head], lanes: Mapping[int, Lane], waiting: deque[Demand], budget: Budget
) -> dict[Demand, list[Head]]:
    """One run to each in turn. A demand that can take no more is left out of `waiting`."""
    if not heads:
        return {}
    used = [lanes[lane_id] for lane_id in set(map(attrgetter("lane_id"), heads))]
    overhead = payload_overhead(used)
    if len(waiting) == 1 and all(lane.weight == 1 and not lane.suspect for lane in used):
        # The common case needs no decision for each run.
        only = waiting[0]
        heads = heads[: min(only.room, only.runs_left)]
        size = sum(map(attrgetter("size"), heads)) + overhead * len(heads)
        if size <= only.bytes_left:
            _give(waiting.popleft(), len(heads), len(heads), size, waiting, budget)
            return {only: list(heads)}
    assigned = defaultdict(list)
    for head in heads:
        if budget.is_spent or not waiting:
            break
        lane, size = lanes[head.lane_id], head.size + overhead
        if demand := _next_able(waiting, lane, size):
            assigned[demand].append(head)
            demand.takes_suspect &= not lane.suspect
            _give(demand, 1, lane.weight, size, waiting, budget)
    return assigned


def _give(
    demand: Demand, runs: int, weight: int, size: int, waiting: deque[Demand], budget: Budget
) -> None:
    budget.runs -= runs
    budget.bytes -= size
    demand.runs_left -= runs
    demand.bytes_left -= size
    demand.room -= weight
    if demand.room and demand.runs_left:
        waiting.append(demand)


def _next_able(waiting: deque[Demand], lane: Lane, size: int) -> Demand | None:
    """Takes out of `waiting` the first demand for this run, and those that must wait for it."""
    too_full = []
    for _ in range(len(waiting)):
        demand = waiting.popleft()
        if not demand.wants(lane):
            waiting.append(demand)
        elif lane.weight > demand.room:
            # A stream waits for room, or light runs would starve a heavy one.
            too_full.append(demand)
        elif size <= demand.bytes_left:
            waiting.extendleft(reversed(too_full))
            return demand
    for demand in too_full:
        demand.waits_for_room = True
    return None
