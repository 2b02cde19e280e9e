"""A job's latest runs and skipped ticks, as one row of cells."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dueline.v1.job_pb2 import SCHEDULE_KIND_CRON, Job, SkipReason
from dueline.v1.status_pb2 import JobState
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid
from dueline_server.domain.runs import STATE_OF_PHASE
from dueline_server.domain.times import from_timestamp
from dueline_server.domain.timetable import Timetable
from dueline_server.domain.words import enum_word
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.summaries import overview
from dueline_server.web.visit import Visit

CELLS = 20


class Cell(NamedTuple):
    at: int
    # A run's state, or "skipped".
    kind: str
    run_id: str = ""
    skip_reason: str = ""


async def of_jobs(visit: Visit, jobs: Iterable[Job]) -> dict[str, list[Cell]]:
    """Oldest first. The jobs must be ones that the caller sees."""
    return await visit.site.engine.storage.search(
        lambda tx: {job.job_name: _strip(tx, visit.principal, job) for job in jobs}
    )


def summary(cells: Iterable[Cell]) -> str:
    counts = Counter(cell.kind for cell in cells)
    return ", ".join(f"{count} {kind}" for kind, count in counts.items()) or "Nothing yet"


def count_between(ticks: Sequence[int], first: int, last: int) -> int:
    """Takes ticks in order."""
    return bisect_right(ticks, last) - bisect_left(ticks, first)


def missed_ticks(job: Job, now: int, most: int, backfilled: Sequence[int]) -> list[int]:
    """The newest ticks of a pause that have no run. They are stored as skipped once it ends."""
    if job.enabled or job.schedule_kind != SCHEDULE_KIND_CRON:
        return []
    since = from_timestamp(job.updated_at) + 1
    try:
        ticks = Timetable.of(job).newest(most + count_between(backfilled, since, now), since, now)
    except Invalid:
        return []
    return sorted(set(ticks).difference(backfilled))[-most:]


def _strip(tx: Transaction, principal: Principal, job: Job) -> list[Cell]:
    runs = overview.latest_runs(tx, job.job_name, CELLS)
    lane_of = lanes.load(tx, (run.lane_id for run in runs))
    cells = [
        Cell(run.at, enum_word(JobState, STATE_OF_PHASE[run.phase]), run.id)
        for run in runs
        # The job may once have belonged to another tenant or queue.
        if principal.sees(lane_of[run.lane_id].queue, run.tenant_id)
    ]
    has_backfill = any(run.scheduled_for and not run.from_tick for run in runs)
    backfilled = overview.backfilled_ticks(tx, job.job_name) if has_backfill else []
    for skip in overview.latest_skips(tx, job.job_name, CELLS):
        # Older skips are those of a deleted job, which may have been someone else's.
        if principal.is_confined and skip.recorded_at <= from_timestamp(job.created_at):
            break
        cell = Cell(skip.last_at, "skipped", skip_reason=enum_word(SkipReason, skip.reason))
        made_up = count_between(backfilled, skip.first_at, skip.last_at)
        cells += [cell] * min(skip.ticks - made_up if skip.ticks else CELLS, CELLS)
    missed = missed_ticks(job, tx.now, CELLS, backfilled)
    cells += [Cell(at, "skipped", skip_reason="paused") for at in missed]
    return sorted(cells, key=lambda cell: cell.at)[-CELLS:]
