"""Debounce keys, and the unfinished runs that have them.

A key has at most two: one that has started, and a later one that has not. Locks are taken on the
key, then on the earlier run, then on the later.
"""

from collections.abc import Collection, Mapping

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dueline_server.domain.runs import Run
from dueline_server.store.db.statement import Row, Rows, Statement, in_list, key_is
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
)
from dueline_server.store.runs.rows import run_columns
from dueline_server.store.tables import debounce_keys, run_states

_stored, _run = debounce_keys.c, run_states.c
_among_keys = in_list(_stored.debounce_key, "keys")

_keys = Rows(debounce_key=sa.Text)
# Without a WHERE, SQLite would read ON CONFLICT as part of a join.
_in_key_order = sa.select(_keys).where(sa.true()).order_by(_keys.c.debounce_key)
_ADD_AND_LOCK: Statement[Row] = Statement(
    sqlite=sqlite.insert(debounce_keys)
    .from_select(["debounce_key"], _in_key_order)
    .on_conflict_do_nothing(),
    # PostgreSQL locks a conflicting row even if the condition then leaves it unchanged.
    postgresql=postgresql.insert(debounce_keys)
    .from_select(["debounce_key"], _in_key_order)
    .on_conflict_do_update(
        index_elements=["debounce_key"], set_={"latest_run_id": sa.null()}, where=sa.false()
    ),
    rows=_keys,
)
_latest = Rows(debounce_key=sa.Text, run_id=_stored.latest_run_id.type)
_SET_LATEST: Statement[Row] = Statement(
    debounce_keys.update()
    .where(key_is(_stored.debounce_key, _latest.c.debounce_key))
    .values(latest_run_id=_latest.c.run_id),
    rows=_latest,
)
_DELETE_UNUSED: Statement[Row] = Statement(
    debounce_keys.delete().where(_among_keys, _stored.latest_run_id.is_(None))
)
_LOCK_LATEST: Statement[tuple[str, str]] = Statement(
    sa.select(_stored.debounce_key, _stored.latest_run_id)
    .where(_among_keys)
    .order_by(_stored.debounce_key)
    .with_for_update()
)
_DELETE_OF_RUNS: Statement[Row] = Statement(
    debounce_keys.delete().where(in_list(_stored.latest_run_id, "run_ids"))
)

_has_key = sa.and_(in_list(_run.debounce_key, "keys"), _run.debounce_key.is_not(None), NOT_FINISHED)
# A history can be large, and nothing here needs it.
_runs = sa.select(*run_columns(tries=sa.null())).where(_has_key)
_locked_runs = _runs.order_by(_run.debounce_key, _run.seq).with_for_update()
_LOCK_RUNS = Statement(_locked_runs, returns=Run)
_LOCK_UNSTARTED = Statement(_locked_runs.where(_run.started_at.is_(None)), returns=Run)
_STARTED: Statement[tuple[str, str]] = Statement(
    sa.select(_run.debounce_key, _run.id).where(_has_key, _run.started_at.is_not(None))
)


def add_and_lock(tx: Transaction, keys: Collection[str]) -> None:
    """Follow it with `note_latest`."""
    tx.send(_ADD_AND_LOCK, [(key,) for key in keys])


def note_latest(tx: Transaction, keys: Collection[str], new_runs: Mapping[str, str]) -> None:
    """`new_runs` has run ids by key. Any other of `keys` is dropped if it has never had a run."""
    tx.send(_SET_LATEST, list(new_runs.items()))
    if others := [key for key in keys if key not in new_runs]:
        tx.send(_DELETE_UNUSED, keys=others)


def lock_latest(tx: Transaction, keys: Collection[str]) -> dict[str, str]:
    """The id of each key's latest run, unless that run has been pruned."""
    return dict(tx.run(_LOCK_LATEST, keys=keys)) if keys else {}


def send_lock_runs(tx: Transaction, keys: Collection[str]) -> Reply[Run]:
    return tx.send(_LOCK_RUNS, keys=keys) if keys else Reply([])


def send_lock_unstarted(tx: Transaction, keys: Collection[str]) -> Reply[Run]:
    return tx.send(_LOCK_UNSTARTED, keys=keys)


def started_runs(tx: Transaction, keys: Collection[str]) -> dict[str, str]:
    """By key, the id of the run that has started and not finished."""
    return dict(tx.run(_STARTED, keys=keys))


def prune(tx: Transaction, run_ids: Collection[str]) -> None:
    tx.send(_DELETE_OF_RUNS, run_ids=run_ids)
