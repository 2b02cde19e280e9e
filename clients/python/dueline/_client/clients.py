"""The two clients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from dueline._client.app_calls import AppCalls
from dueline._client.connection import (
    DEFAULT_TIMEOUT_S,
    AsyncConnection,
    BlockingConnection,
    Connection,
)
from dueline._client.endpoint import Endpoint, Tls
from dueline._client.enqueue_calls import EnqueueCalls, H
from dueline._client.handles import AsyncRunHandle, RunHandle
from dueline._client.job_calls import JobCalls
from dueline._client.merging import Merger, TaskMerger, ThreadMerger
from dueline._client.run_calls import RunCalls
from dueline._client.styles import Awaiting, Blocking, dual
from dueline._client.worker_calls import WorkerCalls

if TYPE_CHECKING:
    from dueline.v1.service_pb2_grpc import SchedulerServiceAsyncStub, SchedulerServiceStub


class BaseClient(JobCalls, EnqueueCalls[H], RunCalls, AppCalls, WorkerCalls):
    _connection_type: ClassVar[type[Connection]]
    _merger_type: ClassVar[type[Merger]]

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
        self._connection = self._connection_type(Endpoint(address, token, tls), timeout, retry)
        self._merger = self._merger_type(self._connection)

    @dual
    async def close(self) -> None:
        """Closes the connections. Calls in flight fail."""
        await self._connection.close()


class Client(BaseClient[RunHandle], Blocking):
    """A blocking client. One can be shared by many threads, but not across a fork."""

    _connection_type = BlockingConnection
    _merger_type = ThreadMerger
    _handle_type = RunHandle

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
    _merger_type = TaskMerger
    _handle_type = AsyncRunHandle

    @property
    def stub(self) -> "SchedulerServiceAsyncStub":
        """The generated stub for the address in use. It sends the token, and never retries."""
        stub: SchedulerServiceAsyncStub = self._connection.stub
        return stub

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
