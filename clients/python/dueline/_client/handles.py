"""What `enqueue` returns."""

import math
import time

from dueline._client.connection import Connection
from dueline._client.styles import Awaiting, Blocking, dual
from dueline._errors import DeadlineExceededError, DuelineError
from dueline._fields import build, enum_word
from dueline.v1 import service_pb2, status_pb2

# Under the minute after which many proxies cut a quiet call.
_LONGEST_POLL_S = 30.0

_UNFINISHED = (status_pb2.JOB_STATE_PENDING, status_pb2.JOB_STATE_RUNNING)


async def get_run(connection: Connection, run_id: str, wait_ms: int) -> status_pb2.JobStatus:
    request = build(service_pb2.GetRunRequest, run_id=run_id, wait_ms=wait_ms)
    timeout = connection.timeout + max(wait_ms, 0) / 1000
    return (await connection.call(lambda stub: stub.GetRun, request, timeout=timeout)).status


async def wait_for_run(
    connection: Connection, run_id: str, timeout: float | None
) -> status_pb2.JobStatus:
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while True:
        poll_s = max(0.0, min(deadline - time.monotonic(), _LONGEST_POLL_S))
        status = await get_run(connection, run_id, math.ceil(poll_s * 1000))
        if status.state not in _UNFINISHED:
            return status
        if time.monotonic() >= deadline:
            state = enum_word(status_pb2.JobState.DESCRIPTOR, status.state)
            raise DeadlineExceededError(f"run {run_id} is still {state} after {timeout:g} s")


class Handle:
    __slots__ = ("_connection", "duplicate", "error", "id")

    def __init__(
        self,
        connection: Connection | None,
        run_id: str,
        duplicate: bool,
        error: DuelineError | None = None,
    ) -> None:
        self._connection = connection
        self.id = run_id
        """The run's id; for a duplicate, that of the run that was already there."""
        self.duplicate = duplicate
        """Whether your `id` or `unique_key` matched a run, so that nothing was added."""
        self.error = error
        """Why the run was refused. Only `enqueue_many(independent=True)` sets it."""

    @dual
    async def wait(self, timeout: float | None = None) -> status_pb2.JobStatus:
        """The run's status once it has succeeded, failed for good or been cancelled.

        Raises DeadlineExceededError if that takes more than `timeout` seconds.
        """
        if self.error:
            raise self.error
        if self._connection is None:
            raise DuelineError("a run enqueued under dueline.testing is only recorded")
        return await wait_for_run(self._connection, self.id, timeout)

    def __repr__(self) -> str:
        detail = f"error={self.error!r}" if self.error else f"duplicate={self.duplicate}"
        return f"{type(self).__name__}(id={self.id!r}, {detail})"


class RunHandle(Handle, Blocking):
    """An enqueued run."""

    __slots__ = ()


class AsyncRunHandle(Handle, Awaiting):
    """An enqueued run whose `wait` is awaited."""

    __slots__ = ()
