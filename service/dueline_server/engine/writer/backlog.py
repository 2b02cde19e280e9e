"""The work that waits for the writer, and the order in which it is taken."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

from dueline_server.domain.errors import Unavailable
from dueline_server.domain.limits import MIB
from dueline_server.engine.commands.results import Renewals, Reports
from dueline_server.engine.writer.work import Work
from dueline_server.store.named_locks import Lock

# Work is weighed in bytes. Each item counts for at least this many, to allow for its time.
ITEM_BYTES = 512
_MAX_GROUP_BYTES = 4 * MIB
# Past the first, producers wait their turn. Past the second, callers are told to come back.
_CROWDED_BYTES = 8 * MIB
_MAX_WAITING_BYTES = 80 * MIB
# A busy lock is tried again after a quarter of the time that its work has waited, within these.
_SOONEST_RETRY_S = 0.004
_LATEST_RETRY_S = 0.1

OVERLOADED = "the server is overloaded; try again shortly"


@dataclass(slots=True, eq=False)
class Waiting:
    work: Work
    size: int
    answer: asyncio.Future[Any]
    # The answer to earlier work that this must not overtake.
    after: asyncio.Future[Any] | None = None
    since_s: float = field(default_factory=time.monotonic)
    # The last of its named locks that was refused.
    busy_lock: Lock | None = None
    # How often it has been tried alone and has timed out on a lock that it had not named.
    timeouts: int = 0

    @property
    def is_from_worker(self) -> bool:
        return isinstance(self.work, Reports | Renewals)


class _Line:
    """Work in arrival order, bounded in bytes."""

    def __init__(self) -> None:
        self.items: deque[Waiting] = deque()
        self.size = 0
        self.shortened = asyncio.Event()

    def take(self, most_bytes: float, arrived_before: float = float("inf")) -> list[Waiting]:
        taken, size = [], 0
        while self.items and size < most_bytes and self.items[0].since_s < arrived_before:
            taken.append(self.items.popleft())
            size += taken[-1].size
        self.size -= size
        self.shortened.set()
        return taken


@dataclass(slots=True)
class _Wait:
    """The work that waits for one lock."""

    retry_at_s: float
    items: list[Waiting] = field(default_factory=list)


class Backlog:
    def __init__(self) -> None:
        # Results and heartbeats have their own line, so a flood of producers ends no lease.
        self._from_workers, self._from_others = _Line(), _Line()
        # Under None is the work that waits only for earlier work of its stream.
        self._waits: dict[Lock | None, _Wait] = {}
        self._waits_bytes = 0
        # Parts of groups that failed. They are halved until the work at fault stands alone.
        self.suspects: deque[list[Waiting]] = deque()
        # Work that has stood alone and timed out on a lock. It is tried alone from then on.
        self.timed_out: deque[Waiting] = deque()

    @property
    def has_fresh_work(self) -> bool:
        return bool(self._from_workers.items or self._from_others.items)

    @property
    def next_retry_at_s(self) -> float:
        return min((wait.retry_at_s for wait in self._waits.values()), default=float("inf"))

    def add(self, waiting: Waiting) -> None:
        line = self._line_of(waiting)
        if line.size > _MAX_WAITING_BYTES:
            raise Unavailable(OVERLOADED)
        line.items.append(waiting)
        line.size += waiting.size

    def put_back(self, batch: Iterable[Waiting]) -> None:
        for waiting in sorted(batch, key=attrgetter("since_s"))[::-1]:
            line = self._line_of(waiting)
            line.items.appendleft(waiting)
            line.size += waiting.size

    def _line_of(self, waiting: Waiting) -> _Line:
        return self._from_workers if waiting.is_from_worker else self._from_others

    @property
    def has_room_to_wait(self) -> bool:
        return self._waits_bytes < _MAX_WAITING_BYTES

    def wait_for(self, lock: Lock | None, waiting: Waiting) -> None:
        """Sets work aside until the lock is next tried."""
        if lock not in self._waits:
            now = time.monotonic()
            pause_s = min(max((now - waiting.since_s) / 4, _SOONEST_RETRY_S), _LATEST_RETRY_S)
            self._waits[lock] = _Wait(now + pause_s)
        self._waits[lock].items.append(waiting)
        self._waits_bytes += waiting.size

    def _end_waits(self, until_s: float) -> None:
        due = [lock for lock, wait in self._waits.items() if wait.retry_at_s <= until_s]
        items = [each for lock in due for each in self._waits.pop(lock).items]
        self._waits_bytes -= sum(each.size for each in items)
        self.put_back(items)

    def take_group(self) -> list[Waiting]:
        if self._waits:
            self._end_waits(time.monotonic())
        lines = self._from_workers, self._from_others
        return self.in_order([each for line in lines for each in line.take(_MAX_GROUP_BYTES)])

    def in_order(self, batch: list[Waiting]) -> list[Waiting]:
        """Sets aside what would overtake earlier work, and returns the rest."""
        kept: dict[asyncio.Future[Any], Waiting] = {}
        for waiting in batch:
            if waiting.after is None or waiting.after.done() or waiting.after in kept:
                kept[waiting.answer] = waiting
            else:
                self.wait_for(None, waiting)
        return list(kept.values())

    def take_older(self, than_s: float) -> list[Waiting]:
        """Removes the work that arrived before this moment, wherever it waits."""
        everything = float("inf")
        self._end_waits(everything)
        taken = [*self._from_workers.take(everything, than_s)]
        taken += self._from_others.take(everything, than_s)
        taken += (each for each in chain(self.timed_out, *self.suspects) if each.since_s < than_s)
        self.timed_out = deque(each for each in self.timed_out if each.since_s >= than_s)
        parts = ([each for each in part if each.since_s >= than_s] for part in self.suspects)
        self.suspects = deque(filter(None, parts))
        return taken

    def oldest_from_workers(self, in_flight: Iterable[Waiting]) -> float | None:
        """When the oldest result or heartbeat that is not yet stored arrived. For any thread."""
        # Each copy is one step for the interpreter, so the event loop cannot change it midway.
        parts = (
            in_flight,
            self._from_workers.items.copy(),
            *(wait.items.copy() for wait in self._waits.copy().values()),
            self.timed_out.copy(),
            *self.suspects.copy(),
        )
        return min((each.since_s for each in chain(*parts) if each.is_from_worker), default=None)

    async def until_uncrowded(self) -> None:
        line = self._from_others
        while line.size > _CROWDED_BYTES:
            line.shortened.clear()
            await line.shortened.wait()
