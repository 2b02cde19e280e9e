"""Every RPC with its handler and the roles that may call it. One not listed here is not served."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

from google.protobuf.message import Message

from dueline.v1 import service_pb2
from dueline_server.api import audited
from dueline_server.api.auditing import Audit, auditing
from dueline_server.api.queue_patterns import refusing_queue_patterns
from dueline_server.api.rpcs import (
    apps,
    audit,
    bulk,
    clock,
    events,
    jobs,
    logs,
    pauses,
    queues,
    run_search,
    runs,
    server_info,
    workers,
    workflows,
)
from dueline_server.api.run_ids import resolving_run_ids
from dueline_server.domain.access import Principal, Role
from dueline_server.domain.audit import Effect
from dueline_server.engine.engine import Engine

SERVICE = service_pb2.DESCRIPTOR.services_by_name["SchedulerService"]


# An admin may call everything.
ADMINS: Collection[Role] = ()
READERS = (Role.VIEWER, Role.PRODUCER)
PRODUCERS = (Role.PRODUCER,)
WORKERS = (Role.WORKER,)


class Route(NamedTuple):
    handle: Callable[[Engine, Principal, Any], Awaitable[Message]]
    roles: Collection[Role]
    # It may stay open for long, so revoking its token must end it.
    waits: bool = False
    # Its callers may send faster than the writer commits, and are then made to wait.
    floods: bool = False
    # Every method that changes something has one, except enqueuing and a worker's calls.
    audit: Audit | None = None


_OWN_ROUTES = {
    "UpsertJob": Route(jobs.upsert_job, ADMINS, audit=audited.UPSERTED_JOB),
    "SyncJobs": Route(jobs.sync_jobs, ADMINS, audit=audited.SYNCED_JOBS),
    "GetJob": Route(jobs.get_job, READERS),
    "ListJobs": Route(jobs.list_jobs, READERS),
    "DeleteJob": Route(jobs.delete_job, ADMINS, audit=audited.DELETED_JOB),
    "PauseJob": Route(jobs.pause_job, ADMINS, audit=audited.job(effect=Effect.PAUSED)),
    "ResumeJob": Route(jobs.resume_job, ADMINS, audit=audited.job()),
    "ListRevisions": Route(jobs.list_revisions, READERS),
    "ClaimDue": Route(jobs.claim_due, ADMINS),
    "RunNow": Route(jobs.run_now, ADMINS, audit=audited.RUN_OF_JOB),
    "Backfill": Route(jobs.backfill, ADMINS, audit=audited.BACKFILLED),
    "ListSkips": Route(jobs.list_skips, READERS),
    "PreviewSchedule": Route(jobs.preview_schedule, READERS),
    # A worker may enqueue only children, which `domain.enqueue` sees to.
    "Enqueue": Route(runs.enqueue, (*PRODUCERS, *WORKERS), floods=True),
    "GetRun": Route(runs.get_run, READERS, waits=True),
    "GetRunLog": Route(logs.get_run_log, READERS),
    "ListRuns": Route(run_search.list_runs, READERS),
    "ListFailures": Route(run_search.list_failures, READERS),
    "UpdateRun": Route(runs.update_run, ADMINS, audit=audited.UPDATED_RUN),
    "CancelRun": Route(runs.cancel_run, PRODUCERS, audit=audited.CANCELLED_RUN),
    "RetryRun": Route(runs.retry_run, PRODUCERS, audit=audited.run(effect=Effect.RETRIED)),
    "RepeatRun": Route(runs.repeat_run, PRODUCERS, audit=audited.REPEATED_RUN),
    "CancelRuns": Route(bulk.cancel_runs, PRODUCERS, waits=True, audit=audited.CANCELLED_RUNS),
    "RetryRuns": Route(bulk.retry_runs, PRODUCERS, waits=True, audit=audited.RETRIED_RUNS),
    "Explain": Route(runs.explain, READERS),
    "SignalRun": Route(workflows.signal_run, PRODUCERS, audit=audited.run("name")),
    "PublishEvent": Route(events.publish_event, PRODUCERS, floods=True, audit=audited.PUBLISHED),
    "ListEvents": Route(events.list_events, READERS),
    # A worker may read only a run that it holds.
    "ListSteps": Route(workflows.list_steps, (*READERS, *WORKERS)),
    "ListDependencies": Route(workflows.list_dependencies, (*READERS, *WORKERS)),
    "StoreStep": Route(workflows.store_step, WORKERS),
    "StartWait": Route(workflows.start_wait, WORKERS, floods=True),
    "AddChild": Route(workflows.add_child, WORKERS, floods=True),
    "UpdateQueue": Route(queues.update_queue, ADMINS, audit=audited.UPDATED_QUEUE),
    "Pause": Route(pauses.pause, ADMINS, audit=audited.PAUSED),
    "Resume": Route(pauses.resume, ADMINS, audit=audited.RESUMED),
    "ListPauses": Route(pauses.list_pauses, READERS),
    "ListQueues": Route(queues.list_queues, READERS),
    "ReserveRun": Route(workers.reserve_run, WORKERS, waits=True),
    "ReportResult": Route(workers.report_result, WORKERS),
    "Heartbeat": Route(workers.heartbeat, WORKERS),
    "ListWorkers": Route(workers.list_workers, READERS),
    "ApplyManifest": Route(apps.apply_manifest, ADMINS, audit=audited.APPLIED_APP),
    "ListApps": Route(apps.list_apps, READERS),
    "DeleteApp": Route(apps.delete_app, ADMINS, audit=audited.DELETED_APP),
    "InvokeCapability": Route(apps.invoke_capability, PRODUCERS, audit=audited.INVOKED),
    "AdvanceClock": Route(clock.advance_clock, ADMINS, waits=True, audit=audited.MOVED_CLOCK),
    "ListAuditEntries": Route(audit.list_audit_entries, (Role.VIEWER,)),
    "GetServerInfo": Route(server_info.get_server_info, (*READERS, *WORKERS)),
}


def _with_shared_checks(name: str, route: Route) -> Route:
    request_kind = SERVICE.methods_by_name[name].input_type
    handle = resolving_run_ids(route.handle, request_kind.fields_by_name)
    if route.audit is not None:
        handle = auditing(handle, name, route.audit)
    return route._replace(handle=refusing_queue_patterns(handle, request_kind))


ROUTES = {name: _with_shared_checks(name, route) for name, route in _OWN_ROUTES.items()}
