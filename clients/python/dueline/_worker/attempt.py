"""One try of a run, while this worker has it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

from dueline._worker.try_output import Progress, TryOutput
from dueline.v1 import payload_pb2

if TYPE_CHECKING:
    from dueline._worker.step_queue import StepQueue
    from dueline._worker.workflow.ledger import Ledger

StopReason = Literal["cancelled", "timed_out", "lost", "shutdown"]

_LAZY_CREATION = threading.RLock()


class Attempt:
    """One is made for every run, so it holds no more than it must."""

    __slots__ = (
        "_cancel_holds",
        "_is_cancel_held",
        "_stopped",
        "epoch",
        "ledger",
        "on_output",
        "output",
        "run",
        "step_queue",
        "stop_reason",
        "task",
        "thread_calls",
        "thread_id",
        "timer",
        "token",
    )

    def __init__(self, run: payload_pb2.JobPayload) -> None:
        self.run = run
        self.token = run.lease_token
        self.stop_reason: StopReason | None = None
        self.task: asyncio.Task[Any] | None = None
        self.thread_id: int | None = None
        # What an async handler has passed to the loop's default executor, and is not done.
        self.thread_calls: set[Future[Any]] | None = None
        self.timer: asyncio.TimerHandle | None = None
        # A digest of the checkpoint that the handler last read or saved; see AddChild.
        self.epoch = ""
        self.ledger: Ledger | None = None
        self.output: TryOutput | None = None
        # Called in the writer's thread, once until the output is next taken.
        self.on_output: Callable[[Attempt], None] | None = None
        # Set in the process that holds the stream.
        self.step_queue: StepQueue | None = None
        self._stopped: threading.Event | None = None
        self._cancel_holds = 0
        self._is_cancel_held = False

    def stop(self, reason: StopReason) -> None:
        """Tells the handler only once, so that a second cancel cannot interrupt its cleanup."""
        with _LAZY_CREATION:
            if reason == "cancelled" and self._cancel_holds:
                self._is_cancel_held = True
                return
            if self.stop_reason:
                return
            self.stop_reason = reason
        if self._stopped:
            self._stopped.set()
        if self.task:
            # A task that is cancelled before its first step would never report a result.
            self.task.get_loop().call_soon(self.task.cancel)

    def hold_cancel(self) -> None:
        """Keeps a cancel from the handler until `release_cancel`, so that a step can finish."""
        with _LAZY_CREATION:
            self._cancel_holds += 1

    def release_cancel(self) -> None:
        with _LAZY_CREATION:
            self._cancel_holds -= 1
        if self._is_cancel_held:
            self.stop("cancelled")

    def add_thread_call(self, call: Future[Any]) -> None:
        with _LAZY_CREATION:
            if self.thread_calls is None:
                self.thread_calls = set()
        self.thread_calls.add(call)
        call.add_done_callback(self.thread_calls.discard)

    def write_output(self, log: bytes, progress: Progress | None, skipped_bytes: int = 0) -> None:
        if (output := self.output) is None:
            with _LAZY_CREATION:
                output = self.output = self.output or TryOutput()
        if output.write(log, progress, skipped_bytes) and self.on_output:
            self.on_output(self)

    def wait_for_stop(self, seconds: float) -> None:
        with _LAZY_CREATION:
            stopped = self._stopped = self._stopped or threading.Event()
        if not self.stop_reason:
            stopped.wait(seconds)


current_attempt: ContextVar[Attempt | None] = ContextVar("dueline_attempt", default=None)
"""Set in a handler's thread or task, and so in the tasks that it starts."""
