"""Leases ready runs to some consumers, inside one transaction.

It goes in rounds. Each chooses lanes for every kind of consumer from memory, reads their first
runs in one round trip, and leases what it can. One round is usually enough.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from dueline_server.domain import prefetch
from dueline_server.domain.ids import new_lease_secret
from dueline_server.domain.runs import Lane
from dueline_server.domain.task_policies import run_policy
from dueline_server.domain.workers import Profile
from dueline_server.engine import limit_transitions, transitions
from dueline_server.engine.dispatch.assignment import Budget, Demand, assign, count_sendable_ahead
from dueline_server.engine.dispatch.consumers import Consumer
from dueline_server.engine.dispatch.heads import Heads, Source
from dueline_server.engine.dispatch.ordering import (
    ByPriority,
    RoundRobin,
    RoundRobinPositions,
    find_tenants,
)
from dueline_server.engine.dispatch.queue_limits import QueueLimits
from dueline_server.engine.dispatch.ready_lanes import ReadyLanes
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs.lease import Grant, LeasedRun
from dueline_server.store.runs.ready import Front, Head, WithSpec

_MAX_ROUNDS = 8
_MAX_LANES_PER_KIND = 2_000
# However many kinds share the budget, each may ask for this many runs in a round.
_LEAST_SHARE_RUNS = 16


class Leases(NamedTuple):
    """What one round has sent. The replies arrive with the next statements, or the commit."""

    grants: dict[Consumer, Grant]
    replies: list[Reply[LeasedRun]]
    started_at: int


@dataclass(slots=True)
class _Kind:
    """Consumers that can take the same runs."""

    profile: Profile
    waiting: deque[Demand] = field(default_factory=deque)
    emptied_queues: set[str] = field(default_factory=set)
    # The lanes that are likely to give most of its next runs, and so are read furthest.
    leading: set[int] = field(default_factory=set)
    # This round's queues, in the worker's order; and whether they are all that it could use.
    orders: list[ByPriority | RoundRobin] = field(default_factory=list)
    has_all_queues: bool = False

    @property
    def runs_wanted(self) -> int:
        return sum(min(demand.room, demand.runs_left) for demand in self.waiting)


class Matching:
    def __init__(
        self,
        tx: Transaction,
        ready: ReadyLanes,
        limits: QueueLimits,
        positions: RoundRobinPositions,
    ) -> None:
        self._tx = tx
        self._ready = ready
        self._limits = limits
        self._positions = positions
        self.budget = Budget()
        self._is_ahead = False
        self.leases: list[Leases] = []
        # The lanes that it has chosen, and those of them in which it could see no other run.
        self.lanes: dict[int, Lane] = {}
        self.emptied: set[int] = set()

    def serve(self, demands: Sequence[Demand], *, ahead: bool = False) -> list[Demand]:
        """Returns the demands for which it ran out of rounds or budget.

        With `ahead`, the runs will wait on their workers.
        """
        self._is_ahead = ahead
        alike: dict[tuple[Profile, bool], _Kind] = {}
        for demand in demands:
            key = demand.consumer.profile, demand.consumer.is_stream
            alike.setdefault(key, _Kind(demand.consumer.profile)).waiting.append(demand)
        kinds = list(alike.values())
        for number in range(_MAX_ROUNDS):
            kinds = [kind for kind in kinds if kind.waiting and any(self._queues_for(kind))]
            if not kinds or self.budget.is_spent:
                break
            kinds = self._round(kinds, number)
        self._limits.save()
        return [demand for kind in kinds for demand in kind.waiting]

    def _round(self, kinds: list[_Kind], number: int) -> list[_Kind]:
        """Returns the kinds for which there may be more."""
        tx, limits, heads = self._tx, self._limits, Heads()
        self._check_special_queues(kinds)
        share = max(_LEAST_SHARE_RUNS, self.budget.runs // len(kinds))
        for kind in kinds:
            self._choose_lanes(kind, min(kind.runs_wanted, share), number, heads)
        orders = [order for kind in kinds for order in kind.orders]
        if fair := [order for order in orders if isinstance(order, RoundRobin)]:
            find_tenants(tx, fair)
            for order in fair:
                order.ask(heads)
        if not orders:
            return [kind for kind in kinds if not kind.has_all_queues]

        unchecked = {order.queue for order in orders if not limits.is_checked(order.queue)}
        receive_limits = limits.send_check(unchecked)
        heads.send(tx, self.budget.runs, with_spec=self._specs_needed(kinds))
        started_at = self.receive(heads)
        receive_limits()

        if len(kinds) > 1:
            # Where kinds compete for a queue's limit, the first in line spends it.
            kinds.sort(key=lambda kind: self._first_under_a_limit(kind, heads))
        seqs: dict[Consumer, list[int]] = {}
        unfinished = [kind for kind in kinds if not self._take(kind, heads, seqs, started_at)]
        self.lease(seqs, heads, started_at)
        self._note_what_is_left(heads)
        return unfinished

    def receive(self, heads: Heads) -> int:
        """Awaits the heads, and sets aside those that may not start. Returns the time."""
        tx = self._tx
        [(started_at,)] = tx.send_clock_read().rows
        heads.receive()
        transitions.set_aside_late(tx, [head.seq for head in heads.take_late(started_at)])
        limit_transitions.hold_back(tx, heads.take_held_back())
        return started_at

    def _specs_needed(self, kinds: Sequence[_Kind]) -> WithSpec:
        if self._is_ahead:
            return WithSpec.UNRESTRICTED
        return WithSpec.ALL if any(kind.profile.policies for kind in kinds) else WithSpec.NONE

    def _queues_for(self, kind: _Kind) -> Iterator[str]:
        """Those that may have runs for it, in the worker's order."""
        return (
            queue
            for queue in filter(self._ready.has_queue, kind.profile.queues)
            if queue not in kind.emptied_queues
            and not self._limits.is_parked(queue)
            and any(self._fronts_for(kind, queue))
        )

    def _fronts_for(self, kind: _Kind, queue: str) -> Iterator[Front]:
        for front in self._ready.fronts_for(kind.profile, queue):
            lane = self._ready.by_id[front.lane_id].lane
            if front.lane_id not in self.emptied and any(d.wants(lane) for d in kind.waiting):
                yield front

    def _check_special_queues(self, kinds: Sequence[_Kind]) -> None:
        limits = self._limits
        if limits.knows_special_queues:
            wanted = (queue for kind in kinds for queue in self._queues_for(kind))
            special = filter(limits.needs_check_first, wanted)
            limits.send_check(set(filter(limits.reserve_lock, special)))()

    def _choose_lanes(self, kind: _Kind, wanted: int, number: int, heads: Heads) -> None:
        """Reads slightly more lanes than runs are wanted, as a cached lane may have emptied."""
        limits, known = self._limits, self._ready.by_id
        lanes_left = min(_MAX_LANES_PER_KIND, (wanted + 2) * 4**number) + len(self._ready.unknown)
        kind.orders, kind.has_all_queues, depth = [], False, 0
        for queue in self._queues_for(kind):
            has_enough = lanes_left <= 0 or (number == 0 and depth >= wanted)
            if has_enough or limits.needs_check_first(queue):
                break
            # A lane's front says nothing of where one tenant's runs are, so for that all are read.
            tenant_id = kind.profile.tenant_id
            is_by_tenant = tenant_id is not None or limits.is_fair(queue)
            fronts = self._fronts_for(kind, queue)
            ids = [front.lane_id for front in islice(fronts, None if is_by_tenant else lanes_left)]
            lanes = {lane_id: known[lane_id].lane for lane_id in ids}
            if is_by_tenant and tenant_id is None:
                last_served = self._positions.last_served(queue, kind.profile)
                most = limits.allowance(queue, wanted)
                kind.orders.append(RoundRobin(queue, lanes, last_served, most))
            else:
                sources = [Source(lane_id, tenant_id) for lane_id in ids]
                kind.orders.append(ByPriority(queue, sources, next(fronts, None)))
            self.lanes |= lanes
            lanes_left -= len(ids)
            depth += sum(max(1, known[lane_id].depth) for lane_id in ids)
        else:
            kind.has_all_queues = True
        self._ask(kind, wanted, heads)

    def _ask(self, kind: _Kind, wanted: int, heads: Heads) -> None:
        """Twice an even share from each lane, and more from those that lead."""
        chosen = [(o.queue, s) for o in kind.orders if isinstance(o, ByPriority) for s in o.sources]
        leading = {source.lane_id for _, source in chosen[:1]} | kind.leading
        # One run more shows whether there is any use in looking for runs to send ahead.
        wanted += any(demand.prefetch for demand in kind.waiting)
        for queue, source in chosen:
            among = len(leading) if source.lane_id in leading else len(chosen)
            heads.ask([source], self._limits.allowance(queue, min(wanted, 2 * wanted // among + 1)))

    def _first_under_a_limit(self, kind: _Kind, heads: Heads) -> tuple[bool, list[Front]]:
        firsts = [
            head.front
            for order in kind.orders
            if isinstance(order, ByPriority) and self._limits.is_limited(order.queue)
            for head in order.next_runs(heads, 1).heads
        ]
        return not firsts, sorted(firsts)

    def _take(
        self, kind: _Kind, heads: Heads, seqs: dict[Consumer, list[int]], started_at: int
    ) -> bool:
        """Adds to `seqs`. Returns whether the kind has had all that there is for it."""
        limits = self._limits
        for order in kind.orders:
            queue = order.queue
            if limits.is_parked(queue):
                continue
            is_fair = limits.is_fair(queue) and kind.profile.tenant_id is None
            if not limits.is_checked(queue) or is_fair != isinstance(order, RoundRobin):
                return False  # The queue is not as plain as it was believed to be.
            most = limits.allowance(queue, min(kind.runs_wanted, self.budget.runs))
            next_runs = order.next_runs(heads, most)
            sendable = self._sendable(kind, queue, next_runs.heads)
            assigned = assign(sendable, self.lanes, kind.waiting, self.budget)
            taken: set[int] = set()
            for demand, given in assigned.items():
                seqs.setdefault(demand.consumer, []).extend(map(attrgetter("seq"), given))
                taken.update(map(attrgetter("seq"), given))
            if kind.profile.policies:
                self.apply_task_policies(kind.profile, chain.from_iterable(assigned.values()))
            heads.take(taken)
            if isinstance(order, ByPriority):
                self._spare_looking_ahead(order, heads, assigned)
            limits.spend(queue, taken, started_at)
            if is_fair and taken:
                last = next(head for head in reversed(next_runs.heads) if head.seq in taken)
                self._positions.note_served(queue, kind.profile, last)
            is_emptied = next_runs.is_all and len(taken) == len(next_runs.heads)
            if isinstance(order, RoundRobin) and is_emptied:
                self.emptied.update(order.lanes)
            if not kind.waiting or len(sendable) < len(next_runs.heads):
                return True
            if self.budget.is_spent or not (next_runs.is_all or limits.is_parked(queue)):
                gave = {head.lane_id for head in next_runs.heads}
                kind.leading = {
                    i for i in gave if not is_fair and self._is_cut_short(kind, i, heads)
                }
                return False
            kind.emptied_queues.add(queue)
        return kind.has_all_queues

    @staticmethod
    def _spare_looking_ahead(order: ByPriority, heads: Heads, served: Iterable[Demand]) -> None:
        """Saves a round trip if the next run has limits, since no run is sent ahead past it."""
        prefetching = [demand for demand in served if demand.prefetch]
        if prefetching and any(head.has_limits for head in order.next_runs(heads, 1).heads):
            for demand in prefetching:
                demand.prefetch = 0

    def _sendable(self, kind: _Kind, queue: str, heads: list[Head]) -> list[Head]:
        if not self._is_ahead:
            return heads
        if self._limits.is_limited(queue):
            return []
        return heads[: count_sendable_ahead(heads, self.lanes, kind.profile)]

    def apply_task_policies(self, profile: Profile, heads: Iterable[Head]) -> None:
        """This comes before the lease is granted, as its length depends on the timeout."""
        changed = {}
        for head in heads:
            task = profile.policy_of(self.lanes[head.lane_id].job_type)
            if task and head.spec and (policy := run_policy(head.spec, task)):
                changed[head.seq] = policy
        transitions.set_policies(self._tx, changed)

    @staticmethod
    def _is_cut_short(kind: _Kind, lane_id: int, heads: Heads) -> bool:
        return heads.last_read(Source(lane_id, kind.profile.tenant_id)) is not None

    def lease(self, seqs: dict[Consumer, list[int]], heads: Heads, started_at: int) -> None:
        """Starts the runs. Each call makes one delivery for each consumer."""
        if not seqs:
            return
        extra_ms = prefetch.MAX_WAIT_MS if self._is_ahead else 0
        grants = {}
        for consumer, given in seqs.items():
            worker_id, lease_ms = consumer.declaration.worker_id, consumer.declaration.lease_ms
            grants[consumer] = Grant(given, new_lease_secret(), worker_id, lease_ms, extra_ms)
        replies = transitions.start(self._tx, list(grants.values()), started_at)
        self.leases.append(Leases(grants, replies, started_at))
        if windows := heads.windows_ms():
            started = windows.keys() & chain.from_iterable(seqs.values())
            limit_transitions.spend_rates(
                self._tx, {seq: windows[seq] for seq in started}, started_at
            )

    def _note_what_is_left(self, heads: Heads) -> None:
        for source in heads.whole_lanes():
            known, left = self._ready.by_id[source.lane_id], heads.left_in(source)
            last, count = heads.last_read(source), heads.count_read(source)
            known.depth = max(known.depth - count + len(left), count) if last else len(left)
            if first := left[0] if left else last:
                self._ready.set_front(first.front)
            else:
                self.emptied.add(source.lane_id)
