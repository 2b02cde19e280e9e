"""Everything that a handler's `ctx` asks of the server.

A server call is an async function of `(client, attempt, *args)`, which `ctx` passes to
`link.call`. It always runs in the process that holds the stream: directly for a handler on a
thread or in a task, and by way of a message for one in a child process. So to add a call, write
such a function at the top level of a module, with arguments, a result and errors that can be
pickled. `dueline.testing` passes it a recorder for a client.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from dueline._client.new_run import NewRun
from dueline._errors import DeadlineExceededError, UnavailableError
from dueline._worker import failure_log
from dueline._worker.attempt import Attempt
from dueline._worker.results import Cancelled
from dueline.v1 import service_pb2 as pb
from dueline.v1 import status_pb2, worker_pb2
from dueline.v1.workflow_pb2 import Dependency, Step

P = ParamSpec("P")
T = TypeVar("T")


class ServerClient(Protocol):
    """What the calls below need of a client. A blocking one never suspends."""

    async def _add_child(
        self, request: pb.AddChildRequest, child: NewRun
    ) -> pb.AddChildResponse: ...
    async def _heartbeat(self, leases: list[worker_pb2.Lease]) -> list[worker_pb2.LeaseStatus]: ...
    async def _wait_for_run(
        self, run_id: str, timeout: float | None, on_slow_start: Callable[[], None]
    ) -> status_pb2.JobStatus: ...
    async def _store_step(self, request: pb.StoreStepRequest) -> Step | None: ...
    async def _start_wait(self, request: pb.StartWaitRequest) -> Step: ...
    def _list_steps(self, request: pb.ListStepsRequest) -> AsyncIterator[Step]: ...
    def _list_dependencies(
        self, request: pb.ListDependenciesRequest
    ) -> AsyncIterator[Dependency]: ...


ServerCall = Callable[Concatenate[ServerClient, Attempt, P], Awaitable[T]]


class Link(Protocol):
    """A handler's way to the server."""

    def call(
        self, function: ServerCall[P, T], attempt: Attempt, /, *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]: ...


class DirectLink:
    """The link of a handler that runs in the worker's own process."""

    def __init__(self, client: ServerClient) -> None:
        self._client = client

    def call(
        self, function: ServerCall[..., T], attempt: Attempt, /, *args: Any, **kwargs: Any
    ) -> Awaitable[T]:
        return function(self._client, attempt, *args, **kwargs)


async def save_checkpoint(client: ServerClient, attempt: Attempt, checkpoint: bytes) -> None:
    lease = worker_pb2.Lease(run_id=attempt.run.id, lease_token=attempt.token)
    lease.checkpoint = checkpoint
    # This is not sent on the stream, where its answer could not be told from a heartbeat's.
    [status] = await retry_during_outage(attempt, lambda: client._heartbeat([lease]))
    if not status.held:
        raise Cancelled("lost")


async def wait_for_run(
    client: ServerClient, attempt: Attempt, run_id: str, timeout: float | None
) -> status_pb2.JobStatus:
    warn = partial(failure_log.log_blocked_on_child, attempt.run, run_id)
    return await client._wait_for_run(run_id, timeout, warn)


async def retry_during_outage(attempt: Attempt, call: Callable[[], Awaitable[T]]) -> T:
    """A server's outage is no fault of the run, so it must not spend a retry."""
    while True:
        try:
            return await call()
        except (UnavailableError, DeadlineExceededError):
            if attempt.stop_reason:
                raise Cancelled(attempt.stop_reason) from None
