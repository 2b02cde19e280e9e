"""Decides which consumers each transaction looks for runs for. Runs on the writer's thread.

It looks only where something has changed: a consumer gained room, a lane gained runs, or a
queue's limit lifted.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter

from dueline_server.domain.runs import Lane
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import EARLIEST, NEVER
from dueline_server.domain.tries import LOST
from dueline_server.engine import transitions
from dueline_server.engine.dispatch.assignment import Demand
from dueline_server.engine.dispatch.batching import Batching, LeftOver
from dueline_server.engine.dispatch.consumers import Consumer, Delivery
from dueline_server.engine.dispatch.idle import IdleConsumers
from dueline_server.engine.dispatch.matching import Leases, Matching
from dueline_server.engine.dispatch.ordering import RoundRobinPositions
from dueline_server.engine.dispatch.queue_limits import RETRY_WHEN_BUSY_US, QueueLimits, QueueMemory
from dueline_server.engine.dispatch.ready_lanes import ReadyLanes
from dueline_server.store import lanes
from dueline_server.store.changes import TryEnded
from dueline_server.store.cluster import feed
from dueline_server.store.db.statement import Row
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs import ready
from dueline_server.store.runs.lease import LeasedRun
from dueline_server.store.runs.ready import Front

# How many idle consumers are tried first for a lane whose depth is not known.
_GUESSED_DEPTH = 16
# Past this many, it pays to read the fronts of changed lanes before choosing among them.
_MAX_UNKNOWN_FRONTS = 8


@dataclass(slots=True)
class Wakeups:
    """What the event loop has learned since the last transaction."""

    # Those that have gained capacity, or closed.
    consumers: dict[Consumer, None] = field(default_factory=dict)
    # Another server may have made runs ready.
    read_feed: bool = False
    # Whatever was put off until this instant or earlier is due. NEVER makes all of it due.
    due_at: int = EARLIEST


@dataclass(slots=True)
class Dispatched:
    deliveries: list[tuple[Consumer, Delivery]] = field(default_factory=list)
    lanes: dict[int, Lane] = field(default_factory=dict)
    # Leased and not delivered, since their stored settings cannot be read.
    damaged: list[LeasedRun] = field(default_factory=list)
    # The consumers for which it has looked everywhere.
    offered: set[Consumer] = field(default_factory=set)
    # It has told the other servers of runs that it left.
    has_fed: bool = False
    # When it is worth another transaction, even if nothing else happens.
    retry_at: int = NEVER


@dataclass(slots=True)
class _Open:
    """The dispatcher's part in the transaction that is open."""

    matching: Matching
    limits: QueueLimits
    news: Reply[Row] | None = None
    demands: list[Demand] = field(default_factory=list)
    unfinished: list[Demand] = field(default_factory=list)
    # Of the consumers that have no room, but may be sent runs ahead.
    full: list[Demand] = field(default_factory=list)
    # The lanes for which it has not tried every idle consumer.
    widened: dict[int, int] = field(default_factory=dict)
    batches_left: LeftOver | None = None
    refreshed: Set[int] = frozenset()
    fronts: Reply[Front] = field(default_factory=lambda: Reply([]))
    has_fed: bool = False


class Dispatcher:
    """For each transaction: `begin`, `dispatch`, then `committed` or `rolled_back`."""

    _open: _Open

    def __init__(self, server_id: str, holders: Mapping[int, Consumer], *, shared: bool) -> None:
        self._shared = shared
        self._server_id = server_id
        self._holders = holders
        self._ready = ReadyLanes()
        self._idle = IdleConsumers()
        self._queues = QueueMemory()
        self._positions = RoundRobinPositions()
        self._cursor = feed.Cursor()
        # What is to do. It is cleared only by a commit.
        self._must_read_feed = False
        self._consumers: dict[Consumer, None] = {}
        # By lane id, how many idle consumers to try.
        self._lanes: dict[int, int] = defaultdict(int)
        # Lanes that are put off, and until when: another server had locked their runs, or a batch
        # is still gathering.
        self._put_off: dict[int, int] = {}
        self._waiting_for_room: set[Consumer] = set()

    @property
    def knows_ready_lanes(self) -> bool:
        return bool(self._ready.by_id)

    def ready_lane_ids(self) -> set[int]:
        return set(self._ready.by_id)

    def wake(self, wakeups: Wakeups) -> None:
        self._consumers |= wakeups.consumers
        self._must_read_feed |= wakeups.read_feed and self._shared
        if self._shared:
            # A new consumer's queues may have been resumed elsewhere a moment ago.
            for consumer in wakeups.consumers:
                if self._queues.parked and not consumer.was_offered:
                    self._unpark(consumer.profile.queues)
        if wakeups.due_at > EARLIEST:
            self._take_up_again(wakeups.due_at)

    def begin(self, tx: Transaction) -> None:
        limits = QueueLimits(tx, self._queues)
        self._open = _Open(Matching(tx, self._ready, limits, self._positions), limits)
        if self._must_read_feed:
            self._open.news = feed.send_read(tx, self._server_id, self._cursor)

    def survey(self, tx: Transaction, lane_ids: Collection[int]) -> None:
        """Learns from the database which of these lanes have ready runs."""
        fronts = ready.send_fronts(tx, lane_ids).rows
        self._note_fronts(tx, fronts)
        self._ready.correct(lane_ids, fronts)

    def dispatch(self, tx: Transaction, *, leasing: bool) -> None:
        """Call it last. Without `leasing` it only takes note of what the transaction changed."""
        current, known = self._open, self._ready
        if current.news is not None:
            fronts, cursor = feed.news_in(current.news)
            self._note_fronts(tx, fronts)
            self._cursor, self._must_read_feed = cursor, False
        self._note_changes(tx)
        if leasing:
            if len(known.unknown) > _MAX_UNKNOWN_FRONTS:
                self.survey(tx, list(known.unknown))
            self._find_demands(tx, [*self._pick_idle(), *self._consumers])
            current.unfinished = self._serve(tx)
            self._send_ahead()
        emptied = current.matching.emptied
        current.refreshed = known.unknown.union(current.matching.lanes)
        # Alone with the database, a lane that looked empty is empty.
        unsure = current.refreshed if tx.shared else current.refreshed - emptied
        current.fronts = ready.send_fronts(tx, unsure)
        if tx.shared and (left := tx.changes.ready_lanes.keys() - emptied):
            feed.append(tx, self._server_id, left)
            current.has_fed = True

    def rolled_back(self) -> None:
        self._ready.roll_back()
        self._unpark(list(self._queues.parked))

    def committed(self, tx: Transaction, *, leasing: bool) -> Dispatched:
        current = self._open
        dispatched = Dispatched(lanes=current.matching.lanes, has_fed=current.has_fed)
        self._ready.correct(current.refreshed, current.fronts.rows)
        self._ready.commit()
        if leasing:
            for leases in current.matching.leases:
                self._deliver(tx, leases, dispatched)
            self._note_what_is_left(tx, dispatched)
        if self._consumers or self._lanes:
            dispatched.retry_at = EARLIEST
        else:
            put_off = chain(self._queues.parked.values(), self._put_off.values())
            dispatched.retry_at = min(put_off, default=NEVER)
        return dispatched

    def _take_up_again(self, due_at: int) -> None:
        self._unpark([queue for queue, at in self._queues.parked.items() if at <= due_at])
        for lane_id in [lane_id for lane_id, at in self._put_off.items() if at <= due_at]:
            del self._put_off[lane_id]
            self._lanes[lane_id] += _GUESSED_DEPTH
        if due_at == NEVER:
            self._consumers |= dict.fromkeys(self._waiting_for_room)
            # Whether another server had locked one tenant's runs cannot be told from their lane.
            self._consumers |= dict.fromkeys(self._idle.confined() if self._shared else ())

    def _unpark(self, queues: Iterable[str]) -> None:
        for queue in self._queues.unpark(queues):
            self._consumers |= dict.fromkeys(self._idle.listing(queue))

    def _note_fronts(self, tx: Transaction, fronts: Collection[Front]) -> None:
        lane_of = lanes.load(tx, map(attrgetter("lane_id"), fronts))
        for front in fronts:
            self._ready.note_ready(lane_of[front.lane_id], front)
            self._lanes[front.lane_id] += _GUESSED_DEPTH

    def _note_changes(self, tx: Transaction) -> None:
        changes = tx.changes
        for lane_id, lane in lanes.load(tx, changes.ready_lanes).items():
            self._ready.note_gain(lane_id, lane, changes.ready_lanes[lane_id])
            self._lanes[lane_id] += changes.ready_lanes[lane_id]
        for settings in changes.updated_queues.values():
            self._queues.note(settings)
        if self._queues.parked:
            with_room = lanes.load(tx, (each.lane_id for each in changes.of(TryEnded))).values()
            self._unpark({*changes.updated_queues, *(lane.queue for lane in with_room)})
        if changes.ready_runs_withdrawn:
            self._consumers |= dict.fromkeys(self._waiting_for_room)

    def _pick_idle(self) -> dict[Consumer, None]:
        """For each lane that gained runs, as many idle consumers as could each take one."""
        picked: dict[Consumer, None] = {}
        by_queue = defaultdict(list)
        for lane_id in self._lanes if self._idle else ():
            if known := self._ready.by_id.get(lane_id):
                by_queue[known.lane.queue].append(lane_id)
        for queue, lane_ids in by_queue.items():
            if queue in self._queues.parked:
                continue
            listing = self._idle.listing(queue)
            if sum(map(self._lanes.__getitem__, lane_ids)) >= len(listing):
                picked |= dict.fromkeys(listing)
            else:
                for lane_id in lane_ids:
                    self._pick_for(lane_id, picked)
        return picked

    def _pick_for(self, lane_id: int, picked: dict[Consumer, None]) -> None:
        wanted = self._lanes[lane_id]
        for consumer in self._idle.serving(self._ready.by_id[lane_id].lane):
            if not wanted:
                self._open.widened[lane_id] = 4 * self._lanes[lane_id]
                return
            if consumer not in picked:
                picked[consumer] = None
                # One that is confined to a tenant may have no use for the new runs.
                wanted -= consumer.has_capacity and consumer.profile.tenant_id is None

    def _find_demands(self, tx: Transaction, consumers: Iterable[Consumer]) -> None:
        ended, holder_of = tx.changes.ended_tries, self._holders.get
        freed = dict.fromkeys(filter(None, map(holder_of, ended)))
        expired = tx.changes.expired_tries.items()
        silent = {holder_of(token) for token, outcome in expired if outcome == LOST}
        for consumer in dict.fromkeys(chain(consumers, freed)):
            demand = Demand.of(
                consumer, consumer.lanes_of(ended.keys()) if consumer in freed else ()
            )
            is_taking = consumer.is_taking and consumer not in silent
            if is_taking and demand.room > 0:
                self._open.demands.append(demand)
                continue
            if is_taking and demand.takes_runs_ahead:
                self._open.full.append(demand)
            # The event loop says when it has capacity again.
            self._idle.discard(consumer)
            self._waiting_for_room.discard(consumer)

    def _serve(self, tx: Transaction) -> list[Demand]:
        """Returns the demands that are worth another transaction at once."""
        current = self._open
        if not any(demand.consumer.batches for demand in current.demands):
            return current.matching.serve(current.demands)
        # Whether a batch or a single run is next in line is told by the fronts of their lanes.
        self.survey(tx, list(self._ready.unknown))
        batching = Batching(tx, current.matching, self._ready, current.limits, self._positions)
        current.batches_left = batching.left
        return batching.serve(current.demands)

    def _send_ahead(self) -> None:
        """Only runs that no consumer with room could take.

        Nothing is put off for this: a stream whose handlers are quick soon brings more results.
        """
        current = self._open
        if not current.unfinished and not current.widened:
            demands = [d.ahead() for d in (*current.demands, *current.full) if d.takes_runs_ahead]
            if demands:
                current.matching.serve(demands, ahead=True)

    def _deliver(self, tx: Transaction, leases: Leases, dispatched: Dispatched) -> None:
        runs = [run for reply in leases.replies for run in reply.rows]
        transitions.note_started(tx, runs, leases.started_at)
        specs = set(map(attrgetter("spec"), runs))
        if damaged := {spec for spec in specs if Spec.decode(spec).is_damaged}:
            dispatched.damaged += [run for run in runs if run.spec in damaged]
            runs = [run for run in runs if run.spec not in damaged]
        by_token = dict(zip(map(attrgetter("lease_token"), runs), runs, strict=True))
        for consumer, grant in leases.grants.items():
            in_order = list(filter(None, map(by_token.get, map(grant.secret.__add__, grant.seqs))))
            if in_order:
                delivery = Delivery(in_order, self._open.matching.lanes, leases.started_at)
                dispatched.deliveries.append((consumer, delivery))

    def _note_what_is_left(self, tx: Transaction, dispatched: Dispatched) -> None:
        current, matching, known = self._open, self._open.matching, self._ready.by_id
        served = {consumer for leases in matching.leases for consumer in leases.grants}
        # One whose runs were all damaged has heard nothing, and so will not ask again.
        short = served.difference(consumer for consumer, _ in dispatched.deliveries)
        self._consumers = dict.fromkeys([*(d.consumer for d in current.unfinished), *short])
        if served:
            # The run that one was waiting for may have gone to another.
            self._consumers |= dict.fromkeys(self._waiting_for_room - served)
        for demand in current.demands:
            consumer = demand.consumer
            if consumer in served:
                self._idle.discard(consumer)
            else:
                self._idle.add(consumer)
            if demand.waits_for_room:
                self._waiting_for_room.add(consumer)
            else:
                self._waiting_for_room.discard(consumer)
        dispatched.offered = {
            demand.consumer for demand in (*current.demands, *current.full)
        } - self._consumers.keys()
        self._lanes = defaultdict(int, {i: n for i, n in current.widened.items() if i in known})
        for lane_id in matching.emptied & known.keys():
            self._put_off[lane_id] = tx.now + RETRY_WHEN_BUSY_US
        if current.batches_left:
            self._note_batches_left(current.batches_left, has_served=bool(served))

    def _note_batches_left(self, left: LeftOver, *, has_served: bool) -> None:
        for lane_id, due_at in left.due_at.items():
            self._put_off[lane_id] = min(due_at, self._put_off.get(lane_id, due_at))
        # Unless a consumer has been served, another transaction would go no differently.
        known = self._ready.by_id
        for lane_id in left.maybe_due & known.keys() if has_served else ():
            if any(self._idle.serving(known[lane_id].lane)):
                self._lanes[lane_id] += _GUESSED_DEPTH
