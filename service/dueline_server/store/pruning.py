"""Deletes what is past its retention, a bounded batch at a time."""

from typing import Any

import sqlalchemy as sa

from dueline_server.domain.runs import Phase
from dueline_server.store.sql import Sql
from dueline_server.store.tables import job_revisions, servers, skips, workers
from dueline_server.store.transaction import Transaction

_OLD_RUNS = Sql("""
    SELECT seq FROM finished_runs WHERE phase = :phase AND finished_at < :cutoff
    ORDER BY finished_at LIMIT :most
""")
_DELETE_RUNS = Sql("DELETE FROM finished_runs WHERE seq IN :seqs[bigint]")
_NEXT_SLOTS = Sql("""
    SELECT slot_key,
        (SELECT 1 FROM live_runs WHERE slot_key = slots.slot_key LIMIT 1),
        (SELECT 1 FROM jobs WHERE job_name = substr(slots.slot_key, 2))
    FROM slots WHERE slot_key > :after ORDER BY slot_key LIMIT :most
""")
_DELETE_SLOTS = Sql("DELETE FROM slots WHERE slot_key IN :keys[text]")


def prune_runs(tx: Transaction, phase: Phase, cutoff: int, most: int) -> int:
    seqs = [seq for (seq,) in tx.run(_OLD_RUNS, phase=int(phase), cutoff=cutoff, most=most)]
    if seqs:
        tx.run(_DELETE_RUNS, seqs=seqs)
    return len(seqs)


def prune_records(tx: Transaction, cutoff: int, most: int) -> int:
    """Old skips, departed workers and servers, and the revisions of long-deleted jobs."""
    aged: list[tuple[sa.Column[Any], sa.Column[Any]]] = [
        (skips.c.seq, skips.c.recorded_at),
        (workers.c.key, workers.c.last_seen_at),
        (servers.c.id, servers.c.last_seen_at),
        (job_revisions.c.job_name, job_revisions.c.orphaned_at),
    ]
    pruned = 0
    for key, age in aged:
        if keys := tx.execute(sa.select(key).where(age < cutoff).limit(most)).scalars().all():
            pruned += tx.execute(key.table.delete().where(key.in_(keys))).rowcount
    return pruned


def prune_slots(tx: Transaction, after: str, most: int) -> str | None:
    """Drops limits that no run or job needs. Returns where to go on from, or None at the end."""
    rows = tx.run(_NEXT_SLOTS, after=after, most=most)
    if unused := [key for key, has_run, has_job in rows if not has_run and not has_job]:
        tx.run(_DELETE_SLOTS, keys=unused)
    return rows[-1][0] if len(rows) == most else None
