"""One try of a run, while this worker has it."""

import asyncio
import threading
from typing import Literal

from dueline.v1 import payload_pb2

StopReason = Literal["cancelled", "timed_out", "lost", "shutdown"]

_EVENT_CREATION = threading.Lock()


class Attempt:
    """Made for every run, so it holds no more than it must."""

    __slots__ = ("_stopped", "children", "run", "stop_reason", "task", "timer", "token")

    def __init__(self, run: payload_pb2.JobPayload) -> None:
        self.run = run
        self.token = run.lease_token
        self.stop_reason: StopReason | None = None
        self.task: asyncio.Task[None] | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.children = 0
        self._stopped: threading.Event | None = None

    def stop(self, reason: StopReason) -> None:
        """Tells the handler, once, so that its cleanup is not interrupted by a second telling."""
        if self.stop_reason:
            return
        self.stop_reason = reason
        if self._stopped:
            self._stopped.set()
        if self.task:
            # Queued behind the task's first step: cancelled before that, it would report nothing.
            self.task.get_loop().call_soon(self.task.cancel)

    def wait_for_stop(self, seconds: float) -> None:
        with _EVENT_CREATION:
            stopped = self._stopped = self._stopped or threading.Event()
        if not self.stop_reason:
            stopped.wait(seconds)
