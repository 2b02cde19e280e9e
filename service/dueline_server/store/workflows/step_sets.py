"""Finds and stores the steps and waits of many runs, with one statement for each purpose."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from dueline_server.domain.steps import Step, StepKey
from dueline_server.store.db.statement import Row, Rows, Statement, columns_of, key_is, rows_of
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import steps

_step = steps.c


def _rows_of(*names: str) -> Rows:
    return rows_of(steps, ("run_seq", *names))


_keys = _rows_of(*StepKey._fields)
_has_key = sa.and_(*(_step[given.name] == given for given in _keys.c), _step.number > 0)
# The limit makes PostgreSQL probe the index for each key, whatever it believes of the table's size.
_found = sa.select(steps).where(_has_key).correlate(_keys).limit(1).lateral("found")
_FIND: Statement[Row] = Statement(
    sqlite=sa.select(_step.run_seq, *columns_of(Step, steps)).select_from(
        _keys.join(steps, _has_key)
    ),
    postgresql=sa.select(_found.c.run_seq, *columns_of(Step, _found)).select_from(
        _keys.join(_found, sa.true())
    ),
    rows=_keys,
)

_runs = _rows_of()
_last = sa.select(_step.position).where(_step.run_seq == _runs.c.run_seq).correlate(_runs)
_LAST_POSITIONS: Statement[tuple[int, int]] = Statement(
    sa.select(
        _runs.c.run_seq,
        sa.func.coalesce(_last.order_by(_step.position.desc()).limit(1).scalar_subquery(), 0),
    ),
    rows=_runs,
)

_new = _rows_of(*Step._fields)
_INSERT: Statement[Row] = Statement(
    steps.insert().from_select(_new.c.keys(), sa.select(_new)), rows=_new
)
_CHANGING = (
    "state",
    "started_at",
    "finished_at",
    "value",
    "finish_order",
    "started_after",
    "has_undo",
    "arguments",
)
_changed = _rows_of("position", *_CHANGING)
_UPDATE: Statement[Row] = Statement(
    steps.update()
    .where(key_is(_step.run_seq, _changed.c.run_seq), key_is(_step.position, _changed.c.position))
    .values({name: _changed.c[name] for name in _CHANGING}),
    rows=_changed,
)


def find(
    tx: Transaction, keys: Collection[tuple[int, StepKey]]
) -> tuple[dict[tuple[int, StepKey], Step], dict[int, int]]:
    """Takes pairs of a run's seq and a key.

    Returns the steps that are stored under them, and by seq the position of each run's last step.
    """
    found = tx.send(_FIND, [(seq, *key) for seq, key in keys])
    last_positions = tx.run(_LAST_POSITIONS, list({(seq,) for seq, _ in keys}))
    stored = ((seq, Step(*fields)) for seq, *fields in found.rows)
    return {(seq, step.key): step for seq, step in stored}, dict(last_positions)


def insert(tx: Transaction, new: Sequence[tuple[int, Step]]) -> None:
    tx.send(_INSERT, [(seq, *step) for seq, step in new])


def update(tx: Transaction, changed: Sequence[tuple[int, Step]]) -> None:
    rows: list[tuple[Any, ...]] = [
        (seq, step.position, *(getattr(step, name) for name in _CHANGING)) for seq, step in changed
    ]
    tx.send(_UPDATE, rows)
