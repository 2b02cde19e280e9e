"""Pieces of SQL that lead from a run's id to its state, and from its state to its large values."""

from typing import Any

import sqlalchemy as sa

from dueline_server.store.db.statement import by_database, in_column, in_list, in_query
from dueline_server.store.tables import checkpoints, progress, run_bodies, run_states

_run, _body = run_states.c, run_bodies.c

# The indexes by concurrency, unique and debounce key serve only queries that have this condition.
NOT_FINISHED = _run.finished_at.is_(None)
# The index by slot serves only queries that have this one.
IN_SLOT_INDEX = sa.and_(
    _run.slot_key != sa.func.coalesce(_run.concurrency_key, sa.literal_column("''")), NOT_FINISHED
)


def seq_of(run_id: Any) -> sa.ScalarSelect[int]:
    """The seq of the run with this id, or null."""
    query = sa.select(_body.seq).where(_body.id == run_id)
    return query.correlate_except(run_bodies).scalar_subquery()


def id_in(name: str) -> sa.ColumnElement[bool]:
    """Whether the run's id is in the list parameter `name`."""
    return in_query(_run.seq, sa.select(_body.seq).where(in_list(_body.id, name)))


def id_is(given: sa.ColumnClause[Any]) -> sa.ColumnElement[bool]:
    """The join that finds the run for each of the given `Rows`, by its id."""
    among = in_query(_run.seq, sa.select(_body.seq).where(in_column(_body.id, given)))
    return by_database(
        sqlite=_run.seq == seq_of(given), postgresql=sa.and_(_run.id == given, among)
    )


def data_of(run: sa.FromClause) -> sa.ColumnElement[bytes]:
    return _value_of(run, _body.data)


def checkpoint_of(run: sa.FromClause) -> sa.ColumnElement[bytes]:
    has_one = run.c.checkpoint_bytes.is_not(None)
    return sa.case((has_one, _value_of(run, checkpoints.c.checkpoint)))


def progress_of(run: sa.FromClause) -> sa.ColumnElement[bytes]:
    return _value_of(run, progress.c.progress)


def _value_of(run: sa.FromClause, value: sa.Column[bytes]) -> sa.ColumnElement[bytes]:
    return sa.select(value).where(value.table.c.seq == run.c.seq).correlate(run).scalar_subquery()
