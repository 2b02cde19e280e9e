"""Deletes what is past its retention, a bounded batch at a time."""

from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.limits import MIB
from dueline_server.domain.runs import Phase
from dueline_server.domain.times import EARLIEST
from dueline_server.store import quotas
from dueline_server.store.cluster import feed
from dueline_server.store.db.statement import Param, Row, Statement, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.lane_cache import TOUCH_EVERY_US
from dueline_server.store.runs import aliases, debounces, try_output
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
)
from dueline_server.store.tables import (
    IS_PENDING,
    checkpoints,
    job_revisions,
    lanes,
    progress,
    ready_feed,
    retired_jobs,
    run_bodies,
    run_states,
    run_tags,
    servers,
    skips,
    workers,
)
from dueline_server.store.workflows import retention

# A batch ends early once this many steps, signals and links, or this many bytes, go with its runs.
_MAX_WORKFLOW_ROWS = 10_000
_MAX_BYTES = 16 * MIB
# A batch deletes at most this many aliases, and as many pieces of log.
_MAX_PARTS = 2_000

_run = run_states.c


class Cutoffs(NamedTuple):
    """Runs that finished before these are past their retention."""

    finished_cutoff: int
    failed_cutoff: int

    def of(self, phase: Phase) -> int:
        return self.failed_cutoff if phase == Phase.FAILED else self.finished_cutoff


class Place(NamedTuple):
    """The last run that a sweep has looked at, among the runs of one phase."""

    finished_at: int = EARLIEST
    seq: int = 0


_old_places = (
    sa.select(_run.finished_at, _run.seq)
    .where(_run.phase == Param("phase"), _run.finished_at < Param("cutoff"))
    .where(_run.finished_at >= Param("finished_at"))
    .where((_run.finished_at > Param("finished_at")) | (_run.seq + 0 > Param("seq")))
    .order_by(_run.finished_at, _run.seq)
    .limit(Param("most"))
)
_OLD_PLACES = Statement(_old_places, returns=Place)
_sizes = _run.checkpoint_bytes, sa.func.length(_run.tries), sa.func.length(_run.info)
_bytes = sum((sa.func.coalesce(size, 0) for size in _sizes), _run.data_bytes + 0)
# The last column is the run's size in bytes, or null if a workflow still needs the run.
_OLD_RUNS: Statement[tuple[int, int, int | None]] = Statement(
    _old_places.add_columns(sa.case((~retention.IS_NEEDED, _bytes)))
)
_among_seqs = in_list(_run.seq, "seqs")
_LOCK_RUNS: Statement[tuple[int]] = Statement(
    postgresql=sa.select(_run.seq).where(_among_seqs).with_for_update(skip_locked=True)
)
# Read after the locks, so that it sees a retry or a dependent that another server has just stored.
_UNNEEDED: Statement[tuple[int, str, int]] = Statement(
    sa.select(_run.seq, _run.id, retention.ROWS_OF_RUN).where(_among_seqs, ~retention.IS_NEEDED)
)
_DELETE_RUNS: list[Statement[Row]] = [
    Statement(table.delete().where(in_list(table.c.seq, "seqs")))
    for table in (run_states, run_bodies, run_tags, checkpoints, progress)
]


def prune_runs(
    tx: Transaction, phase: Phase, cutoffs: Cutoffs, after: Place, most: int
) -> tuple[int, Place | None]:
    """Returns how many it pruned, and where to go on from, or None if no old run was left."""
    params = {"phase": phase.value, "cutoff": cutoffs.of(phase), **cutoffs._asdict()}
    old = _within_bytes(tx.run(_OLD_RUNS, most=most, **params, **after._asdict()))
    if not old:
        return 0, None
    seqs = [seq for _, seq, size in old if size is not None]
    if tx.shared and seqs:
        seqs = [seq for (seq,) in tx.run(_LOCK_RUNS, seqs=seqs)]
    unneeded = {
        seq: (run_id, rows)
        for seq, run_id, rows in tx.run(_UNNEEDED, seqs=seqs, **cutoffs._asdict())
    }
    pruned, with_rows, rows_left = {}, [], _MAX_WORKFLOW_ROWS
    for finished_at, seq, _ in old:  # noqa: B007
        if seq in unneeded:
            pruned[seq], rows = unneeded[seq]
            if rows:
                with_rows.append(seq)
                if (rows_left := rows_left - rows) <= 0:
                    break
    for prune_parts in (aliases.prune, try_output.prune):
        # One run may have more of these than a transaction should delete, so they go first.
        if prune_parts(tx, pruned.values(), _MAX_PARTS) == _MAX_PARTS:
            return 0, after
    quotas.forget_runs(tx, pruned.keys())
    for statement in _DELETE_RUNS:
        tx.send(statement, seqs=pruned.keys())
    debounces.prune(tx, pruned.values())
    retention.delete_rows_of(tx, with_rows)
    return len(pruned), Place(finished_at, seq)


def _within_bytes(old: list[tuple[int, int, int | None]]) -> list[tuple[int, int, int | None]]:
    totals = list(accumulate(size or 0 for _, _, size in old))
    return old[: bisect_left(totals, _MAX_BYTES) + 1]


def next_place(tx: Transaction, phase: Phase, cutoffs: Cutoffs, after: Place) -> Place | None:
    """The place of the next old run. It needs only the index, so the run may be damaged."""
    found = tx.run(
        _OLD_PLACES, phase=phase.value, cutoff=cutoffs.of(phase), most=1, **after._asdict()
    )
    return next(iter(found), None)


def prune_records(tx: Transaction, cutoff: int, most: int) -> int:
    """Old skips, departed workers and servers, and what is left of long-deleted jobs."""
    aged: list[tuple[sa.Column[Any], sa.Column[Any]]] = [
        (skips.c.seq, skips.c.recorded_at),
        (workers.c.key, workers.c.last_seen_at),
        (servers.c.id, servers.c.last_seen_at),
        (job_revisions.c.job_name, job_revisions.c.orphaned_at),
        (retired_jobs.c.job_name, retired_jobs.c.retired_at),
    ]
    return sum(_prune_older(tx, key, age < cutoff, most) for key, age in aged)


def prune_feed(tx: Transaction, most: int) -> int:
    added_at = ready_feed.c.added_at
    return _prune_older(tx, added_at, added_at < tx.now - feed.KEPT_US, most)


def _prune_older(tx: Transaction, key: sa.Column[Any], is_old: Any, most: int) -> int:
    keys = tx.execute(sa.select(key).where(is_old).limit(most)).scalars().all()
    return tx.execute(key.table.delete().where(key.in_(keys), is_old)).rowcount if keys else 0


def unused_lanes(tx: Transaction, most: int) -> tuple[list[int], int]:
    """Returns lanes that have no run, and the cutoff that `prune_lanes` must check again."""
    oldest = [
        sa.select(sa.func.min(_run.finished_at)).where(_run.phase == phase, ~NOT_FINISHED)
        for phase in (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)
    ]
    instants = tx.execute(sa.select(*(query.scalar_subquery() for query in oldest))).one()
    # `used_at` lags by up to one interval in the table, and one more in a server's cache.
    cutoff = min(at for at in (tx.now, *instants) if at is not None) - 3 * TOUCH_EVERY_US
    old = sa.select(lanes.c.id).where(lanes.c.used_at < cutoff)
    if tx.execute(old.limit(1)).first() is None:
        return [], cutoff
    in_use = (sa.select(_run.lane_id).where(sa.text(each)) for each in (IS_PENDING, "phase = 3"))
    unused = old.except_(*in_use).limit(most)
    return list(tx.execute(unused).scalars()), cutoff


def prune_lanes(tx: Transaction, ids: Collection[int], cutoff: int) -> int:
    return tx.execute(lanes.delete().where(lanes.c.id.in_(ids), lanes.c.used_at < cutoff)).rowcount
