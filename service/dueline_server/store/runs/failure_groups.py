"""Groups the runs that have failed for good or are being retried, by subject and cause."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline.v1.failure_pb2 import FailureGroup
from dueline_server.domain.failures import encodable
from dueline_server.domain.runs import Phase
from dueline_server.domain.times import from_timestamp
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import last_errors, sources
from dueline_server.store.runs.last_errors import LastError
from dueline_server.store.runs.sources import RunFilter, unindexed
from dueline_server.store.tables import IS_RETRYING, run_states

_STRETCH_RUNS = 2_000
# When time is short, a job or type with this many errors read is passed over to reach the others.
_NOISY_RUNS = 5
_SHOWN_CHARACTERS = 500

_run = run_states.c


class _Index(NamedTuple):
    condition: str
    order: sa.Column[int]


_RETRYING = _Index(IS_RETRYING, _run.seq)
_FAILED = _Index("phase = 5 AND finished_at IS NOT NULL", _run.finished_at)


class _Candidate(NamedTuple):
    # With `seq`, its place in the order of reading.
    at: int
    seq: int
    lane_id: int
    job_name: str | None
    size: int
    is_wanted: bool


def read(tx: Transaction, wanted: RunFilter, deadline: float) -> tuple[list[FailureGroup], bool]:
    """The latest failure first, and whether runs were left unread at `deadline`."""
    lane_ids = sources.lanes_of(tx, wanted)
    if lane_ids is not None and not lane_ids:
        return [], False
    groups: dict[str, FailureGroup] = {}
    # The runs that are retrying may use half of the time.
    is_whole = [
        _gather(tx, _stretches(tx, index, wanted, lane_ids), groups, until)
        for index, until in ((_RETRYING, _halfway_to(deadline)), (_FAILED, deadline))
    ]
    latest_first = sorted(groups.values(), key=lambda g: (-from_timestamp(g.last_at), g.id))
    return latest_first, not all(is_whole)


def _halfway_to(deadline: float) -> float:
    return (time.monotonic() + deadline) / 2


def _stretches(
    tx: Transaction, index: _Index, wanted: RunFilter, lane_ids: Sequence[int] | None
) -> Iterator[list[_Candidate]]:
    """Unwanted runs are read too, so that no statement scans far for a rare tenant or queue."""
    indexed, at = index
    is_wanted = unindexed(list(sources.conditions(wanted, lane_ids)))
    size = sa.func.coalesce(sa.func.length(_run.tries), 0)
    first = (
        sa.select(at.label("at"), _run.seq, _run.lane_id, _run.job_name, size, is_wanted)
        .where(sa.text(indexed))
        .order_by(at.desc(), _run.seq.desc())
        .limit(_STRETCH_RUNS)
    )
    query = first
    while stretch := [_Candidate(*row) for row in tx.execute(query)]:
        yield stretch
        if len(stretch) < _STRETCH_RUNS:
            return
        last = stretch[-1]
        query = first.where(at <= last.at, unindexed([(at < last.at) | (_run.seq < last.seq)]))


def _gather(
    tx: Transaction,
    stretches: Iterator[list[_Candidate]],
    groups: dict[str, FailureGroup],
    deadline: float,
) -> bool:
    """Returns whether it read every run."""
    hurry_at, is_whole = _halfway_to(deadline), True
    seen: Counter[tuple[int, str | None]] = Counter()
    for number, stretch in enumerate(stretches):
        now = time.monotonic()
        if number and now >= deadline:
            return False
        sizes = []
        for run in stretch:
            if run.is_wanted:
                seen[run.lane_id, run.job_name] += 1
                if number and now >= hurry_at and seen[run.lane_id, run.job_name] > _NOISY_RUNS:
                    is_whole = False
                else:
                    sizes.append((run.seq, run.size))
        for errors, last_seq in last_errors.in_batches(tx, sizes):
            for error in errors:
                _add(groups, error)
            if last_seq != sizes[-1][0] and time.monotonic() >= deadline:
                return False
    return is_whole


def _add(groups: dict[str, FailureGroup], last: LastError) -> None:
    group_id = last.group_id
    if (group := groups.get(group_id)) is None:
        group = groups[group_id] = FailureGroup(
            id=group_id,
            job_name=last.job_name or "",
            job_type=last.lane.job_type,
            queue=last.lane.queue,
        )
    if last.phase == Phase.FAILED:
        group.failed += 1
    else:
        group.retrying += 1
        group.most_tries = max(group.most_tries, last.failed_tries)
    if not group.last_run_id or last.at > from_timestamp(group.last_at):
        error = encodable(last.error.message[:_SHOWN_CHARACTERS])
        group.error, group.last_run_id = error, last.run_id
        group.last_at.FromMicroseconds(last.at)
