"""The RPCs on jobs and schedules."""

import asyncio

from dueline.v1 import job_pb2
from dueline.v1 import service_pb2 as pb
from dueline_server.api.convert import job_message, skip_message, status_message
from dueline_server.api.paging import Page
from dueline_server.domain import job_sync, limits, previews
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.errors import Invalid, PermissionDenied
from dueline_server.domain.ids import PARTITIONS, checked_uuid
from dueline_server.domain.times import EARLIEST, given_instant, to_timestamp
from dueline_server.engine.commands import jobs as commands
from dueline_server.engine.commands.sync import Sync
from dueline_server.engine.engine import Engine
from dueline_server.engine.maintenance.ticker import ALL_PARTITIONS, MAX_JOBS_PER_CLAIM
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.named_locks import of_job
from dueline_server.store.schedules import jobs, revisions, skips

_DEFAULT_CLAIM_LIMIT = 100


def checked_job_name(name: str) -> str:
    return limits.check_name("job_name", name, required=True)


async def upsert_job(
    engine: Engine, principal: Principal, request: pb.UpsertJobRequest
) -> pb.UpsertJobResponse:
    if not request.HasField("job"):
        raise Invalid("job", "is required")
    given = request.job
    try:
        # On a thread, since an odd expression can take long to parse.
        wanted = await asyncio.to_thread(job_sync.checked_job, given)
    except Invalid as invalid:
        # A caller who sends back a manifest's job is told to edit the manifest, which is more use
        # than hearing that its pool is refused.
        if given.pool.startswith(limits.APP_QUEUE_PREFIX) and invalid.faults[0].field == "pool":
            await engine.storage.read(commands.check_editable, principal, given.job_name)
        raise invalid.under("job") from None
    job_sync.confine(wanted.definition, principal)
    expected = None
    if request.HasField("expected_revision"):
        expected = limits.check_range("expected_revision", request.expected_revision, 0)
    stored, changed = await engine.storage.change(
        lambda tx: commands.upsert(
            tx, principal, wanted, expected, names_kind=bool(given.schedule_kind)
        ),
        size=wanted.definition.ByteSize(),
    )
    return pb.UpsertJobResponse(
        job=job_message(stored), changed=changed, warnings=wanted.timetable.warnings
    )


async def sync_jobs(
    engine: Engine, principal: Principal, request: pb.SyncJobsRequest
) -> pb.SyncJobsResponse:
    wanted = await asyncio.to_thread(job_sync.check_request, request, principal)
    sync = Sync(principal, request.owner, wanted, request.allow_empty)
    planned = await sync.run(engine.storage, dry_run=request.dry_run, size=request.ByteSize())
    return await asyncio.to_thread(job_sync.report, planned, wanted)


async def get_job(
    engine: Engine, principal: Principal, request: pb.GetJobRequest
) -> pb.GetJobResponse:
    name = checked_job_name(request.job_name)
    stored = await engine.storage.read(commands.visible_job, principal, name)
    return pb.GetJobResponse(job=job_message(stored))


async def list_jobs(
    engine: Engine, principal: Principal, request: pb.ListJobsRequest
) -> pb.ListJobsResponse:
    page = Page(request)
    if request.schedule_kind not in job_pb2.ScheduleKind.values():
        raise Invalid("schedule_kind", f"{request.schedule_kind} is not a schedule kind")
    if request.health not in job_pb2.JobHealth.values():
        raise Invalid("health", f"{request.health} is not a job's health")
    pools, tenant_id = principal.narrow(limits.check_name("pool", request.pool), tenant_of(request))
    wanted = jobs.JobFilter(
        name_prefix=limits.check_name("name_prefix", request.name_prefix),
        name_words=limits.check_name("name_contains", request.name_contains.strip()).split(),
        script_name=limits.check_name("script_name", request.script_name),
        pools=pools,
        schedule_kind=request.schedule_kind,
        enabled=request.enabled if request.HasField("enabled") else None,
        tenant_id=tenant_id,
        app=limits.check_name("external_type", request.external_type),
        owner=limits.check_name("owner", request.owner),
        health=request.health,
    )
    found, more = await engine.storage.search(jobs.page, wanted, page.after, page.size)
    items, token = page.fill(((job.job_name, job_message(job)) for job in found), more=more)
    total = len(items) if request.count_total else 0
    if request.count_total and (token or request.page_token):
        total = await engine.storage.search(jobs.count, wanted)
    return pb.ListJobsResponse(jobs=items, next_page_token=token, total_size=total)


async def delete_job(
    engine: Engine, principal: Principal, request: pb.DeleteJobRequest
) -> pb.DeleteJobResponse:
    name = checked_job_name(request.job_name)
    stored = await engine.storage.change(
        lambda tx: commands.delete(tx, principal, name), locks=of_job(name)
    )
    return pb.DeleteJobResponse(job=job_message(stored))


async def pause_job(
    engine: Engine, principal: Principal, request: pb.PauseJobRequest
) -> pb.PauseJobResponse:
    return pb.PauseJobResponse(job=await _set_enabled(engine, principal, request.job_name, False))


async def resume_job(
    engine: Engine, principal: Principal, request: pb.ResumeJobRequest
) -> pb.ResumeJobResponse:
    return pb.ResumeJobResponse(job=await _set_enabled(engine, principal, request.job_name, True))


async def _set_enabled(
    engine: Engine, principal: Principal, name: str, enabled: bool
) -> job_pb2.Job:
    checked_job_name(name)
    return job_message(
        await engine.storage.change(
            lambda tx: commands.set_enabled(tx, principal, name, enabled), locks=of_job(name)
        )
    )


def _check_history_visible(tx: Transaction, principal: Principal, name: str) -> None:
    """History outlives its job, but then nothing says whose it is."""
    if principal.is_confined or not revisions.page(tx, name, None, 1)[0]:
        commands.visible_job(tx, principal, name)


async def list_revisions(
    engine: Engine, principal: Principal, request: pb.ListRevisionsRequest
) -> pb.ListRevisionsResponse:
    name, page = checked_job_name(request.job_name), Page(request)
    before = page.before

    def read(tx: Transaction) -> tuple[list[revisions.Revision], bool]:
        _check_history_visible(tx, principal, name)
        return revisions.page(tx, name, before, page.size)

    found, more = await engine.storage.read(read)
    items, token = page.fill(((r.revision, _revision_message(r)) for r in found), more=more)
    # The job may once have belonged to another tenant or queue.
    visible = [item for item in items if principal.sees(item.job.pool, tenant_of(item.job))]
    return pb.ListRevisionsResponse(revisions=visible, next_page_token=token)


def _revision_message(stored: revisions.Revision) -> job_pb2.JobRevision:
    job = job_pb2.Job(job_id=stored.job_id, current_revision=stored.revision)
    job.MergeFromString(stored.definition)
    return job_pb2.JobRevision(
        revision=stored.revision,
        changed_at=to_timestamp(stored.changed_at),
        changed_by=stored.changed_by,
        job=job,
    )


async def list_skips(
    engine: Engine, principal: Principal, request: pb.ListSkipsRequest
) -> pb.ListSkipsResponse:
    name, page = checked_job_name(request.job_name), Page(request)
    before = page.before

    def read(tx: Transaction) -> list[tuple[int, job_pb2.Skip]]:
        _check_history_visible(tx, principal, name)
        since = EARLIEST
        if principal.is_confined:
            # Older ones are those of a deleted job, which may have been someone else's.
            since = commands.visible_job(tx, principal, name).created_at
        found = skips.newest(tx, name, before, page.size + 1, since)
        return [(seq, skip_message(name, skipped)) for seq, skipped in found]

    items, token = page.fill(await engine.storage.read(read))
    return pb.ListSkipsResponse(skips=items, next_page_token=token)


async def claim_due(
    engine: Engine, principal: Principal, request: pb.ClaimDueRequest
) -> pb.ClaimDueResponse:
    if principal.is_confined:
        raise PermissionDenied(f"{principal.label} is confined, and ClaimDue fires every job")
    coordinator_id = limits.check_name("coordinator_id", request.coordinator_id) or "anonymous"
    limit = limits.check_range("limit", request.limit, 0) or _DEFAULT_CLAIM_LIMIT
    limits.check_count("partitions", request.partitions)
    partitions = {
        limits.check_range("partitions", p, 0, PARTITIONS - 1) for p in request.partitions
    }
    engine.registry.note_coordinator()
    fired = await engine.ticker.claim_due(
        coordinator_id, min(limit, MAX_JOBS_PER_CLAIM), partitions or ALL_PARTITIONS
    )
    if fired is None:
        return pb.ClaimDueResponse()
    return pb.ClaimDueResponse(
        claims=[
            job_pb2.Claim(job_name=name, scheduled_for=to_timestamp(tick), run_id=run_id)
            for name, tick, run_id in fired.made
        ],
        skips=[skip_message(skip.job_name, skip.skipped) for skip in fired.skipped],
    )


async def run_now(
    engine: Engine, principal: Principal, request: pb.RunNowRequest
) -> pb.RunNowResponse:
    name = checked_job_name(request.job_name)
    params = limits.check_json("params_json", request.params_json) if request.params_json else None
    traceparent = limits.check_traceparent(request.traceparent)
    run_id = checked_uuid("run_id", request.run_id) if request.run_id else None
    loaded = await engine.storage.change(
        lambda tx: commands.run_now(tx, principal, name, params, traceparent, run_id),
        size=request.ByteSize(),
        locks=of_job(name),
    )
    return pb.RunNowResponse(status=status_message(loaded))


async def backfill(
    engine: Engine, principal: Principal, request: pb.BackfillRequest
) -> pb.BackfillResponse:
    name = checked_job_name(request.job_name)
    start, end = given_instant(request, "start"), given_instant(request, "end")
    if start is None or end is None:
        raise Invalid("start" if start is None else "end", "is required")
    if end < start:
        raise Invalid("end", "must not be before start")
    kept_us = None if request.force else engine.retention.of_every_run_us
    run_ids = await engine.storage.change(
        lambda tx: commands.backfill(tx, principal, name, start, end, kept_us),
        size=limits.MIB,
        locks=of_job(name),
    )
    return pb.BackfillResponse(run_ids=run_ids)


async def preview_schedule(
    engine: Engine, principal: Principal, request: pb.PreviewScheduleRequest
) -> pb.PreviewScheduleResponse:
    if (after := given_instant(request, "after")) is None:
        after = await engine.storage.read(lambda tx: tx.now)
    return await asyncio.to_thread(previews.preview, request, after)
