"""Reads the last error of each of many runs, a bounded number of bytes at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain import failures
from dueline_server.domain.limits import MIB
from dueline_server.domain.runs import Lane
from dueline_server.store import lanes
from dueline_server.store.db.statement import Row, Statement, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.paging import within_budget
from dueline_server.store.tables import run_states

# Decoding a batch takes a few milliseconds, during which no other thread runs Python.
_RUNS_AT_ONCE = 250
_BYTES_AT_ONCE = MIB


class LastError(NamedTuple):
    seq: int
    run_id: str
    phase: int
    lane: Lane
    job_name: str | None
    # How many tries have failed or been lost since the run was added or last retried by hand.
    failed_tries: int
    at: int
    error: failures.Error

    @property
    def group_id(self) -> str:
        return failures.group_id(self.lane, self.job_name, self.error.message)


_run = run_states.c
_LOAD: Statement[Row] = Statement(
    sa.select(
        *_run["seq", "id", "phase", "lane_id", "job_name"],
        _run.attempts + _run.redeliveries,
        _run.tries,
    ).where(in_list(_run.seq, "seqs"))
)


def in_batches(
    tx: Transaction, sizes: Sequence[tuple[int, int]]
) -> Iterator[tuple[list[LastError], int]]:
    """Takes (seq, bytes) pairs. Yields the errors of the next few, and the last seq of those."""
    while sizes:
        seqs, _ = within_budget(sizes, _RUNS_AT_ONCE, _BYTES_AT_ONCE)
        yield list(_load(tx, seqs)), seqs[-1]
        sizes = sizes[len(seqs) :]


def _load(tx: Transaction, seqs: Sequence[int]) -> Iterator[LastError]:
    rows = tx.run(_LOAD, seqs=seqs)
    lane_of = lanes.load(tx, (lane_id for _, _, _, lane_id, *_ in rows))
    for seq, run_id, phase, lane_id, job_name, failed_tries, history in rows:
        if last := failures.last_failure(history):
            lane, error = lane_of[lane_id], failures.error_in(last.info)
            yield LastError(seq, run_id, phase, lane, job_name, failed_tries, last.end, error)
