"""The `ctx` that a handler gets."""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar, Unpack

from dueline._builder import Script
from dueline._client.enqueue_calls import H
from dueline._client.handles import AsyncRunHandle, RunHandle
from dueline._client.new_run import NewRun, RunOptions
from dueline._client.styles import Awaiting, Blocking, dual
from dueline._errors import DeadlineExceededError, InvalidArgumentError, UnavailableError
from dueline._ids import child_id
from dueline._payload import JobPayload
from dueline._tracing import current_traceparent
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.endings import Cancelled
from dueline.v1 import payload_pb2, worker_pb2

T = TypeVar("T")
H_co = TypeVar("H_co", covariant=True)

_MAX_CHECKPOINT_BYTES = 1024 * 1024

_CHILD_COUNTING = threading.Lock()


class Server(Protocol[H_co]):
    """What a context needs of a client."""

    async def _enqueue(self, run: NewRun) -> H_co: ...
    async def _heartbeat(self, leases: list[worker_pb2.Lease]) -> list[worker_pb2.LeaseStatus]: ...


class BaseContext(Generic[H]):
    """Reads the run's message only when asked, so that what a handler ignores costs nothing."""

    __slots__ = ("_attempt", "_payload", "_server")
    _payload: JobPayload

    def __init__(self, attempt: Attempt, server: Server[H]) -> None:
        self._attempt = attempt
        self._server = server

    @property
    def run_id(self) -> str:
        """The same through all tries: use it to make the handler's effects idempotent."""
        return self._attempt.run.id

    @property
    def job_type(self) -> str:
        return self._attempt.run.job_type

    @property
    def attempts(self) -> int:
        """Failed tries so far; 0 at first."""
        return self._attempt.run.attempts

    @property
    def data(self) -> bytes:
        """The run's data as it came; text is in UTF-8."""
        run = self._attempt.run
        return run.binary_data or run.data.encode()

    @property
    def payload(self) -> JobPayload:
        """Everything that the server sent about this try."""
        if not hasattr(self, "_payload"):
            self._payload = JobPayload.from_proto(self._attempt.run)
        return self._payload

    @property
    def actor(self) -> Any:
        """Who the enqueuer said is acting, as a JSON value; None if nobody."""
        return json.loads(self._attempt.run.actor_json or "null")

    @property
    def tenant_id(self) -> int | None:
        """None is system scope; 0 is a tenant."""
        run = self._attempt.run
        return run.tenant_id if run.HasField("tenant_id") else None

    @property
    def checkpoint(self) -> bytes:
        """The last checkpoint saved, by this try or an earlier one; empty if there is none."""
        return self._attempt.run.checkpoint

    @property
    def cancelled(self) -> bool:
        """Whether the handler should stop, for any `cancel_reason`."""
        return self._attempt.stop_reason is not None

    @property
    def cancel_reason(self) -> StopReason | None:
        """None, or one of "cancelled", "timed_out", "lost" (its lease ended) and "shutdown"."""
        return self._attempt.stop_reason

    def raise_if_cancelled(self) -> None:
        """Raises `Cancelled` if the handler should stop."""
        if self._attempt.stop_reason:
            raise Cancelled(self._attempt.stop_reason)

    @dual
    async def save_checkpoint(self, checkpoint: bytes | str) -> None:
        """Stores up to 1 MiB of progress for later tries, and returns once it is on disk.

        Text is stored in UTF-8. Raises `Cancelled` if this try no longer holds the run.
        """
        if isinstance(checkpoint, str):
            checkpoint = checkpoint.encode()
        if not isinstance(checkpoint, bytes):
            kind = type(checkpoint).__name__
            raise InvalidArgumentError(f"checkpoint: must be bytes or text, not {kind}")
        if len(checkpoint) > _MAX_CHECKPOINT_BYTES:
            raise InvalidArgumentError(f"checkpoint: {len(checkpoint):,} bytes is over 1 MiB")
        run = self._attempt.run
        lease = worker_pb2.Lease(run_id=run.id, lease_token=run.lease_token, checkpoint=checkpoint)
        # A call of its own: on the stream, its answer could not be told from a heartbeat's.
        [status] = await self._outlast_outage(lambda: self._server._heartbeat([lease]))
        if not status.held:
            raise Cancelled("lost")
        run.checkpoint = checkpoint

    @dual
    async def enqueue(
        self,
        job_type: str | Script,
        data: Any = None,
        *,
        key: str | None = None,
        **options: Unpack[RunOptions],
    ) -> H:
        """Adds a child run, with this run's actor and tenant and, by default, its queue.

        The child's id derives from this run's and `key`, so another try does not add it again.
        Without a key, its place among this try's keyless children stands in: give keys if tries
        can differ in order, or resume from a checkpoint.
        """
        if options.get("parent") is not None:
            raise InvalidArgumentError("parent: a child's parent is always the run that adds it")
        run = self._attempt.run
        identity = self._next_ordinal() if key is None else str(key)
        options["id"] = options.get("id") or child_id(run.id, identity)
        options["parent"] = payload_pb2.Parent(run_id=run.id, lease_token=run.lease_token)
        if not options.get("traceparent"):
            options["traceparent"] = current_traceparent() or run.traceparent
        child = NewRun(job_type, data, **options)
        return await self._outlast_outage(lambda: self._server._enqueue(child))

    def _next_ordinal(self) -> int:
        with _CHILD_COUNTING:
            self._attempt.children += 1
            return self._attempt.children

    async def _outlast_outage(self, call: Callable[[], Awaitable[T]]) -> T:
        """A server's outage is no fault of the run, so it must not spend a retry."""
        while True:
            try:
                return await call()
            except (UnavailableError, DeadlineExceededError):
                self.raise_if_cancelled()


class Context(BaseContext[RunHandle], Blocking):
    """The first argument of a plain handler."""

    __slots__ = ()

    def sleep(self, seconds: float) -> None:
        """As `time.sleep`, but raises `Cancelled` as soon as the handler should stop."""
        self._attempt.wait_for_stop(seconds)
        self.raise_if_cancelled()


class AsyncContext(BaseContext[AsyncRunHandle], Awaiting):
    """The first argument of an async handler, whose task is cancelled when it should stop."""

    __slots__ = ()

    async def sleep(self, seconds: float) -> None:
        """As `asyncio.sleep`, but raises `Cancelled` if the handler should have stopped already."""
        self.raise_if_cancelled()
        await asyncio.sleep(seconds)
