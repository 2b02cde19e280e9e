"""The workers connected to this server, and the tries that each holds.

Only the event loop changes these. The writer's thread reads them while it dispatches.
"""

import asyncio
import math
import time
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from dueline_server.domain.prefetch import Pace
from dueline_server.domain.runs import Lane
from dueline_server.domain.tries import LOST
from dueline_server.domain.workers import Declaration, Profile
from dueline_server.store.runs.lease import LeasedRun


class Delivery(NamedTuple):
    """Runs just leased to one consumer, in dispatch order."""

    runs: list[LeasedRun]
    lanes: Mapping[int, Lane]
    reserved_at: int


class Notice(NamedTuple):
    """News of a try that its worker did not ask for: it has ended, or should be stopped."""

    run_id: str
    lease_token: int
    still_held: bool


class Consumer:
    """One Subscribe stream, or one ReserveRun call."""

    def __init__(self, declaration: Declaration, *, is_stream: bool) -> None:
        self.declaration = declaration
        self.profile: Profile = declaration.profile
        self.is_stream = is_stream
        # By job type. A batch is delivered by itself, and takes one place of the capacity.
        self.batches = self.profile.batch_rules if is_stream else {}
        # The tries that it holds, by lease token.
        self.run_ids: dict[int, str] = {}
        self.lanes: dict[int, Lane] = {}
        self.load = 0
        # The most weight that it will hold beyond its capacity.
        self.max_prefetch = 0
        # Set if it leaves it to the server how much of that to use.
        self.pace: Pace | None = None
        self.suspects = 0
        self.draining = False
        # It seems frozen, or has reported that it cannot read, and has said nothing since.
        self.stalled = False
        # The secret by which its worker can name it in a unary heartbeat.
        self.stream_key = ""
        # What it has sent, and how much of that the registry has stored word of.
        self.messages = 1
        self.messages_published = 0
        self.closed = False
        # The dispatcher has looked everywhere for it at least once.
        self.was_offered = False
        # What waits to be sent to it, and the event that says so.
        self.deliveries: list[Delivery] = []
        self.notices: list[Notice] = []
        self.warnings: list[str] = []
        self.is_recall_due = False
        self.is_reply_wanted = False
        self.has_news = asyncio.Event()
        self.told_to_stop: set[int] = set()

    @property
    def is_taking(self) -> bool:
        # Nothing more for a worker that has not read its last runs, so its backlog stays bounded.
        return not (self.draining or self.stalled or self.closed or self.deliveries)

    @property
    def room(self) -> int:
        return self.profile.capacity - self.load

    @property
    def prefetch(self) -> int:
        """The weight that it may be sent beyond its capacity, just now."""
        if self.pace is None:
            return self.max_prefetch
        return min(self.max_prefetch, self.pace.weight_ahead(time.monotonic()))

    @property
    def has_capacity(self) -> bool:
        return self.is_taking and self.room > 0

    def lanes_of(self, tokens: Collection[int]) -> list[Lane]:
        """The lane of each of these tries that it holds."""
        # The event loop may release a try between the two steps.
        lanes = self.lanes
        return list(filter(None, map(lanes.get, lanes.keys() & tokens)))

    def notify(self, notice: Notice) -> None:
        self.notices.append(notice)
        self.has_news.set()

    def recall(self) -> None:
        """Asks it to hand back the runs that it has not started, if it has any."""
        if self.room < 0:
            self.is_recall_due = True
            self.has_news.set()

    def note_load(self) -> None:
        if self.pace:
            self.pace.note_load(self.load, time.monotonic())

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self.has_news.set()


def _as_one_place(lanes: Mapping[int, Lane], batch: Iterable[LeasedRun]) -> dict[int, Lane]:
    """Puts a batch's whole weight on the run that will be the last to time out."""
    last = max(batch, key=lambda run: run.timeout_ms or math.inf).lease_token
    return {token: lane._replace(weight=int(token == last)) for token, lane in lanes.items()}


class Consumers:
    def __init__(self) -> None:
        # By lease token.
        self.holders: dict[int, Consumer] = {}
        self._with_capacity: set[Consumer] = set()

    def held_tries(self) -> dict[int, str]:
        """Run ids by lease token."""
        return {token: consumer.run_ids[token] for token, consumer in self.holders.items()}

    def review(self, consumer: Consumer) -> bool:
        """Call after changing a consumer. Returns whether it has just gained capacity."""
        had_capacity = consumer in self._with_capacity
        if consumer.has_capacity:
            self._with_capacity.add(consumer)
            return not had_capacity
        self._with_capacity.discard(consumer)
        return False

    def any_has_capacity(self) -> bool:
        return bool(self._with_capacity)

    def close(self, consumer: Consumer) -> None:
        """Its leases live on in the database."""
        consumer.closed = True
        self.review(consumer)
        for token in consumer.run_ids:
            del self.holders[token]
        consumer.run_ids, consumer.lanes = {}, {}

    def deliver(self, consumer: Consumer, delivery: Delivery) -> None:
        consumer.deliveries.append(delivery)
        consumer.has_news.set()
        if consumer.is_stream:
            run_ids = dict(map(attrgetter("lease_token", "id"), delivery.runs))
            lanes = map(delivery.lanes.__getitem__, map(attrgetter("lane_id"), delivery.runs))
            by_token = dict(zip(run_ids, lanes, strict=True))
            if consumer.batches and next(iter(by_token.values())).job_type in consumer.batches:
                by_token = _as_one_place(by_token, delivery.runs)
            self._hold(consumer, run_ids, by_token)
        self.review(consumer)

    def adopt(self, consumer: Consumer, run_ids: dict[int, str], lanes: dict[int, Lane]) -> None:
        """Counts against a new stream the tries that it brought along."""
        for token in run_ids:
            if earlier := self.holders.get(token):
                # That stream is most likely the dead one that this one replaces.
                earlier.stalled = True
                self.release([token])
        self._hold(consumer, run_ids, lanes)

    def _hold(self, consumer: Consumer, run_ids: dict[int, str], lanes: dict[int, Lane]) -> None:
        consumer.run_ids |= run_ids
        consumer.lanes |= lanes
        self.holders.update(dict.fromkeys(run_ids, consumer))
        consumer.load += sum(map(attrgetter("weight"), lanes.values()))
        consumer.suspects += sum(map(attrgetter("suspect"), lanes.values()))
        consumer.note_load()

    def release(self, tokens: Iterable[int]) -> set[Consumer]:
        """Returns the consumers that held these tries."""
        freed = set()
        for token in tokens:
            if consumer := self.holders.pop(token, None):
                del consumer.run_ids[token]
                lane = consumer.lanes.pop(token)
                consumer.load -= lane.weight
                consumer.suspects -= lane.suspect
                freed.add(consumer)
        for consumer in freed:
            consumer.note_load()
            if consumer.draining:
                consumer.has_news.set()  # It may have nothing left to wait for.
            if consumer.told_to_stop:
                consumer.told_to_stop.intersection_update(consumer.run_ids)
            self.review(consumer)
        return freed

    def tell_expired(self, outcomes: Mapping[int, int]) -> None:
        for token, outcome in outcomes.items():
            if consumer := self.holders.get(token):
                consumer.stalled |= outcome == LOST
                consumer.notify(Notice(consumer.run_ids[token], token, still_held=False))

    def tell_cancelled(self, run_ids: Mapping[int, str]) -> None:
        for token, run_id in run_ids.items():
            if (consumer := self.holders.get(token)) and token not in consumer.told_to_stop:
                consumer.told_to_stop.add(token)
                consumer.notify(Notice(run_id, token, still_held=True))
