"""Counts the running runs of the queues that have a concurrency limit.

A run that starts on such a queue gets a row in `queue_places`. The row counts only while that run
is running there, so the end of a try changes nothing here and cannot leak a place. The next start
on the queue clears the rows that no longer count. Other queues pay nothing.
"""

from collections.abc import Collection

import sqlalchemy as sa

from dueline_server.domain.queues import QueueSettings
from dueline_server.domain.runs import Phase
from dueline_server.store.db.statement import (
    Param,
    Row,
    Rows,
    Statement,
    any_row,
    in_list,
    insert_missing,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.tables import lanes, queue_places, run_states

_place, _run, _name = queue_places.c, run_states.c, Param("queue", sa.Text)

_queue_of_run = (
    sa.select(lanes.c.queue).where(lanes.c.id == _run.lane_id).correlate(run_states)
).scalar_subquery()
# `phase + 0` keeps the planner on the primary key.
_is_taken = any_row(
    sa.select(_run.seq)
    .where(_run.seq == _place.seq, _run.phase + 0 == Phase.RUNNING.value)
    .where(_queue_of_run == _place.queue)
    .correlate(queue_places)
)
_COUNT: Statement[tuple[str, int]] = Statement(
    sa.select(_place.queue, sa.func.count())
    .where(in_list(_place.queue, "queues"), _is_taken)
    .group_by(_place.queue)
)
_CLEAR: Statement[Row] = Statement(queue_places.delete().where(_place.queue == _name, ~_is_taken))
_started = Rows(queue=sa.Text, seq=sa.BigInteger)
_ADD = insert_missing(queue_places, sa.select(_started), _started)
_ADD_RUNNING = insert_missing(
    queue_places,
    sa.select(_name, _run.seq).where(_run.phase == Phase.RUNNING, _queue_of_run == _name),
)


def send_count(tx: Transaction, queues: Collection[str]) -> Reply[tuple[str, int]]:
    """Replies with each of these queues that has running runs, and their number."""
    return tx.send(_COUNT, queues=queues) if queues else Reply([])


def take(tx: Transaction, queue: str, seqs: Collection[int]) -> None:
    """Takes a locked queue, and the runs that this transaction has started on it."""
    tx.send(_CLEAR, queue=queue)
    tx.send(_ADD, [(queue, seq) for seq in seqs])


def recount(tx: Transaction, settings: QueueSettings) -> None:
    """Takes a locked queue whose settings have changed. Its runs may be older than its limit."""
    tx.execute(queue_places.delete().where(_place.queue == settings.name))
    if settings.concurrency_limit:
        tx.send(_ADD_RUNNING, queue=settings.name)
