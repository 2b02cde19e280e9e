"""The two clients."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, overload
from weakref import WeakSet

from dueline._client.app_calls import AppCalls
from dueline._client.audit_calls import AuditCalls
from dueline._client.batching import Batcher, TaskBatcher, ThreadBatcher
from dueline._client.connection import (
    DEFAULT_TIMEOUT_S,
    AsyncConnection,
    BlockingConnection,
    Connection,
)
from dueline._client.endpoint import Endpoint, Tls
from dueline._client.enqueue_calls import EnqueueCalls
from dueline._client.event_calls import EventCalls
from dueline._client.handles import AsyncRunHandle, H, RunHandle
from dueline._client.job_calls import JobCalls
from dueline._client.pause_calls import PauseCalls
from dueline._client.run_calls import RunCalls
from dueline._client.styles import Awaiting, Blocking, dual
from dueline._client.worker_calls import WorkerCalls
from dueline._client.workflow_calls import WorkflowCalls

if TYPE_CHECKING:
    from dueline._client.new_run import NewRun, RunOptions
    from dueline._payload import JobPayload
    from dueline._scripts import Result, Script
    from dueline.v1.service_pb2_grpc import SchedulerServiceAsyncStub, SchedulerServiceStub


class BaseClient(
    JobCalls,
    EnqueueCalls[H],
    RunCalls,
    PauseCalls,
    AppCalls,
    AuditCalls,
    WorkerCalls,
    WorkflowCalls,
    EventCalls,
):
    _connection_type: ClassVar[type[Connection]]
    _batcher_type: ClassVar[type[Batcher]]

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        tls: Tls | bool | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
        retry: bool = True,
    ) -> None:
        """Connects on first use.

        Args:
            address: HOST:PORT, or several (a list, or separated by commas) to fail over between.
                Default: DUELINE_ADDRESS, or 127.0.0.1:7717.
            token: For a server with --auth. Default: DUELINE_TOKEN.
            tls: True to trust the usual public roots, a `Tls`, or False for plain text.
                Default: what DUELINE_TLS and the DUELINE_TLS_* of clients say, or plain text.
            timeout: Seconds that a call may take, retries included.
            retry: With False, a call gives up once each address has been tried.
        """
        self._endpoint = Endpoint(address, token, tls)
        self._set_up(timeout, retry)
        _open_clients.add(self)

    def _set_up(self, timeout: float, retry: bool) -> None:
        self._connection = self._connection_type(self._endpoint, timeout, retry)
        self._batcher = self._batcher_type(self._connection)

    @property
    def address(self) -> str:
        """The server's HOST:PORT, or several with commas between, as a `Worker` takes it."""
        return ",".join(self._endpoint.addresses)

    @dual
    async def close(self) -> None:
        """Closes the connections. Calls in flight fail."""
        _open_clients.discard(self)
        await self._connection.close()


_open_clients: WeakSet[BaseClient[Any]] = WeakSet()
# A forked process keeps its parent's connections here, since collecting them would close them.
_inherited: list[Connection] = []


def _reconnect_after_fork() -> None:
    """A child that wrote on its parent's connection would break it for both processes."""
    for client in list(_open_clients):
        _inherited.append(client._connection)
        client._set_up(client._connection.timeout, client._connection.retry)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reconnect_after_fork)


class Client(BaseClient[RunHandle], Blocking):
    """A blocking client. One can be shared by many threads, and connects anew after a fork."""

    _connection_type = BlockingConnection
    _batcher_type = ThreadBatcher
    _handle_type = RunHandle

    if TYPE_CHECKING:
        # These carry a task's return type to its handle, which `dual` cannot express.
        @overload  # type: ignore[override, no-overload-impl]
        def enqueue(
            self, job_type: NewRun[Result], **options: Unpack[RunOptions]
        ) -> RunHandle[Result]: ...
        @overload
        def enqueue(
            self,
            job_type: str | Script | JobPayload,
            data: Any = None,
            **options: Unpack[RunOptions],
        ) -> RunHandle: ...

    @property
    def stub(self) -> "SchedulerServiceStub":
        """The generated stub for the address in use. It sends the token, and never retries."""
        stub: SchedulerServiceStub = self._connection.stub
        return stub

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncClient(BaseClient[AsyncRunHandle], Awaiting):
    """`Client` for asyncio. One can be shared by the tasks of one event loop."""

    _connection_type = AsyncConnection
    _batcher_type = TaskBatcher
    _handle_type = AsyncRunHandle

    if TYPE_CHECKING:

        @overload  # type: ignore[override, no-overload-impl]
        async def enqueue(
            self, job_type: NewRun[Result], **options: Unpack[RunOptions]
        ) -> AsyncRunHandle[Result]: ...
        @overload
        async def enqueue(
            self,
            job_type: str | Script | JobPayload,
            data: Any = None,
            **options: Unpack[RunOptions],
        ) -> AsyncRunHandle: ...

    @property
    def stub(self) -> "SchedulerServiceAsyncStub":
        """The generated stub for the address in use. It sends the token, and never retries."""
        stub: SchedulerServiceAsyncStub = self._connection.stub
        return stub

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
