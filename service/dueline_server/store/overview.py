"""Summaries for the dashboard and for metrics. None reads more of history than it counts."""

from typing import NamedTuple

from dueline_server.domain.runs import Phase, job_slot_key
from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Transaction

_FINISHED_BETWEEN = Sql("""
    SELECT count(*) FROM finished_runs
    WHERE phase = :phase AND finished_at >= :start AND finished_at < :until
""")
_BACKLOG = Sql("""
    SELECT (SELECT count(*) FROM live_runs WHERE phase = 2)
        + (SELECT count(*) FROM live_runs WHERE phase = 1 AND slot_key IS NOT NULL)
""")
_RUN_COLUMNS = "coalesce(scheduled_for, added_at), seq, id, phase, lane_id, tenant_id"
# A range of one name, and sorted by it: given an equality, PostgreSQL may walk all of history
# backwards in the hope of meeting the job soon.
_LATEST_FINISHED = Sql(f"""
    SELECT {_RUN_COLUMNS} FROM finished_runs WHERE job_name >= :name AND job_name <= :name
    ORDER BY job_name DESC, seq DESC LIMIT :most
""")
# The phase is a subquery, which rules out the indexes that hold every run in one phase.
_LATEST_UNFINISHED = Sql(
    " UNION ALL ".join(
        f"""SELECT * FROM (
            SELECT {_RUN_COLUMNS} FROM live_runs
            WHERE slot_key = :key AND phase = (SELECT {phase:d})
            ORDER BY priority, run_at DESC, seq DESC LIMIT :most
        ) AS {phase.name}_runs"""
        for phase in Phase
        if phase <= Phase.RUNNING
    )
)
_LATEST_SKIPS = Sql("""
    SELECT last_at, ticks, reason, recorded_at FROM skips
    WHERE job_name >= :name AND job_name <= :name
    ORDER BY job_name DESC, seq DESC LIMIT :most
""")
_JOB_COUNTS = Sql("""
    SELECT count(*), count(*) FILTER (WHERE NOT enabled),
        count(*) FILTER (WHERE enabled AND schedule_error IS NOT NULL)
    FROM jobs
""")
_EARLIEST_TICK = Sql("""
    SELECT min(next_run_at) FROM jobs
    WHERE enabled AND schedule_error IS NULL AND next_run_at IS NOT NULL
""")
_LONGEST_WITHOUT_SUCCESS = Sql("""
    SELECT job_name, coalesce(last_success_at, created_at) AS since FROM jobs
    WHERE enabled AND (next_run_at IS NOT NULL OR last_success_at IS NOT NULL)
    ORDER BY next_run_at IS NULL, since, job_name LIMIT :most
""")


class BriefRun(NamedTuple):
    # Its tick, or when it was made if it has none.
    at: int
    seq: int
    id: str
    phase: int
    lane_id: int
    tenant_id: int | None


class BriefSkip(NamedTuple):
    last_at: int
    ticks: int | None
    reason: int
    recorded_at: int


def finished_between(tx: Transaction, phase: Phase, start: int, until: int) -> int:
    return int(tx.run(_FINISHED_BETWEEN, phase=int(phase), start=start, until=until)[0][0])


def backlog(tx: Transaction) -> int:
    """The runs that are due and have not started."""
    return int(tx.run(_BACKLOG)[0][0])


def latest_runs(tx: Transaction, job_name: str, most: int) -> list[BriefRun]:
    rows = tx.run(_LATEST_FINISHED, name=job_name, most=most)
    rows += tx.run(_LATEST_UNFINISHED, key=job_slot_key(job_name), most=most)
    return [BriefRun(*row) for row in sorted(rows)[-most:]]


def latest_skips(tx: Transaction, job_name: str, most: int) -> list[BriefSkip]:
    return [BriefSkip(*row) for row in tx.run(_LATEST_SKIPS, name=job_name, most=most)]


def jobs_by_state(tx: Transaction) -> dict[str, int]:
    [(total, paused, broken)] = tx.run(_JOB_COUNTS)
    return {"active": total - paused - broken, "paused": paused, "broken": broken}


def earliest_tick(tx: Transaction) -> int | None:
    tick: int | None = tx.run(_EARLIEST_TICK)[0][0]
    return tick


def longest_without_success(tx: Transaction, most: int) -> dict[str, int]:
    """Since when, by job name. Jobs that have a next tick come first; paused ones are left out."""
    return {row[0]: row[1] for row in tx.run(_LONGEST_WITHOUT_SUCCESS, most=most)}
