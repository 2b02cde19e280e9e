"""Reads stored runs by id, from whichever table they are in."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from dueline.v1.workflow_pb2 import STEP_KIND_SIGNAL
from dueline_server.domain.runs import Lane, Phase, Run, RunScope
from dueline_server.store import lanes
from dueline_server.store.db.statement import Param, Row, Statement, in_list
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.tables import finished_runs, large_data, live_runs, steps

# Runs are read with their history, which can be large.
RUNS_PER_READ = 200

_TABLES = (live_runs, finished_runs)

Item = TypeVar("Item")


def in_reads(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Takes items that each name a run, and yields as many at a time as may be read."""
    return (items[at : at + RUNS_PER_READ] for at in range(0, len(items), RUNS_PER_READ))


def data_of(table: sa.FromClause) -> sa.ColumnElement[bytes]:
    return _inline_or_apart(table, table.c.data, large_data.c.data)


def data_bytes_of(table: sa.FromClause) -> sa.ColumnElement[int]:
    length = sa.func.length
    return _inline_or_apart(table, length(table.c.data), length(large_data.c.data))


def _inline_or_apart(table: sa.FromClause, inline: Any, apart: Any) -> sa.ColumnElement[Any]:
    found = sa.select(apart).where(large_data.c.run_id == table.c.id).correlate(table)
    is_empty = sa.func.length(table.c.data) == 0
    return sa.case((is_empty, sa.func.coalesce(found.scalar_subquery(), inline)), else_=inline)


def awaited_signal_of(table: sa.Table) -> sa.ColumnElement[Any]:
    """The name of the signal that a run is asleep for, or null."""
    if table is not live_runs:
        return sa.null()
    run, step = table.c, steps.c
    name = sa.select(step.name).where(step.run_seq == run.seq, step.position == run.waits_on)
    name = name.where(step.kind == STEP_KIND_SIGNAL).correlate(table)
    is_asleep = (run.phase == Phase.SCHEDULED) & run.waits_on.is_not(None)
    return sa.case((is_asleep, name.scalar_subquery()))


def run_columns(table: sa.Table, without: Collection[str] = (), **computed: Any) -> list[Any]:
    """One for each field of a `Run`."""
    columns = {name: column for name, column in table.c.items() if name not in without} | computed
    return [columns.get(name, sa.null()) for name in Run._fields]


def _select_runs(table: sa.Table) -> sa.Select[Any]:
    return sa.select(*run_columns(table)).where(in_list(table.c.id, "ids"))


def _locking(table: sa.Table) -> Statement[Run]:
    # In one order, so that two of these statements cannot deadlock with each other.
    return Statement(_select_runs(table).order_by(table.c.id).with_for_update(), returns=Run)


class Loaded(NamedTuple):
    run: Run
    lane: Lane
    # None unless it was asked for.
    data: bytes | None


_LOCK_UNFINISHED, _LOCK_FINISHED = _locking(live_runs), _locking(finished_runs)
_LOAD: Statement[Row] = Statement(
    sa.union_all(
        *(
            sa.select(
                *run_columns(table, awaited_signal=awaited_signal_of(table)),
                sa.case((Param("with_data", sa.Boolean), data_of(table))),
            ).where(in_list(table.c.id, "ids"))
            for table in _TABLES
        )
    )
)
_SCOPES: Statement[tuple[str, int, int | None]] = Statement(
    sa.union_all(
        *(
            sa.select(table.c.id, table.c.lane_id, table.c.tenant_id).where(
                in_list(table.c.id, "ids")
            )
            for table in _TABLES
        )
    )
)
_FINISHED_AMONG: Statement[tuple[str]] = Statement(
    sa.select(finished_runs.c.id).where(in_list(finished_runs.c.id, "ids"))
)
_KEY_HOLDERS: Statement[tuple[str, str]] = Statement(
    sa.select(live_runs.c.unique_key, live_runs.c.id).where(
        in_list(live_runs.c.unique_key, "keys"), live_runs.c.unique_key.is_not(None)
    )
)


class Relative(NamedTuple):
    """A run as a cancel sees it, on its way down a family."""

    seq: int
    id: str
    phase: int
    children: int
    debounce_key: str | None
    cancel_cause: int | None


def _next_children(table: sa.Table) -> sa.Select[Any]:
    column = table.c
    return sa.select(
        sa.select(*column[Relative._fields])
        .where(column.parent_id == Param("parent_id", column.parent_id.type))
        .where(column.seq > Param("after_seq"))
        .order_by(column.seq)
        .limit(Param("most"))
        .subquery()
    )


_CHILDREN = Statement(sa.union_all(*map(_next_children, _TABLES)), returns=Relative)


def load(tx: Transaction, ids: Collection[str], *, with_data: bool = False) -> dict[str, Loaded]:
    rows = tx.run(_LOAD, ids=ids, with_data=with_data) if ids else []
    found = [(Run(*fields), data) for *fields, data in rows]
    lane_of = lanes.load(tx, (run.lane_id for run, _ in found))
    return {run.id: Loaded(run, lane_of[run.lane_id], data) for run, data in found}


def scopes(tx: Transaction, ids: Collection[str]) -> dict[str, RunScope]:
    """For each of these runs that is stored."""
    rows = tx.run(_SCOPES, ids=ids) if ids else []
    lane_of = lanes.load(tx, (lane_id for _, lane_id, _ in rows))
    return {run_id: RunScope(lane_of[lane_id].queue, tenant) for run_id, lane_id, tenant in rows}


def send_lock_unfinished(tx: Transaction, ids: Collection[str]) -> Reply[Run]:
    return tx.send(_LOCK_UNFINISHED, ids=ids) if ids else Reply([])


def lock_unfinished(tx: Transaction, ids: Collection[str]) -> dict[str, Run]:
    return {run.id: run for run in send_lock_unfinished(tx, ids).rows}


def lock_in_phases(
    tx: Transaction, ids: Collection[str], phases: Collection[Phase]
) -> dict[str, Run]:
    """Takes phases of finished runs."""
    found = tx.run(_LOCK_FINISHED, ids=ids) if ids else []
    return {run.id: run for run in found if run.phase in phases}


def finished_among(tx: Transaction, ids: Collection[str]) -> list[str]:
    return [run_id for (run_id,) in tx.run(_FINISHED_AMONG, ids=ids)]


def send_key_holders(tx: Transaction, unique_keys: Collection[str]) -> Reply[tuple[str, str]]:
    """Replies with (unique key, id of the unfinished run that has it)."""
    return tx.send(_KEY_HOLDERS, keys=unique_keys) if unique_keys else Reply([])


def send_children(tx: Transaction, parent_id: str, after_seq: int, most: int) -> Reply[Relative]:
    """Replies with up to `most` unfinished children and as many finished ones, in no order."""
    return tx.send(_CHILDREN, parent_id=parent_id, after_seq=after_seq, most=most)
