"""Explains a run that a limit or a pause is holding up."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from dueline.v1 import status_pb2 as codes
from dueline.v1.status_pb2 import Reason
from dueline_server.domain.access import Principal
from dueline_server.domain.health import ALERT_TYPE
from dueline_server.domain.pauses import Pause
from dueline_server.domain.runs import Limit, LimitKind, Run
from dueline_server.domain.scoped_keys import callers_key
from dueline_server.domain.times import NEVER, relative_in_words, span_in_words

_MOST_NAMED = 3


class Blocker(NamedTuple):
    """The limit at which a run waits."""

    limit: Limit
    taken: int
    # Some of the runs that hold it, of those that the asker may see.
    holder_ids: Sequence[str]
    # For a rate: what this run costs, and (instant, units) of what comes back next.
    cost: int = 1
    returns: Sequence[tuple[int, int]] = ()


def explain_limit(run: Run, job_type: str, blocker: Blocker, now: int) -> Reason:
    limit, key = blocker.limit, callers_key(blocker.limit.name)
    named = ", ".join(blocker.holder_ids[:_MOST_NAMED])
    if limit.kind == LimitKind.RATE:
        return Reason(
            code=codes.REASON_CODE_RATE_LIMIT,
            message=f"The rate key `{key}` allows {limit.capacity:,} per "
            f"{span_in_words(limit.per_ms * 1_000)}, and {blocker.taken:,} is taken. Run {run.id} "
            f"costs {blocker.cost:,}, and starts after the runs ahead of it. "
            f"{_next_room(blocker, named, now)}",
        )
    if limit.kind == LimitKind.ORDERED:
        line = f"alerts of job `{key}`" if job_type == ALERT_TYPE else f"runs of key `{key}`"
        message = (
            f"The {line} are delivered in order, and it is the turn of "
            f"{f'run {named}' if named else 'another run'}. Run {run.id} starts when the earlier "
            "ones have finished or been cancelled."
        )
    else:
        owner = f"concurrency key `{key}`" if key else f"job `{run.job_name}`"
        message = (
            f"The {owner} allows {limit.capacity} at once, and other runs hold {blocker.taken}"
            f"{named and f' (such as {named})'}. Run {run.id} starts when one of them ends, or if "
            "the limit is raised."
        )
    return Reason(code=codes.REASON_CODE_CONCURRENCY, message=message)


def _next_room(blocker: Blocker, holders: str, now: int) -> str:
    lacking = blocker.taken + blocker.cost - blocker.limit.capacity
    if lacking <= 0:
        return "The key is saving its room for a dearer one."
    for returns_at, units in blocker.returns:
        lacking -= units
        if lacking <= 0:
            return f"The key next has that much room at {relative_in_words(returns_at, now)}."
    such_as = holders and f", such as {holders},"
    return f"Runs that have yet to start{such_as} hold some of it, so it has room a window later."


def explain_pause(pause: Pause, asker: Principal, now: int) -> Reason:
    """Only a caller who may list the pause is told who set it and why."""
    until = "" if pause.until_at == NEVER else f" until {relative_in_words(pause.until_at, now)}"
    flags = {"--type": pause.job_type, "--tenant": pause.tenant_id, "--key": pause.key}
    given = (f"{k} {shlex.quote(str(v))}" for k, v in flags.items() if v not in (None, ""))
    origin = f", by {pause.paused_by}{pause.reason and f' ({pause.reason})'}"
    is_listed = asker.queues is None and asker.tenant_id in (None, pause.tenant_id)
    return Reason(
        code=codes.REASON_CODE_PAUSED,
        message=f"The {pause.target.in_words()} is paused{until}{origin if is_listed else ''}. "
        f"Resume it (`dueline resume {' '.join(given)}`).",
    )
