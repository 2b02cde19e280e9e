"""Finds and counts runs, newest first.

A search reads a bounded stretch of runs at a time. So it can stop at its deadline, say how far it
got, and go on from there in another transaction. Deadlines are by `time.monotonic`.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain import failures
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import last_errors, sources
from dueline_server.store.runs.last_errors import LastError
from dueline_server.store.runs.lookup import (
    progress_of,
)
from dueline_server.store.runs.sources import RunFilter, Source, unindexed
from dueline_server.store.tables import run_states

# Most pages fill from the first stretch. The longest takes some tens of milliseconds.
_FIRST_STRETCH_RUNS = 1_000
_LONGEST_STRETCH_RUNS = 40_000
_STRETCH_GROWTH = 4
# A status holds more than its stored blobs: names, times and each try's framing.
_STATUS_OVERHEAD_BYTES = 256

# Above every run's seq.
NEWEST = 2**63 - 1

_run = run_states.c
_status_bytes = sum(
    (
        sa.func.coalesce(sa.func.length(blob), 0)
        for blob in (_run.spec, _run.tries, _run.info, progress_of(run_states))
    ),
    sa.literal(_STATUS_OVERHEAD_BYTES),
)


class Found(NamedTuple):
    seq: int
    id: str
    # About how many bytes its status takes, without and with its data.
    status_bytes: int
    data_bytes: int


class Stretch(NamedTuple):
    """A range of seqs that one statement reads. The last range of a search starts at 0."""

    floor: int
    before: int


def newest(
    tx: Transaction, wanted: RunFilter, before: int, most: int, deadline: float
) -> tuple[list[Found], int]:
    """Also returns the `before` with which to go on, or 0 if no run is left."""
    ordered, few = sources.of(tx, wanted)
    if wanted.reads_errors:
        steps = _matching_errors(tx, wanted, ordered, before)
    else:
        stretches = _stretches(tx, ordered, before, _LONGEST_STRETCH_RUNS)
        steps = ((_newest_in(tx, ordered, each, most), each.floor) for each in stretches)
    found: list[Found] = []
    for matching, floor in steps:  # noqa: B007
        found += matching
        if len(found) >= most or time.monotonic() >= deadline:
            break
    found += _newest_in(tx, few, Stretch(floor, before), most, is_ordered=False)
    found = sorted(found, reverse=True)[:most]
    return found, found[-1].seq if len(found) == most else floor


def count(tx: Transaction, wanted: RunFilter, before: int, deadline: float) -> tuple[int, int]:
    """Also returns the `before` with which to go on, or 0 if no run is left."""
    ordered, few = sources.of(tx, wanted)
    if wanted.reads_errors:
        steps = ((len(runs), at) for runs, at in _matching_errors(tx, wanted, ordered, before))
    else:
        stretches = _stretches(tx, ordered, before, _LONGEST_STRETCH_RUNS)
        steps = ((_count_in(tx, ordered, each), each.floor) for each in stretches)
    total = 0
    for matching, floor in steps:  # noqa: B007
        total += matching
        if time.monotonic() >= deadline:
            break
    return total + _count_in(tx, few, Stretch(floor, before), is_ordered=False), floor


def _stretches(
    tx: Transaction, ordered: Sequence[Source], before: int, longest: int
) -> Iterator[Stretch]:
    """Cuts the seqs below `before` into ranges, each with a bounded number of index entries."""
    length = min(_FIRST_STRETCH_RUNS, longest)
    while ordered:
        lasts = (
            sa.select(_run.seq)
            .where(*source.indexed, source.seq < before)
            .order_by(*_newest_first(source))
            .offset(length - 1)
            .limit(1)
            .scalar_subquery()
            for source in ordered
        )
        floor = max(seq or 0 for seq in tx.execute(sa.select(*lasts)).one())
        if not floor:
            break
        yield Stretch(floor, before)
        before, length = floor, min(_STRETCH_GROWTH * length, longest)
    yield Stretch(0, before)


def _newest_first(source: Source) -> list[Any]:
    return [column.desc() for column in (*source.leading, source.seq)]


def _within(source: Source, stretch: Stretch, is_ordered: bool) -> list[Any]:
    bounds = source.seq >= stretch.floor, source.seq < stretch.before
    if is_ordered:
        return [*source.indexed, *bounds, unindexed(source.conditions)]
    return [*source.indexed, unindexed([*bounds, *source.conditions])]


def _newest_in(
    tx: Transaction, among: Sequence[Source], stretch: Stretch, most: int, is_ordered: bool = True
) -> list[Found]:
    """Up to `most` from each source, in no order."""
    queries = []
    for source in among:
        # `+ 0` rules out a walk of the primary key.
        order = _newest_first(source) if is_ordered else [(_run.seq + 0).desc()]
        query = sa.select(_run.seq, _run.id, _status_bytes, _run.data_bytes)
        query = query.where(*_within(source, stretch, is_ordered)).order_by(*order).limit(most)
        queries.append(sa.select(query.subquery()))
    return [Found(*row) for row in tx.execute(sa.union_all(*queries))] if queries else []


def _count_in(
    tx: Transaction, among: Sequence[Source], stretch: Stretch, is_ordered: bool = True
) -> int:
    counts = [
        sa.select(sa.func.count())
        .select_from(run_states)
        .where(*_within(source, stretch, is_ordered))
        .scalar_subquery()
        for source in among
    ]
    return sum(tx.execute(sa.select(*counts)).one()) if counts else 0


def _matching_errors(
    tx: Transaction, wanted: RunFilter, ordered: Sequence[Source], before: int
) -> Iterator[tuple[list[Found], int]]:
    """Yields some runs that match, and the seq down to which every run has now been read."""
    for stretch in _stretches(tx, ordered, before, _FIRST_STRETCH_RUNS):
        candidates = sorted(_newest_in(tx, ordered, stretch, _FIRST_STRETCH_RUNS), reverse=True)
        sizes = [(run.seq, run.status_bytes) for run in candidates]
        by_seq = {run.seq: run for run in candidates}
        for errors, last_seq in last_errors.in_batches(tx, sizes):
            matching = [by_seq[error.seq] for error in errors if _matches(error, wanted)]
            yield matching, stretch.floor if last_seq == candidates[-1].seq else last_seq
        if not candidates:
            yield [], stretch.floor


def _matches(last: LastError, wanted: RunFilter) -> bool:
    if wanted.failure_group and wanted.failure_group != last.group_id:
        return False
    return not wanted.error_part or wanted.error_part in failures.searchable("\n".join(last.error))
