"""The work that waits for the writer, and the order in which it is taken."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from dueline_server.domain.errors import Unavailable
from dueline_server.domain.limits import MIB
from dueline_server.engine.commands.results import Renewals, Reports
from dueline_server.engine.commands.step_writes import StepWrites
from dueline_server.engine.writer.work import Work

# Work is weighed in bytes, each item counting for at least this, which also stands for its time.
ITEM_BYTES = 512
_MAX_GROUP_BYTES = 4 * MIB
# Past the first, producers wait their turn. Past the second, callers are told to come back.
_CROWDED_BYTES = 8 * MIB
_MAX_WAITING_BYTES = 80 * MIB


@dataclass(slots=True, eq=False)
class Waiting:
    work: Work
    size: int
    answer: asyncio.Future[Any]
    # The answer to earlier work that this must not overtake.
    after: asyncio.Future[Any] | None = None
    since_s: float = field(default_factory=time.monotonic)
    # How often it has been tried alone and met a busy lock.
    times_blocked: int = 0

    @property
    def is_from_worker(self) -> bool:
        return isinstance(self.work, Reports | Renewals | StepWrites)


class _Line:
    """Work in arrival order, bounded in bytes."""

    def __init__(self) -> None:
        self.items: deque[Waiting] = deque()
        self.size = 0
        self.shortened = asyncio.Event()

    def take(self, most_bytes: float) -> list[Waiting]:
        taken, size = [], 0
        while self.items and size < most_bytes:
            taken.append(self.items.popleft())
            size += taken[-1].size
        self.size -= size
        self.shortened.set()
        return taken


class Backlog:
    def __init__(self) -> None:
        # What workers send has its own line, so a flood of producers ends no lease.
        self._from_workers, self._from_others = _Line(), _Line()
        # Parts of groups that failed. They are halved until the work at fault stands alone.
        self.suspects: deque[list[Waiting]] = deque()
        # Work that waits for a lock, or for other work that does.
        self.blocked: deque[Waiting] = deque()

    @property
    def has_fresh_work(self) -> bool:
        return bool(self._from_workers.items or self._from_others.items)

    def add(self, waiting: Waiting) -> None:
        line = self._line_of(waiting)
        if line.size > _MAX_WAITING_BYTES:
            raise Unavailable("the server is overloaded; try again shortly")
        line.items.append(waiting)
        line.size += waiting.size

    def put_back(self, waiting: Waiting) -> None:
        line = self._line_of(waiting)
        line.items.appendleft(waiting)
        line.size += waiting.size

    def _line_of(self, waiting: Waiting) -> _Line:
        return self._from_workers if waiting.is_from_worker else self._from_others

    def take_group(self) -> list[Waiting]:
        lines = self._from_workers, self._from_others
        return self.in_order([each for line in lines for each in line.take(_MAX_GROUP_BYTES)])

    def in_order(self, batch: list[Waiting]) -> list[Waiting]:
        """Sets aside, as blocked, what would overtake earlier work."""
        kept: dict[asyncio.Future[Any], Waiting] = {}
        for waiting in batch:
            if waiting.after is None or waiting.after.done() or waiting.after in kept:
                kept[waiting.answer] = waiting
            else:
                self.blocked.append(waiting)
        return list(kept.values())

    def take_all(self) -> list[Waiting]:
        everything = float("inf")
        taken = [*self._from_workers.take(everything), *self._from_others.take(everything)]
        taken += chain(self.blocked, *self.suspects)
        self.blocked.clear()
        self.suspects.clear()
        return taken

    def oldest_from_workers(self, in_flight: Iterable[Waiting]) -> float | None:
        """When the oldest result or heartbeat that is not yet stored arrived. For any thread."""
        # Each copy is one step for the interpreter, so the event loop cannot change it midway.
        parts = (
            in_flight,
            self._from_workers.items.copy(),
            self.blocked.copy(),
            *self.suspects.copy(),
        )
        return min((each.since_s for each in chain(*parts) if each.is_from_worker), default=None)

    async def until_uncrowded(self) -> None:
        line = self._from_others
        while line.size > _CROWDED_BYTES:
            line.shortened.clear()
            await line.shortened.wait()
