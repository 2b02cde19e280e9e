"""What `enqueue` returns."""

import math
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from dueline._client.styles import Awaiting, Blocking, dual, finish
from dueline._errors import DeadlineExceededError, DuelineError, RunFailedError
from dueline._fields import as_seconds, build, enum_word
from dueline._scripts import Result, TypedScript
from dueline._values import notes
from dueline.v1 import service_pb2, status_pb2

if TYPE_CHECKING:
    # A worker's child process uses handles, and has no need of gRPC.
    from dueline._client.connection import Connection

# Under the minute after which many proxies cut a quiet call.
_LONGEST_POLL_S = 30.0
_SLOW_START_S = 5.0

_UNFINISHED = (status_pb2.JOB_STATE_PENDING, status_pb2.JOB_STATE_RUNNING)


async def get_run(connection: "Connection", run_id: str, wait_ms: int) -> status_pb2.JobStatus:
    request = build(service_pb2.GetRunRequest, run_id=run_id, wait_ms=wait_ms)
    timeout = connection.timeout + max(wait_ms, 0) / 1000
    return (await connection.call(lambda stub: stub.GetRun, request, timeout=timeout)).status


async def wait_for_run(
    connection: "Connection",
    run_id: str,
    timeout: float | None,
    on_slow_start: Callable[[], None] | None = None,
) -> status_pb2.JobStatus:
    """Calls `on_slow_start` once if the run is still pending after a few seconds."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while True:
        longest_s = _SLOW_START_S if on_slow_start else _LONGEST_POLL_S
        poll_s = max(0.0, min(deadline - time.monotonic(), longest_s))
        status = await get_run(connection, run_id, math.ceil(poll_s * 1000))
        if status.state not in _UNFINISHED:
            return status
        if on_slow_start and poll_s == longest_s and status.state == status_pb2.JOB_STATE_PENDING:
            on_slow_start()
            on_slow_start = None
        if time.monotonic() >= deadline:
            state = enum_word(status_pb2.JobState.DESCRIPTOR, status.state)
            raise DeadlineExceededError(f"run {run_id} is still {state} after {timeout:g} s")


class Handle(Generic[Result]):
    __slots__ = ("_task", "_wait_for_run", "duplicate", "error", "id")

    def __init__(
        self,
        wait: Callable[[str, float | None], Awaitable[status_pb2.JobStatus]],
        run_id: str,
        duplicate: bool,
        task: TypedScript | None = None,
        error: DuelineError | None = None,
    ) -> None:
        self._wait_for_run = wait
        self._task = task
        self.id = run_id
        """The run's id; for a duplicate, that of the run that was already there."""
        self.duplicate = duplicate
        """Whether your `id`, `unique_key` or `debounce` matched a run, so that none was added."""
        self.error = error
        """Why the run was refused. Only `enqueue_many(independent=True)` sets it."""

    @dual
    async def wait(self, timeout: float | timedelta | None = None) -> status_pb2.JobStatus:
        """The run's status once it has succeeded, failed for good or been cancelled.

        Raises DeadlineExceededError if that takes more than `timeout` seconds.
        """
        return await self._wait(timeout)

    async def _wait(self, timeout: float | timedelta | None) -> status_pb2.JobStatus:
        if self.error:
            raise self.error
        return await self._wait_for_run(self.id, None if timeout is None else as_seconds(timeout))

    async def _result(self, timeout: float | timedelta | None) -> Result:
        status = await self._wait(timeout)
        if status.state != status_pb2.JOB_STATE_SUCCEEDED:
            raise RunFailedError(_describe_failure(status), status)
        info = status.run_info[-1].info
        try:
            result: Result = self._task._load_result(info) if self._task else json_or_text(info)
        except ValueError as error:
            raise DuelineError(f"run {self.id} returned what does not fit: {error}") from None
        return result

    def __repr__(self) -> str:
        detail = f"error={self.error!r}" if self.error else f"duplicate={self.duplicate}"
        return f"{type(self).__name__}(id={self.id!r}, {detail})"


class RunHandle(Handle[Result], Blocking):
    """An enqueued run."""

    __slots__ = ()

    def result(self, timeout: float | timedelta | None = None) -> Result:
        """Waits for the run, and returns what its handler did; for a task, as its return type.

        Raises RunFailedError if it failed for good or was cancelled, and DeadlineExceededError
        after `timeout` seconds.
        """
        return finish(self._result(timeout))


class AsyncRunHandle(Handle[Result], Awaiting):
    """An enqueued run whose `wait` and `result` are awaited."""

    __slots__ = ()

    async def result(self, timeout: float | timedelta | None = None) -> Result:
        """As `RunHandle.result`."""
        return await self._result(timeout)


H = TypeVar("H", bound=Handle)


def json_or_text(info: str) -> Any:
    """Raw handlers and programs may store any text."""
    try:
        return notes.from_text(info)[0]
    except ValueError:
        return info


def _describe_failure(status: status_pb2.JobStatus) -> str:
    if status.cancel_cause == status_pb2.CANCEL_CAUSE_EXPIRED:
        return f"run {status.id} expired before it started"
    if status.state == status_pb2.JOB_STATE_CANCELLED:
        return f"run {status.id} was cancelled"
    info = status.run_info[-1].info if status.run_info else ""
    return f"run {status.id} failed: {failure_message(info)}"


def failure_message(info: str) -> str:
    details = json_or_text(info)
    return str(details.get("message", info)) if isinstance(details, dict) else info
