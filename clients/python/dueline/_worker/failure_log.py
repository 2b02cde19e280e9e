"""Logs the tries that go wrong, and tells Sentry of the runs that fail for good."""

import logging
import sys
import traceback
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType, TracebackType
from typing import Any

from dueline._worker import sentry
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.log_escaping import escape_record
from dueline._worker.results import Failure, PermanentFailure
from dueline.v1 import payload_pb2

log = logging.getLogger("dueline.worker")
# Every module of the worker logs through this logger.
log.addFilter(escape_record)


def log_failure(run: payload_pb2.JobPayload, error: BaseException) -> None:
    """Logs a warning if the run will be retried, and an error if it will not."""
    is_final = isinstance(error, PermanentFailure) or run.attempts >= run.max_retries
    if not is_final and not log.isEnabledFor(logging.WARNING):
        return
    try:
        text = repr(error)
    except Exception:
        text = type(error).__name__
    if is_final:
        log_final(run.id, run.job_type, error, text)
    else:
        log.warning("Run %s of %r failed: %s", run.id, run.job_type, text, exc_info=_traced(error))


def log_final(run_id: str, job_type: str, error: BaseException, text: str) -> None:
    sentry.report(error, run_id, job_type)
    with sentry.muted():
        log.error(
            "Run %s of %r failed for good: %s", run_id, job_type, text, exc_info=_traced(error)
        )


def _traced(error: BaseException) -> BaseException | None:
    return None if isinstance(error, Failure) else error


def log_mismatch(run: payload_pb2.JobPayload, error: BaseException) -> None:
    _log_mismatch_once(run.id, run.job_type, str(error))


@lru_cache(maxsize=1_024)
def _log_mismatch_once(run_id: str, job_type: str, cause: str) -> None:
    """Such a run comes back every few seconds for minutes, and would fill the log."""
    log.warning(
        "Run %s of %r is snoozed, and fails if no worker can take it within its deploy window: %s",
        run_id,
        job_type,
        cause,
    )


def log_blocked_on_child(run: payload_pb2.JobPayload, child_id: str) -> None:
    log.warning(
        "Run %s of %r is blocked on its child %s, which is still pending and may need the capacity "
        "or key that this run holds. Call ctx.wait_for_children, which frees them while it waits",
        run.id,
        run.job_type,
        child_id,
    )


def log_abandoned(attempt: Attempt, reason: StopReason) -> None:
    """Logs a try that has timed out or lost its lease, with the line that its handler is on."""
    run, trace = attempt.run, None
    for frame in _frames_from_innermost(attempt):
        trace = TracebackType(trace, frame, frame.f_lasti, frame.f_lineno or 0)
    if reason == "timed_out":
        error = TimeoutError(f"{run.job_type} timed out after {run.timeout_ms} ms")
        log_failure(run, error.with_traceback(trace))
    else:
        where = "".join(
            [", and its handler is at:\n", *traceback.format_tb(trace)] if trace else []
        )
        log.warning("Run %s of %r is no longer this worker's%s", run.id, run.job_type, where)


def _frames_from_innermost(attempt: Attempt) -> Iterator[FrameType]:
    if attempt.task:
        # Task.get_stack gives only the outermost frame of a suspended task.
        frames = []
        coroutine: Any = attempt.task.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            frames.append(frame)
            coroutine = getattr(coroutine, "cr_await", None)
        yield from reversed(frames)
    elif attempt.thread_id and (frame := sys._current_frames().get(attempt.thread_id)):
        yield from (each for each, _ in traceback.walk_stack(frame))
