"""`dueline runs`."""

import dataclasses
from datetime import UTC
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dueline import FailedPreconditionError
from dueline_cli import output, rates, values, words
from dueline_cli.commands import failures, run_logs, run_settings, workflows
from dueline_cli.commands.waiting import Waiting
from dueline_cli.connection import LONG_CALL_TIMEOUT_S, Server
from dueline_cli.options import (
    AsJson,
    DryRun,
    Limit,
    Reason,
    argument,
    command_group,
    is_from_environment,
    option,
)

if TYPE_CHECKING:
    from dueline.v1.service_pb2 import CancelRunsResponse, RetryRunsResponse
    from dueline.v1.status_pb2 import JobStatus, RunInfo

RunId = Annotated[str, argument("RUN_ID", "The run's id.")]
OneRunOrMany = Annotated[str | None, argument("RUN_ID", "One run; without it, all that match.")]
Selection = Annotated[
    str | None, option("selection", "Only the runs that `--dry-run --json` selected.", "TEXT")
]


@dataclasses.dataclass(frozen=True)
class Filters:
    job: Annotated[str | None, option("job", "Only runs of this job.", "NAME")] = None
    queue: Annotated[str | None, option("queue", "Only runs on this queue.", "NAME")] = None
    job_type: Annotated[str | None, option("type", "Only runs of this type.", "TYPE")] = None
    state: Annotated[
        str | None,
        option("state", "Only pending, running, succeeded, failed or cancelled.", "STATE"),
    ] = None
    tenant: Annotated[int | None, option("tenant", "Only runs of this tenant.", "N")] = None
    parent: Annotated[str | None, option("parent", "Only this run's children.", "RUN_ID")] = None
    concurrency_key: Annotated[
        str | None, option("concurrency-key", "Only runs with this key.", "KEY")
    ] = None
    tag: run_settings.WithTags = None
    start: Annotated[str | None, option("start", "Only runs added from this on.", "TIME")] = None
    end: Annotated[str | None, option("end", "Only runs added before this.", "TIME")] = None
    id_contains: Annotated[str | None, option("id-contains", "Only ids with this.", "TEXT")] = None
    error: Annotated[str | None, option("error", "Only last errors with this.", "TEXT")] = None
    finished_from: Annotated[
        str | None, option("finished-from", "Only runs that finished from this on.", "TIME")
    ] = None
    finished_before: Annotated[
        str | None, option("finished-before", "Only runs that finished before this.", "TIME")
    ] = None
    held_by: Annotated[
        str | None, option("held-by", "Only runs that this worker holds.", "WORKER")
    ] = None
    due: Annotated[
        bool | None, option("due/--not-due", "Only pending runs that are due, or are not.")
    ] = None
    retrying: Annotated[
        bool | None, option("retrying", "Only unfinished runs that have failed a try.")
    ] = None
    failure_group: Annotated[
        str | None, option("failure-group", "Only this group of `runs failures`.", "ID")
    ] = None
    awaits_signal: Annotated[
        bool | None, option("awaits-signal", "Only runs that wait for a signal.")
    ] = None
    cancel_cause: Annotated[
        str | None,
        option("cancel-cause", "Only requested, parent, dependency or expired.", "CAUSE"),
    ] = None

    def keywords(self) -> dict[str, Any]:
        """The filters that were given, under the SDK's names."""
        keywords = {
            "job_name": self.job,
            "queue": self.queue,
            "job_type": self.job_type,
            "state": self.state,
            "tenant_id": self.tenant,
            "parent_run_id": self.parent,
            "concurrency_key": self.concurrency_key,
            "tags": values.labels(self.tag, "--tag"),
            "start": values.moment("--start", self.start),
            "end": values.moment("--end", self.end),
            "id_contains": self.id_contains,
            "error_contains": self.error,
            "finished_from": values.moment("--finished-from", self.finished_from),
            "finished_before": values.moment("--finished-before", self.finished_before),
            "worker_id": self.held_by,
            "due": self.due,
            "retrying": self.retrying,
            "failure_group": self.failure_group,
            "awaits_signal": self.awaits_signal,
            "cancel_cause": self.cancel_cause,
        }
        return {name: value for name, value in keywords.items() if value is not None}

    def check_choice(
        self, context: typer.Context, run_id: str | None, selection: str | None
    ) -> None:
        """Many runs are changed only if the command line itself asks for that."""
        given = {name: value for name, value in vars(self).items() if value not in (None, [])}
        if any(isinstance(value, str) and not value.strip() for value in given.values()):
            # Most likely an unset shell variable, and to the server it would mean "any".
            context.fail("a filter is empty")
        typed = [name for name in given if not is_from_environment(context, name)]
        if run_id is not None and (typed or selection is not None):
            context.fail("give a run's id or filters, not both")
        if run_id is None and not typed:
            context.fail("give a run's id, or on the command line a filter such as --queue")


def _state(run: "JobStatus") -> str:
    return "cancelling" if run.cancel_requested else words.enum(run, "state")


def _took(ended: "RunInfo") -> str:
    took = ended.end.ToDatetime(UTC) - ended.start.ToDatetime(UTC)
    return words.age(max(int(took.total_seconds() * 1_000), 1))


_COLUMNS: "output.Columns[JobStatus]" = {
    "ID": lambda run: run.id,
    "TYPE": lambda run: run.job_type,
    "QUEUE": lambda run: run.queue,
    "STATE": _state,
    "TRIES": lambda run: len(run.run_info),
    "ADDED": lambda run: words.time(run, "added_at"),
    "JOB": lambda run: run.job_name,
}
_TRY_COLUMNS: "output.Columns[RunInfo]" = {
    "STARTED": lambda ended: words.time(ended, "start"),
    "TOOK": _took,
    "OUTCOME": lambda ended: words.enum(ended, "outcome"),
    "WORKER": lambda ended: ended.worker_id,
    "INFO": lambda ended: (words.excerpt if ended.success else words.cause)(ended.info),
}


def list_runs(
    server: Server,
    filters: Filters,
    root: Annotated[str | None, option("root", "Only runs below this one.", "RUN_ID")] = None,
    after: Annotated[
        str | None, option("after", "Only runs that come after this one.", "RUN_ID")
    ] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    page_size = min(limit + 1, 1_000) if limit else 1_000
    with server.connect() as client:
        found = client.list_runs(
            root_run_id=root,
            after_run_id=after,
            omit_payload=not as_json,
            page_size=page_size,
            **filters.keywords(),
        )
        output.say_list(found, _COLUMNS, "runs", as_json=as_json, limit=limit)


def count_runs(server: Server, filters: Filters, as_json: AsJson = False) -> None:
    """Count the runs that match."""
    with server.connect(LONG_CALL_TIMEOUT_S) as client, output.progress("Counting"):
        count = client.count_runs(**filters.keywords())
    if as_json:
        return output.say_json({"count": count})
    output.say(f"Found {words.count(count, 'run')}.")


def get(server: Server, waiting: Waiting, run_id: RunId, as_json: AsJson = False) -> None:
    """Show one run and its tries."""
    with server.connect() as client:
        run = client.get_run(run_id)
        if waiting.is_asked:
            return waiting.follow(client, run.id, as_json)
    if as_json:
        return output.say_json(run)
    binary = run.binary_payload and f"{words.count(len(run.binary_payload), 'byte')}, binary"
    output.say_fields(
        {
            "Id": run.id,
            "State": _state(run),
            "Progress": words.progress(run.progress) if run.HasField("progress") else "",
            "Type": run.job_type,
            "Queue": run.queue,
            "Job": run.job_name,
            "Tick": words.time(run, "scheduled_for"),
            "Data": binary or words.excerpt(run.payload),
            "Actor": "" if run.actor_json == "null" else words.excerpt(run.actor_json),
            "Tenant": words.optional(run, "tenant_id"),
            "Priority": run.priority,
            "Weight": run.weight,
            "Retries": run.max_retries,
            "Timeout": words.span(run.timeout_ms),
            "Unique key": run.unique_key,
            "Debounce key": run.debounce_key,
            "Concurrency key": run.concurrency_key + " (ordered)" * run.ordered,
            "Rate limits": " ".join(map(rates.written, run.rate_limits)),
            "Tags": words.labels(run.tags),
            "Parent": run.parent_run_id,
            "Dependencies": run.dependency_count or "",
            "Steps": run.step_count or "",
            "Awaits signal": run.awaited_signal,
            "Repeat of": run.repeat_of,
            "Cancel cause": words.enum(run, "cancel_cause") if run.cancel_cause else "",
            "Added": words.time(run, "added_at"),
            "Due": words.time(run, "run_at"),
            "Start by": words.time(run, "start_deadline_at"),
            "Started": words.time(run, "started_at"),
            "Worker": run.worker_id,
            "Finished": words.time(run, "finished_at"),
        }
    )
    if run.run_info:
        output.say_block("\n".join(["", *output.table(run.run_info, _TRY_COLUMNS)]))


def update(
    context: typer.Context,
    server: Server,
    run_id: RunId,
    at: Annotated[str | None, option("at", "When it is due.", "TIME")] = None,
    priority: run_settings.Priority = None,
    weight: run_settings.Weight = None,
    data: Annotated[str | None, option("data", "New data; - reads standard input.", "TEXT")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Change a pending run."""
    if all(value is None for value in (at, priority, weight, data)):
        context.fail("give --at, --priority, --weight or --data")
    with server.connect() as client:
        run = client.update_run(
            run_id,
            run_at=values.moment("--at", at),
            priority=priority,
            weight=weight,
            data=values.data("--data", data),
            reason=reason,
        )
    if as_json:
        return output.say_json(run)
    output.say(f"{run.id}: updated; due at {words.time(run, 'run_at')}")


def cancel(
    context: typer.Context,
    server: Server,
    filters: Filters,
    run_id: OneRunOrMany = None,
    force: Annotated[
        bool, option("force", "End one run at once and free its key, even if its handler goes on.")
    ] = False,
    max_others: Annotated[
        int | None, option("max-others", "Refuse if more runs would go with this one.", "N")
    ] = None,
    selection: Selection = None,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Cancel a run and those below it, or every unfinished run that matches."""
    filters.check_choice(context, run_id, selection)
    if max_others is not None and run_id is None:
        context.fail("--max-others takes the id of one run; with filters, give --selection")
    if force and run_id is None:
        context.fail("--force takes the id of one run, not filters")
    with server.connect(LONG_CALL_TIMEOUT_S) as client, output.progress("Cancelling"):
        if run_id is None:
            reply = client.cancel_matching(
                dry_run=dry_run, selection=selection, reason=reason, **filters.keywords()
            )
        elif dry_run:
            preview = client.preview_cancel(run_id)
            run = preview.status
            if preview.other_runs:
                others = words.count(preview.other_runs, "other run")
                output.note(
                    f"{'at least ' * preview.other_runs_is_partial}{others} would go with it"
                )
        else:
            run = client.cancel_run(run_id, force=force, max_other_runs=max_others, reason=reason)
    if run_id is None:
        _say_cancelled(reply, dry_run, as_json)
    else:
        _say_state(run, dry_run, as_json)


def retry(
    context: typer.Context,
    server: Server,
    filters: Filters,
    run_id: OneRunOrMany = None,
    selection: Selection = None,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Make a failed or cancelled run pending again, or every failed one that matches."""
    filters.check_choice(context, run_id, selection)
    with server.connect(LONG_CALL_TIMEOUT_S) as client, output.progress("Retrying"):
        if run_id is None:
            reply = client.retry_matching(
                dry_run=dry_run, selection=selection, reason=reason, **filters.keywords()
            )
        else:
            run = client.get_run(run_id) if dry_run else client.retry_run(run_id, reason=reason)
    if run_id is None:
        return _say_retried(reply, dry_run, as_json)
    if dry_run and _state(run) not in ("failed", "cancelled"):
        cause = f"run {run.id} is {_state(run)}; only a failed or cancelled run can be retried"
        raise FailedPreconditionError(cause)
    _say_state(run, dry_run, as_json)


def _say_cancelled(reply: "CancelRunsResponse", dry_run: bool, as_json: bool) -> None:
    if as_json:
        return _say_fields_set(reply)
    done = "Would cancel" if dry_run else "Asked to cancel" if reply.still_running else "Cancelled"
    runs = words.count(reply.count, "run")
    if reply.other_runs:
        others = words.count(reply.other_runs, "other run")
        runs += f", and {'at least ' * reply.other_runs_is_partial}{others} below or after them"
    running = f" Still running, and so free to succeed: {reply.still_running:,}."
    output.say(f"{done} {runs}.{running if reply.still_running else ''}")


def _say_retried(reply: "RetryRunsResponse", dry_run: bool, as_json: bool) -> None:
    if as_json:
        return _say_fields_set(reply)
    output.say(f"{'Would retry' if dry_run else 'Retried'} {words.count(reply.count, 'run')}.")
    if reply.cancelled_again:
        runs = words.count(reply.cancelled_again, "run")
        output.say(f"Cancelled again at once, as an earlier run has still not succeeded: {runs}.")
    if reply.refused:
        output.say(f"Refused: {words.count(reply.refused, 'run')}. Retry one by its id to see why.")


def _say_fields_set(reply: "CancelRunsResponse | RetryRunsResponse") -> None:
    """Keeps the counts as numbers, which protobuf's own JSON would make strings."""
    output.say_json({"count": 0} | {field.name: value for field, value in reply.ListFields()})


def _say_state(run: "JobStatus", dry_run: bool, as_json: bool) -> None:
    if as_json:
        return output.say_json(run)
    output.say(f"{run.id}: {_state(run)}{' (dry run: nothing was changed)' if dry_run else ''}")


group = command_group(
    "runs",
    "Inspect, change, cancel and retry runs.",
    list=list_runs,
    count=count_runs,
    failures=failures.list_failures,
    get=get,
    logs=run_logs.logs,
    update=update,
    cancel=cancel,
    retry=retry,
    repeat=workflows.repeat,
    signal=workflows.signal,
    steps=workflows.steps,
    dependencies=workflows.dependencies,
    tree=workflows.tree,
)
