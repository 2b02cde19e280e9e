"""Which old runs a workflow still needs, and the rows that go when a run is pruned."""

from collections.abc import Collection

import sqlalchemy as sa

from dueline_server.domain.runs import CancelCause, Phase
from dueline_server.store.db.statement import Param, Row, Statement, any_row, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
    seq_of,
)
from dueline_server.store.tables import (
    child_calls,
    child_series,
    dependencies,
    listeners,
    run_states,
    signals,
    steps,
)

_old, _link = run_states.c, dependencies.c


def _is_within_retention(run: sa.FromClause) -> sa.ColumnElement[bool]:
    """A run that a dependency cancelled is kept as a failure is, as a retry can revive it."""
    phase, at = run.c.phase, run.c.finished_at
    as_failure = (phase == Phase.FAILED) | (run.c.cancel_cause == CancelCause.DEPENDENCY.value)
    as_others = (phase != Phase.FAILED) & (at >= Param("finished_cutoff"))
    return as_others | (as_failure & (at >= Param("failed_cutoff")))


def _is_needed_by_parent() -> sa.ColumnElement[bool]:
    """A child is kept for as long as its parent can be tried again."""
    parent = run_states.alias("parent").c
    query = sa.select(parent.seq).where(
        parent.seq == seq_of(_old.parent_id),
        # A child older than this run belongs to a pruned run that had the same id.
        parent.seq + 0 < _old.seq,
        parent.phase + 0 != Phase.SUCCEEDED.value,
    )
    return any_row(query.correlate(run_states))


def _is_needed_by_dependent() -> sa.ColumnElement[bool]:
    """A run is kept while a dependent is unfinished, or could be retried within its retention.

    If any stored dependent counted, a parent and its child could keep each other for ever.
    """
    dependent = run_states.alias("dependent")
    may_be_retried = (dependent.c.phase != Phase.SUCCEEDED) & _is_within_retention(dependent)
    still_needs = sa.case((dependent.c.finished_at.is_(None) | may_be_retried, 1), else_=0)
    of_link = sa.select(still_needs).where(dependent.c.seq == _link.run_seq)
    query = sa.select(_link.seq).where(
        _link.dependency_seq == _old.seq, of_link.correlate(dependencies).scalar_subquery() == 1
    )
    return any_row(query.correlate(run_states))


IS_NEEDED = sa.case(
    (NOT_FINISHED | _is_within_retention(run_states), True),
    ((_old.awaited == 1) & _is_needed_by_dependent(), True),
    (_old.parent_id.is_(None), False),
    else_=_is_needed_by_parent(),
)

_signal_count = sa.select(sa.func.max(signals.c.position)).where(signals.c.run_seq == _old.seq)
# A child that another run absorbed has a call, and is not counted in `children`.
_has_child_calls = any_row(
    sa.select(child_calls.c.run_seq).where(child_calls.c.run_seq == _old.seq).correlate(run_states)
)
# About how many rows go with the run.
ROWS_OF_RUN = (
    _old.dependency_count
    + _old.step_count
    + _old.children
    + sa.case((_has_child_calls, 1), else_=0)
    + sa.func.coalesce(_signal_count.correlate(run_states).scalar_subquery(), 0)
)

_DELETES: list[Statement[Row]] = [
    Statement(table.delete().where(in_list(table.c.run_seq, "seqs")))
    for table in (
        dependencies,
        steps,
        signals,
        child_calls,
        child_series,
        listeners,
    )
]


def delete_rows_of(tx: Transaction, run_seqs: Collection[int]) -> None:
    if run_seqs:
        for statement in _DELETES:
            tx.send(statement, seqs=run_seqs)
