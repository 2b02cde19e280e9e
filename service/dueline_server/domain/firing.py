"""What becomes of each due tick: a run, or a place in a skip."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TypeAlias

from dueline.v1 import job_pb2
from dueline.v1.job_pb2 import Job
from dueline_server.domain.ids import digest, tick_run_id
from dueline_server.domain.jobs import StoredJob
from dueline_server.domain.times import LATEST, MILLISECOND, SECOND
from dueline_server.domain.timetable import Timetable

# A tick later than this is missed. It outlasts a dead coordinator's claim and a quick restart.
MISSED_AFTER_US = 15 * SECOND
# Counting costs a cron step per tick, and a year of downtime must not delay other jobs.
MAX_COUNTED_SKIPS = 1_000

SkipReason: TypeAlias = job_pb2.SkipReason.ValueType


class SkippedTicks(NamedTuple):
    first_at: int
    last_at: int
    ticks: int | None
    reason: SkipReason


class UnfinishedRun(NamedTuple):
    id: str
    cancelled: bool


class Settlement(NamedTuple):
    """Every tick from the job's `next_run_at` to `last_tick_at` is in `fired` or in `skipped`."""

    fired: list[int]
    skipped: list[SkippedTicks]
    replaced_run_ids: list[str]
    last_tick_at: int | None
    next_run_at: int | None


def settle(
    stored: StoredJob,
    job: Job,
    now: int,
    unfinished: Sequence[UnfinishedRun],
    most_runs: int | None = None,
) -> Settlement:
    """Settles the ticks due by `now`; `unfinished` are the ticker's earlier runs, oldest first.

    Ticks beyond `most_runs` stay due. Raises Invalid if the schedule cannot be evaluated.
    """
    first = stored.next_run_at
    if first is None or first > now:
        return Settlement([], [], [], stored.last_tick_at, first)
    timetable = Timetable.of(job)
    policy = job.misfire_policy

    on_time_from = max(first, now - MISSED_AFTER_US) if stored.enabled else now + 1
    caught_up: Sequence[int] = ()
    skipped = []
    if first < on_time_from:
        if stored.enabled:
            caught_up = _caught_up(timetable, policy, first, on_time_from - 1, now)
        reason = job_pb2.SKIP_REASON_MISFIRE if stored.enabled else job_pb2.SKIP_REASON_PAUSED
        skipped_until = caught_up[0] if caught_up else on_time_from
        skipped = list(_skip_all(timetable, first, skipped_until - 1, reason))

    due = [*caught_up, *timetable.between(on_time_from, now)]
    ticks = due[:most_runs]
    last_tick_at = ticks[-1] if ticks else skipped[-1].last_at if skipped else stored.last_tick_at
    next_run_at = due[len(ticks)] if len(ticks) < len(due) else timetable.next_after(now)

    settlement = Settlement([], skipped, [], last_tick_at, next_run_at)
    always_queued = len(caught_up) if policy.max_catch_up > 1 else 0
    _apply_overlap_policy(settlement, stored.job_id, job, ticks, always_queued, unfinished)
    return settlement


def _caught_up(
    timetable: Timetable, policy: job_pb2.MisfirePolicy, first: int, last: int, now: int
) -> Sequence[int]:
    """Which of the missed ticks from `first` to `last` still fire."""
    if policy.max_misfire_window_secs:
        if not policy.run_immediately:
            return ()
        first = max(first, now - policy.max_misfire_window_secs * SECOND)
    return _newest(timetable, policy.max_catch_up, first, last)


# After downtime, many jobs with one schedule ask these two questions in one transaction.
@lru_cache(maxsize=64)
def _newest(timetable: Timetable, count: int, first: int, last: int) -> Sequence[int]:
    return timetable.newest(count, first, last)


@lru_cache(maxsize=256)
def _skip_all(
    timetable: Timetable, first: int, last: int, reason: SkipReason
) -> Sequence[SkippedTicks]:
    ticks = list(islice(timetable.between(first, last), MAX_COUNTED_SKIPS + 1))
    if len(ticks) > MAX_COUNTED_SKIPS:
        return [SkippedTicks(ticks[0], timetable.newest(1, first, last)[0], None, reason)]
    return [SkippedTicks(ticks[0], ticks[-1], len(ticks), reason)] if ticks else []


def _apply_overlap_policy(
    settlement: Settlement,
    job_id: str,
    job: Job,
    ticks: list[int],
    always_queued: int,
    unfinished: Sequence[UnfinishedRun],
) -> None:
    policy, concurrency = job.overlap_policy, job.concurrency
    count = len(unfinished)
    replaceable = [run.id for run in unfinished if not run.cancelled]
    overlapped = []
    for position, tick in enumerate(ticks):
        if position >= always_queued and count >= concurrency:
            if policy == job_pb2.OVERLAP_POLICY_SKIP or (
                policy == job_pb2.OVERLAP_POLICY_BUFFER_ONE and count > concurrency
            ):
                overlapped.append(tick)
                continue
            if policy == job_pb2.OVERLAP_POLICY_REPLACE and replaceable:
                settlement.replaced_run_ids.append(replaceable.pop(0))
        settlement.fired.append(tick)
        count += 1
        if policy == job_pb2.OVERLAP_POLICY_REPLACE:
            replaceable.append(tick_run_id(job_id, tick))
    # No run ends during a settlement, so once one tick overlaps all the later ones do.
    if overlapped:
        settlement.skipped.append(
            SkippedTicks(
                overlapped[0], overlapped[-1], len(overlapped), job_pb2.SKIP_REASON_OVERLAP
            )
        )


def jittered(job_id: str, jitter_ms: int, tick: int) -> int:
    if not jitter_ms:
        return tick
    offset_ms = int.from_bytes(digest("jitter", job_id, tick)) % jitter_ms
    return min(tick + offset_ms * MILLISECOND, LATEST)
