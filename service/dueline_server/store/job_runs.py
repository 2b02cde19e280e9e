"""The unfinished runs of jobs, found through each job's slot."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from dueline_server.domain.runs import job_of_slot, job_slot_key
from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Transaction

_UNFINISHED = Sql("""
    SELECT slot_key, seq, id, phase, lane_id, from_tick, cancel_requested FROM live_runs
    WHERE slot_key IN :keys[text] AND slot_key IS NOT NULL
""")
_MOVE = Sql("UPDATE live_runs SET lane_id = :lane_id WHERE seq IN :seqs[bigint]")
_FIRST_IN_PHASE = Sql("""
    SELECT id FROM live_runs WHERE slot_key = :key AND phase = :phase
    ORDER BY priority DESC, run_at, seq LIMIT 1
""")


class JobRun(NamedTuple):
    seq: int
    id: str
    phase: int
    lane_id: int
    from_tick: int
    cancel_requested: int


def unfinished(tx: Transaction, job_names: Collection[str]) -> dict[str | None, list[JobRun]]:
    """By job name, oldest first."""
    by_job = defaultdict(list)
    rows = tx.run(_UNFINISHED, keys=list(map(job_slot_key, job_names))) if job_names else []
    for slot_key, *fields in sorted(rows):
        by_job[job_of_slot(slot_key)].append(JobRun(*fields))
    return dict(by_job)


def first_in_phase(tx: Transaction, job_name: str, phase: int) -> str | None:
    rows = tx.run(_FIRST_IN_PHASE, key=job_slot_key(job_name), phase=int(phase))
    return rows[0][0] if rows else None


def move(tx: Transaction, seqs: Collection[int], lane_id: int) -> None:
    tx.run(_MOVE, seqs=seqs, lane_id=lane_id)
    tx.changes.ready_lanes.add(lane_id)
