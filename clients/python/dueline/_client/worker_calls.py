"""Calls about servers and workers, and the raw ones for a worker loop of your own."""

from collections.abc import AsyncIterator, Iterable
from datetime import UTC, datetime, timedelta

from dueline._client.calls import Calls
from dueline._client.styles import dual, dual_iterator
from dueline._errors import InvalidArgumentError
from dueline._fields import FIELD_ERRORS, as_timedelta, build
from dueline.v1 import payload_pb2, worker_pb2
from dueline.v1 import service_pb2 as pb

# The server limits the time for each stop on the way, but a long span may have very many stops.
_ADVANCE_TIMEOUT_S = 3_600.0


class WorkerCalls(Calls):
    @dual_iterator
    def list_workers(
        self, *, page_size: int | None = None
    ) -> AsyncIterator[worker_pb2.WorkerStatus]:
        """Iterates over the workers of all servers."""
        request = build(pb.ListWorkersRequest, page_size=page_size)
        return self._pages(lambda stub: stub.ListWorkers, request, lambda page: page.workers)

    @dual
    async def get_server_info(self) -> pb.GetServerInfoResponse:
        """The server's version, and the RPCs, request fields and enum values that it knows."""
        request = pb.GetServerInfoRequest()
        return await self._connection.call(lambda stub: stub.GetServerInfo, request)

    @dual
    async def advance_clock(
        self,
        by: timedelta | float,
        *,
        min_workers: int = 0,
        settle_timeout: float | None = None,
        reason: str | None = None,
    ) -> datetime:
        """Moves a test clock by a timedelta or seconds, and returns the server's time.

        The clock stops wherever something comes due, until connected workers have done it.

        Args:
            min_workers: Also waits until this many workers are connected.
            settle_timeout: Real seconds that workers may take at any one stop. Default 20.
        """
        request = build(
            pb.AdvanceClockRequest,
            by_ms=_milliseconds("by", by),
            min_workers=min_workers,
            settle_timeout_ms=_milliseconds("settle_timeout", settle_timeout or 0),
            reason=reason,
        )
        reply = await self._connection.call(
            lambda stub: stub.AdvanceClock, request, timeout=_ADVANCE_TIMEOUT_S
        )
        return reply.now.ToDatetime(UTC)

    @dual
    async def reserve_run(
        self, worker: worker_pb2.Worker | None = None, *, wait_ms: int = 0
    ) -> list[payload_pb2.JobPayload]:
        """Takes due runs, each under a lease. By default, one of any type from "default"."""
        request = build(pb.ReserveRunRequest, worker=worker or worker_pb2.Worker(), wait_ms=wait_ms)
        timeout = self._connection.timeout + max(wait_ms, 0) / 1000
        reply = await self._connection.call(lambda stub: stub.ReserveRun, request, timeout=timeout)
        return list(reply.runs)

    @dual
    async def report_result(
        self, results: Iterable[worker_pb2.RunResult]
    ) -> list[worker_pb2.ResultAck]:
        """Ends tries, and returns an ack for each."""
        request = build(pb.ReportResultRequest, results=list(results))
        return list((await self._connection.call(lambda stub: stub.ReportResult, request)).acks)

    @dual
    async def heartbeat(self, leases: Iterable[worker_pb2.Lease]) -> list[worker_pb2.LeaseStatus]:
        """Renews leases and stores checkpoints, and returns where each lease stands."""
        return await self._heartbeat(list(leases))

    async def _heartbeat(self, leases: list[worker_pb2.Lease]) -> list[worker_pb2.LeaseStatus]:
        request = build(pb.HeartbeatRequest, leases=leases)
        return list((await self._connection.call(lambda stub: stub.Heartbeat, request)).leases)


def _milliseconds(field: str, span: timedelta | float) -> int:
    """Rounds up, as a wait does."""
    try:
        return -(-as_timedelta(span) // timedelta(milliseconds=1))
    except FIELD_ERRORS:
        cause = f"must be a timedelta or seconds, not {span!r}"
        raise InvalidArgumentError(f"{field}: {cause}") from None
