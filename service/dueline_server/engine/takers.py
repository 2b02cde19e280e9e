"""The workers connected to this server, and the tries that each holds.

Only the event loop changes these. The writer's thread reads them while it dispatches.
"""

import asyncio
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from dueline_server.domain.runs import Lane
from dueline_server.domain.tries import LOST, Report
from dueline_server.domain.workers import Declaration
from dueline_server.store.transaction import Row


class Delivery(NamedTuple):
    """Runs just leased to one taker: rows from `store.reserving.lease`, in dispatch order."""

    rows: list[Row]
    lanes: dict[int, Lane]
    reserved_at: int


class Notice(NamedTuple):
    """News of a try that its worker did not ask for: it has ended, or should be stopped."""

    run_id: str
    lease_token: int
    still_held: bool


class Taker:
    """One Subscribe stream, or one ReserveRun call."""

    def __init__(self, declaration: Declaration, *, is_stream: bool) -> None:
        self.declaration = declaration
        self.is_stream = is_stream
        # By lease token: the run's id and its lane.
        self.held: dict[int, tuple[str, Lane]] = {}
        self.load = 0
        self.suspects = 0
        self.draining = False
        # It let a lease run out, and has said nothing since.
        self.stalled = False
        self.closed = False
        # What waits to be sent to it, and the event that says so.
        self.deliveries: list[Delivery] = []
        self.notices: list[Notice] = []
        self.has_news = asyncio.Event()
        self.told_to_stop: set[int] = set()

    @property
    def is_taking(self) -> bool:
        # Nothing more for a worker that has not read its last runs, so its backlog stays bounded.
        return not (self.draining or self.stalled or self.closed or self.deliveries)

    def lanes_of(self, tokens: set[int]) -> list[Lane]:
        """The lane of each of these tries that it holds."""
        # The event loop may release a try between the two steps.
        held = self.held
        return list(map(itemgetter(1), filter(None, map(held.get, held.keys() & tokens))))

    def notify(self, notice: Notice) -> None:
        self.notices.append(notice)
        self.has_news.set()


class Takers:
    def __init__(self) -> None:
        # Those with room, longest waiting first.
        self._hungry: dict[Taker, None] = {}
        self.holders: dict[int, Taker] = {}

    def hungry(self) -> list[Taker]:
        return list(self._hungry)

    def any_hungry(self) -> bool:
        return bool(self._hungry)

    def held_tries(self) -> list[tuple[str, int]]:
        return [(taker.held[token][0], token) for token, taker in self.holders.items()]

    def review(self, taker: Taker) -> bool:
        """Call after changing a taker. Returns whether it has just become able to take runs."""
        if not taker.is_taking or taker.load >= taker.declaration.profile.capacity:
            self._hungry.pop(taker, None)
            return False
        was_hungry = taker in self._hungry
        self._hungry[taker] = None
        return not was_hungry

    def close(self, taker: Taker) -> None:
        """Its leases live on in the database."""
        taker.closed = True
        self.review(taker)
        for token in taker.held:
            del self.holders[token]
        taker.held = {}

    def deliver(self, taker: Taker, delivery: Delivery) -> None:
        taker.deliveries.append(delivery)
        taker.has_news.set()
        if taker.is_stream:
            lanes = delivery.lanes
            self._hold(taker, {row[0]: (row[1], lanes[row[4]]) for row in delivery.rows})
        self.review(taker)

    def adopt(self, taker: Taker, tries: dict[int, tuple[str, Lane]]) -> None:
        """Counts against a new stream the tries that it brought along."""
        for token in tries:
            if earlier := self.holders.get(token):
                # That stream is most likely the dead one that this one replaces.
                earlier.stalled = True
                self.release([token])
        self._hold(taker, tries)

    def _hold(self, taker: Taker, tries: dict[int, tuple[str, Lane]]) -> None:
        taker.held.update(tries)
        self.holders.update(dict.fromkeys(tries, taker))
        for _, lane in tries.values():
            taker.load += lane.weight
            taker.suspects += lane.suspect

    def release(self, tokens: Iterable[int]) -> list[Taker]:
        """Returns the takers that this has made able to take runs."""
        freed = set()
        for token in tokens:
            if taker := self.holders.pop(token, None):
                lane = taker.held.pop(token)[1]
                taker.load -= lane.weight
                taker.suspects -= lane.suspect
                freed.add(taker)
        for taker in freed:
            if taker.draining:
                taker.has_news.set()  # It may have nothing left to wait for.
            if taker.told_to_stop:
                taker.told_to_stop.intersection_update(taker.held)
        return [taker for taker in freed if self.review(taker)]

    def tell_expired(self, verdicts: Iterable[Report]) -> None:
        for run_id, token, outcome, _, _ in verdicts:
            if taker := self.holders.get(token):
                taker.stalled |= outcome == LOST
                taker.notify(Notice(run_id, token, still_held=False))

    def tell_cancelled(self, tries: Iterable[tuple[str, int]]) -> None:
        for run_id, token in tries:
            if (taker := self.holders.get(token)) and token not in taker.told_to_stop:
                taker.told_to_stop.add(token)
                taker.notify(Notice(run_id, token, still_held=True))
