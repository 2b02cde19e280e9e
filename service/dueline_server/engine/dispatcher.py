"""Leases ready runs to the workers that have room, inside the writer's transaction."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from dueline_server.domain.ids import new_lease_secret
from dueline_server.domain.limits import MIB, REPLY_BUDGET_BYTES
from dueline_server.domain.queues import QueueSettings
from dueline_server.domain.runs import Lane
from dueline_server.domain.workers import Profile
from dueline_server.engine import lineup
from dueline_server.engine.takers import Delivery, Taker
from dueline_server.store import queues, reserving
from dueline_server.store.reserving import Grant, Head
from dueline_server.store.transaction import NEVER, Row, Transaction

# These keep one transaction short and its memory small; the next one carries on.
_MAX_RUNS_PER_TRANSACTION = 2_000
_MAX_BYTES_PER_TRANSACTION = 32 * MIB
# Below this, a second transaction costs more than the overlap gains.
_SMALLEST_HALF_RUNS = 200
# A payload's ids, times and framing.
_PAYLOAD_OVERHEAD_BYTES = 256


@dataclass(slots=True, eq=False)
class Appetite:
    """What one taker can still be given in this transaction."""

    taker: Taker
    room: int
    takes_suspect: bool
    runs_left: int
    bytes_left: int = REPLY_BUDGET_BYTES
    rows: list[Row] = field(default_factory=list)


def portion_for(taker: Taker) -> int:
    """The most runs for one taker in one transaction.

    A large worker is filled in halves, so that it works on one while the other is committed.
    """
    capacity = taker.declaration.profile.capacity
    return max(_SMALLEST_HALF_RUNS, -(-capacity // 2)) if taker.is_stream else capacity


class Dispatch:
    """One transaction's dispatching. Drops from `ready_lanes` those that it finds empty."""

    def __init__(self, tx: Transaction, ready_lanes: dict[int, Lane], turns: lineup.Turns) -> None:
        self._tx = tx
        self._ready_lanes = ready_lanes
        self._all_lanes = dict(ready_lanes)
        self._turns = turns
        self._settings: dict[str, QueueSettings] = {}
        self._runs_left = _MAX_RUNS_PER_TRANSACTION
        self._bytes_left = _MAX_BYTES_PER_TRANSACTION
        # When it is worth dispatching again, even if nothing else happens.
        self.retry_at = NEVER

    def serve(self, appetites: Sequence[Appetite]) -> list[tuple[Taker, Delivery]]:
        alike: dict[tuple[Profile, bool], deque[Appetite]] = defaultdict(deque)
        for appetite in appetites:
            alike[appetite.taker.declaration.profile, appetite.taker.is_stream].append(appetite)
        lanes_of_queue: dict[str, list[tuple[int, Lane]]] = defaultdict(list)
        for lane_id, lane in self._ready_lanes.items():
            lanes_of_queue[lane.queue].append((lane_id, lane))

        kinds = [(profile, waiting) for (profile, _), waiting in alike.items()]
        if len(kinds) > 1:
            self._put_most_urgent_first(kinds)
        for profile, waiting in kinds:
            for queue in profile.queues:
                lanes = {
                    lane_id: lane
                    for lane_id, lane in lanes_of_queue.get(queue, ())
                    if lane_id in self._ready_lanes and profile.serves(lane)
                }
                if lanes and waiting and self._has_budget():
                    self._serve_queue(queue, lanes, waiting, profile)
        if not self._has_budget():
            self.retry_at = self._tx.now
        now = self._tx.now
        return [(a.taker, Delivery(a.rows, self._all_lanes, now)) for a in appetites if a.rows]

    def _put_most_urgent_first(self, kinds: list[tuple[Profile, deque[Appetite]]]) -> None:
        """Where kinds of worker compete for a queue's limit, the first in line would spend it."""
        wanted_by = Counter(queue for profile, _ in kinds for queue in profile.queues)
        contested = {
            lane_id: lane
            for lane_id, lane in self._ready_lanes.items()
            if wanted_by[lane.queue] > 1
            and (settings := self._settings_of(lane.queue)).is_limited
            and not settings.fair_tenants
        }
        in_order = [contested[h[3]] for h in sorted(reserving.heads(self._tx, list(contested), 1))]
        kinds.sort(
            key=lambda kind: next(
                (rank for rank, lane in enumerate(in_order) if kind[0].serves(lane)), len(in_order)
            )
        )

    def _has_budget(self) -> bool:
        return self._runs_left > 0 and self._bytes_left > 0

    def _serve_queue(
        self, queue: str, lanes: dict[int, Lane], waiting: deque[Appetite], profile: Profile
    ) -> None:
        tx, tenant_id = self._tx, profile.tenant_id
        settings = self._settings_of(queue)
        allowed = self._allowance(settings)
        takes_turns = settings.fair_tenants and tenant_id is None
        started, reach = 0, 2
        while waiting and started < allowed and self._has_budget():
            lanes = {i: lane for i, lane in lanes.items() if _is_wanted(lane, waiting)}
            if not lanes:
                break
            wanted = min(
                allowed - started, self._runs_left, sum(min(a.room, a.runs_left) for a in waiting)
            )
            if takes_turns:
                line = lineup.by_turns(tx, lanes, wanted, self._turns.last_served(queue, profile))
            else:
                per_lane = min(wanted, reach * wanted // len(lanes) + 1)
                line = lineup.by_priority(tx, list(lanes), wanted, per_lane, tenant_id)
                reach *= 2
            hands, passed_over = self._deal(line.heads, lanes, waiting)
            started += self._lease(hands)
            if takes_turns and hands:
                last_dealt = {seqs[-1] for seqs in hands.values()}
                last = next(head[2] for head in reversed(line.heads) if head[2] in last_dealt)
                self._turns.note_served(queue, profile, line.turns[last])
            for lane_id in line.emptied - passed_over:
                del lanes[lane_id]
                if tenant_id is None:
                    del self._ready_lanes[lane_id]
            if not line.heads and not line.emptied:
                break  # Another server has locked them.
        if settings.rate_runs:
            self._spend_rate(settings, started)

    def _settings_of(self, queue: str) -> QueueSettings:
        if queue not in self._settings:
            # Settings change only in a turn, which cannot come while this transaction is open.
            self._settings |= queues.settings_of(self._tx, [queue])
            if self._settings[queue].is_limited:
                self._tx.take_turn()
        return self._settings[queue]

    def _allowance(self, settings: QueueSettings) -> int:
        """How many runs the queue's own limits let start now."""
        if settings.paused:
            return 0
        allowed = self._runs_left
        if settings.concurrency_limit:
            running = queues.running_on(self._tx, settings.name)
            allowed = min(allowed, settings.concurrency_limit - running)
        if settings.rate_runs:
            allowed = min(allowed, settings.starts_allowed(self._tx.now))
        return allowed

    def _spend_rate(self, settings: QueueSettings, started: int) -> None:
        now = self._tx.now
        if started:
            settings = self._settings[settings.name] = settings.after_starting(started, now)
            queues.save(self._tx, settings)
        if not settings.starts_allowed(now):
            self.retry_at = min(self.retry_at, settings.next_start_at(now))

    def _deal(
        self, heads: Sequence[Head], lanes: Mapping[int, Lane], waiting: deque[Appetite]
    ) -> tuple[dict[Appetite, list[int]], set[int]]:
        """Deals the heads' seqs round the takers. Also returns the lanes of those left undealt."""
        hands: dict[Appetite, list[int]] = defaultdict(list)
        passed_over = set()
        # A character takes at most four bytes.
        overhead = _PAYLOAD_OVERHEAD_BYTES + 4 * max(
            len(lane.queue) + len(lane.job_type) for lane in lanes.values()
        )
        if len(waiting) == 1 and all(n.weight == 1 and not n.suspect for n in lanes.values()):
            # The common case needs no decision for each run.
            size = sum(map(itemgetter(4), heads)) + overhead * len(heads)
            if heads and size <= waiting[0].bytes_left:
                appetite = waiting.popleft()
                self._give(appetite, len(heads), len(heads), size, waiting)
                return {appetite: list(map(itemgetter(2), heads))}, set()
        for _, _, seq, lane_id, size in heads:
            lane = lanes[lane_id]
            able = _next_able(waiting, lane, size + overhead) if self._bytes_left > 0 else None
            if able is None:
                passed_over.add(lane_id)
                continue
            hands[able].append(seq)
            able.takes_suspect &= not lane.suspect
            self._give(able, 1, lane.weight, size + overhead, waiting)
        return hands, passed_over

    def _give(
        self, appetite: Appetite, runs: int, weight: int, size: int, waiting: deque[Appetite]
    ) -> None:
        self._bytes_left -= size
        appetite.bytes_left -= size
        appetite.room -= weight
        appetite.runs_left -= runs
        if appetite.room and appetite.runs_left:
            waiting.append(appetite)

    def _lease(self, hands: Mapping[Appetite, list[int]]) -> int:
        """Returns how many runs it leased."""
        tx, leased = self._tx, 0
        grants = [
            Grant(seqs, new_lease_secret(), declared.worker_id, declared.lease_ms)
            for declared, seqs in ((a.taker.declaration, seqs) for a, seqs in hands.items())
        ]
        for appetite, rows in zip(hands, reserving.lease(tx, grants), strict=True):
            appetite.rows += rows
            leased += len(rows)
            alike = Counter(map(itemgetter(4, 5, 6), rows))
            for (lane_id, run_at, expires_at), count in alike.items():
                tx.changes.waits[lane_id, tx.now - run_at] += count
                tx.changes.reap_at = min(tx.changes.reap_at, expires_at)
        self._runs_left -= leased
        return leased


def _is_wanted(lane: Lane, waiting: deque[Appetite]) -> bool:
    return any(
        (a.takes_suspect or not lane.suspect) and (a.taker.is_stream or a.room >= lane.weight)
        for a in waiting
    )


def _next_able(waiting: deque[Appetite], lane: Lane, size: int) -> Appetite | None:
    """Takes out of `waiting` the first taker for this run, and those who must wait for it."""
    too_full = []
    for _ in range(len(waiting)):
        appetite = waiting.popleft()
        if lane.suspect and not appetite.takes_suspect:
            waiting.append(appetite)
        elif lane.weight > appetite.room:
            # A stream waits for room, or light runs would starve a heavy one. A call cannot wait.
            if appetite.taker.is_stream:
                too_full.append(appetite)
            else:
                waiting.append(appetite)
        elif size <= appetite.bytes_left:
            waiting.extendleft(reversed(too_full))
            return appetite
    return None
