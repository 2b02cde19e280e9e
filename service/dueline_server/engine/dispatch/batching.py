"""Gathers the ready runs of batch tasks into batches, and leases each batch whole.

A run stays ready until its batch starts, so waiting for others spends none of its lease, timeout
or limits. Only the streams that declare a batch task come here.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from dueline_server.domain.batches import ALONE, BatchRule
from dueline_server.domain.limits import REPLY_BUDGET_BYTES
from dueline_server.domain.runs import Lane
from dueline_server.domain.times import MILLISECOND, NEVER
from dueline_server.domain.workers import Profile
from dueline_server.engine.dispatch.assignment import Demand, payload_overhead
from dueline_server.engine.dispatch.heads import Heads, Source
from dueline_server.engine.dispatch.matching import Matching
from dueline_server.engine.dispatch.ordering import (
    ByPriority,
    RoundRobin,
    RoundRobinPositions,
    find_tenants,
)
from dueline_server.engine.dispatch.queue_limits import RETRY_WHEN_BUSY_US, QueueLimits
from dueline_server.engine.dispatch.ready_lanes import ReadyLanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import ready
from dueline_server.store.runs.ready import Front, Head, WithSpec

# About how many runs of one queue are read for one kind of worker, over all tenants.
_MOST_READ = 2_000
# Of the tenants beyond these, only those at the front of a lane are looked at before their turn.
_MAX_TENANTS = 100


class _Group(NamedTuple):
    """The sources whose runs may share a batch: they have one queue, type and tenant."""

    sources: list[Source]
    rule: BatchRule
    # Its tenant is among the next in the round robin.
    has_turn: bool


class _Batch(NamedTuple):
    # How many batches of its group come before it.
    turn: int
    heads: list[Head]
    group: _Group


class LeftOver(NamedTuple):
    """The lanes of batch tasks that a transaction has left with runs."""

    # When the runs that are gathering in each will make a batch.
    due_at: dict[int, int]
    # Those that may have a batch already, for a worker that was not served.
    maybe_due: set[int]


class Batching:
    def __init__(
        self,
        tx: Transaction,
        matching: Matching,
        ready_lanes: ReadyLanes,
        limits: QueueLimits,
        positions: RoundRobinPositions,
    ) -> None:
        self._tx = tx
        self._matching = matching
        self._ready = ready_lanes
        self._limits = limits
        self._positions = positions
        self.left = LeftOver({}, set())
        # The demands that are worth another transaction at once.
        self._unfinished: list[Demand] = []

    def serve(self, demands: Sequence[Demand]) -> list[Demand]:
        """Gives out both batches and single runs. Returns the unfinished demands.

        The batches that are ahead of every single run go first, and the rest get the room that
        single runs leave. So neither kind of work can starve the other.
        """
        alike: dict[Profile, list[Demand]] = defaultdict(list)
        for demand in demands:
            if demand.consumer.batches:
                alike[demand.consumer.profile].append(demand)
        behind = [p for p, kind in alike.items() if self._serve_kind(p, kind, is_first=True)]
        self._unfinished += self._matching.serve([demand for demand in demands if demand.room])
        for profile in behind:
            self._serve_kind(profile, alike[profile], is_first=False)
        self._limits.save()
        return self._unfinished

    def _serve_kind(self, profile: Profile, demands: list[Demand], *, is_first: bool) -> bool:
        """Returns whether it held batches back because single runs are ahead of them."""
        waiting = deque(d for d in demands if d.room and not d.waits_for_room)
        is_behind = False
        for queue in filter(self._ready.has_queue, profile.queues):
            if self._limits.is_parked(queue):
                continue
            lanes, first_single = self._lanes_for(profile, queue, demands)
            if lanes and waiting and not is_behind:
                self._serve_queue(
                    profile, queue, lanes, waiting, first_single if is_first else None
                )
            else:
                self.left.maybe_due.update(lanes)
            is_behind |= is_first and first_single is not None
        return is_behind

    def _lanes_for(
        self, profile: Profile, queue: str, demands: Sequence[Demand]
    ) -> tuple[dict[int, Lane], Front | None]:
        """Returns the lanes of its batch tasks, and the front of the first of its other lanes."""
        lanes, first_single = {}, None
        for front in self._ready.fronts_for(profile, queue):
            lane = self._ready.by_id[front.lane_id].lane
            is_barred = lane.suspect and not any(demand.takes_suspect for demand in demands)
            if is_barred or front.lane_id in self._matching.emptied:
                continue
            if lane.job_type in profile.batch_rules:
                lanes[front.lane_id] = lane
            else:
                first_single = first_single or front
        return lanes, first_single

    def _serve_queue(
        self,
        profile: Profile,
        queue: str,
        lanes: dict[int, Lane],
        waiting: deque[Demand],
        stop_at: Front | None,
    ) -> None:
        if not self._check(queue):
            for lane_id in lanes:
                self._note_due(lane_id, self._tx.now + RETRY_WHEN_BUSY_US)
            return
        self._matching.lanes |= lanes
        # Batches keep a position among the tenants apart from that of single runs.
        batcher = profile._replace(job_types=frozenset(profile.batch_rules))
        groups, has_all_tenants = self._find_groups(batcher, queue, lanes)
        heads, places = Heads(), sum(demand.room for demand in waiting)
        for group in groups:
            size = group.rule.size
            heads.ask(group.sources, size * min(-(-places // len(groups)), _MOST_READ // size))
        with_spec = WithSpec.ALL if profile.policies else WithSpec.NONE
        heads.send(self._tx, _MOST_READ, with_spec=with_spec)
        started_at = self._matching.receive(heads)
        sources = [source for group in groups for source in group.sources]
        if any(len(heads.left_in(source)) < heads.count_read(source) for source in sources):
            # Runs were set aside, so others that have not been read may complete a batch.
            self._unfinished += waiting

        batches = [batch for g in groups for batch in self._due(queue, g, heads, started_at)]
        is_fair = self._limits.is_fair(queue)
        batches.sort(key=attrgetter("turn" if is_fair else "heads"))
        for batch in batches:
            if stop_at and batch.heads[0].front > stop_at:
                continue
            if self._start(queue, batch.heads, heads, waiting, started_at) and batch.group.has_turn:
                self._positions.note_served(queue, batcher, batch.heads[0])
        self._note_what_is_left(queue, lanes, groups, heads, has_all_tenants)

    def _check(self, queue: str) -> bool:
        """Locks the queue and reads its limits. Returns whether it may start runs."""
        limits = self._limits
        # A limit that was not expected takes a second check, with its lock.
        for _ in range(2):
            if limits.is_checked(queue) or limits.is_parked(queue):
                break
            if not limits.needs_check_first(queue) or limits.reserve_lock(queue):
                limits.send_check({queue})()
        return limits.is_checked(queue) and not limits.is_parked(queue)

    def _find_groups(
        self, profile: Profile, queue: str, lanes: Mapping[int, Lane]
    ) -> tuple[list[_Group], bool]:
        """Returns the groups in the order of their tenants' turns, and whether that is all."""
        rules = {
            lane_id: ALONE if lane.suspect else profile.batch_rules[lane.job_type]
            for lane_id, lane in lanes.items()
        }
        if profile.tenant_id is None:
            most = min(_MAX_TENANTS, _MOST_READ // max(rule.size for rule in rules.values()))
            turns = RoundRobin(queue, lanes, self._positions.last_served(queue, profile), most)
            find_tenants(self._tx, [turns])
            by_tenant = turns.sources_in_turn()
            is_all = len(by_tenant) < most
        else:
            by_tenant, is_all = [[Source(i, profile.tenant_id) for i in lanes]], False
        has_turn = dict.fromkeys(chain.from_iterable(by_tenant), True)
        if profile.tenant_id is None and not is_all:
            for source in self._sources_at_the_front(lanes):
                has_turn.setdefault(source, False)
        groups: dict[object, _Group] = {}
        for source in has_turn:
            rule = rules[source.lane_id]
            key = source.tenant_id, lanes[source.lane_id].job_type, rule
            groups.setdefault(key, _Group([], rule, has_turn[source])).sources.append(source)
        return list(groups.values()), is_all

    def _sources_at_the_front(self, lanes: Mapping[int, Lane]) -> Iterator[Source]:
        """Those of the tenant that is first in each lane, whose runs have waited longest."""
        for head in ready.send_heads(self._tx, lanes, 1, with_spec=WithSpec.NONE).rows:
            for lane_id, lane in lanes.items():
                if lane.tenanted == (head.tenant_id is not None):
                    yield Source(lane_id, head.tenant_id)

    def _due(self, queue: str, group: _Group, heads: Heads, now: int) -> Iterator[_Batch]:
        for turn, (batch, due_at) in enumerate(self._split(queue, group, heads)):
            if due_at <= now:
                yield _Batch(turn, batch, group)

    def _split(self, queue: str, group: _Group, heads: Heads) -> Iterator[tuple[list[Head], int]]:
        """Yields the group's batches, each with the time from which it may start."""
        left = ByPriority(queue, group.sources, None).next_runs(heads, _MOST_READ).heads
        overhead = payload_overhead([self._matching.lanes[group.sources[0].lane_id]])
        batch: list[Head] = []
        size_bytes = 0
        for head in left:
            # A batch travels in one message, so it is also full when that is.
            if batch and size_bytes + head.size + overhead > REPLY_BUDGET_BYTES:
                yield batch, self._tx.now
                batch, size_bytes = [], 0
            batch.append(head)
            size_bytes += head.size + overhead
            if len(batch) == group.rule.size:
                yield batch, self._tx.now
                batch, size_bytes = [], 0
        if batch:
            yield batch, min(map(attrgetter("run_at"), batch)) + group.rule.wait_ms * MILLISECOND

    def _start(
        self, queue: str, batch: list[Head], heads: Heads, waiting: deque[Demand], started_at: int
    ) -> bool:
        """Leases the batch to the next demand that can take it. Returns whether there was one."""
        matching, budget = self._matching, self._matching.budget
        is_suspect = any(matching.lanes[head.lane_id].suspect for head in batch)
        demand = next((d for d in waiting if d.takes_suspect or not is_suspect), None)
        if demand is None or self._limits.is_parked(queue):
            return False
        if budget.is_spent:
            self._unfinished.append(demand)
            return False
        batch = batch[: self._limits.allowance(queue, len(batch))]
        seqs = [head.seq for head in batch]
        matching.apply_task_policies(demand.consumer.profile, batch)
        heads.take(seqs)
        self._limits.spend(queue, seqs, started_at)
        matching.lease({demand.consumer: seqs}, heads, started_at)
        budget.runs -= len(batch)
        budget.bytes -= sum(map(attrgetter("size"), batch))
        demand.takes_suspect &= not is_suspect
        demand.room -= 1
        waiting.remove(demand)
        if demand.room:
            waiting.append(demand)
        return True

    def _note_what_is_left(
        self,
        queue: str,
        lanes: Mapping[int, Lane],
        groups: Sequence[_Group],
        heads: Heads,
        has_all_tenants: bool,
    ) -> None:
        with_runs = set()
        for group in groups:
            soonest = min((at for _, at in self._split(queue, group, heads)), default=NEVER)
            for source in group.sources:
                is_cut_short = heads.last_read(source) is not None
                if is_cut_short or heads.left_in(source):
                    with_runs.add(source.lane_id)
                    self._note_due(source.lane_id, self._tx.now if is_cut_short else soonest)
        if has_all_tenants:
            self._matching.emptied.update(lanes.keys() - with_runs)
        else:
            self.left.maybe_due.update(lanes)

    def _note_due(self, lane_id: int, at: int) -> None:
        if at <= self._tx.now:
            self.left.maybe_due.add(lane_id)
        else:
            self.left.due_at[lane_id] = min(at, self.left.due_at.get(lane_id, at))
