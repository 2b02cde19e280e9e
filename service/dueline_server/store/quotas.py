"""Counts the unfinished runs of each token that has a quota.

A quota's `pending` is always the number of its runs that have not `left_quota`. A run that finishes
or is revived changes neither, but enters an index, which the token's next enqueue empties. So no
path by which a run ends can leak a place, and the work is the same for each run at any backlog.
"""

import secrets
from collections import Counter
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from dueline_server.store.db.statement import Param, Row, Statement, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import id_in
from dueline_server.store.tables import IS_MISCOUNTED, quotas, run_states, tokens

# An enqueue recounts this many runs more than it adds, so that the index drains.
_SPARE_RECOUNTS = 1_000

_run, _is_quota = run_states.c, quotas.c.id == Param("id")
_LOCK: Statement[tuple[int]] = Statement(
    sa.select(quotas.c.pending).where(_is_quota).with_for_update()
)
_ADD: Statement[Row] = Statement(
    quotas.update().where(_is_quota).values(pending=quotas.c.pending + Param("more"))
)
MISCOUNTED: Statement[tuple[int, int | None]] = Statement(
    sa.select(_run.seq, _run.left_quota)
    .where(sa.text(IS_MISCOUNTED), _run.quota_id == Param("id"))
    .limit(Param("most"))
    .with_for_update(skip_locked=True)
)
_RECOUNT: Statement[Row] = Statement(
    run_states.update()
    .where(in_list(_run.seq, "seqs"))
    .values(left_quota=sa.case((_run.finished_at.is_not(None), 1)))
)
_ANY_QUOTA: Statement[Row] = Statement(sa.select(quotas.c.id).limit(1))
_STILL_COUNTED: Statement[tuple[int]] = Statement(
    sa.select(_run.quota_id).where(
        in_list(_run.seq, "seqs"), (_run.quota_id + 0).is_not(None), _run.left_quota.is_(None)
    )
)
_OWN_RUNS: Statement[tuple[str]] = Statement(
    sa.select(_run.id).where(id_in("ids"), _run.quota_id + 0 == Param("id"))
)


def create(tx: Transaction) -> int:
    """Returns the new quota's id. Revoking a token leaves its busy row alone, for this to clear."""
    in_use = sa.select(tokens.c.quota_id).where(tokens.c.quota_id.is_not(None))
    tx.execute(quotas.delete().where(quotas.c.id.not_in(in_use)))
    quota_id = 1 + secrets.randbits(62)
    tx.execute(quotas.insert().values(id=quota_id, pending=0))
    return quota_id


def lock_and_count(tx: Transaction, quota_id: int, wanted: int) -> int:
    """The number of unfinished runs, for a caller that wants to add `wanted` more."""
    locked = tx.send(_LOCK, id=quota_id)
    miscounted = tx.run(MISCOUNTED, id=quota_id, most=wanted + _SPARE_RECOUNTS)
    change = sum(1 if has_left else -1 for _, has_left in miscounted)
    if miscounted:
        tx.send(_RECOUNT, seqs=[seq for seq, _ in miscounted])
        add(tx, {quota_id: change})
    return sum(pending for (pending,) in locked.rows) + change


def own_runs(tx: Transaction, quota_id: int, run_ids: Collection[str]) -> set[str]:
    """Those of these runs that count towards the quota while they are unfinished."""
    return {run_id for (run_id,) in tx.run(_OWN_RUNS, id=quota_id, ids=run_ids)}


def add(tx: Transaction, runs_by_quota: Mapping[int, int]) -> None:
    for quota_id, more in sorted(runs_by_quota.items()):
        tx.send(_ADD, id=quota_id, more=more)


def forget_runs(tx: Transaction, seqs: Collection[int]) -> None:
    """Takes locked runs that are about to be deleted, which an idle token may still count."""
    if tx.run(_ANY_QUOTA):
        counted = Counter(quota_id for (quota_id,) in tx.run(_STILL_COUNTED, seqs=seqs))
        add(tx, {quota_id: -runs for quota_id, runs in counted.items()})
