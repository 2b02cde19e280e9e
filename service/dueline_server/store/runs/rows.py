"""Reads and locks stored runs by id."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from dueline.v1.workflow_pb2 import STEP_KIND_SIGNAL
from dueline_server.domain.runs import Lane, Phase, Run, RunScope
from dueline_server.store import lanes
from dueline_server.store.db.statement import Param, Row, Statement, columns_of, in_list
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
    data_of,
    id_in,
    progress_of,
)
from dueline_server.store.tables import run_states, steps

# Runs are read with their history, which can be large.
RUNS_PER_READ = 200

_run = run_states.c

Item = TypeVar("Item")


def in_reads(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Takes items that each name a run, and yields as many at a time as may be read."""
    return (items[at : at + RUNS_PER_READ] for at in range(0, len(items), RUNS_PER_READ))


_signal_name = sa.select(steps.c.name).where(
    steps.c.run_seq == _run.seq, steps.c.position == _run.waits_on, steps.c.kind == STEP_KIND_SIGNAL
)
_is_asleep = (_run.phase == Phase.SCHEDULED) & _run.waits_on.is_not(None)
# The name of the signal that a run is asleep for, or null.
AWAITED_SIGNAL = sa.case((_is_asleep, _signal_name.correlate(run_states).scalar_subquery()))


def run_columns(**others: Any) -> list[Any]:
    """One for each field of a `Run`. Those that are kept in other tables are null unless given."""
    absent = {"progress": sa.null(), "awaited_signal": sa.null()}
    return columns_of(Run, run_states, **absent | others)


class Loaded(NamedTuple):
    run: Run
    lane: Lane
    # None unless it was asked for.
    data: bytes | None


# Runs are always locked in the order of their seqs, so that two such statements cannot deadlock.
_locking = sa.select(*run_columns()).where(id_in("ids")).order_by(_run.seq).with_for_update()
_LOCK = Statement(_locking, returns=Run)
_LOCK_UNFINISHED = Statement(_locking.where(NOT_FINISHED), returns=Run)
_LOAD: Statement[Row] = Statement(
    sa.select(
        *run_columns(progress=progress_of(run_states), awaited_signal=AWAITED_SIGNAL),
        sa.case((Param("with_data", sa.Boolean) & (_run.data_bytes > 0), data_of(run_states))),
    ).where(id_in("ids"))
)
_SCOPES: Statement[tuple[str, int, int | None]] = Statement(
    sa.select(_run.id, _run.lane_id, _run.tenant_id).where(id_in("ids"))
)
# `phase + 0` keeps the planner on the primary key.
_FINISHED_AMONG: Statement[tuple[str]] = Statement(
    sa.select(_run.id).where(id_in("ids"), _run.phase + 0 > Phase.RUNNING.value)
)
_KEY_HOLDERS: Statement[tuple[str, str]] = Statement(
    sa.select(_run.unique_key, _run.id).where(
        in_list(_run.unique_key, "keys"), _run.unique_key.is_not(None), NOT_FINISHED
    )
)


class Relative(NamedTuple):
    """What a cancel needs to know of a child, to cancel it and find its own children."""

    seq: int
    id: str
    phase: int
    children: int
    debounce_key: str | None
    cancel_cause: int | None


_CHILDREN = Statement(
    sa.select(*columns_of(Relative, run_states))
    .where(_run.parent_id == Param("parent_id", _run.parent_id.type), _run.seq > Param("after_seq"))
    .order_by(_run.seq)
    .limit(Param("most")),
    returns=Relative,
)


def load(tx: Transaction, ids: Collection[str], *, with_data: bool = False) -> dict[str, Loaded]:
    rows = tx.run(_LOAD, ids=ids, with_data=with_data) if ids else []
    found = [(Run(*fields), (data or b"") if with_data else None) for *fields, data in rows]
    lane_of = lanes.load(tx, (run.lane_id for run, _ in found))
    return {run.id: Loaded(run, lane_of[run.lane_id], data) for run, data in found}


def scopes(tx: Transaction, ids: Collection[str]) -> dict[str, RunScope]:
    """Returns the queue and tenant of each of these runs that is stored, by id."""
    rows = tx.run(_SCOPES, ids=ids) if ids else []
    lane_of = lanes.load(tx, (lane_id for _, lane_id, _ in rows))
    return {run_id: RunScope(lane_of[lane_id].queue, tenant) for run_id, lane_id, tenant in rows}


def ids_of(tx: Transaction, seqs: Collection[int]) -> list[str]:
    return list(tx.execute(sa.select(_run.id).where(_run.seq.in_(seqs))).scalars())


def send_lock(tx: Transaction, ids: Collection[str]) -> Reply[Run]:
    return tx.send(_LOCK, ids=ids) if ids else Reply([])


def send_lock_unfinished(tx: Transaction, ids: Collection[str]) -> Reply[Run]:
    return tx.send(_LOCK_UNFINISHED, ids=ids) if ids else Reply([])


def lock_unfinished(tx: Transaction, ids: Collection[str]) -> dict[str, Run]:
    return {run.id: run for run in send_lock_unfinished(tx, ids).rows}


def lock_in_phases(
    tx: Transaction, ids: Collection[str], phases: Collection[Phase]
) -> dict[str, Run]:
    """Locks these runs, and returns those that are in one of the phases."""
    return {run.id: run for run in send_lock(tx, ids).rows if run.phase in phases}


def finished_among(tx: Transaction, ids: Collection[str]) -> list[str]:
    return [run_id for (run_id,) in tx.run(_FINISHED_AMONG, ids=ids)]


def send_key_holders(tx: Transaction, unique_keys: Collection[str]) -> Reply[tuple[str, str]]:
    """Replies with (unique key, id of the unfinished run that has it)."""
    return tx.send(_KEY_HOLDERS, keys=unique_keys) if unique_keys else Reply([])


def send_children(tx: Transaction, parent_id: str, after_seq: int, most: int) -> Reply[Relative]:
    """Replies with up to `most` children, oldest first."""
    return tx.send(_CHILDREN, parent_id=parent_id, after_seq=after_seq, most=most)


_UNFINISHED_CHILDREN: Statement[tuple[str]] = Statement(
    sa.select(run_states.c.id).where(
        run_states.c.parent_id == Param("parent_id", run_states.c.parent_id.type),
        run_states.c.seq > Param("after_seq"),
        run_states.c.phase + 0 <= Phase.RUNNING.value,
        run_states.c.debounce_key.is_(None),
    )
)


def unfinished_children(tx: Transaction, parent: Run) -> list[str]:
    """The ids of those that a cancel of the parent reaches, which spares debounced ones."""
    found = tx.run(_UNFINISHED_CHILDREN, parent_id=parent.id, after_seq=parent.seq)
    return [child_id for (child_id,) in found]
