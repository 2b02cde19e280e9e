"""The one writer: gathers waiting work into groups, commits each, then tells everyone."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dueline_server.domain.errors import Unavailable
from dueline_server.domain.limits import MIB
from dueline_server.domain.times import SECOND
from dueline_server.engine.group import Committed, Committer, Group, Task, Work
from dueline_server.engine.lone_thread import LoneThread, resolve
from dueline_server.engine.results import Renewals, Reports
from dueline_server.engine.takers import Takers
from dueline_server.store.transaction import NEVER

log = logging.getLogger(__name__)

# Work is weighed in bytes, each item counting for at least this, which also stands for its time.
ITEM_BYTES = 512
_MAX_GROUP_BYTES = 4 * MIB
# Past the first, producers wait their turn. Past the second, callers are told to come back.
_CROWDED_BYTES = 8 * MIB
_MAX_WAITING_BYTES = 80 * MIB
# Callers hear of storage trouble within 10 s, even when the database says nothing.
_STUCK_AFTER_S = 7.0
_RETRY_AFTER_FAILURE_S = 0.25


class _Waiting(NamedTuple):
    work: Work
    size: int
    answer: asyncio.Future[Any]


class _Line:
    """Work in arrival order, bounded in bytes."""

    def __init__(self) -> None:
        self.items: deque[_Waiting] = deque()
        self.size = 0
        self.shortened = asyncio.Event()

    def add(self, waiting: _Waiting) -> None:
        if self.size > _MAX_WAITING_BYTES:
            raise Unavailable("the server is overloaded; try again shortly")
        self.items.append(waiting)
        self.size += waiting.size

    def take(self, most_bytes: float) -> list[_Waiting]:
        taken, size = [], 0
        while self.items and size < most_bytes:
            taken.append(self.items.popleft())
            size += taken[-1].size
        self.size -= size
        self.shortened.set()
        return taken


class Writer:
    def __init__(self, committer: Committer, takers: Takers, *, ticking: bool) -> None:
        self._committer = committer
        self._takers = takers
        self._ticking = ticking
        self._thread = LoneThread("dueline-writer")
        # Results and heartbeats have their own line, so a flood of producers ends no lease.
        self._from_workers, self._from_others = _Line(), _Line()
        self._in_flight: list[_Waiting] = []
        self._in_flight_since: float | None = None
        self._wanted = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = NEVER
        self._survey = self._audit = False
        self.trouble: Unavailable | None = None
        self.commit_listeners: list[Callable[[Committed], None]] = []
        self.health_listeners: list[Callable[[], None]] = []

    def submit(self, work: Work, size: int) -> asyncio.Future[Any]:
        """The future is resolved after the commit. Cancelling it does not withdraw the work."""
        if self._is_stuck():
            raise Unavailable("storage is unavailable: the database is not answering")
        answer = asyncio.get_running_loop().create_future()
        line = self._from_workers if isinstance(work, Reports | Renewals) else self._from_others
        line.add(_Waiting(work, size, answer))
        self._wanted.set()
        return answer

    async def until_uncrowded(self) -> None:
        line = self._from_others
        while line.size > _CROWDED_BYTES:
            line.shortened.clear()
            await line.shortened.wait()

    def wake(self, *, survey: bool = False, audit: bool = False) -> None:
        self._survey |= survey
        self._audit |= audit
        self._wanted.set()

    def wake_for_taker(self) -> None:
        """A taker has room. Wakes unless it is certain that no run is ready."""
        if self._committer.ready_lanes or self._survey or self._in_flight_since is not None:
            self._wanted.set()

    async def in_flight_ended(self) -> None:
        if self._in_flight_since is not None:
            await self.submit(Task(lambda tx: None, takes_turn=False), 0)

    def survey_next_time(self) -> None:
        self._survey = True

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            # Whatever may fail comes first, so that a restarted loop finds all work still waiting.
            hungry = self._takers.hungry()
            audited_tries = self._takers.held_tries() if self._audit else ()
            self._wanted.clear()
            batch = self._from_workers.take(_MAX_GROUP_BYTES)
            batch += self._from_others.take(_MAX_GROUP_BYTES)
            if self._from_workers.items or self._from_others.items:
                self._wanted.set()
            group = Group(
                [waiting.work for waiting in batch],
                survey=self._survey,
                may_reap=not self._from_workers.items,
                hungry=hungry,
                audited_tries=audited_tries,
            )
            self._survey = self._audit = False
            await self._commit_or_recover(group, batch)

    async def _commit_or_recover(self, group: Group, batch: list[_Waiting]) -> None:
        try:
            await self._commit(group, batch)
            return
        except Unavailable as trouble:
            self._give_up(trouble, batch)
            await asyncio.sleep(_RETRY_AFTER_FAILURE_S)
        except Exception as error:
            if group.upkeep and batch:
                # Apart, so that only the work at fault fails.
                for waiting in batch:
                    if not waiting.answer.done():
                        await self._commit_or_recover(Group([waiting.work], False), [waiting])
            elif batch:
                resolve(batch[0].answer, error)
            else:
                log.exception("the writer's upkeep failed")
                self._set_trouble(Unavailable("the server cannot dispatch; see its log"))
                await asyncio.sleep(_RETRY_AFTER_FAILURE_S)
        # A commit that was cut off may have happened, and ended tries that streams still hold.
        self.wake(survey=True, audit=True)

    async def _commit(self, group: Group, batch: list[_Waiting]) -> None:
        self._in_flight, self._in_flight_since = batch, time.monotonic()
        try:
            committed = await self._thread.call(partial(self._committer.commit, group))
        finally:
            self._in_flight, self._in_flight_since = [], None
        if group.upkeep:
            self._set_trouble(None)
        try:
            # Workers first: a run's start is more urgent than the reply to its enqueue.
            for listener in self.commit_listeners:
                listener(committed)
        finally:
            for waiting, answer in zip(batch, committed.answers, strict=True):
                resolve(waiting.answer, answer)
        self._set_timer(committed)

    def _set_timer(self, committed: Committed) -> None:
        horizon = self._committer.horizon
        # A tick that is already due is in the ticker's hands.
        tick_at = horizon.tick_at if self._ticking and horizon.tick_at > committed.now else NEVER
        wake_at = min(horizon.promote_at, horizon.reap_at, committed.dispatch_at, tick_at)
        if wake_at <= committed.now:
            self._wanted.set()
        elif wake_at < self._timer_at or self._timer_at <= committed.now:
            if self._timer is not None:
                self._timer.cancel()
            # Any later wake-up is planned by a later poll, which also follows a clock that steps.
            delay_s = min((wake_at - committed.now) / SECOND, 60.0)
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._on_timer)
            self._timer_at = wake_at

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, NEVER
        self._wanted.set()

    def _is_stuck(self) -> bool:
        since = self._in_flight_since
        return since is not None and time.monotonic() - since > _STUCK_AFTER_S

    def give_up_if_stuck(self) -> None:
        if self._is_stuck():
            trouble = Unavailable("storage is unavailable: the database is not answering")
            self._give_up(trouble, self._in_flight)

    def _give_up(self, trouble: Unavailable, batch: list[_Waiting]) -> None:
        self._committer.owes_grace = True
        self._set_trouble(trouble)
        everything = float("inf")
        for waiting in batch + self._from_workers.take(everything):
            resolve(waiting.answer, Unavailable(str(trouble)))
        for waiting in self._from_others.take(everything):
            resolve(waiting.answer, Unavailable(str(trouble)))

    def _set_trouble(self, trouble: Unavailable | None) -> None:
        was_healthy, self.trouble = self.trouble is None, trouble
        if was_healthy == (trouble is None):
            return
        if trouble is None:
            log.info("storage is available again")
        else:
            log.warning("%s", trouble)
        for listener in self.health_listeners:
            listener()

    def close(self) -> None:
        """Blocks until the transaction in flight has ended."""
        self._thread.close()
