"""Refuses values that a job could have, but that are most likely a slip.

Only a value that is new is refused. A stored job keeps its meaning, and can be saved again.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import attrgetter

from dueline.v1.job_pb2 import OVERLAP_POLICY_BUFFER_ALL, OVERLAP_POLICY_BUFFER_ONE, Job
from dueline_server.domain import limits
from dueline_server.domain.errors import Fault, quoted
from dueline_server.domain.times import (
    DAY,
    LATEST,
    MILLISECOND,
    SECOND,
    instant_in_words,
    span_in_words,
)
from dueline_server.domain.timetable import Timetable

# A deploy that is hours late still fires its one-off. A wrong month or year does not.
_LONG_AGO = DAY
# Enough to show the shortest gaps of most schedules.
_TICKS_SAMPLED = 12
_QUEUES = ("pool", "alert.queue")
_NAMES = {
    field: attrgetter(field)
    for field in ("job_name", "script_name", "region", "on_event", *_QUEUES)
}
_JITTER_AND_ROOM = attrgetter("jitter_ms", "cron_expr", "concurrency", "overlap_policy")


def slips_in(job: Job, timetable: Timetable, before: Job, now: int) -> Iterator[Fault]:
    """`before` is the stored definition, or an empty one if the job is new."""
    for field, name_in in _NAMES.items():
        if (name := name_in(job)) == name_in(before):
            continue
        if cause := padding_in(name) or (field in _QUEUES and limits.wildcard_in(name)):
            yield Fault(field, cause)
    schedule = timetable.schedule
    if schedule and schedule.ambiguity and job.cron_expr != before.cron_expr:
        yield Fault("cron_expr", schedule.ambiguity)
    is_new_time = not before.HasField("run_once_at") or job.run_once_at != before.run_once_at
    if is_new_time and (cause := _long_past(job, timetable, now)):
        yield Fault("run_once_at", cause)
    is_new_jitter = job.jitter_ms and _JITTER_AND_ROOM(job) != _JITTER_AND_ROOM(before)
    if is_new_jitter and (cause := _overlapping_jitter(job, timetable, now)):
        yield Fault("jitter_ms", cause)


def _long_past(job: Job, timetable: Timetable, now: int) -> str | None:
    once_at = timetable.once_at
    if once_at is None or once_at >= now - _LONG_AGO or job.misfire_policy.max_misfire_window_secs:
        return None
    return (
        f"{instant_in_words(once_at)} was {span_in_words(now - once_at)} ago; write a time to "
        "come, or give the job a misfire window, which says how late it may still fire"
    )


def _overlapping_jitter(job: Job, timetable: Timetable, now: int) -> str | None:
    """A run that waits out its jitter is unfinished, so too many of them make ticks overlap."""
    if job.overlap_policy == OVERLAP_POLICY_BUFFER_ALL:
        return None
    room = job.concurrency + (job.overlap_policy == OVERLAP_POLICY_BUFFER_ONE)
    ticks = _next_ticks(timetable, now)
    most = min((last - first for first, last in zip(ticks, ticks[room:], strict=False)), default=0)
    if not most or job.jitter_ms * MILLISECOND <= most:
        return None
    return (
        "is so long that ticks would be lost to runs still waiting it out; write at most "
        f"{most // SECOND:,} s, or set the overlap policy BUFFER_ALL"
    )


# The jobs of one sync tend to share their schedules.
@lru_cache(maxsize=64)
def _next_ticks(timetable: Timetable, now: int) -> list[int]:
    return list(islice(timetable.between(now, LATEST), _TICKS_SAMPLED))


def padding_in(name: str) -> str | None:
    """Says what to write, if a name has white space around it, which no table shows."""
    if name == name.strip():
        return None
    return f"{quoted(name)} starts or ends with white space; write {quoted(name.strip())}"
