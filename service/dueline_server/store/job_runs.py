"""The unfinished runs of jobs, found through each job's slot."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from dueline_server.domain.runs import job_of_slot, job_slot_key, orphans_slot_key
from dueline_server.store import slots
from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Transaction

_UNFINISHED = Sql("""
    SELECT slot_key, seq, id, phase, lane_id, from_tick, cancel_requested FROM live_runs
    WHERE slot_key IN :keys[text] AND slot_key IS NOT NULL
""")
_MOVE = Sql("UPDATE live_runs SET lane_id = :lane_id WHERE seq IN :seqs[bigint]")
_CHANGE_SLOT = Sql(
    "UPDATE live_runs SET slot_key = r.slot FROM r WHERE live_runs.seq == r.run_seq",
    rows="run_seq bigint, slot text",
)
_NEWEST = Sql("SELECT (SELECT max(seq) FROM live_runs), (SELECT max(seq) FROM finished_runs)")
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


def next_seq(tx: Transaction) -> int:
    """Above that of every stored run, and no higher than that of any run to come."""
    return 1 + max(seq or 0 for seq in tx.run(_NEWEST)[0])


def set_apart(tx: Transaction, job_name_by_seq: Mapping[int, str]) -> None:
    """Takes runs of deleted jobs that have just become pending, and so hold no slot yet."""
    rows = [(seq, orphans_slot_key(name)) for seq, name in job_name_by_seq.items()]
    tx.run(_CHANGE_SLOT, rows)
    slots.restore_limits(tx, {key: 1 for _, key in rows})
    tx.unsettled_slots.update(key for _, key in rows)
