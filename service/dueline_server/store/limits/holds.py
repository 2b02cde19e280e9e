"""The units that runs hold of limits, and those that are on their way back."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from dueline_server.domain.granting import BlockedRun, Hold
from dueline_server.domain.keys import TAKEN_WITHIN_US
from dueline_server.domain.runs import Phase
from dueline_server.domain.times import MILLISECOND, NEVER
from dueline_server.store.changes import Due
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Rows,
    Statement,
    any_row,
    columns_of,
    in_list,
    in_query,
    insert_rows,
    key_is,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.limits.waiters import BLOCKED_COLUMNS
from dueline_server.store.runs import cascades
from dueline_server.store.runs.lookup import seq_of
from dueline_server.store.tables import holds, limits, returns, run_states

_run, _hold, _return = run_states.c, holds.c, returns.c
_of_runs = in_list(_hold.seq, "seqs")
# `+ 0` keeps the planner on the primary key, here and below.
_is_of_rate = _hold.lapses_at + 0 > 0
HAS_NOT_STARTED = (_run.phase + 0).between(Phase.BLOCKED.value, Phase.READY.value)
_is_kept_by_run = sa.and_(_run.keeps_slot == 1, _run.slot_key + "" == _hold.limit_name)
_keeper = sa.select(_run.seq).where(_run.seq == _hold.seq, _is_kept_by_run).correlate(holds)
# A job's slot that a suspended run keeps. Only the name of a job's slot sorts before a space.
IS_KEPT = sa.case((_hold.limit_name < " ", any_row(_keeper)), else_=False)
# The index by lapse serves only queries that have this condition.
WILL_LAPSE = _hold.lapses_at < NEVER

_ADD = insert_rows(holds, Hold._fields)
_of_new_runs = Rows(run_id=_run.id.type, name=sa.Text)
_ADD_FOR_NEW: Statement[Row] = Statement(
    holds.insert().from_select(
        ["seq", "limit_name", "units"],
        sa.select(seq_of(_of_new_runs.c.run_id), _of_new_runs.c.name, sa.literal(1)),
    ),
    rows=_of_new_runs,
)
_HELD = Statement(sa.select(*columns_of(Hold, holds)).where(_of_runs, ~IS_KEPT), returns=Hold)
_DROP: Statement[Row] = Statement(
    holds.delete().where(_of_runs, _hold.limit_name + "" == Param("name", sa.Text))
)
_moves = Rows(run_seq=sa.BigInteger, old=sa.Text, new=sa.Text)
_MOVE: Statement[tuple[int]] = Statement(
    holds.update()
    .where(key_is(_hold.seq, _moves.c.run_seq), _hold.limit_name + "" == _moves.c.old)
    .values(limit_name=_moves.c.new)
    .returning(_hold.seq),
    rows=_moves,
)
_RELEASE: Statement[tuple[str, int]] = Statement(
    holds.delete().where(_of_runs, ~IS_KEPT).returning(_hold.limit_name, _hold.units)
)

_name = Param("name", sa.Text)
_holders = sa.select(_hold.seq).where(_hold.limit_name == _name, ~IS_KEPT)
_LAST_UNSTARTED = Statement(
    sa.select(*BLOCKED_COLUMNS)
    .where(in_query(_run.seq, _holders), HAS_NOT_STARTED)
    .order_by(_run.priority, _run.run_at.desc(), _run.seq.desc())
    .limit(Param("most"))
    # If another server is starting one of them, the lock passes on to the next.
    .with_for_update(),
    returns=BlockedRun,
)
_HOLDER_IDS: Statement[tuple[str]] = Statement(
    sa.select(_run.id)
    .where(in_query(_run.seq, sa.select(_hold.seq).where(_hold.limit_name == _name).limit(100)))
    .order_by(_run.seq)
)
_lapsed = (
    sa.select(_hold.seq)
    .where(_hold.lapses_at <= NOW, WILL_LAPSE)
    .order_by(_hold.lapses_at)
    .limit(Param("most"))
)
_LAPSED: Statement[Row] = Statement(
    sa.select(*BLOCKED_COLUMNS, _run.phase)
    .where(in_query(_run.seq, _lapsed))
    .with_for_update(skip_locked=True)
)

_KEEP_UNTIL_WANTED: Statement[Row] = Statement(
    holds.update().where(_of_runs, _is_of_rate).values(lapses_at=NEVER)
)
START_LAPSING: Statement[Row] = Statement(
    holds.update()
    .where(in_list(_hold.limit_name, "names"), _hold.lapses_at == NEVER)
    .values(lapses_at=NOW + TAKEN_WITHIN_US)
)

_window_ms = sa.select(limits.c.per_ms).where(limits.c.name == _hold.limit_name).correlate(holds)
_RETURN_COLUMNS = ["limit_name", "units", "returns_at"]
_drop_rates = holds.delete().where(_of_runs, _is_of_rate)


def _spending(spent: sa.FromClause) -> sa.Insert:
    name = spent.c.limit_name
    window_ms = sa.select(limits.c.per_ms).where(limits.c.name == name).correlate(spent)
    returns_at = Param("started_at") + MILLISECOND * window_ms.scalar_subquery()
    sums = sa.select(name, sa.func.sum(spent.c.units), returns_at).where(spent.c.units > 0)
    return returns.insert().from_select(_RETURN_COLUMNS, sums.group_by(name))


_spent = _hold.limit_name, _hold.units
_SPEND: Statement[Row] = Statement(
    sqlite=_spending(sa.select(*_spent).where(_of_runs, _is_of_rate).subquery()),
    postgresql=_spending(_drop_rates.returning(*_spent).cte("spent")),
)
# SQLite cannot delete and insert in one statement.
_DROP_RATES: Statement[Row] = Statement(sqlite=_drop_rates)
_later = Rows(name=sa.Text, units=sa.BigInteger)
_RETURN_LATER: Statement[Row] = Statement(
    returns.insert().from_select(_RETURN_COLUMNS, sa.select(*_later.c, NOW)), rows=_later
)
_due = (
    sa.select(_return.id)
    .where(_return.returns_at <= NOW)
    .order_by(_return.returns_at)
    .limit(Param("most"))
    .with_for_update(skip_locked=True)
)
_TAKE_DUE: Statement[tuple[str, int]] = Statement(
    returns.delete().where(in_query(_return.id, _due)).returning(_return.limit_name, _return.units)
)
_COMING_BACK: Statement[tuple[int, int]] = Statement(
    sa.select(_return.returns_at, _return.units)
    .where(_return.limit_name == _name)
    .order_by(_return.returns_at)
    .limit(Param("most"))
)


def is_held_back(seq: Any) -> sa.ColumnElement[bool]:
    """Whether the run holds a limit that lets no run start just now."""
    held = sa.select(_hold.seq).where(_hold.seq == seq, cascades.holds_back(_hold.limit_name))
    return cascades.unless_none(any_row(held.where(~IS_KEPT).correlate_except(holds)))


def shortest_window_ms(seq: Any) -> sa.ColumnElement[int]:
    """Of the rates that the run holds; null if it holds none."""
    windows = sa.select(sa.func.min(_window_ms.scalar_subquery())).select_from(holds)
    return windows.where(_hold.seq == seq, _is_of_rate).correlate_except(holds).scalar_subquery()


def add(tx: Transaction, new: Sequence[Hold]) -> None:
    tx.send(_ADD, new)


def add_for_new_runs(tx: Transaction, name_by_run_id: Mapping[str, str]) -> None:
    tx.send(_ADD_FOR_NEW, list(name_by_run_id.items()))


def send_held(tx: Transaction, seqs: Collection[int]) -> Reply[Hold]:
    """What these runs hold, but for the job's slots that they keep."""
    return tx.send(_HELD, seqs=seqs) if seqs else Reply([])


def drop(tx: Transaction, dropped: Sequence[Hold]) -> None:
    seqs_by_limit: dict[str, list[int]] = {}
    for hold in dropped:
        seqs_by_limit.setdefault(hold.limit_name, []).append(hold.seq)
    for name, seqs in seqs_by_limit.items():
        tx.send(_DROP, seqs=seqs, name=name)


def move(tx: Transaction, moves: Sequence[tuple[int, str, str]]) -> set[int]:
    """Takes (seq, old limit, new limit), and returns the seqs of those that held the old one."""
    return {seq for (seq,) in tx.run(_MOVE, moves)}


def send_release(tx: Transaction, seqs: Collection[int]) -> Reply[tuple[str, int]]:
    """Replies with (limit, units) of each hold that it has deleted."""
    return tx.send(_RELEASE, seqs=seqs) if seqs else Reply([])


def send_lock_last_unstarted(tx: Transaction, name: str, most: int) -> Reply[BlockedRun]:
    return tx.send(_LAST_UNSTARTED, name=name, most=most)


def holder_ids(tx: Transaction, name: str) -> list[str]:
    """Some of the runs that hold a limit."""
    return [run_id for (run_id,) in tx.run(_HOLDER_IDS, name=name)]


def lock_lapsed(tx: Transaction, most: int) -> list[tuple[BlockedRun, int]]:
    """The runs that have held a rate for too long without starting, each with its phase."""
    return [(BlockedRun(*fields), phase) for *fields, phase in tx.run(_LAPSED, most=most)]


def keep_until_wanted(tx: Transaction, seqs: Collection[int]) -> None:
    """The rates of these runs will not lapse until `start_lapsing` names one of them."""
    if seqs:
        tx.send(_KEEP_UNTIL_WANTED, seqs=seqs)


def start_lapsing(tx: Transaction, names: Collection[str]) -> None:
    """Takes rates, locked, that runs are waiting for. Their holders must now start or give way."""
    if names:
        tx.send(START_LAPSING, names=names)
        tx.changes.note_due(Due.REFILL, tx.now + TAKEN_WITHIN_US)


def spend(tx: Transaction, seqs: Collection[int], started_at: int) -> None:
    """The rates that these runs hold will come back a window after `started_at`."""
    tx.send(_SPEND, seqs=seqs, started_at=started_at)
    tx.send(_DROP_RATES, seqs=seqs)


def return_later(tx: Transaction, units_by_limit: Mapping[str, int]) -> None:
    if rows := [(name, units) for name, units in units_by_limit.items() if units]:
        tx.send(_RETURN_LATER, rows)
        # Looking again at once would spin for as long as another server holds the limit's row.
        tx.changes.note_due(Due.REFILL, tx.now + 20 * MILLISECOND)


def take_due_returns(tx: Transaction, most: int) -> list[tuple[str, int]]:
    """Deletes them, and returns (limit, units) of each."""
    return tx.run(_TAKE_DUE, most=most)


def coming_back(tx: Transaction, name: str, most: int) -> list[tuple[int, int]]:
    """(instant, units) of a limit's next returns."""
    return tx.run(_COMING_BACK, name=name, most=most)
