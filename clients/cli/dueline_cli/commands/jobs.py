"""`dueline jobs`."""

from datetime import UTC
from typing import TYPE_CHECKING, Annotated

from dueline_cli import output, rates, values, words
from dueline_cli.commands import job_edits, job_import, job_sync
from dueline_cli.connection import LONG_CALL_TIMEOUT_S, Server
from dueline_cli.options import AsJson, JobName, Limit, Reason, command_group, option

if TYPE_CHECKING:
    from dueline.v1.job_pb2 import Job, JobRevision, Skip


def _schedule(job: "Job") -> str:
    if job.on_event:
        return f"on event {job.on_event}"
    if job.cron_expr:
        return job.cron_expr if job.timezone in ("", "UTC") else f"{job.cron_expr} ({job.timezone})"
    once_at = words.time(job, "run_once_at")
    return f"once at {once_at}" if once_at else "manual"


def _state(job: "Job") -> str:
    return "broken" if job.schedule_error else "enabled" if job.enabled else "paused"


def _health(job: "Job") -> str:
    """Empty from a server that is too old to say."""
    return words.enum(job, "health") if job.health else ""


def _alerts(job: "Job") -> str:
    if not job.HasField("alert"):
        return ""
    alert = job.alert
    quiet = f" or {words.span(alert.no_success_for_ms)} without a success"
    causes = words.count(alert.after_failures, "failure") + quiet * bool(alert.no_success_for_ms)
    return f"on the queue {alert.queue}, after {causes}" + ", and on output" * alert.on_output


COLUMNS: "output.Columns[Job]" = {
    "NAME": lambda job: job.job_name,
    "SCRIPT": lambda job: job.script_name,
    "QUEUE": lambda job: job.pool,
    "SCHEDULE": _schedule,
    "STATE": _state,
    "HEALTH": _health,
    "NEXT": lambda job: words.time(job, "next_run_at"),
    "LAST SUCCESS": lambda job: words.time(job, "last_success_at"),
}
_REVISION_COLUMNS: "output.Columns[JobRevision]" = {
    "REVISION": lambda revision: revision.revision,
    "CHANGED": lambda revision: words.time(revision, "changed_at"),
    "BY": lambda revision: revision.changed_by,
    "SCRIPT": lambda revision: revision.job.script_name,
    "QUEUE": lambda revision: revision.job.pool,
    "SCHEDULE": lambda revision: _schedule(revision.job),
    "PARAMS": lambda revision: words.excerpt(revision.job.params_json),
}
_SKIP_COLUMNS: "output.Columns[Skip]" = {
    "FIRST": lambda skip: words.time(skip, "first_at"),
    "LAST": lambda skip: words.time(skip, "last_at"),
    "TICKS": lambda skip: skip.count if skip.HasField("count") else "over 1,000",
    "REASON": lambda skip: words.enum(skip, "reason"),
}


def list_jobs(
    server: Server,
    prefix: Annotated[str | None, option("prefix", "Only names that start so.", "TEXT")] = None,
    contains: Annotated[
        str | None, option("contains", "Only names with these words, in any case.", "TEXT")
    ] = None,
    script: Annotated[str | None, option("script", "Only jobs of this script.", "NAME")] = None,
    queue: Annotated[str | None, option("queue", "Only jobs on this queue.", "NAME")] = None,
    kind: Annotated[
        str | None, option("kind", "Only cron, run-once, event or manual.", "KIND")
    ] = None,
    enabled: Annotated[
        bool | None, option("enabled/--paused", "Only enabled, or only paused, jobs.")
    ] = None,
    tenant: Annotated[int | None, option("tenant", "Only jobs of this tenant.", "N")] = None,
    app: Annotated[str | None, option("app", "Only jobs of this app.", "NAME")] = None,
    owner: Annotated[str | None, option("owner", "Only jobs of this owner.", "NAME")] = None,
    health: Annotated[
        str | None, option("health", "Only ok, failing, overdue or broken.", "HEALTH")
    ] = None,
    limit: Limit = 0,
    as_json: AsJson = False,
) -> None:
    """List jobs by name."""
    with server.connect() as client:
        found = client.list_jobs(
            name_prefix=prefix,
            name_contains=contains,
            script_name=script,
            pool=queue,
            schedule_kind=kind,
            enabled=enabled,
            tenant_id=tenant,
            external_type=app,
            owner=owner,
            health=health,
            page_size=1_000,
        )
        output.say_list(found, COLUMNS, "jobs", as_json=as_json, limit=limit)


def get(server: Server, name: JobName, as_json: AsJson = False) -> None:
    """Show one job."""
    with server.connect() as client:
        job = client.get_job(name)
        if as_json:
            return output.say_json(job)
        in_words = job.schedule_error
        if job.cron_expr and not in_words:
            preview = client.preview_schedule(
                job.cron_expr,
                timezone=job.timezone,
                anchor_at=job.anchor_at.ToDatetime(UTC) if job.HasField("anchor_at") else None,
                excluded_dates=job.excluded_dates,
            )
            in_words = preview.description
            for warning in preview.warnings:
                output.note(f"warning: {warning}")
    retries, misfires = job.retry_policy, job.misfire_policy
    output.say_fields(
        {
            "Name": job.job_name,
            "State": _state(job),
            "Health": _health(job),
            "Owner": job.owner,
            "App": job.external_type,
            "Script": job.script_name,
            "Queue": job.pool,
            "Schedule": _schedule(job),
            "In words": in_words,
            "From": words.time(job, "start_at"),
            "Until": words.time(job, "end_at"),
            "Jitter": words.span(job.jitter_ms),
            "Next": words.time(job, "next_run_at"),
            "Last success": words.time(job, "last_success_at"),
            "Params": words.excerpt(job.params_json),
            "Actor": "" if job.actor_json == "null" else words.excerpt(job.actor_json),
            "Concurrency": job.concurrency or "no limit",
            "Overlap": words.enum(job, "overlap_policy"),
            "Timeout": "none" if job.no_timeout else words.span(job.timeout_ms),
            "Start within": words.span(job.start_within_ms),
            "Retries": words.optional(retries, "max_retries"),
            "Retry delay": words.span(retries.base_delay_ms) if retries.max_retries else "",
            "Catch-up": misfires.max_catch_up,
            "Misfire window": words.span(misfires.max_misfire_window_secs * 1_000),
            "Priority": job.priority,
            "Weight": job.weight,
            "Tenant": words.optional(job, "tenant_id"),
            "Region": job.region,
            "Labels": words.labels(job.placement.labels),
            "Concurrency key": job.concurrency_key,
            "Rate limits": " ".join(map(rates.written, job.rate_limits)),
            "Tags": words.labels(job.tags),
            "Alerts": _alerts(job),
            "Revision": job.current_revision,
            "Updated": words.time(job, "updated_at"),
        }
    )


def pause(server: Server, name: JobName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Stop a job's ticks from making runs."""
    with server.connect() as client:
        job = client.pause_job(name, reason=reason)
    output.say_json(job) if as_json else output.say(f"{name}: paused")


def resume(server: Server, name: JobName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Let a paused job go on from now."""
    with server.connect() as client:
        job = client.resume_job(name, reason=reason)
    output.say_json(job) if as_json else output.say(
        f"{name}: resumed; {job_edits.next_in_words(job)}"
    )


def delete(server: Server, name: JobName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Delete a job and cancel its pending runs. Its history stays."""
    with server.connect(LONG_CALL_TIMEOUT_S) as client, output.progress(f"Deleting {name}"):
        job = client.delete_job(name, reason=reason)
    output.say_json(job) if as_json else output.say(f"{name}: deleted")


def revisions(server: Server, name: JobName, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List the definitions that a job has had, newest first."""
    with server.connect() as client:
        found = client.list_revisions(name)
        output.say_list(found, _REVISION_COLUMNS, "revisions", as_json=as_json, limit=limit)


def skips(server: Server, name: JobName, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List the ticks of a job that made no run, newest first."""
    with server.connect() as client:
        found = client.list_skips(name)
        output.say_list(found, _SKIP_COLUMNS, "skips", as_json=as_json, limit=limit)


def backfill(
    server: Server,
    name: JobName,
    start: Annotated[str, option("start", "The first instant; included.", "TIME")],
    end: Annotated[str, option("end", "The last instant; excluded.", "TIME")] = "now",
    force: Annotated[
        bool, option("force", "Allow a start older than retention, which may repeat runs.")
    ] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Make a run for each past tick that has none."""
    window = values.moment("--start", start), values.moment("--end", end)
    with server.connect(LONG_CALL_TIMEOUT_S) as client, output.progress(f"Backfilling {name}"):
        run_ids = client.backfill(name, *window, force=force, reason=reason)
    if as_json:
        return output.say_json({"run_ids": run_ids})
    output.say(f"{name}: made {words.count(len(run_ids), 'run')}")


def claim(
    server: Server,
    coordinator: Annotated[str, option("coordinator", "A label for this caller.", "ID")] = "cli",
    limit: Annotated[int, option("limit", "Most jobs to advance.", "N")] = 100,
    partition: Annotated[
        list[int] | None, option("partition", "Only this partition, 0-63; repeatable.", "N")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fire the jobs that are due, once. For servers with --no-ticker."""
    with server.connect() as client:
        reply = client.claim_due(coordinator, limit=limit, partitions=partition or ())
    if as_json:
        return output.say_json(reply)
    for made in reply.claims:
        output.say(f"{made.job_name}: run {made.run_id} for {words.time(made, 'scheduled_for')}")
    for skip in reply.skips:
        ticks = f"{words.time(skip, 'first_at')} to {words.time(skip, 'last_at')}"
        output.say(f"{skip.job_name}: skipped {ticks} ({words.enum(skip, 'reason')})")
    if not (reply.claims or reply.skips):
        output.say("Nothing is due.")


group = command_group(
    "jobs",
    "Define, inspect and steer jobs.",
    list=list_jobs,
    get=get,
    upsert=job_edits.upsert,
    update=job_edits.update,
    sync=job_sync.sync,
    export=job_sync.export,
    schema=job_sync.schema,
    pause=pause,
    resume=resume,
    delete=delete,
    revisions=revisions,
    skips=skips,
    backfill=backfill,
    claim=claim,
    **{"import": job_import.import_jobs},
)
