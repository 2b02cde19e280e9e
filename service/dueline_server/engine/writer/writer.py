"""The server's one writer. It commits waiting work in groups, and then answers the callers."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

from dueline_server.domain.errors import NotYet, StorageFault, Unavailable
from dueline_server.domain.times import EARLIEST, NEVER, SECOND
from dueline_server.engine.alarm import Alarm
from dueline_server.engine.dispatch.consumers import Consumer, Consumers
from dueline_server.engine.dispatch.dispatcher import Dispatcher, Wakeups
from dueline_server.engine.writer.availability import Availability
from dueline_server.engine.writer.backlog import OVERLOADED, Backlog, Waiting
from dueline_server.engine.writer.group import Committed, Committer, Group
from dueline_server.engine.writer.thread import Answer, LoneThread, resolve
from dueline_server.engine.writer.work import POSTPONED, Task, Work
from dueline_server.store.db.database import LOCK_TIMEOUT_MS, Database, first_line
from dueline_server.store.db.transaction import Conflict, LockBusy

log = logging.getLogger(__name__)

# Callers hear of storage trouble within 10 s, even when the database says nothing.
_STUCK_AFTER_S = 7.0
_RETRY_AFTER_FAILURE_S = 0.25
# While some work is known to time out on a lock, no group waits long for one.
_SHORT_LOCK_TIMEOUT_MS = 25
# By then the watchdog has ended any server that stalled with a lock.
_DEADLINE_S = 8.0
_CHECK_DEADLINES_EVERY_S = 0.25
NOT_ANSWERING = "storage is unavailable: the database is not answering"


class Writer:
    def __init__(
        self, database: Database, server_id: str, consumers: Consumers, *, real_time: bool
    ) -> None:
        self.availability = Availability(real_time=real_time)
        self.dispatcher = Dispatcher(server_id, consumers.holders, shared=database.shared)
        self._committer = Committer(database, server_id, self.dispatcher, self.availability)
        self._consumers = consumers
        self._thread = LoneThread("dueline-writer")
        self._backlog = Backlog()
        self._in_flight: Sequence[Waiting] = []
        self._in_flight_since: float | None = None
        self._wanted = asyncio.Event()
        self._wakeups = Wakeups()
        self._audit = False
        self._dispatch_alarm = Alarm(self._on_dispatch_alarm)
        self._retry_timer: asyncio.TimerHandle | None = None
        self._retry_timed_out_at = self._check_deadlines_at = 0.0
        # When the last enqueue, result, heartbeat or step came, by `time.monotonic`.
        self.last_traffic_at = -inf
        self.trouble: Unavailable | None = None
        self.commit_listeners: list[Callable[[Committed], None]] = []
        self.health_listeners: list[Callable[[], None]] = []

    def submit(
        self, work: Work, size: int, after: asyncio.Future[Any] | None = None
    ) -> asyncio.Future[Any]:
        """The future is resolved after the commit. Cancelling it does not withdraw the work."""
        if self._is_stuck():
            raise Unavailable(NOT_ANSWERING)
        if not isinstance(work, Task):
            self.last_traffic_at = time.monotonic()
        answer = asyncio.get_running_loop().create_future()
        self._backlog.add(Waiting(work, size, answer, after))
        self._wanted.set()
        return answer

    async def until_uncrowded(self) -> None:
        await self._backlog.until_uncrowded()

    def worker_lag_us(self) -> int:
        """How long a result or a heartbeat may have had to wait. Call it on the writer's thread."""
        oldest = self._backlog.oldest_from_workers(self._in_flight)
        return round(self.availability.lag_s(oldest) * SECOND)

    def offer(self, consumer: Consumer) -> None:
        """Call it when a consumer gains capacity or closes."""
        self._wakeups.consumers[consumer] = None
        may_find_runs = self.dispatcher.knows_ready_lanes or self._wakeups.read_feed
        if not consumer.closed and (may_find_runs or self._in_flight_since is not None):
            self._wanted.set()

    def expect_runs(self) -> None:
        """Looks for runs that another server may have made ready."""
        self._wakeups.read_feed = True
        if self._consumers.any_has_capacity():
            self._wanted.set()

    def expect_room(self) -> None:
        """Looks at limited queues again, since a limit may have lifted on another server."""
        self._on_dispatch_alarm(NEVER)

    def audit(self) -> None:
        """Checks whether another server has ended or cancelled tries that our streams hold."""
        if self._consumers.holders:
            self._audit = True
            self._wanted.set()

    def _on_dispatch_alarm(self, due_at: int) -> None:
        self._wakeups.due_at = max(self._wakeups.due_at, due_at)
        self._wanted.set()

    async def in_flight_ended(self) -> None:
        if self._in_flight_since is not None:
            await self.submit(Task(lambda tx: None), 0)

    async def run(self) -> None:
        """Fresh work and work that has failed take turns, so that neither holds up the other."""
        backlog = self._backlog
        while True:
            await self._wanted.wait()
            if time.monotonic() >= self._check_deadlines_at:
                await self._refuse_overdue()
            await self._commit_fresh_work()
            if backlog.suspects:
                await self._commit_apart(backlog.suspects.popleft())
            elif backlog.timed_out and time.monotonic() >= self._retry_timed_out_at:
                await self._commit_apart([backlog.timed_out.popleft()])
            self._plan_next_turn()

    def _plan_next_turn(self) -> None:
        backlog = self._backlog
        if backlog.has_fresh_work or backlog.suspects:
            self._wanted.set()
            return
        retry_at = min(
            backlog.next_retry_at_s, self._retry_timed_out_at if backlog.timed_out else inf
        )
        if retry_at < inf:
            if self._retry_timer is not None:
                self._retry_timer.cancel()
            delay_s = max(retry_at - time.monotonic(), 0.001)
            self._retry_timer = asyncio.get_running_loop().call_later(delay_s, self._wanted.set)

    async def _commit_fresh_work(self) -> None:
        # Whatever may fail comes first, so that a restarted loop finds all work still waiting.
        audited = self._consumers.held_tries() if self._audit else {}
        batch = self._backlog.take_group()
        self._wanted.clear()
        wakeups, self._wakeups, self._audit = self._wakeups, Wakeups(), False
        timeout_ms = _SHORT_LOCK_TIMEOUT_MS if self._backlog.timed_out else LOCK_TIMEOUT_MS
        error = await self._commit(Group(batch, True, timeout_ms, wakeups, audited))
        if error is None:
            return
        self._wanted.set()
        is_passing = isinstance(error, LockBusy | Conflict)
        # After a fault, the audit waits for the next poll, in case the fault is its own.
        self._audit |= is_passing and bool(audited)
        if batch:
            self._split(batch)
        elif not (is_passing or audited):
            if not isinstance(error, StorageFault):
                log.error("dispatching failed", exc_info=error)
            self._set_trouble(Unavailable("the server cannot dispatch; see its log"))
            await asyncio.sleep(_RETRY_AFTER_FAILURE_S)

    async def _commit_apart(self, suspects: list[Waiting]) -> None:
        if not (batch := self._backlog.in_order(suspects)):
            return
        # A healthy server that is far from the database may need longer than the first try gave.
        timeout_ms = min(LOCK_TIMEOUT_MS, _SHORT_LOCK_TIMEOUT_MS << min(batch[0].timeouts, 8))
        error = await self._commit(Group(batch, False, timeout_ms))
        if error is None:
            return
        if len(batch) > 1:
            self._split(batch)
        elif isinstance(error, LockBusy | Conflict):
            batch[0].timeouts += 1
            self._backlog.timed_out.append(batch[0])
            self._retry_timed_out_at = time.monotonic() + timeout_ms / 1_000
        else:
            resolve(batch[0].answer, error)

    def _split(self, batch: list[Waiting]) -> None:
        middle = len(batch) // 2
        self._backlog.suspects.extendleft(filter(None, (batch[middle:], batch[:middle])))

    async def _refuse_overdue(self) -> None:
        backlog, now = self._backlog, time.monotonic()
        self._check_deadlines_at = now + _CHECK_DEADLINES_EVERY_S
        has_failures = bool(backlog.timed_out or backlog.suspects)
        overdue = backlog.take_older(now - _DEADLINE_S)
        # The lock that they could not get may be on a whole table.
        if not (overdue and has_failures and await self._check_for_outage(overdue)):
            for waiting in overdue:
                self._refuse(waiting)

    def _refuse(self, waiting: Waiting) -> None:
        if waiting.timeouts or waiting.busy_lock:
            lock = "a lock" if waiting.timeouts else f"the lock of {waiting.busy_lock}"
            cause = f"storage is unavailable: another transaction holds {lock}"
        else:
            cause = OVERLOADED
        resolve(waiting.answer, Unavailable(cause))
        if waiting.is_from_worker:
            self.availability.interrupt()

    async def _commit(self, group: Group) -> Exception | None:
        """Returns the error, if the group's work is still to be answered."""
        try:
            committed = await self._on_thread(partial(self._committer.commit, group), group.batch)
        except StorageFault as fault:
            return None if await self._check_for_outage(group.batch) else fault
        except NotYet as not_yet:
            return not_yet
        except Unavailable as trouble:
            await self._sit_out(trouble, group.batch)
            return None
        except Exception as error:
            return error
        self._publish(committed, has_dispatched=group.leasing)
        return None

    async def _on_thread(self, function: Callable[[], Answer], batch: Sequence[Waiting]) -> Answer:
        self._in_flight, self._in_flight_since = batch, time.monotonic()
        try:
            return await self._thread.call(function)
        finally:
            self._in_flight, self._in_flight_since = [], None

    async def _check_for_outage(self, batch: Sequence[Waiting] = ()) -> bool:
        """Declares an outage if a fresh, trivial transaction fails. Returns whether it did."""
        try:
            await self._on_thread(self._committer.probe, batch)
        except Unavailable as trouble:
            await self._sit_out(trouble, batch)
        except Exception as error:
            await self._sit_out(Unavailable(f"storage is unavailable: {first_line(error)}"), batch)
        else:
            return False
        return True

    async def _sit_out(self, trouble: Unavailable, batch: Sequence[Waiting]) -> None:
        self.give_up(trouble, batch)
        await asyncio.sleep(_RETRY_AFTER_FAILURE_S)
        self._wanted.set()

    def _publish(self, committed: Committed, *, has_dispatched: bool) -> None:
        # A commit that was under way when the outage was declared has not proved it over.
        is_available = committed.has_recovered or not self.availability.is_interrupted
        if has_dispatched and committed.now is not None and is_available:
            self._set_trouble(None)
        try:
            # Listeners go first, as a run's start is more urgent than the reply to its enqueue.
            for listener in self.commit_listeners:
                listener(committed)
        finally:
            self._answer(committed)
        if committed.dispatched.retry_at == EARLIEST:
            self._wanted.set()
        elif committed.now is not None:
            self._dispatch_alarm.set(committed.dispatched.retry_at, committed.now)

    def _answer(self, committed: Committed) -> None:
        postponed = []
        for waiting, answer in committed.answers.items():
            if answer is POSTPONED:
                postponed.append(waiting)
            else:
                resolve(waiting.answer, answer)
        if postponed:
            self._backlog.put_back(postponed)
        for waiting, lock in committed.refused.items():
            waiting.busy_lock = lock
            if self._backlog.has_room_to_wait:
                self._backlog.wait_for(lock, waiting)
            else:
                self._refuse(waiting)

    def _is_stuck(self) -> bool:
        since = self._in_flight_since
        return since is not None and time.monotonic() - since > _STUCK_AFTER_S

    def give_up_if_stuck(self) -> None:
        if self._is_stuck():
            self.give_up(Unavailable(NOT_ANSWERING), self._in_flight)

    def give_up(self, trouble: Unavailable, batch: Sequence[Waiting] = ()) -> None:
        """Declares an outage, and refuses all the work that waits."""
        self.availability.interrupt()
        self._set_trouble(trouble)
        for waiting in (*batch, *self._backlog.take_older(inf)):
            resolve(waiting.answer, Unavailable(str(trouble)))

    def _set_trouble(self, trouble: Unavailable | None) -> None:
        earlier, self.trouble = self.trouble, trouble
        if trouble is not None and str(trouble) != str(earlier):
            log.warning("%s", trouble)
        if type(earlier) is type(trouble):
            return
        if trouble is None:
            log.info("storage is available again")
        for listener in self.health_listeners:
            listener()

    def close(self) -> None:
        """Blocks until the transaction in flight has ended."""
        self._thread.close()
