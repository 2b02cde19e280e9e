"""Turns a filter of runs into the parts of indexes that a search must read.

The index is chosen here and not by the planner, since a search must know how much each statement
reads in order to stop on time.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.ids import is_canonical_uuid
from dueline_server.domain.runs import Phase
from dueline_server.domain.scoped_keys import KEY_SEPARATOR, job_slot_key, orphans_slot_key
from dueline_server.domain.spec import Tags
from dueline_server.domain.tags import index_key
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import (
    IN_SLOT_INDEX,
    NOT_FINISHED,
    seq_of,
)
from dueline_server.store.runs.rows import AWAITED_SIGNAL
from dueline_server.store.tables import IS_PENDING, IS_RETRYING, run_states, run_tags
from dueline_server.store.workflows.dependencies import dependents_query

# Up to this many runs are read in any order and sorted.
_FEW_RUNS = 10_000

_run = run_states.c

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
    tags: Tags = ()
    added_from: int | None = None
    added_before: int | None = None
    finished_from: int | None = None
    finished_before: int | None = None
    # In lower case.
    id_part: str = ""
    worker_id: str = ""
    cancel_causes: Collection[int] = ()
    # Leaves out the failed runs that a caller has cancelled since; see `Run.is_given_up`.
    omits_given_up: bool = False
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
    # Selects the entries of one index.
    indexed: Sequence[Condition]
    # What a run that is found there must also meet.
    conditions: Sequence[sa.ColumnElement[bool]]
    # The columns of the index that come before `seq`.
    leading: Sequence[sa.ColumnElement[Any]] = ()
    # The index's own column, if it is that of another table.
    seq: sa.ColumnElement[int] = _run.seq


class Sources(NamedTuple):
    # In the order of `seq`, and of any size.
    ordered: list[Source]
    # In another order, and small.
    few: list[Source]


def unindexed(conditions: Sequence[sa.ColumnElement[bool]]) -> sa.ColumnElement[bool]:
    """Joins the conditions in a form that no planner can use to choose an index."""
    return sa.func.coalesce(sa.and_(sa.true(), *conditions), sa.false(), type_=sa.Boolean)


def of(tx: Transaction, wanted: RunFilter) -> Sources:
    lane_ids, phases = lanes_of(tx, wanted), list(wanted.phases)
    if not phases or (lane_ids is not None and not lane_ids):
        return Sources([], [])
    shared = list(conditions(wanted, lane_ids))

    def source(indexed: Sequence[Condition], covered: Collection[Phase]) -> Source:
        return Source(indexed, [*shared, _run.phase.in_(covered)])

    if is_canonical_uuid(wanted.id_part) and not wanted.reads_errors:
        return Sources([], [source([_run.seq == seq_of(wanted.id_part)], phases)])
    few = []
    for covered, indexed in _those_with_few(tx, list(_narrow(wanted, phases, lane_ids))):
        few.append(source(indexed, covered))
        phases = [phase for phase in phases if phase not in covered]
    if not phases:
        return Sources([], few)
    if wanted.tags:
        indexed = [run_tags.c.tag == _rarest_tag(tx, wanted.tags), run_tags.c.seq == _run.seq]
        return Sources([source(indexed, phases)._replace(seq=run_tags.c.seq)], few)
    if wanted.after_id:
        return Sources([source([_run.seq.in_(dependents_query(wanted.after_id))], phases)], few)
    for name in ("parent_id", "root_id", "job_name"):
        if key := getattr(wanted, name):
            # Given an equality, PostgreSQL may walk the whole table in the hope of meeting the key.
            by_key = source([_run[name].in_([key, key]), _run[name].is_not(None)], phases)
            return Sources([by_key._replace(leading=[_run[name]])], few)
    if Phase.SUCCEEDED in phases:
        return Sources([source([], phases)], few)

    # Phases are literals, since a partial index is used only if its condition is in the text.
    ordered = [
        Source([sa.text(f"phase > 4 AND phase = {phase:d}")], shared)
        for phase in phases
        if phase > Phase.SUCCEEDED
    ]
    if wanted.reads_errors and min(phases) <= Phase.RUNNING:
        return Sources([*ordered, source([sa.text(IS_RETRYING)], phases)], few)
    if min(phases) < Phase.RUNNING:
        ordered.append(source([sa.text(IS_PENDING)], phases))
    if Phase.RUNNING in phases:
        # There are only as many of these as the workers have room for.
        few.append(source([sa.text(f"phase = {Phase.RUNNING:d}")], [Phase.RUNNING]))
    return Sources(ordered, few)


def _rarest_tag(tx: Transaction, tags: Tags) -> str:
    keys = list(map(index_key, tags))
    if len(keys) == 1:
        return keys[0]
    firsts = (sa.select(run_tags.c.seq).where(run_tags.c.tag == k).limit(_FEW_RUNS) for k in keys)
    counts = (
        sa.select(sa.func.count()).select_from(f.subquery()).scalar_subquery() for f in firsts
    )
    return min(zip(tx.execute(sa.select(*counts)).one(), keys, strict=True))[1]


def lanes_of(tx: Transaction, wanted: RunFilter) -> Sequence[int] | None:
    if wanted.queues is None and not wanted.job_type:
        return None
    return lanes.ids_where(tx, wanted.queues, wanted.job_type)


_Narrow = tuple[list[Phase], list[Condition]]


def _narrow(
    wanted: RunFilter, phases: list[Phase], lane_ids: Sequence[int] | None
) -> Iterator[_Narrow]:
    """The parts of unordered indexes that hold all the wanted runs of some phases."""
    if wanted.parent_id or wanted.root_id or wanted.after_id or wanted.tags or wanted.reads_errors:
        return
    finished = [phase for phase in phases if phase > Phase.RUNNING]
    unfinished = [phase for phase in phases if phase <= Phase.RUNNING]
    if finished and (span := _finished_between(wanted)):
        yield finished, [_run.phase.in_(finished), *span]
    elif Phase.SUCCEEDED in phases:
        # The search for these passes the unfinished runs anyway.
        return
    if unfinished and (slots := list(_in_slots(wanted))):
        yield unfinished, [*slots, NOT_FINISHED]
    elif lane_ids is not None or not {Phase.SCHEDULED, Phase.READY, Phase.RUNNING} <= set(phases):
        for phase in unfinished:
            indexed: list[Condition] = [sa.text(f"phase = {phase:d}")]
            if phase not in (Phase.BLOCKED, Phase.RUNNING) and lane_ids is not None:
                indexed.append(in_lanes(lane_ids))
            yield [phase], indexed


def _those_with_few(tx: Transaction, narrow: list[_Narrow]) -> list[_Narrow]:
    if not narrow:
        return []
    one = sa.select(sa.literal(1)).select_from(run_states).offset(_FEW_RUNS).limit(1)
    probes = (one.where(*indexed).scalar_subquery() for _, indexed in narrow)
    beyond_few = tx.execute(sa.select(*probes)).one()
    return [part for part, is_many in zip(narrow, beyond_few, strict=True) if not is_many]


def conditions(
    wanted: RunFilter, lane_ids: Sequence[int] | None
) -> Iterator[sa.ColumnElement[bool]]:
    """All of the filter but its phases and the text of errors."""
    if lane_ids is not None:
        yield in_lanes(lane_ids)
    if wanted.tenant_id is not None:
        yield _run.tenant_id == wanted.tenant_id
    for name in ("job_name", "parent_id", "root_id", "worker_id"):
        if value := getattr(wanted, name):
            yield _run[name] == value
    if wanted.awaits_signal:
        yield AWAITED_SIGNAL.is_not(None)
    if wanted.cancel_causes:
        yield _run.cancel_cause.in_(list(map(int, wanted.cancel_causes)))
    if wanted.omits_given_up:
        is_failed, is_cancelled = _run.phase == Phase.FAILED.value, _run.cancel_cause.is_not(None)
        yield ~(is_failed & is_cancelled & _run.undo_goal.is_(None))
    if wanted.after_id:
        yield _run.seq.in_(dependents_query(wanted.after_id))
    if wanted.concurrency_key:
        yield from _under_key(wanted.concurrency_key)
    for tag in wanted.tags:
        has = run_tags.alias().c
        yield (
            sa.exists().where(has.tag == index_key(tag), has.seq == _run.seq).correlate(run_states)
        )
    if wanted.id_part:
        yield sa.cast(_run.id, sa.Text).contains(wanted.id_part)
    yield from _between(_run.added_at, wanted.added_from, wanted.added_before)
    if span := _finished_between(wanted):
        yield NOT_FINISHED | sa.and_(*span)
    if wanted.reads_errors:
        yield ~NOT_FINISHED | (_run.attempts + _run.redeliveries > 0)


def _finished_between(wanted: RunFilter) -> list[sa.ColumnElement[bool]]:
    return list(_between(_run.finished_at, wanted.finished_from, wanted.finished_before))


def in_lanes(lane_ids: Sequence[int]) -> sa.ColumnElement[bool]:
    # Written into the statement, as there may be more of them than it can have parameters.
    return _run.lane_id.in_(sa.bindparam(None, lane_ids, literal_execute=True))


def _in_slots(wanted: RunFilter) -> Iterator[sa.ColumnElement[bool]]:
    if name := wanted.job_name:
        yield _run.slot_key.in_([job_slot_key(name), orphans_slot_key(name)])
        yield IN_SLOT_INDEX
    elif wanted.concurrency_key:
        yield _run.concurrency_key.is_not(None)
        yield from _under_key(wanted.concurrency_key)


def _under_key(key: str) -> Iterator[sa.ColumnElement[bool]]:
    """Matches the runs that have this concurrency key, whatever their tenant."""
    return _between(_run.concurrency_key, key + KEY_SEPARATOR, key + chr(ord(KEY_SEPARATOR) + 1))


def _between(
    column: sa.ColumnElement[Any], start: object, before: object
) -> Iterator[sa.ColumnElement[bool]]:
    if start is not None:
        yield column >= start
    if before is not None:
        yield column < before
