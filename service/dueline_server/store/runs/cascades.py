"""The record of changes to many runs that have been promised and are not yet complete."""

from collections.abc import Collection, Sequence
from enum import IntEnum, unique
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.times import EARLIEST, MILLISECOND, NEVER
from dueline_server.store.changes import Due
from dueline_server.store.db.statement import (
    Param,
    Row,
    Statement,
    any_row,
    columns_of,
    in_list,
    in_query,
    insert_rows,
    unless_empty,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import cascades

_column = cascades.c
# Not the key of any slot, so it holds none back.
_UNFILLED_SLOTS = "unfilled slots"
_PAUSES = "pauses"
BUSY_LIMITS = "busy limits"
# About how long another server's transaction keeps a lock.
_RETRY_BUSY_AFTER_US = 20 * MILLISECOND


@unique
class Kind(IntEnum):
    """The numbers are stored."""

    CANCEL_CHILDREN = 1
    CANCEL_JOB_RUNS = 2
    REROUTE_JOB_RUNS = 3
    # Its subject is a run's seq, and its `after_seq` that of a link to the run.
    TELL_DEPENDENTS = 4
    # Its subject is a limit's name.
    SETTLE_LIMIT = 5
    # Its subject is a pause's name.
    PARK_PAUSED_RUNS = 6
    # Its subject is the topic of an event.
    WAKE_LISTENERS = 10
    # Its subject is a parent's id, its `after_seq` that of a link, and its `until_seq` the
    # position of the parent's wait.
    RESUME_CHILDREN = 11


class Cascade(NamedTuple):
    kind: int
    # Scopes take turns. While a limit's name is the scope of a cascade, none of its runs starts.
    scope: str
    # The id of a run, or the name of a job.
    subject: str
    # The runs that are left lie between these, both excluded.
    after_seq: int
    until_seq: int = NEVER


_RECORD = insert_rows(cascades, Cascade._fields)
_scope = Param("scope", sa.Text)
_NEXT_SCOPE: Statement[tuple[str]] = Statement(
    sa.select(_column.scope).where(_column.scope > _scope).order_by(_column.scope).limit(1)
)
_oldest = (
    sa.select(_column.seq)
    .where(_column.scope == _scope)
    .order_by(_column.seq)
    .limit(Param("most"))
    .with_for_update(skip_locked=True)
)
_TAKE = Statement(
    cascades.delete()
    .where(in_query(_column.seq, _oldest))
    .returning(*columns_of(Cascade, cascades)),
    returns=Cascade,
)
_ANY_OF: Statement[Row] = Statement(
    sa.select(_column.seq).where(in_list(_column.scope, "scopes")).limit(1)
)


def record(tx: Transaction, unfinished: Sequence[Cascade]) -> None:
    tx.send(_RECORD, unfinished)
    if unfinished:
        tx.changes.note_due(Due.CASCADE, EARLIEST)


def settle_later(tx: Transaction, slot_keys: Collection[str], *, holding_back: bool) -> None:
    kind = Kind.SETTLE_LIMIT.value
    record(tx, [Cascade(kind, k if holding_back else _UNFILLED_SLOTS, k, 0) for k in slot_keys])


def settle_when_free(tx: Transaction, names: Collection[str]) -> None:
    """For limits whose lock is busy. They are not tried again at once, as it may be stuck."""
    if names:
        tx.send(_RECORD, [Cascade(Kind.SETTLE_LIMIT.value, BUSY_LIMITS, name, 0) for name in names])
        tx.changes.note_due(Due.CASCADE, tx.now + _RETRY_BUSY_AFTER_US)


def park_later(tx: Transaction, pause_names: Collection[str]) -> None:
    record(tx, [Cascade(Kind.PARK_PAUSED_RUNS.value, _PAUSES, name, 0) for name in pause_names])


def holds_back(slot_key: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    of_slot = sa.select(_column.seq).where(_column.scope == slot_key).correlate_except(cascades)
    return unless_none(any_row(of_slot))


def unless_none(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """False at no cost for each row if there is no cascade at all, and otherwise `condition`."""
    return unless_empty(_column.seq, condition, False)


def next_scope(tx: Transaction, after: str) -> str | None:
    return next((scope for (scope,) in tx.run(_NEXT_SCOPE, scope=after)), None)


def take(tx: Transaction, scope: str, most: int) -> list[Cascade]:
    """Removes them. The caller records again whatever it does not finish."""
    return tx.run(_TAKE, scope=scope, most=most)


def any_under_way(tx: Transaction, scopes: Collection[str]) -> bool:
    return bool(scopes and tx.run(_ANY_OF, scopes=scopes))
