"""Django's `TaskResult`, made from what is known of a run, and the signals about it."""

import json
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.tasks import TaskContext, TaskResult, TaskResultStatus, task_backends
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone

from dueline._worker.results import class_path
from dueline.django._calls import Call
from dueline.v1 import status_pb2 as pb

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_STATUSES = {
    pb.JOB_STATE_PENDING: TaskResultStatus.READY,
    pb.JOB_STATE_RUNNING: TaskResultStatus.RUNNING,
    pb.JOB_STATE_SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    pb.JOB_STATE_FAILED: TaskResultStatus.FAILED,
    pb.JOB_STATE_CANCELLED: TaskResultStatus.FAILED,
}
# Django wants an exception's class for every error, also for a try that raised none.
_CLASSES_BY_OUTCOME = {
    pb.OUTCOME_FAILED: "dueline.Failure",
    pb.OUTCOME_FAILED_PERMANENTLY: "dueline.PermanentFailure",
    pb.OUTCOME_TIMED_OUT: "builtins.TimeoutError",
    pb.OUTCOME_LOST: "dueline.Failure",
}


def time_in_id(run_id: str) -> datetime:
    """When a version 7 UUID was made, to the millisecond."""
    return _EPOCH + timedelta(milliseconds=UUID(run_id).int >> 80)


def enqueue_time(run_id: str, job_name: str, added_at: datetime) -> datetime:
    """The time that the caller's result had, which `enqueue` took from the id that it chose."""
    return added_at if job_name or UUID(run_id).version != 7 else time_in_id(run_id)


def ready(call: Call, run_id: str, backend: str, enqueued_at: datetime) -> TaskResult:
    return TaskResult(
        task=call.task,
        id=run_id,
        status=TaskResultStatus.READY,
        enqueued_at=in_django_time(enqueued_at),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=backend,
        errors=[],
        worker_ids=[],
    )


def update(result: TaskResult, **fields: Any) -> None:
    """A result is frozen for its readers; Django's own backends change it in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def arguments(result: TaskResult) -> list[Any]:
    """The positional arguments of the task's function."""
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    return [*context, *result.args]


def start(result: TaskResult, worker_ids: Sequence[str]) -> None:
    """Django counts a result's attempts by its `worker_ids`."""
    now = timezone.now()
    result.worker_ids.extend(worker_ids)
    update(result, status=TaskResultStatus.RUNNING, started_at=now, last_attempted_at=now)
    _announce(task_started, result)


def succeed(result: TaskResult, value: Any) -> None:
    update(result, _return_value=value)
    update(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())
    _announce(task_finished, result)


def fail(result: TaskResult, error: BaseException) -> None:
    """Call it while the error is being handled, since Django's receiver logs that one."""
    text = "".join(traceback.format_exception(error))
    result.errors.append(TaskError(exception_class_path=class_path(error), traceback=text))
    update(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
    _announce(task_finished, result)


def _announce(signal: Any, result: TaskResult) -> None:
    """A receiver's fault is logged, and does not change what becomes of the run."""
    signal.send_robust(type(task_backends[result.backend]), task_result=result)


def in_django_time(time: datetime) -> datetime:
    return time if settings.USE_TZ else timezone.make_naive(time)


def from_status(call: Call, run: pb.JobStatus, backend: str) -> TaskResult:
    # A try that was handed back or snoozed is no attempt.
    tries = [each for each in run.run_info if each.outcome != pb.OUTCOME_RELEASED]
    enqueued_at = enqueue_time(run.id, run.job_name, run.added_at.ToDatetime(UTC))
    result = ready(call, run.id, backend, enqueued_at)
    result.worker_ids.extend(each.worker_id for each in tries)
    result.errors.extend(_error(each) for each in tries if each.outcome in _CLASSES_BY_OUTCOME)
    starts = [_time(each, "start") for each in tries]
    if run.state == pb.JOB_STATE_RUNNING:
        result.worker_ids.append(run.worker_id)
        starts.append(_time(run, "started_at"))
    elif run.state == pb.JOB_STATE_SUCCEEDED:
        update(result, _return_value=json.loads(tries[-1].info or "null"))
    elif run.state == pb.JOB_STATE_CANCELLED:
        result.errors.append(
            TaskError(exception_class_path="dueline.Cancelled", traceback="The run was cancelled.")
        )
    if starts:
        update(result, started_at=starts[0], last_attempted_at=starts[-1])
    update(result, status=_STATUSES[run.state], finished_at=_time(run, "finished_at"))
    return result


def _time(message: Any, field: str) -> datetime | None:
    if not message.HasField(field):
        return None
    return in_django_time(getattr(message, field).ToDatetime(UTC))


def _error(ended: pb.RunInfo) -> TaskError:
    try:
        details = dict(json.loads(ended.info))
    except (TypeError, ValueError):  # A Failure's info may be any text.
        details = {}
    return TaskError(
        exception_class_path=details.get("class") or _CLASSES_BY_OUTCOME[ended.outcome],
        traceback=details.get("traceback") or details.get("message") or ended.info,
    )
