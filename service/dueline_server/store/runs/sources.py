"""Turns a filter of runs into the parts of indexes that a search must read.

The index is chosen here and not by the planner, since a search must know how much each statement
reads in order to stop on time.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.ids import is_canonical_uuid
from dueline_server.domain.runs import KEY_SEPARATOR, Phase, job_slot_key, orphans_slot_key
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.rows import awaited_signal_of
from dueline_server.store.tables import HAS_FAILED_A_TRY, finished_runs, live_runs
from dueline_server.store.workflows.dependencies import dependents_query

# Up to this many runs are read in any order and sorted.
_FEW_RUNS = 10_000

Condition = sa.ColumnElement[bool] | sa.TextClause


class RunFilter(NamedTuple):
    """A field that is None or empty matches every run."""

    phases: Collection[Phase] = tuple(Phase)
    queues: Collection[str] | None = None
    job_type: str = ""
    job_name: str = ""
    tenant_id: int | None = None
    parent_id: str = ""
    root_id: str = ""
    # Runs whose `after` names this one.
    after_id: str = ""
    concurrency_key: str = ""
    added_from: int | None = None
    added_before: int | None = None
    finished_from: int | None = None
    finished_before: int | None = None
    # In lower case.
    id_part: str = ""
    worker_id: str = ""
    cancel_causes: Collection[int] = ()
    awaits_signal: bool = False
    # The last three are decided by a run's last error, which only Python can read.
    retrying: bool = False
    # As `failures.searchable` gives it.
    error_part: str = ""
    failure_group: str = ""

    @property
    def reads_errors(self) -> bool:
        return bool(self.retrying or self.error_part or self.failure_group)


class Source(NamedTuple):
    table: sa.Table
    # Selects the entries of one index.
    indexed: Sequence[Condition]
    # What a run that is found there must also meet.
    conditions: Sequence[sa.ColumnElement[bool]]
    # The columns of the index that come before `seq`.
    leading: Sequence[sa.ColumnElement[Any]] = ()


class Sources(NamedTuple):
    # In the order of `seq`, and of any size.
    ordered: list[Source]
    # In another order, and small.
    few: list[Source]


def unindexed(conditions: Sequence[sa.ColumnElement[bool]]) -> sa.ColumnElement[bool]:
    """All the conditions, in a form that tempts no planner to another index."""
    return sa.func.coalesce(sa.and_(sa.true(), *conditions), sa.false(), type_=sa.Boolean)


def of(tx: Transaction, wanted: RunFilter) -> Sources:
    found = Sources([], [])
    lane_ids = lanes_of(tx, wanted)
    if lane_ids is not None and not lane_ids:
        return found
    for table, is_finished in ((live_runs, False), (finished_runs, True)):
        phases = [phase for phase in wanted.phases if (phase > Phase.RUNNING) == is_finished]
        if not phases:
            continue
        shared = list(conditions(table, wanted, lane_ids))
        if is_canonical_uuid(wanted.id_part) and not wanted.reads_errors:
            by_id = [table.c.id == wanted.id_part]
            found.few.append(Source(table, by_id, [*shared, table.c.phase.in_(phases)]))
            continue
        narrow = [] if wanted.reads_errors else list(_narrow(table, wanted, phases, lane_ids))
        for covered, indexed in _those_with_few(tx, table, narrow):
            found.few.append(Source(table, indexed, [*shared, table.c.phase.in_(covered)]))
            phases = [phase for phase in phases if phase not in covered]
        if phases:
            found.ordered.extend(_ordered(table, wanted, phases, shared))
    return found


def lanes_of(tx: Transaction, wanted: RunFilter) -> Sequence[int] | None:
    if wanted.queues is None and not wanted.job_type:
        return None
    return lanes.ids_where(tx, wanted.queues, wanted.job_type)


def _ordered(
    table: sa.Table, wanted: RunFilter, phases: list[Phase], shared: list[sa.ColumnElement[bool]]
) -> list[Source]:
    rest = [*shared, table.c.phase.in_(phases)]
    if wanted.after_id:
        return [Source(table, [table.c.seq.in_(dependents_query(wanted.after_id))], rest)]
    keys = [(table.c.parent_id, wanted.parent_id), (table.c.root_id, wanted.root_id)]
    if table is finished_runs:
        keys.append((table.c.job_name, wanted.job_name))
    for column, key in keys:
        if key:
            # Given an equality, PostgreSQL may walk the whole table in the hope of meeting the key.
            return [Source(table, [column.in_([key, key]), column.is_not(None)], rest, [column])]
    if table is live_runs:
        return [Source(table, [sa.text(HAS_FAILED_A_TRY)] if wanted.reads_errors else [], rest)]
    if Phase.SUCCEEDED in phases:
        return [Source(table, [], rest)]
    # Phases are literals, since a partial index is used only if its condition is in the text.
    return [
        Source(table, [sa.text(f"phase > 4 AND phase = {phase:d}")], shared) for phase in phases
    ]


_Narrow = tuple[list[Phase], list[Condition]]


def _narrow(
    table: sa.Table, wanted: RunFilter, phases: list[Phase], lane_ids: Sequence[int] | None
) -> Iterator[_Narrow]:
    """The parts of unordered indexes that hold all the wanted runs of some phases."""
    if wanted.parent_id or wanted.root_id or wanted.after_id:
        return
    if table is finished_runs:
        if span := list(
            _between(table.c.finished_at, wanted.finished_from, wanted.finished_before)
        ):
            yield phases, [table.c.phase.in_(phases), *span]
    elif slots := list(_in_slots(wanted)):
        yield phases, [*slots, table.c.slot_key.is_not(None)]
    elif lane_ids is not None or not {Phase.SCHEDULED, Phase.READY, Phase.RUNNING} <= set(phases):
        for phase in phases:
            indexed: list[Condition] = [sa.text(f"phase = {phase:d}")]
            if phase == Phase.BLOCKED:
                indexed.append(table.c.slot_key.is_not(None))
            elif phase != Phase.RUNNING and lane_ids is not None:
                indexed.append(_in_lanes(table, lane_ids))
            yield [phase], indexed


def _those_with_few(tx: Transaction, table: sa.Table, narrow: list[_Narrow]) -> list[_Narrow]:
    if not narrow:
        return []
    one = sa.select(sa.literal(1)).select_from(table).offset(_FEW_RUNS).limit(1)
    probes = (one.where(*indexed).scalar_subquery() for _, indexed in narrow)
    beyond_few = tx.execute(sa.select(*probes)).one()
    return [part for part, is_many in zip(narrow, beyond_few, strict=True) if not is_many]


def conditions(
    table: sa.Table, wanted: RunFilter, lane_ids: Sequence[int] | None
) -> Iterator[sa.ColumnElement[bool]]:
    """All of the filter but its phases and the text of errors."""
    column = table.c
    if lane_ids is not None:
        yield _in_lanes(table, lane_ids)
    if wanted.tenant_id is not None:
        yield column.tenant_id == wanted.tenant_id
    for name in ("job_name", "parent_id", "root_id", "worker_id"):
        if value := getattr(wanted, name):
            yield column[name] == value
    if wanted.awaits_signal:
        yield awaited_signal_of(table).is_not(None)
    if wanted.cancel_causes:
        yield column.cancel_cause.in_(list(map(int, wanted.cancel_causes)))
    if wanted.after_id:
        yield column.seq.in_(dependents_query(wanted.after_id))
    if wanted.concurrency_key:
        yield from _under_key(table, wanted.concurrency_key)
    if wanted.id_part:
        yield sa.cast(column.id, sa.Text).contains(wanted.id_part)
    yield from _between(column.added_at, wanted.added_from, wanted.added_before)
    if table is finished_runs:
        yield from _between(column.finished_at, wanted.finished_from, wanted.finished_before)
    elif wanted.reads_errors:
        yield column.attempts + column.redeliveries > 0


def _in_lanes(table: sa.Table, lane_ids: Sequence[int]) -> sa.ColumnElement[bool]:
    # Written into the statement, as there may be more of them than it can have parameters.
    return table.c.lane_id.in_(sa.bindparam(None, lane_ids, literal_execute=True))


def _in_slots(wanted: RunFilter) -> Iterator[sa.ColumnElement[bool]]:
    if name := wanted.job_name:
        yield live_runs.c.slot_key.in_([job_slot_key(name), orphans_slot_key(name)])
    elif wanted.concurrency_key:
        yield from _under_key(live_runs, wanted.concurrency_key)


def _under_key(table: sa.Table, key: str) -> Iterator[sa.ColumnElement[bool]]:
    """The key under every tenant."""
    return _between(table.c.slot_key, key + KEY_SEPARATOR, key + chr(ord(KEY_SEPARATOR) + 1))


def _between(
    column: sa.ColumnElement[Any], start: object, before: object
) -> Iterator[sa.ColumnElement[bool]]:
    if start is not None:
        yield column >= start
    if before is not None:
        yield column < before
