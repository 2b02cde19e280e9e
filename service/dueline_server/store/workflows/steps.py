"""The steps and waits that runs have stored."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from dueline_server.domain.runs import Run
from dueline_server.domain.steps import (
    CANCELLED,
    CHILDREN,
    FAILED,
    SUCCEEDED,
    UNDO,
    WAITING,
    Step,
    StepKey,
)
from dueline_server.store.db.statement import Param, Row, Statement, any_row, columns_of, greatest
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import child_calls, steps

_step = steps.c
_of_run = _step.run_seq == Param("run_seq")
_at_position = sa.and_(_of_run, _step.position == Param("position"))
_select = sa.select(*columns_of(Step, steps))


def _params(*names: str) -> dict[str, Any]:
    return {name: Param(name, _step[name].type) for name in names}


_has_key = [_step[name] == param for name, param in _params(*StepKey._fields).items()]
_has_key.append(_step.number > 0)
_FIND = Statement(_select.where(_of_run, *_has_key), returns=Step)
_AT = Statement(_select.where(_at_position), returns=Step)
_arguments_size = sa.func.coalesce(sa.func.length(_step.arguments), 0)
_following = sa.and_(_of_run, _step.position > Param("after"))
_SIZES: Statement[tuple[int, int]] = Statement(
    sa.select(_step.position, sa.func.length(_step.value) + _arguments_size)
    .where(_following)
    .order_by(_step.position)
    .limit(Param("most"))
)
_BETWEEN = Statement(
    _select.where(_following, _step.position <= Param("last")).order_by(_step.position),
    returns=Step,
)
_MOVE_DEADLINE: Statement[Row] = Statement(
    steps.update()
    .where(_at_position, _step.deadline_at.is_not(None))
    .values(_params("deadline_at"))
)


def _latest_start(table: sa.FromClause, started_after: Any) -> Any:
    query = sa.select(sa.func.coalesce(sa.func.max(started_after), 0))
    return query.where(table.c.run_seq == Param("run_seq")).scalar_subquery()


_other = steps.alias("other")
# The last answer that the handler had got when it made any of its stored calls.
_LAST_ACTED_ON: Statement[tuple[int]] = Statement(
    sa.select(
        greatest(
            _latest_start(_other, sa.func.coalesce(_other.c.started_after, _other.c.position - 1)),
            _latest_start(child_calls, child_calls.c.started_after),
        )
    )
)
_is_forgotten = sa.and_(
    _of_run,
    _step.state.in_([sa.literal(FAILED), sa.literal(CANCELLED)]),
    # The effect of a cancelled step may still have to be undone.
    (_step.state == FAILED) | _step.has_undo.is_(None),
    sa.func.coalesce(_step.finish_order, _step.position) > Param("acted_on"),
)
_REOPEN: Statement[Row] = Statement(
    steps.update()
    .where(_is_forgotten, _step.kind == CHILDREN)
    .values(state=WAITING, finished_at=None, finish_order=None)
)
_DELETE = Statement(
    steps.delete().where(_is_forgotten).returning(*columns_of(Step, steps)), returns=Step
)


def find(tx: Transaction, run: Run, key: StepKey) -> Step | None:
    return next(iter(tx.run(_FIND, run_seq=run.seq, **key._asdict())), None)


def at(tx: Transaction, run: Run, position: int) -> Step | None:
    return next(iter(tx.run(_AT, run_seq=run.seq, position=position)), None)


def sizes(tx: Transaction, run: Run, after: int, most: int) -> list[tuple[int, int]]:
    """(position, bytes of its value) for the next steps."""
    return tx.run(_SIZES, run_seq=run.seq, after=after, most=most)


def between(tx: Transaction, run: Run, after: int, last: int) -> list[Step]:
    return tx.run(_BETWEEN, run_seq=run.seq, after=after, last=last)


def move_deadline(tx: Transaction, run: Run, deadline_at: int) -> None:
    """Of the wait that the run is in, if that has one."""
    tx.send(_MOVE_DEADLINE, run_seq=run.seq, position=run.waits_on, deadline_at=deadline_at)


def forget_failures(tx: Transaction, runs: Sequence[Run]) -> list[list[Step]]:
    """Deletes the failed steps that no later call has followed from, and returns each run's.

    A wait for children is not deleted: it keeps its children, and waits again.
    """
    latest = [tx.send(_LAST_ACTED_ON, run_seq=run.seq) for run in runs]
    replies = []
    for run, [(acted_on,)] in zip(runs, [reply.rows for reply in latest], strict=True):
        tx.send(_REOPEN, run_seq=run.seq, acted_on=acted_on)
        replies.append(tx.send(_DELETE, run_seq=run.seq, acted_on=acted_on))
    return [reply.rows for reply in replies]


_undo = steps.alias("undo")
_is_undone = sa.select(_undo.c.position).where(
    *(_undo.c[name] == _step[name] for name in ("run_seq", "name", "item", "number")),
    _undo.c.kind == UNDO,
    _undo.c.number > 0,
    _undo.c.state == SUCCEEDED,
)
_LAST_OWED: Statement[tuple[str]] = Statement(
    sa.select(_step.name)
    .where(_of_run, _step.has_undo == 1, _step.state != FAILED)
    .where(~any_row(_is_undone.correlate(steps)))
    .order_by(_step.position.desc())
    .limit(1)
)


def last_to_be_undone(tx: Transaction, run: Run) -> str:
    """The name of the last step whose undo the run owes."""
    return next((name for (name,) in tx.run(_LAST_OWED, run_seq=run.seq)), "")
