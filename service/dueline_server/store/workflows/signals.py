"""The signals sent to runs. A consumed one keeps its row, so that its id stays taken."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Run
from dueline_server.domain.steps import NewSignal
from dueline_server.store.db.statement import NOW, Param, Row, Statement, columns_of
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.tables import signals

_signal = signals.c
_of_run = _signal.run_seq == Param("run_seq")


class Tally(NamedTuple):
    """How many signals a run has had, and their bytes."""

    position: int = 0
    bytes_so_far: int = 0


def oldest_unconsumed(column: Any, run_seq: Any, name: Any) -> sa.Select[Any]:
    return (
        sa.select(column)
        .where(_signal.run_seq == run_seq, _signal.name == name, _signal.consumed == 0)
        .order_by(_signal.position)
        .limit(1)
    )


_TALLY = Statement(
    sa.select(*columns_of(Tally, signals))
    .where(_of_run)
    .order_by(_signal.position.desc())
    .limit(1),
    returns=Tally,
)
_WITH_ID: Statement[Row] = Statement(
    sa.select(_signal.position).where(
        _of_run, _signal.signal_id == Param("signal_id", sa.Text), _signal.signal_id.is_not(None)
    )
)
_given = ("run_seq", *Tally._fields, *NewSignal._fields)
_INSERT: Statement[Row] = Statement(
    signals.insert()
    .values({name: Param(name, _signal[name].type) for name in _given})
    .values(sent_at=NOW, consumed=0)
)
_OLDEST: Statement[tuple[bytes, int]] = Statement(
    oldest_unconsumed(_signal.data, Param("run_seq"), Param("name", sa.Text)).add_columns(
        _signal.position
    )
)
# `consumed + 0` keeps the planner off the index by name, which it would have to read whole.
_UNCONSUMED_NAMES: Statement[tuple[str]] = Statement(
    sa.select(_signal.name)
    .where(_of_run, _signal.consumed + 0 == 0)
    .group_by(_signal.name)
    .order_by(sa.func.min(_signal.position))
    .limit(Param("most"))
)
_CONSUME: Statement[Row] = Statement(
    signals.update()
    .where(_of_run, _signal.position == Param("position"))
    .values(consumed=1, data=None)
)


def send_tally(tx: Transaction, run: Run) -> Reply[Tally]:
    return tx.send(_TALLY, run_seq=run.seq)


def has_had(tx: Transaction, run: Run, signal_id: str | None) -> bool:
    return bool(signal_id and tx.run(_WITH_ID, run_seq=run.seq, signal_id=signal_id))


def has_unconsumed(tx: Transaction, run: Run, name: str) -> bool:
    return bool(tx.run(_OLDEST, run_seq=run.seq, name=name))


def unconsumed_names(tx: Transaction, run: Run, most: int) -> list[str]:
    return [name for (name,) in tx.run(_UNCONSUMED_NAMES, run_seq=run.seq, most=most)]


def insert(tx: Transaction, run: Run, signal: NewSignal, tally: Tally) -> None:
    tx.send(_INSERT, run_seq=run.seq, **tally._asdict(), **signal._asdict())


def consume(tx: Transaction, run: Run, name: str) -> bytes:
    """Returns the data of the oldest signal of this name, which must exist."""
    [(data, position)] = tx.run(_OLDEST, run_seq=run.seq, name=name)
    tx.send(_CONSUME, run_seq=run.seq, position=position)
    return data
