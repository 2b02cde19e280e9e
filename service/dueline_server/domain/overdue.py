"""When a job becomes overdue: after a span with no success, or else when a run has stalled."""

from collections.abc import Iterable
from typing import NamedTuple

from dueline.v1.job_pb2 import Job
from dueline_server.domain.errors import Invalid
from dueline_server.domain.jobs import CRON, EVENT, MANUAL, StoredJob
from dueline_server.domain.times import LATEST, MILLISECOND, SECOND
from dueline_server.domain.timetable import Timetable, next_firing

# A run has stalled when it is still ready or running this long after its job's next tick.
STALLED_AFTER_US = 3_600 * SECOND


class ActiveRun(NamedTuple):
    """A job's run that is ready or running, or will be ready at `run_at`."""

    slot_key: str
    seq: int
    from_tick: int
    scheduled_for: int | None
    added_at: int
    run_at: int
    started_at: int | None


def is_judged_by_runs(job: Job) -> bool:
    return job.schedule_kind == CRON and not job.alert.no_success_for_ms


def overdue_at(stored: StoredJob, job: Job, runs: Iterable[ActiveRun], now: int) -> int | None:
    """When the job is overdue if nothing changes. `runs` matter only if it is judged by them."""
    if not stored.enabled or stored.schedule_error:
        return None
    try:
        if job.alert.no_success_for_ms:
            return _end_of_span(stored, job)
        # An older run is that of a deleted job of this name.
        stalls = (_stalls_at(run, stored, job, now) for run in runs if run.seq >= stored.first_seq)
        return min(filter(None, stalls), default=None)
    except Invalid:
        # Its next tick will set it aside as broken.
        return None


def quiet_since(stored: StoredJob) -> int:
    return max(stored.created_at, stored.last_success_at or 0, stored.resumed_at or 0)


def _end_of_span(stored: StoredJob, job: Job) -> int | None:
    span, timetable = job.alert.no_success_for_ms * MILLISECOND, Timetable.of(job)
    end = max(quiet_since(stored), timetable.start, timetable.once_at or 0) + span
    # Something outside starts the runs of these jobs, so one is always taken to be due.
    if job.schedule_kind not in (MANUAL, EVENT):
        if (tick := _first_tick_without_success(stored, job, timetable)) is None:
            return None
        if tick > end:
            end = tick + span
    return min(end, LATEST)


def _first_tick_without_success(stored: StoredJob, job: Job, timetable: Timetable) -> int | None:
    """The tick may be yet to come. There is none if the job has done all that it was to do."""
    if (stored.last_tick_at or 0) <= max(stored.last_success_at or 0, stored.resumed_at or 0):
        return next_firing(stored, job)
    if timetable.once_at is not None:
        return timetable.once_at
    return next(timetable.between(quiet_since(stored) + 1, LATEST), None)


def _stalls_at(run: ActiveRun, stored: StoredJob, job: Job, now: int) -> int | None:
    """None until the next tick has come, since that tick has the job looked at again."""
    due_at = (run.from_tick and run.scheduled_for) or run.added_at
    next_tick = next(Timetable.of(job).between(due_at + 1, now), None)
    if next_tick is None:
        return None
    # A run gets its hour from when it could first start. It may have been made late by a catch-up,
    # have slept, or have waited behind the run that last succeeded.
    since = max(next_tick, run.added_at, run.run_at, stored.resumed_at or 0)
    if (run.started_at or LATEST) >= (last_success_at := stored.last_success_at or 0):
        since = max(since, last_success_at)
    return min(since + STALLED_AFTER_US, LATEST)
