"""The buttons. Each makes one RPC, does no more if it is posted twice, and says what it did."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams
from starlette.responses import Response

from dueline.v1 import status_pb2
from dueline.v1.service_pb2 import CancelRunResponse, CancelRunsResponse
from dueline.v1.status_pb2 import JobStatus
from dueline_server.domain.errors import Aborted, FailedPrecondition, Invalid, Refusal, quoted
from dueline_server.domain.pauses import Target
from dueline_server.domain.steps import SIGNAL, StepKey
from dueline_server.domain.times import from_timestamp, to_timestamp
from dueline_server.domain.words import counted
from dueline_server.web import forms, notices, run_query, wording
from dueline_server.web.visit import View, Visit

MAX_FORM_BYTES = 64 * 1024
# Room for the selection of a bulk action, or for a signal's data.
_MAX_LARGE_FORM_BYTES = 4 * 1024 * 1024
# A count of this many digits fits every field of the API.
_MOST_DIGITS = 9

_COUNT_HAS_GROWN = "Nothing was cancelled, as more runs would now go with it."
_CANCELLED_AGAIN = "cancelled again at once, because an earlier run has still not succeeded."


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
    act: Callable[[Visit, str, QueryParams], Awaitable[Outcome | View]]
    # Most forms hold a name, and the path to go back to.
    max_form_bytes: int = MAX_FORM_BYTES


async def perform(action: Action, visit: Visit) -> Response | View:
    """Gives a page in place of a redirect if the form must be mended and posted again."""
    visit.check_role_for(action.method)
    form = await forms.fields_of(visit.request)
    visit = visit._replace(reason=form.get("reason", "").strip())
    outcome = await action.act(visit, form.get(action.subject, ""), form)
    if isinstance(outcome, View):
        return outcome
    notice, path = outcome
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


def _target_in(key: str, form: QueryParams) -> Target:
    return Target(form.get("job_type", ""), run_query.tenant_in(form.get("tenant_id", "")), key)


async def _pause_key(visit: Visit, key: str, form: QueryParams) -> Outcome:
    target = _target_in(key, form)
    await visit.call("Pause", **target._asdict())
    return Outcome(f"Paused {target.in_words()}. None of its runs starts; those running go on.")


async def _end_pause(visit: Visit, key: str, form: QueryParams) -> Outcome:
    target = _target_in(key, form)
    if (await visit.call("Resume", **target._asdict())).resumed:
        return Outcome(f"Resumed {target.in_words()}.")
    return Outcome(f"The {target.in_words()} was not paused.")


async def _cancel_run(visit: Visit, run_id: str, form: QueryParams) -> Outcome:
    """Takes no more other runs with it than a question has counted, and otherwise asks one."""
    bound = {} if form.get("others") == "any" else {"max_other_runs": _number(form, "others")}
    try:
        reply = await visit.call("CancelRun", run_id=run_id, **bound)
    except Aborted:
        question = forms.url("/confirm/cancel-family", run_id=run_id, back=form.get("back", ""))
        return Outcome(_COUNT_HAS_GROWN if "others" in form else "", question)
    run, still_running = reply.status, reply.still_running
    if run.state == status_pb2.JOB_STATE_CANCELLED:
        done = f"Cancelled {_named(run)}."
    elif run.state == status_pb2.JOB_STATE_RUNNING:
        done, still_running = f"Asked the worker to stop {_named(run)}.", still_running - 1
    elif run.state == status_pb2.JOB_STATE_FAILED:
        done = f"Cancelled {_named(run)} after it had failed. No other retry brings it back."
    elif reply.other_runs:
        done = f"Left {_named(run)} as succeeded."
    else:
        done = f"Too late to cancel {_named(run)}: it has succeeded."
    return Outcome(done + _others_in_words(reply, "it") + _running_in_words(still_running))


async def _cancel_all(visit: Visit, query: str, form: QueryParams) -> Outcome:
    try:
        reply = await visit.call("CancelRuns", **await _bulk_fields(visit, query, form))
    except Aborted as refusal:
        question = forms.url("/confirm/cancel", **QueryParams(query))
        return Outcome(f"Stopped, as {_cause(refusal)}.", question)
    verb = "Asked to cancel" if reply.still_running else "Cancelled"
    return Outcome(
        f"{verb} {counted(reply.count, 'run')}."
        + _others_in_words(reply, "it" if reply.count == 1 else "them")
        + _running_in_words(reply.still_running)
        + _left_alone(_number(form, "counted") - reply.count)
    )


async def _retry_all(visit: Visit, query: str, form: QueryParams) -> Outcome:
    reply = await visit.call("RetryRuns", **await _bulk_fields(visit, query, form))
    notice = f"Retried {counted(reply.count, 'run')}."
    if again := reply.cancelled_again:
        notice += f" {counted(again, 'run was', 'runs were')} {_CANCELLED_AGAIN}"
    if reply.refused:
        refused = counted(reply.refused, "run")
        notice += f" {refused} cannot be retried; the Retry button of each says why."
    reached = reply.count + again + reply.refused
    return Outcome(notice + _left_alone(_number(form, "counted") - reached))


async def _bulk_fields(visit: Visit, query: str, form: QueryParams) -> dict[str, Any]:
    """The server refuses an empty selection, so nothing is changed that no question counted."""
    filters = run_query.filters_in(QueryParams(query))
    run_query.check_fit_for_bulk(filters)
    fields = run_query.request_fields(filters, await visit.now())
    return fields | {"selection": form.get("selection", "")}


def _others_in_words(reply: CancelRunResponse | CancelRunsResponse, pronoun: str) -> str:
    if not reply.other_runs:
        return ""
    verb = "goes" if reply.other_runs == 1 else "go"
    return f" {wording.other_runs(reply).capitalize()} {verb} with {pronoun}."


def _running_in_words(count: int) -> str:
    runs = counted(count, "run is", "runs are")
    return f" {runs} still running, and may yet succeed." if count else ""


def _left_alone(count: int) -> str:
    runs = counted(count, "run")
    return f" Left alone {runs} that had changed since the question." if count > 0 else ""


def _number(form: QueryParams, name: str) -> int:
    text = form.get(name, "0")
    if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
        raise Invalid(name, f"{quoted(text)} is not a whole number")
    return int(text)


async def _retry_run(visit: Visit, run_id: str, form: QueryParams) -> Outcome:
    """The form names the ending that its page showed, and no later one is retried."""
    if "ending" not in form:
        return _retried((await visit.call("RetryRun", run_id=run_id)).status)
    run = (await visit.call("GetRun", run_id=run_id)).status
    if ending_of(run) == form["ending"]:
        try:
            return _retried((await visit.call("RetryRun", run_id=run_id)).status)
        except FailedPrecondition:
            run = (await visit.call("GetRun", run_id=run_id)).status
            if ending_of(run) == form["ending"]:
                raise
    return Outcome(f"Already retried {_named(run)}. Its state is now {wording.state(run.state)}.")


async def _repeat_run(visit: Visit, run_id: str, form: QueryParams) -> Outcome:
    start = {name: form.get(name, "") for name in ("from_step", "from_item")}
    new_id = form.get("new_run_id", "")
    run = (await visit.call("RepeatRun", run_id=run_id, id=new_id, **start)).status
    return Outcome(
        f"Made {_named(run)}, which starts at `{start['from_step']}`.", f"/runs/{run.id}"
    )


def _retried(run: JobStatus) -> Outcome:
    if run.state == status_pb2.JOB_STATE_CANCELLED:
        return Outcome(f"Did not get {_named(run)} going: it was {_CANCELLED_AGAIN}")
    return Outcome(f"Retried {_named(run)}.")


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


async def _signal_run(visit: Visit, run_id: str, form: QueryParams) -> Outcome | View:
    """Answers only the wait that the page showed."""
    name, item, number = form.get("name", ""), form.get("item", ""), _number(form, "number") or 1
    run, typed = (await visit.call("GetRun", run_id=run_id)).status, form.get("data_json", "")
    try:
        if not typed.strip():
            raise Invalid("data_json", "is empty; type null to send the signal with no data")
        wait = {"name": name, "step_item": item, "step_number": number}
        await visit.call("SignalRun", run_id=run_id, data_json=typed.strip(), **wait)
    except (Aborted, FailedPrecondition) as refusal:
        return Outcome(f"Sent nothing: {_cause(refusal)}.")
    except Invalid as invalid:
        values = {
            "run_id": run_id,
            "wait": StepKey(SIGNAL, name, number, item),
            "typed": typed,
            "problem": wording.refusal(invalid),
            "back": forms.own_path(form.get("back", "")),
        }
        return View("resend_signal.html", values, status=400)
    return Outcome(f"Sent the signal `{name}` to {_named(run)}.")


def _cause(refusal: Refusal) -> str:
    """Its message, without the field that it starts with."""
    return str(refusal).partition(": ")[2]


def _named(run: JobStatus) -> str:
    return f"run `{wording.short_id(run.id)}` of `{run.job_name or run.job_type}`"


ACTIONS = {
    "/jobs/pause": Action("Pause", "PauseJob", "job_name", _pause_job),
    "/jobs/resume": Action("Resume", "ResumeJob", "job_name", _resume_job),
    "/jobs/run": Action("Run now", "RunNow", "job_name", _run_job),
    "/runs/cancel": Action("Cancel", "CancelRun", "run_id", _cancel_run),
    "/runs/retry": Action("Retry", "RetryRun", "run_id", _retry_run),
    "/runs/repeat": Action("Repeat from here", "RepeatRun", "run_id", _repeat_run),
    "/runs/cancel-all": Action(
        "Cancel", "CancelRuns", "filters", _cancel_all, _MAX_LARGE_FORM_BYTES
    ),
    "/runs/retry-all": Action("Retry", "RetryRuns", "filters", _retry_all, _MAX_LARGE_FORM_BYTES),
    "/runs/make-due": Action("Make due now", "UpdateRun", "run_id", _make_due),
    "/runs/signal": Action("Send", "SignalRun", "run_id", _signal_run, _MAX_LARGE_FORM_BYTES),
    "/keys/pause": Action("Pause", "Pause", "key", _pause_key),
    "/keys/resume": Action("Resume", "Resume", "key", _end_pause),
    "/queues/pause": Action("Pause", "UpdateQueue", "name", _pause_queue),
    "/queues/resume": Action("Resume", "UpdateQueue", "name", _resume_queue),
}
