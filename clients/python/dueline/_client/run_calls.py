"""Calls that read and steer runs and queues."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict, Unpack

from dueline._client import handles
from dueline._client.calls import Calls
from dueline._client.new_run import set_data
from dueline._client.styles import dual, dual_iterator
from dueline._errors import InvalidArgumentError
from dueline._fields import M, as_seconds, build
from dueline.v1 import queue_pb2, status_pb2
from dueline.v1 import service_pb2 as pb


class RunFilter(TypedDict, total=False):
    """The keywords that select runs. `start` and `end` bound the time when a run was added."""

    job_name: str | None
    queue: str | None
    job_type: str | None
    state: str | int | None
    tenant_id: int | None
    parent_run_id: str | None
    concurrency_key: str | None
    tags: Mapping[str, str | int] | None
    start: datetime | None
    end: datetime | None
    id_contains: str | None
    error_contains: str | None
    finished_from: datetime | None
    finished_before: datetime | None
    worker_id: str | None
    due: bool | None
    retrying: bool | None
    failure_group: str | None
    awaits_signal: bool | None
    cancel_cause: str | int | None


def _bulk_request(
    message_type: type[M],
    dry_run: bool,
    selection: str | None,
    filters: RunFilter,
    reason: str | None,
) -> M:
    """Refuses a filter that sets nothing in the request, since the call would reach more runs."""
    request = build(message_type, dry_run=dry_run, selection=selection, reason=reason, **filters)
    sent = {field.name for field, _ in request.ListFields()}
    for name, value in filters.items():
        if name not in sent:
            raise InvalidArgumentError(
                f"{name}: is {value!r}, which would match every run; give a value or leave it out"
            )
    return request


class RunCalls(Calls):
    @dual
    async def get_run(self, run_id: str, *, wait_ms: int = 0) -> status_pb2.JobStatus:
        """Reads one run, after waiting up to `wait_ms` (at most 60 s) for it to finish."""
        return await handles.get_run(self._connection, run_id, wait_ms)

    @dual
    async def wait_for_run(
        self, run_id: str, timeout: float | timedelta | None = None
    ) -> status_pb2.JobStatus:
        """The run once it has finished. Raises DeadlineExceededError after `timeout` seconds."""
        timeout_s = None if timeout is None else as_seconds(timeout)
        return await handles.wait_for_run(self._connection, run_id, timeout_s)

    @dual
    async def get_run_log(self, run_id: str, *, cursor: str = "") -> pb.GetRunLogResponse:
        """What each try has logged. With an earlier reply's `cursor`, only what has come since."""
        request = build(pb.GetRunLogRequest, run_id=run_id, cursor=cursor)
        log = await self._connection.call(lambda stub: stub.GetRunLog, request)
        while log.has_more:
            request.cursor, log.has_more = log.cursor, False
            log.MergeFrom(await self._connection.call(lambda stub: stub.GetRunLog, request))
        return log

    @dual_iterator
    def list_runs(
        self,
        *,
        root_run_id: str | None = None,
        after_run_id: str | None = None,
        omit_payload: bool = False,
        page_size: int | None = None,
        **filters: Unpack[RunFilter],
    ) -> AsyncIterator[status_pb2.JobStatus]:
        """Iterates over the matching runs, newest first.

        `root_run_id` selects all runs below a root, and `after_run_id` those that depend on a run.
        """
        request = build(
            pb.ListRunsRequest,
            root_run_id=root_run_id,
            after_run_id=after_run_id,
            omit_payload=omit_payload,
            page_size=page_size,
            **filters,
        )
        return self._pages(lambda stub: stub.ListRuns, request, lambda page: page.runs)

    @dual
    async def count_runs(self, **filters: Unpack[RunFilter]) -> int:
        """How many runs match."""
        request = build(
            pb.ListRunsRequest, count_total=True, omit_payload=True, page_size=1, **filters
        )
        return (await self._connection.call(lambda stub: stub.ListRuns, request)).total_size

    @dual
    async def list_failures(
        self,
        *,
        job_name: str | None = None,
        queue: str | None = None,
        job_type: str | None = None,
        tenant_id: int | None = None,
        tags: Mapping[str, str | int] | None = None,
        limit: int | None = None,
    ) -> pb.ListFailuresResponse:
        """Failures by job or type and cause. The reply has `groups` and `is_partial`."""
        request = build(
            pb.ListFailuresRequest,
            job_name=job_name,
            queue=queue,
            job_type=job_type,
            tenant_id=tenant_id,
            tags=tags,
            limit=limit,
        )
        return await self._connection.call(lambda stub: stub.ListFailures, request)

    @dual
    async def update_run(
        self,
        run_id: str,
        *,
        run_at: datetime | None = None,
        priority: int | None = None,
        weight: int | None = None,
        data: Any = None,
        reason: str | None = None,
    ) -> status_pb2.JobStatus:
        """Changes a pending run. What is not given stays."""
        request = build(
            pb.UpdateRunRequest,
            run_id=run_id,
            run_at=run_at,
            priority=priority,
            weight=weight,
            reason=reason,
        )
        if data is not None:
            set_data(request, data)
        return (await self._connection.call(lambda stub: stub.UpdateRun, request)).status

    @dual
    async def cancel_run(
        self,
        run_id: str,
        *,
        force: bool = False,
        max_other_runs: int | None = None,
        reason: str | None = None,
    ) -> status_pb2.JobStatus:
        """Cancels a run and all runs below it. A running one ends when its handler does.

        With `force` this run ends at once, and frees its key or its job's slot even though its
        handler may still be going. With `max_other_runs`, it is refused if more would go with it.
        """
        request = build(
            pb.CancelRunRequest,
            run_id=run_id,
            force=force,
            max_other_runs=max_other_runs,
            reason=reason,
        )
        return (await self._connection.call(lambda stub: stub.CancelRun, request)).status

    @dual
    async def preview_cancel(self, run_id: str) -> pb.CancelRunResponse:
        """Changes nothing. The reply has `status`, and the `other_runs` that would go with it."""
        request = build(pb.CancelRunRequest, run_id=run_id, dry_run=True)
        return await self._connection.call(lambda stub: stub.CancelRun, request)

    @dual
    async def retry_run(self, run_id: str, *, reason: str | None = None) -> status_pb2.JobStatus:
        """Makes a failed or cancelled run pending again, with fresh retries."""
        request = build(pb.RetryRunRequest, run_id=run_id, reason=reason)
        reply = await self._connection.call(lambda stub: stub.RetryRun, request)
        return reply.status

    @dual
    async def repeat_run(
        self,
        run_id: str,
        *,
        from_step: str | None = None,
        from_item: str | None = None,
        reason: str | None = None,
    ) -> status_pb2.JobStatus:
        """Makes a new run like a finished one, with the steps stored before `from_step`."""
        request = build(
            pb.RepeatRunRequest,
            run_id=run_id,
            from_step=from_step,
            from_item=from_item,
            reason=reason,
        )
        reply = await self._connection.call(lambda stub: stub.RepeatRun, request)
        return reply.status

    @dual
    async def cancel_runs(
        self, *, dry_run: bool = False, reason: str | None = None, **filters: Unpack[RunFilter]
    ) -> int:
        """Cancels the unfinished runs that match, and returns how many. Needs a filter."""
        request = _bulk_request(pb.CancelRunsRequest, dry_run, None, filters, reason)
        reply = await self._connection.call(lambda stub: stub.CancelRuns, request)
        return reply.count

    @dual
    async def retry_runs(
        self, *, dry_run: bool = False, reason: str | None = None, **filters: Unpack[RunFilter]
    ) -> int:
        """Retries the matching runs that failed, or are in the `state` given. Returns how many."""
        request = _bulk_request(pb.RetryRunsRequest, dry_run, None, filters, reason)
        reply = await self._connection.call(lambda stub: stub.RetryRuns, request)
        return reply.count

    @dual
    async def cancel_matching(
        self,
        *,
        dry_run: bool = False,
        selection: str | None = None,
        reason: str | None = None,
        **filters: Unpack[RunFilter],
    ) -> pb.CancelRunsResponse:
        """As `cancel_runs`, with the whole reply. A dry run's `selection` limits it to its runs."""
        request = _bulk_request(pb.CancelRunsRequest, dry_run, selection, filters, reason)
        return await self._connection.call(lambda stub: stub.CancelRuns, request)

    @dual
    async def retry_matching(
        self,
        *,
        dry_run: bool = False,
        selection: str | None = None,
        reason: str | None = None,
        **filters: Unpack[RunFilter],
    ) -> pb.RetryRunsResponse:
        """As `retry_runs`, with the whole reply. A dry run's `selection` limits it to its runs."""
        request = _bulk_request(pb.RetryRunsRequest, dry_run, selection, filters, reason)
        return await self._connection.call(lambda stub: stub.RetryRuns, request)

    @dual
    async def explain(
        self, *, run_id: str | None = None, job_name: str | None = None
    ) -> list[status_pb2.Reason]:
        """Why a run or a job is not running, and what would let it."""
        request = build(pb.ExplainRequest, run_id=run_id, job_name=job_name)
        return list((await self._connection.call(lambda stub: stub.Explain, request)).reasons)

    @dual
    async def update_queue(
        self,
        name: str,
        *,
        paused: bool | None = None,
        concurrency_limit: int | None = None,
        rate_limit: tuple[int, int] | Literal[0] | None = None,
        fair_tenants: bool | None = None,
        reason: str | None = None,
    ) -> queue_pb2.Queue:
        """Changes what is given. `rate_limit` is (runs, per_ms). A limit of 0 lifts it."""
        rate = rate_limit and build(queue_pb2.RateLimit, runs=rate_limit[0], per_ms=rate_limit[1])
        request = build(
            pb.UpdateQueueRequest,
            name=name,
            paused=paused,
            concurrency_limit=concurrency_limit,
            rate_limit=queue_pb2.RateLimit() if rate == 0 else rate,
            fair_tenants=fair_tenants,
            reason=reason,
        )
        return (await self._connection.call(lambda stub: stub.UpdateQueue, request)).queue

    @dual_iterator
    def list_queues(self, *, page_size: int | None = None) -> AsyncIterator[queue_pb2.Queue]:
        """Iterates over the queues by name, with their settings and counts."""
        request = build(pb.ListQueuesRequest, page_size=page_size)
        return self._pages(lambda stub: stub.ListQueues, request, lambda page: page.queues)
