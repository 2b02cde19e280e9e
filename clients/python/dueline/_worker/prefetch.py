"""Holds the runs that were sent ahead until there is room. The server decides how many to send."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from time import monotonic

from dueline._worker.attempt import Attempt
from dueline._worker.dispatcher import CANCELLED, Dispatcher
from dueline._worker.results import TryResult, message_info
from dueline._worker.send_queue import SendQueue
from dueline.v1 import payload_pb2, worker_pb2
from dueline.v1.status_pb2 import OUTCOME_RELEASED

# The server adds this much to the lease and the timeout of a run that it sends ahead. So a run
# needs no heartbeat while it waits.
MAX_WAIT_S = 1.0
# The loop may be about to start a run by a reading of the clock that is a moment old.
_THREAD_MARGIN_S = 0.1

_NOT_STARTED = TryResult(OUTCOME_RELEASED, message_info("it was sent ahead, and not started"))


def not_started(run_id: str, lease_token: str) -> worker_pb2.RunResult:
    outcome, info = _NOT_STARTED.outcome, _NOT_STARTED.info
    return worker_pb2.RunResult(run_id=run_id, lease_token=lease_token, outcome=outcome, info=info)


class Prefetcher:
    """Stands between the stream and the dispatcher, unless prefetch is off."""

    def __init__(self, capacity: int, dispatcher: Dispatcher, send_queue: SendQueue) -> None:
        # Oldest first, each run with the time at which it must be handed back.
        self.waiting: deque[tuple[payload_pb2.JobPayload, float]] = deque()
        self._room = capacity
        self._dispatcher = dispatcher
        self._send_queue = send_queue
        self._loop = asyncio.get_running_loop()
        self._start_due = False
        self._overdue_timer: asyncio.TimerHandle | None = None
        self._reported_until = 0.0
        # The tokens of runs that were handed back before they had been read from the stream.
        self.unwanted: set[str] = set()
        dispatcher.on_room = self._try_ended

    def add(self, runs: Sequence[payload_pb2.JobPayload]) -> None:
        overdue_at = monotonic() + MAX_WAIT_S
        if self.unwanted and (tokens := self.unwanted & {run.lease_token for run in runs}):
            self.unwanted -= tokens
            overdue_at = 0.0
        self.waiting.extend(zip(runs, repeat(overdue_at)))
        self.start_waiting()

    def start_waiting(self) -> None:
        """Starts the runs that fit, in order, and hands back those that may wait no longer."""
        self._start_due = False
        if self._dispatcher.draining or self._dispatcher.overloaded:
            self.hand_back_all()
        now, waiting, starting = monotonic(), self.waiting, []
        while waiting:
            run, overdue_at = waiting[0]
            if now >= overdue_at:
                self._send_queue.add_result(Attempt(run), _NOT_STARTED)
            elif (weight := run.weight) <= self._room:
                self._room -= weight
                starting.append(run)
            else:
                if self._overdue_timer is None:
                    self._overdue_timer = self._loop.call_later(overdue_at - now, self._on_timer)
                break
            waiting.popleft()
        self._send_queue.note_runs_waiting(len(waiting))
        if starting:
            self._dispatcher.start(starting)

    def _on_timer(self) -> None:
        self._overdue_timer = None
        self.start_waiting()

    def _try_ended(self, attempt: Attempt) -> None:
        self._room += attempt.run.weight
        if self.waiting and not self._start_due:
            # The handlers that end in one turn of the loop are replaced together.
            self._start_due = True
            self._loop.call_soon(self.start_waiting)

    def drop_ended(self, leases: Iterable[worker_pb2.LeaseStatus]) -> None:
        """Drops the waiting runs that the server has ended, and reports those that it cancelled."""
        is_held = {
            each.lease_token: each.held for each in leases if each.cancel_requested or not each.held
        }
        for _ in range(len(self.waiting) if is_held else 0):
            run, _ = entry = self.waiting.popleft()
            if run.lease_token not in is_held:
                self.waiting.append(entry)
            elif is_held[run.lease_token]:
                self._send_queue.add_result(Attempt(run), CANCELLED)

    def overdue_results(self) -> list[worker_pb2.RunResult]:
        """Hands back, from another thread, the runs that have become overdue since its last call.

        They stay in line. The loop starts none of them, and reporting one twice does no harm.
        """
        since, self._reported_until = self._reported_until, monotonic() - _THREAD_MARGIN_S
        return [
            not_started(run.id, run.lease_token)
            for run, overdue_at in self.waiting.copy()
            if since < overdue_at <= self._reported_until
        ]

    def hand_back_all(self) -> None:
        while self.waiting:
            self._send_queue.add_result(Attempt(self.waiting.popleft()[0]), _NOT_STARTED)
        self._send_queue.note_runs_waiting(0)
