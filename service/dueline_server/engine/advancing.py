"""Moves a test clock forward, stopping wherever something comes due until that has been done."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from dueline_server.domain.errors import FailedPrecondition, Invalid, Unavailable, quoted
from dueline_server.domain.times import DAY, NEVER, SECOND, instant_in_words, span_in_words
from dueline_server.engine.connections import Connections
from dueline_server.engine.maintenance.timed import TimedLoops
from dueline_server.engine.storage import Storage
from dueline_server.engine.writer.group import Committed
from dueline_server.engine.writer.writer import Writer
from dueline_server.store import moved_clock
from dueline_server.store.changes import Due
from dueline_server.store.moved_clock import MovableClock

_MOST_YEARS_AHEAD = 100
# A worker comes and goes without a commit, so waits look again at least this often.
_LOOK_AGAIN_S = 0.02


class ClockAdvancer:
    def __init__(
        self,
        clock: MovableClock,
        storage: Storage,
        writer: Writer,
        connections: Connections,
        timed: TimedLoops,
        catch_up: Callable[[], Awaitable[None]],
    ) -> None:
        self.clock = clock
        self._storage = storage
        self._availability = writer.availability
        self._connections = connections
        self._catch_up = catch_up
        self._timed = timed
        self._one_at_a_time = asyncio.Lock()
        self._committed = asyncio.Event()
        self._has_ended_tries = False
        # When the dispatcher next wants to look, as it does when a rate limit lifts.
        self._dispatch_at = NEVER
        writer.commit_listeners.append(self._on_commit)

    async def advance(self, by_us: int, workers: int, timeout_s: float, storage: Storage) -> None:
        """Any one stop may take `timeout_s` of real time. The caller's `storage` saves the move."""
        async with self._one_at_a_time:
            goal_us = self.clock.ahead_us + by_us
            if goal_us > _MOST_YEARS_AHEAD * 366 * DAY:
                raise Invalid("by_ms", f"would put the clock over {_MOST_YEARS_AHEAD} years ahead")
            due_at = await self._settle_within(timeout_s, workers)
            if not by_us:
                return
            # Stored first, so that a server that is killed midway restarts at no earlier time.
            await storage.change(partial(moved_clock.save, ahead_us=goal_us))
            try:
                while left_us := goal_us - self.clock.ahead_us:
                    self._jump(min(max(due_at - self.clock(), 0), left_us))
                    due_at = await self._settle_within(timeout_s, workers)
            finally:
                if (reached_us := self.clock.ahead_us) != goal_us:
                    await self._storage.change(partial(moved_clock.save, ahead_us=reached_us))

    def _jump(self, by_us: int) -> None:
        # No worker can send a heartbeat in time that is skipped, so every lease starts afresh.
        self._availability.skip_to(self.clock() + by_us)
        self.clock.ahead_us += by_us

    async def _settle_within(self, timeout_s: float, workers: int) -> int:
        try:
            async with asyncio.timeout(timeout_s):
                return await self._settle(workers)
        except TimeoutError:
            now, waited = instant_in_words(self.clock()), span_in_words(round(timeout_s * SECOND))
            raise FailedPrecondition(
                f"the clock got as far as {now}: after {waited} of real time, "
                + self._obstacle(workers)
            ) from None

    async def _settle(self, workers: int) -> int:
        """Returns the next time at which something is due, once nothing is left to do now."""
        earlier, is_behind = None, True
        while True:
            await self._until_workers_are_idle(workers)
            self._has_ended_tries = False
            if is_behind:
                await self._catch_up()
            due = await self._storage.change(self._timed.next_due)
            # No lease runs out in time that is skipped.
            del due[Due.REAP]
            times = [*due.values(), self._dispatch_at]
            now = self.clock()
            is_behind = min(times) <= now
            if self._has_ended_tries or due[Due.CASCADE] < NEVER or not self._are_idle(workers):
                continue
            # What a whole pass has left due is stuck, and must not hold the clock for ever.
            if not is_behind or (due == earlier and self._dispatch_at > now):
                return min((at for at in times if at > now), default=NEVER)
            earlier = due

    async def _until_workers_are_idle(self, workers: int) -> None:
        while not self._connections.is_draining:
            streams = self._connections.streams()
            if len(streams) >= workers and not any(each.run_ids for each in streams):
                return
            self._committed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AGAIN_S):
                    await self._committed.wait()
        raise Unavailable("the server is shutting down")

    def _are_idle(self, workers: int) -> bool:
        """Whether that many are subscribed, and the dispatcher has found nothing for any."""
        streams = self._connections.streams()
        return len(streams) >= workers and all(
            not each.run_ids and (each.was_offered or not each.is_taking) for each in streams
        )

    def _obstacle(self, workers: int) -> str:
        streams = self._connections.streams()
        if len(streams) < workers:
            return f"only {len(streams)} of {workers} workers have subscribed"
        for stream in streams:
            for token, run_id in stream.run_ids.items():
                return f"run {run_id} of {quoted(stream.lanes[token].job_type)} is still running"
        return "runs are still starting"

    def _on_commit(self, committed: Committed) -> None:
        self._has_ended_tries |= bool(committed.changes.ended_tries)
        self._dispatch_at = committed.dispatched.retry_at
        self._committed.set()
