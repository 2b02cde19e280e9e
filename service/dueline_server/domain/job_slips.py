"""Refuses values that a job could have, but that are most likely a slip.

Only a value that is new is refused. A stored job keeps its meaning, and can be saved again.
"""

from collections.abc import Iterator
from operator import attrgetter

from dueline.v1.job_pb2 import Job
from dueline_server.domain import limits
from dueline_server.domain.errors import Fault, quoted
from dueline_server.domain.times import DAY, instant_in_words, span_in_words
from dueline_server.domain.timetable import Timetable

# A deploy that is hours late still fires its one-off. A wrong month or year does not.
_LONG_AGO = DAY
_NAMES = {field: attrgetter(field) for field in ("job_name", "script_name", "pool", "region")}
_NAMES["alert.queue"] = attrgetter("alert.queue")
_QUEUES = ("pool", "alert.queue")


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
    once_at = timetable.once_at
    is_new_time = not before.HasField("run_once_at") or job.run_once_at != before.run_once_at
    has_window = job.misfire_policy.max_misfire_window_secs > 0
    if once_at is not None and once_at < now - _LONG_AGO and is_new_time and not has_window:
        yield Fault(
            "run_once_at",
            f"{instant_in_words(once_at)} was {span_in_words(now - once_at)} ago; write a time "
            "to come, or give the job a misfire window, which says how late it may still fire",
        )


def padding_in(name: str) -> str | None:
    """Says what to write, if a name has white space around it, which no table shows."""
    if name == name.strip():
        return None
    return f"{quoted(name)} starts or ends with white space; write {quoted(name.strip())}"
