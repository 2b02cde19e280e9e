"""The buttons. Each makes one RPC, does no more if it is posted twice, and says what it did."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from starlette.datastructures import QueryParams
from starlette.responses import Response

from dueline.v1 import status_pb2
from dueline.v1.status_pb2 import JobStatus
from dueline_server.domain.errors import FailedPrecondition
from dueline_server.domain.ids import digest
from dueline_server.domain.times import from_timestamp, to_timestamp
from dueline_server.web import forms, notices, run_query, wording
from dueline_server.web.visit import Visit


class Outcome(NamedTuple):
    notice: str
    # Empty: back to the page that had the button.
    path: str = ""


class Action(NamedTuple):
    label: str
    # The RPC whose role the button needs.
    method: str
    # The field of the form that says what to act on.
    subject: str
    act: Callable[[Visit, str, QueryParams], Awaitable[Outcome]]


async def perform(action: Action, visit: Visit) -> Response:
    visit.check_role_for(action.method)
    form = await forms.fields_of(visit.request)
    notice, path = await action.act(visit, form.get(action.subject, ""), form)
    response = forms.go_to(path or form.get("back", ""))
    return notices.leave(response, notice) if notice else response


async def _pause_job(visit: Visit, name: str, form: QueryParams) -> Outcome:
    await visit.call("PauseJob", job_name=name)
    return Outcome(f"Paused job `{name}`. Its ticks are skipped; runs already made go on.")


async def _resume_job(visit: Visit, name: str, form: QueryParams) -> Outcome:
    job = (await visit.call("ResumeJob", job_name=name)).job
    tick = job.HasField("next_run_at") and wording.in_zone(job.next_run_at, job.timezone)
    return Outcome(f"Resumed job `{name}`." + (f" Its next tick is at {tick}." if tick else ""))


async def _run_job(visit: Visit, name: str, form: QueryParams) -> Outcome:
    run = (await visit.call("RunNow", job_name=name, run_id=form.get("run_id", ""))).status
    return Outcome(f"Added {_named(run)}.", f"/runs/{run.id}")


async def _pause_queue(visit: Visit, name: str, form: QueryParams) -> Outcome:
    await visit.call("UpdateQueue", name=name, paused=True)
    return Outcome(f"Paused queue `{name}`. No run starts from it; those running go on.")


async def _resume_queue(visit: Visit, name: str, form: QueryParams) -> Outcome:
    await visit.call("UpdateQueue", name=name, paused=False)
    return Outcome(f"Resumed queue `{name}`.")


async def _cancel_run(visit: Visit, run_id: str, form: QueryParams) -> Outcome:
    preview = await visit.call("CancelRun", run_id=run_id, dry_run=True)
    if preview.other_runs and "ask" in form:
        return Outcome(
            "", forms.url("/confirm/cancel-family", run_id=run_id, back=form.get("back", ""))
        )
    run = (await visit.call("CancelRun", run_id=run_id)).status
    if run.state == status_pb2.JOB_STATE_CANCELLED:
        done = f"Cancelled {_named(run)}."
    elif run.state == status_pb2.JOB_STATE_RUNNING:
        done = f"Asked the worker to stop {_named(run)}."
    else:
        done = f"Too late to cancel {_named(run)}: it has {wording.state(run.state)}."
    others = f" Cancelled {wording.other_runs(preview)} that went with it."
    return Outcome(done + others if preview.other_runs else done)


async def _cancel_all(visit: Visit, query: str, form: QueryParams) -> Outcome:
    return await _in_bulk(visit, "CancelRuns", query, form, "Cancelled", "had finished")


async def _retry_all(visit: Visit, query: str, form: QueryParams) -> Outcome:
    why_not = "had been retried already, or cannot be; the Retry button of each says why"
    return await _in_bulk(visit, "RetryRuns", query, form, "Retried", why_not)


async def _in_bulk(
    visit: Visit, method: str, query: str, form: QueryParams, done: str, why_not: str
) -> Outcome:
    filters = run_query.filters_in(QueryParams(query))
    run_query.check_fit_for_bulk(filters)
    fields = run_query.request_fields(filters, await visit.now())
    count = (await visit.call(method, **fields)).count
    rest = f" The others {why_not}." if form.get("counted", str(count)) != str(count) else ""
    return Outcome(f"{done} {wording.counted(count, 'run')}.{rest}")


async def _retry_run(visit: Visit, run_id: str, form: QueryParams) -> Outcome:
    """The form names the ending that its page showed, and no later one is retried."""
    if "ending" not in form:
        run = (await visit.call("RetryRun", run_id=run_id)).status
        return Outcome(f"Retried {_named(run)}.")
    run = (await visit.call("GetRun", run_id=run_id)).status
    if ending_of(run) == form["ending"]:
        try:
            await visit.call("RetryRun", run_id=run_id)
            return Outcome(f"Retried {_named(run)}.")
        except FailedPrecondition:
            run = (await visit.call("GetRun", run_id=run_id)).status
            if ending_of(run) == form["ending"]:
                raise
    return Outcome(f"Already retried {_named(run)}. Its state is now {wording.state(run.state)}.")


def ending_of(run: JobStatus) -> str:
    """Differs each time that a run finishes."""
    return f"{from_timestamp(run.finished_at)}-{len(run.run_info)}"


async def _make_due(visit: Visit, run_id: str, form: QueryParams) -> Outcome:
    run, now = (await visit.call("GetRun", run_id=run_id)).status, await visit.now()
    if from_timestamp(run.run_at) > now:
        # It may have started since it was read.
        with suppress(FailedPrecondition):
            await visit.call("UpdateRun", run_id=run_id, run_at=to_timestamp(now))
            return Outcome(f"Made {_named(run)} due now.")
    return Outcome(f"Changed nothing: {_named(run)} no longer waits for its time.")


async def _signal_run(visit: Visit, run_id: str, form: QueryParams) -> Outcome:
    """The signal's id names the wait that the page showed, so each wait is answered once."""
    name, data = form.get("name", ""), form.get("data_json", "").strip()
    signal_id = f"dashboard/{digest(name, form.get('number', '')).hex()}"
    run = (await visit.call("GetRun", run_id=run_id)).status
    if run.HasField("finished_at"):
        return Outcome(f"Changed nothing: {_named(run)} has finished.")
    sent = await visit.call(
        "SignalRun", run_id=run_id, name=name, data_json=data, signal_id=signal_id
    )
    if sent.duplicate:
        return Outcome(f"Changed nothing: the signal `{name}` had been sent to {_named(run)}.")
    return Outcome(f"Sent the signal `{name}` to {_named(run)}.")


def _named(run: JobStatus) -> str:
    return f"run `{wording.short_id(run.id)}` of `{run.job_name or run.job_type}`"


ACTIONS = {
    "/jobs/pause": Action("Pause", "PauseJob", "job_name", _pause_job),
    "/jobs/resume": Action("Resume", "ResumeJob", "job_name", _resume_job),
    "/jobs/run": Action("Run now", "RunNow", "job_name", _run_job),
    "/runs/cancel": Action("Cancel", "CancelRun", "run_id", _cancel_run),
    "/runs/retry": Action("Retry", "RetryRun", "run_id", _retry_run),
    "/runs/cancel-all": Action("Cancel", "CancelRuns", "filters", _cancel_all),
    "/runs/retry-all": Action("Retry", "RetryRuns", "filters", _retry_all),
    "/runs/make-due": Action("Make due now", "UpdateRun", "run_id", _make_due),
    "/runs/signal": Action("Send", "SignalRun", "run_id", _signal_run),
    "/queues/pause": Action("Pause", "UpdateQueue", "name", _pause_queue),
    "/queues/resume": Action("Resume", "UpdateQueue", "name", _resume_queue),
}
