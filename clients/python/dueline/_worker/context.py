"""The `ctx` that a handler gets."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from dueline._client.handles import AsyncRunHandle, H, RunHandle
from dueline._client.new_run import NewRun, RunOptions, as_new_run, to_message
from dueline._client.styles import Awaiting, Blocking, finish
from dueline._errors import InvalidArgumentError
from dueline._fields import as_seconds
from dueline._payload import JobPayload
from dueline._scripts import Script
from dueline._series import digest
from dueline._tracing import current_traceparent
from dueline._worker import server_calls
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.results import Cancelled, PermanentFailure
from dueline._worker.try_output import checked_progress, log_bytes
from dueline._worker.workflow import calls
from dueline._worker.workflow.awaiting import MustAwait, ctx_call
from dueline._worker.workflow.children import add_child_request
from dueline._worker.workflow.ledger import Ledger, running_step
from dueline._worker.workflow.naming import Step
from dueline._worker.workflow.steps import Steps
from dueline._worker.workflow.waits import Waits
from dueline.v1 import status_pb2

P = ParamSpec("P")
T = TypeVar("T")

_MAX_CHECKPOINT_BYTES = 1024 * 1024


class RunContext:
    """One try of one run. It reads the run's message only when asked, which keeps it cheap."""

    __slots__ = ("_attempt", "_payload")
    _payload: JobPayload

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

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
            self._note_checkpoint(self._attempt.run.checkpoint)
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
        checkpoint = self._attempt.run.checkpoint
        if not self._attempt.epoch:
            self._note_checkpoint(checkpoint)
        return checkpoint

    def _note_checkpoint(self, checkpoint: bytes) -> None:
        """A handler that knows its checkpoint may skip the children that it added before it."""
        self._attempt.epoch = digest(checkpoint) if checkpoint else ""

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

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tells observers how far the run has got. It never blocks, however often it is called.

        The latest is sent at most once a second, and the last is stored with the result.
        """
        self._attempt.write_output(b"", checked_progress(done, total, message))

    def log(self, text: str | bytes) -> None:
        """Adds a line to this try's log, which keeps its last 64 KiB. It never blocks.

        Bytes are added as they are, with no line end.
        """
        self._attempt.write_output(log_bytes(text), None)


class BaseContext(RunContext, Steps, Waits, Generic[H]):
    """What the contexts of plain and async handlers have in common."""

    __slots__ = ("_blocking_link", "_is_typed", "_link", "state")
    _handle_type: type[H]

    def __init__(
        self,
        attempt: Attempt,
        link: server_calls.Link,
        blocking_link: server_calls.Link,
        state: Any,
        is_typed: bool,
    ) -> None:
        self._attempt = attempt
        self._link = link
        self._blocking_link = blocking_link
        self._is_typed = is_typed
        self.state = state
        """What the worker's `lifespan` yielded in this process; None without one."""

    @ctx_call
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
        await self._link.call(server_calls.save_checkpoint, self._attempt, checkpoint)
        self._attempt.run.checkpoint = checkpoint
        self._note_checkpoint(checkpoint)

    @ctx_call
    async def enqueue(
        self,
        job_type: str | Script | NewRun,
        data: Any = None,
        *,
        key: str | None = None,
        **options: Unpack[RunOptions],
    ) -> H:
        """Adds a child run, with this run's actor and tenant and, by default, its queue.

        Another try does not add it again. Children are matched by type and `key`, or without a key
        by type and data. A run whose children cannot be matched fails for good, asking for keys.
        """
        attempt, ledger = self._attempt, Ledger.of(self._attempt)
        if not running_step(attempt):
            ledger.raise_unless_open()
        child = as_new_run(job_type, data, options)
        if child.options.get("parent") is not None:
            raise InvalidArgumentError("parent: a child's parent is always the run that adds it")
        message = to_message(child)
        message.traceparent = (
            message.traceparent or current_traceparent() or attempt.run.traceparent
        )
        request = add_child_request(attempt, message, None if key is None else str(key))
        await self._store_abandoned(ledger)
        reply = await self._link.call(calls.add_child, attempt, request, child)
        if reply.mismatch:
            raise ledger.end_with(PermanentFailure(reply.mismatch))
        if not reply.id:
            await self._stop_replay(ledger)
        return self._handle_type(self._wait_for_run, reply.id, reply.duplicate, child._task)

    async def _wait_for_run(self, run_id: str, timeout: float | None) -> status_pb2.JobStatus:
        return await self._link.call(server_calls.wait_for_run, self._attempt, run_id, timeout)


class Context(BaseContext[RunHandle], Blocking):
    """The first argument of a plain handler."""

    __slots__ = ()
    _handle_type = RunHandle

    def step(
        self, name: str | Step, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Calls the function and stores its value, unless an earlier try did. Returns the value.

        It comes back from JSON even the first time; in a task, as the function's return type.
        If the function raises `PermanentFailure`, or anything with no retry left, this raises
        `StepFailed` on every try. Any other exception ends the try, even if it is caught.
        """
        value: T = finish(self._step(name, function, args, kwargs))
        return value

    def sleep(self, seconds: float | timedelta) -> None:
        """As `time.sleep`, but raises `Cancelled` as soon as the handler should stop."""
        self._attempt.wait_for_stop(as_seconds(seconds))
        self.raise_if_cancelled()


class AsyncContext(BaseContext[AsyncRunHandle], Awaiting):
    """The first argument of an async handler, whose task is cancelled when it should stop."""

    __slots__ = ()
    _handle_type = AsyncRunHandle

    @overload
    def step(
        self,
        name: str | Step,
        function: Callable[P, Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self, name: str | Step, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    def step(self, name: str | Step, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As `Context.step`, for a plain or async function. A plain one runs on a thread."""
        return MustAwait(self._attempt, "step", (name,), self._step(name, function, args, kwargs))

    @ctx_call
    async def sleep(self, seconds: float | timedelta) -> None:
        """As `asyncio.sleep`, but raises `Cancelled` if the handler should have stopped already."""
        self.raise_if_cancelled()
        await asyncio.sleep(as_seconds(seconds))
