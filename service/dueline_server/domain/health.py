"""How a job is doing, and the alerts that a change in that, or a run's output, raises."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from dueline.v1 import job_pb2
from dueline.v1.job_pb2 import Job
from dueline_server.domain import overdue, tries
from dueline_server.domain.access import tenant_of
from dueline_server.domain.failures import error_in
from dueline_server.domain.jobs import StoredJob
from dueline_server.domain.keys import limits_defined_by
from dueline_server.domain.overdue import ActiveRun
from dueline_server.domain.retries import Retries
from dueline_server.domain.runs import CancelCause, FinishedRun, InsertParams, Lane, Phase, Run
from dueline_server.domain.scoped_keys import alerts_slot_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import instant_in_words, span_in_words
from dueline_server.domain.try_output import Log
from dueline_server.domain.words import aside

Health: TypeAlias = job_pb2.JobHealth.ValueType
OK = job_pb2.JOB_HEALTH_OK
FAILING = job_pb2.JOB_HEALTH_FAILING
OVERDUE = job_pb2.JOB_HEALTH_OVERDUE
BROKEN = job_pb2.JOB_HEALTH_BROKEN
NAMES: dict[int, str] = {OK: "ok", FAILING: "failing", OVERDUE: "overdue", BROKEN: "broken"}

ALERT_TYPE = "alert"
# These outlast three hours of a chat service being down, and notice its return in ten minutes.
_ALERT_RETRIES = Retries(max_retries=25, base_delay_ms=5_000, max_delay_ms=600_000)
# Enough of an error to recognise it in a chat message; the alert's `error` has more.
_TEXT_ERROR_CHARACTERS = 200
_ERROR_CHARACTERS = 2_000
# A message in Discord holds 2,000 characters. The alert's `output` has more.
_TEXT_OUTPUT_CHARACTERS = 1_500
_EXPIRED = "the run did not start within its deadline"
# An error can quote anybody's input, and chat services act on <...> and on these mentions.
_MENTION = re.compile(r"@(?=all|channel|everyone|here)", re.IGNORECASE)
_ANGLE_BRACKETS = str.maketrans("<>", "\u2039\u203a")


class Ending(NamedTuple):
    """A run that bears on its job's health: it succeeded, failed for good or expired."""

    run_id: str
    # Its last try's info if it failed, and None if it succeeded.
    failure: str | None


def assessed(stored: StoredJob, job: Job, now: int, runs: Iterable[ActiveRun] = ()) -> StoredJob:
    """The job with its health as of now, and when time alone would change that."""
    overdue_at = overdue.overdue_at(stored, job, runs, now)
    if stored.schedule_error:
        health = BROKEN
    elif stored.failures >= (job.alert.after_failures or 1):
        health = FAILING
    else:
        health = OVERDUE if overdue_at is not None and overdue_at <= now else OK
    return stored._replace(health=health, overdue_at=overdue_at if health == OK else None)


def bears_on_health(run: FinishedRun) -> bool:
    return run.phase != Phase.CANCELLED or run.cancel_cause == CancelCause.EXPIRED


def after_run(stored: StoredJob, run: FinishedRun, now: int) -> StoredJob:
    if run.phase == Phase.SUCCEEDED:
        return stored._replace(failures=0, last_success_at=now)
    return stored._replace(failures=stored.failures + 1)


def ending_of(run: FinishedRun, failed: Run | None) -> Ending:
    """`failed` is the stored run, if it failed."""
    if run.phase == Phase.CANCELLED:
        return Ending(run.id, _EXPIRED)
    ended = tries.ended_tries(failed) if failed else []
    return Ending(run.id, ended[-1].info if ended else None)


def raises_alert(before: StoredJob, after: StoredJob, job: Job) -> bool:
    # A pause ends being overdue, and that is no recovery.
    is_from_pause = (before.health, after.health, after.enabled) == (OVERDUE, OK, False)
    return job.HasField("alert") and before.health != after.health and not is_from_pause


def alert_params(job: Job) -> InsertParams:
    """An alert names no job, so its own failure is no job's."""
    queue, tenant_id = job.alert.queue, tenant_of(job)
    key, spec = alerts_slot_key(job.job_name, queue, tenant_id), Spec(_ALERT_RETRIES, ordered=True)
    return InsertParams(
        Lane(queue, ALERT_TYPE, tenanted=tenant_id is not None),
        spec.encode(),
        tenant_id=tenant_id,
        slot_key=key,
        concurrency_key=key,
        limits=limits_defined_by(key, tenant_id, spec),
    )


def alert_data(stored: StoredJob, job: Job, now: int, ending: Ending | None) -> bytes:
    """`ending` is the run that changed the job's health, if one did."""
    error = stored.schedule_error
    if not error and ending and ending.failure:
        error = error_in(ending.failure).message[:_ERROR_CHARACTERS]
    text = f"Dueline job {stored.job_name!r} {_change_in_words(stored, job, now, ending, error)}."
    return json.dumps(_alert(stored, now, text, ending and ending.run_id, error)).encode()


def output_alert_data(stored: StoredJob, now: int, run_id: str, log: Log) -> bytes:
    output = log.text.decode(errors="replace")
    if dropped := log.logged_bytes - len(log.text):
        output = f"[dueline: the first {dropped:,} bytes were not kept]\n{output}"
    shown = output.strip()
    if len(shown) > _TEXT_OUTPUT_CHARACTERS:
        shown = "\u2026" + shown[-_TEXT_OUTPUT_CHARACTERS:]
    text = f"Dueline job {stored.job_name!r} printed:\n{shown}"
    return json.dumps(_alert(stored, now, text, run_id, None) | {"output": output}).encode()


def _alert(
    stored: StoredJob, now: int, text: str, run_id: str | None, error: str | None
) -> dict[str, Any]:
    return {
        "job_name": stored.job_name,
        "health": NAMES[stored.health],
        "text": _MENTION.sub("@\u200b", text.translate(_ANGLE_BRACKETS)),
        "run_id": run_id,
        "error": error,
        "at": instant_in_words(now),
    }


def _change_in_words(
    stored: StoredJob, job: Job, now: int, ending: Ending | None, error: str | None
) -> str:
    cause = aside(error or "", _TEXT_ERROR_CHARACTERS)
    if stored.health == BROKEN:
        return f"has stopped firing, as its schedule cannot be evaluated{cause}"
    if stored.health == FAILING:
        runs = "run" if stored.failures == 1 else f"{stored.failures:,} runs"
        return f"is failing: its last {runs} failed{cause}"
    if stored.health == OVERDUE and overdue.is_judged_by_runs(job):
        return "is overdue: a run is still unfinished an hour after the next tick"
    if stored.health == OVERDUE:
        quiet = span_in_words(now - overdue.quiet_since(stored))
        return f"is overdue: it has had no success for {quiet}"
    succeeded = ending and ending.failure is None
    return "has recovered: a run succeeded" if succeeded else "is healthy again"
