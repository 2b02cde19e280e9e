"""Calls about jobs and their schedules."""

import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import date, datetime
from typing import Any

from dueline import _json
from dueline._builder import JobBuilder
from dueline._client.calls import Calls
from dueline._client.styles import dual, dual_iterator
from dueline._errors import InvalidArgumentError
from dueline._fields import build, date_texts
from dueline._job import Job
from dueline._tracing import current_traceparent
from dueline.v1 import job_pb2, status_pb2
from dueline.v1 import service_pb2 as pb

log = logging.getLogger("dueline.jobs")


def json_text(value: Any, field: str) -> str | None:
    """A string is taken to be JSON text already, and None to be absent."""
    return value if isinstance(value, str | None) else _json.encode_exactly(value, field)


def log_warnings(subject: str, warnings: Iterable[str]) -> None:
    """Few callers read a reply's warnings, and a schedule that is misread fails in silence."""
    for warning in warnings:
        log.warning("%s: %s", subject, warning)


def _message_of(job: Job | JobBuilder | job_pb2.Job, position: int) -> job_pb2.Job:
    try:
        return job.to_proto() if isinstance(job, Job | JobBuilder) else job
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"jobs[{position}].{error}") from None


class JobCalls(Calls):
    @dual
    async def upsert_job(
        self,
        job: Job | JobBuilder | job_pb2.Job,
        *,
        expected_revision: int | None = None,
        reason: str | None = None,
    ) -> pb.UpsertJobResponse:
        """Creates a job or replaces its definition. The reply has `job`, `changed`, `warnings`."""
        request = build(
            pb.UpsertJobRequest, job=job, expected_revision=expected_revision, reason=reason
        )
        reply = await self._connection.call(lambda stub: stub.UpsertJob, request)
        log_warnings(f"job {request.job.job_name!r}", reply.warnings)
        return reply

    @dual
    async def sync_jobs(
        self,
        jobs: Iterable[Job | JobBuilder | job_pb2.Job],
        *,
        owner: str,
        dry_run: bool = False,
        allow_empty: bool = False,
        reason: str | None = None,
    ) -> pb.SyncJobsResponse:
        """Makes the owner's jobs exactly these, all or nothing, and so deletes its others.

        The reply has the names that were `created`, `updated`, `retired` and `unchanged`.
        """
        request = build(
            pb.SyncJobsRequest,
            owner=owner,
            jobs=[_message_of(job, position) for position, job in enumerate(jobs)],
            dry_run=dry_run,
            allow_empty=allow_empty,
            reason=reason,
        )
        reply = await self._connection.call(lambda stub: stub.SyncJobs, request)
        log_warnings(f"owner {owner!r}", reply.warnings)
        return reply

    @dual
    async def get_job(self, job_name: str) -> job_pb2.Job:
        """Reads one job."""
        request = build(pb.GetJobRequest, job_name=job_name)
        return (await self._connection.call(lambda stub: stub.GetJob, request)).job

    @dual_iterator
    def list_jobs(
        self,
        *,
        name_prefix: str | None = None,
        name_contains: str | None = None,
        script_name: str | None = None,
        pool: str | None = None,
        schedule_kind: str | int | None = None,
        enabled: bool | None = None,
        tenant_id: int | None = None,
        external_type: str | None = None,
        owner: str | None = None,
        health: str | int | None = None,
        page_size: int | None = None,
    ) -> AsyncIterator[job_pb2.Job]:
        """Iterates over the matching jobs, by name."""
        request = build(
            pb.ListJobsRequest,
            name_prefix=name_prefix,
            name_contains=name_contains,
            script_name=script_name,
            pool=pool,
            schedule_kind=schedule_kind,
            enabled=enabled,
            tenant_id=tenant_id,
            external_type=external_type,
            owner=owner,
            health=health,
            page_size=page_size,
        )
        return self._pages(lambda stub: stub.ListJobs, request, lambda page: page.jobs)

    @dual
    async def delete_job(self, job_name: str, *, reason: str | None = None) -> job_pb2.Job:
        """Deletes a job and cancels its pending runs. Its history stays."""
        request = build(pb.DeleteJobRequest, job_name=job_name, reason=reason)
        reply = await self._connection.call(lambda stub: stub.DeleteJob, request)
        return reply.job

    @dual
    async def pause_job(self, job_name: str, *, reason: str | None = None) -> job_pb2.Job:
        """Stops a job's ticks from making runs."""
        request = build(pb.PauseJobRequest, job_name=job_name, reason=reason)
        return (await self._connection.call(lambda stub: stub.PauseJob, request)).job

    @dual
    async def resume_job(self, job_name: str, *, reason: str | None = None) -> job_pb2.Job:
        """Goes on from now."""
        request = build(pb.ResumeJobRequest, job_name=job_name, reason=reason)
        return (await self._connection.call(lambda stub: stub.ResumeJob, request)).job

    @dual_iterator
    def list_revisions(
        self, job_name: str, *, page_size: int | None = None
    ) -> AsyncIterator[job_pb2.JobRevision]:
        """Iterates over the definitions that a job has had, newest first."""
        request = build(pb.ListRevisionsRequest, job_name=job_name, page_size=page_size)
        return self._pages(lambda stub: stub.ListRevisions, request, lambda page: page.revisions)

    @dual
    async def claim_due(
        self, coordinator_id: str = "", *, limit: int | None = None, partitions: Sequence[int] = ()
    ) -> pb.ClaimDueResponse:
        """One coordinator tick. The reply has `claims` and `skips`."""
        request = build(
            pb.ClaimDueRequest, coordinator_id=coordinator_id, limit=limit, partitions=partitions
        )
        return await self._connection.call(lambda stub: stub.ClaimDue, request)

    @dual
    async def run_now(
        self,
        job_name: str,
        params: Any = None,
        *,
        traceparent: str | None = None,
        reason: str | None = None,
    ) -> status_pb2.JobStatus:
        """Makes a run of any job. `params`, a JSON value or JSON text, replaces the job's."""
        request = build(
            pb.RunNowRequest,
            job_name=job_name,
            params_json=json_text(params, "params"),
            traceparent=traceparent or current_traceparent(),
            reason=reason,
        )
        reply = await self._connection.call(lambda stub: stub.RunNow, request)
        return reply.status

    @dual
    async def backfill(
        self,
        job_name: str,
        start: datetime,
        end: datetime,
        *,
        force: bool = False,
        reason: str | None = None,
    ) -> list[str]:
        """Makes a run for each past tick in [start, end) that has none, and returns their ids."""
        request = build(
            pb.BackfillRequest, job_name=job_name, start=start, end=end, force=force, reason=reason
        )
        return list((await self._connection.call(lambda stub: stub.Backfill, request)).run_ids)

    @dual_iterator
    def list_skips(
        self, job_name: str, *, page_size: int | None = None
    ) -> AsyncIterator[job_pb2.Skip]:
        """Iterates over the ticks that made no run, newest first."""
        request = build(pb.ListSkipsRequest, job_name=job_name, page_size=page_size)
        return self._pages(lambda stub: stub.ListSkips, request, lambda page: page.skips)

    @dual
    async def preview_schedule(
        self,
        cron_expr: str,
        *,
        timezone: str | None = None,
        after: datetime | None = None,
        count: int | None = None,
        anchor_at: datetime | None = None,
        excluded_dates: Iterable[date | str] = (),
    ) -> pb.PreviewScheduleResponse:
        """Says when an expression fires. The reply has `times`, `description` and `warnings`."""
        request = build(
            pb.PreviewScheduleRequest,
            cron_expr=cron_expr,
            timezone=timezone,
            after=after,
            count=count,
            anchor_at=anchor_at,
            excluded_dates=date_texts(excluded_dates),
        )
        return await self._connection.call(lambda stub: stub.PreviewSchedule, request)
