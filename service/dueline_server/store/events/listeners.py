"""What each wait of the kind EVENT or ANY listens for, and what has come for it.

A wait has a row for each topic and each signal's name. When it ends, only the row of the event that
it received stays. That row says where the run's next wait on the topic begins.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.waits import Arrival
from dueline_server.store.db.statement import (
    Param,
    Row,
    Rows,
    Statement,
    in_list,
    insert_rows,
    key_is,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.tables import events, listeners, run_states, signals
from dueline_server.store.workflows.signals import oldest_unconsumed

_listener, _event = listeners.c, events.c


class Listener(NamedTuple):
    run_seq: int
    # That of the wait among the run's steps.
    position: int
    # An event's topic, or a signal's name.
    topic: str
    # An event counts if it was published at `since_at` or later, its seq is above `after_seq`, and
    # it is not the one at `except_seq`, which started the root run.
    since_at: int = 0
    after_seq: int = 0
    except_seq: int = 0


_INSERT = insert_rows(listeners, Listener._fields)
# `event_seq + 0` keeps the planner on the primary key, here and below.
_LAST_RECEIVED: Statement[tuple[int, str, int, int]] = Statement(
    sa.select(
        _listener.run_seq,
        _listener.topic,
        sa.func.max(_listener.since_at),
        sa.func.max(_listener.event_seq),
    )
    .where(in_list(_listener.run_seq, "seqs"), _listener.event_seq + 0 > 0)
    .group_by(_listener.run_seq, _listener.topic)
)


def _first_event(column: Any) -> sa.ScalarSelect[int]:
    query = sa.select(column).where(
        _event.topic == _listener.topic,
        _event.published_at >= _listener.since_at,
        _event.seq + 0 > _listener.after_seq,
        _event.seq != _listener.except_seq,
    )
    return (
        query.order_by(_event.published_at, _event.seq)
        .limit(1)
        .correlate(listeners)
        .scalar_subquery()
    )


def _first_signal(column: Any) -> sa.ScalarSelect[int]:
    query = oldest_unconsumed(column, _listener.run_seq, _listener.topic)
    return query.correlate(listeners).scalar_subquery()


def _of_wait(given: Rows) -> sa.ColumnElement[bool]:
    return sa.and_(
        key_is(_listener.run_seq, given.c.run_seq), _listener.position == given.c.position
    )


_waits = Rows(run_seq=sa.BigInteger, position=sa.BigInteger)
_ARRIVALS: Statement[Row] = Statement(
    sa.select(
        _listener.run_seq,
        _listener.topic,
        *map(_first_event, (_event.published_at, _event.seq)),
        *map(_first_signal, (signals.c.sent_at, signals.c.position)),
    ).select_from(_waits.join(listeners, _of_wait(_waits))),
    rows=_waits,
)
_received = Rows(
    run_seq=sa.BigInteger,
    position=sa.BigInteger,
    topic=sa.Text,
    published_at=sa.BigInteger,
    event_seq=sa.BigInteger,
)
_RECEIVE: Statement[Row] = Statement(
    listeners.update()
    .where(_of_wait(_received), _listener.topic == _received.c.topic)
    .values(since_at=_received.c.published_at, event_seq=_received.c.event_seq),
    rows=_received,
)
_at_position = sa.and_(
    _listener.run_seq == Param("run_seq"), _listener.position == Param("position")
)
_is_ended = sa.tuple_(_listener.run_seq, _listener.position).in_(sa.select(_waits))
_is_unserved = (_listener.event_seq + 0).is_(None)
_CLOSE: Statement[Row] = Statement(
    sqlite=listeners.delete().where(_is_ended, _is_unserved),
    postgresql=listeners.delete().where(_of_wait(_waits), _is_unserved),
    rows=_waits,
)
_TOPICS: Statement[tuple[str]] = Statement(
    sa.select(_listener.topic).where(_at_position).order_by(_listener.topic)
)
_OPEN: Statement[tuple[int]] = Statement(
    sa.select(_listener.run_seq)
    .where(_listener.topic == Param("topic", sa.Text), _listener.event_seq.is_(None))
    .where(_listener.run_seq > Param("after_seq"))
    .order_by(_listener.run_seq)
    .limit(Param("most"))
)
_is_served = sa.and_(_listener.event_seq == Param("seq"), _listener.event_seq.is_not(None))
_WOKEN_COUNT: Statement[tuple[int]] = Statement(sa.select(sa.func.count()).where(_is_served))
_run_id = sa.select(run_states.c.id).where(run_states.c.seq == _listener.run_seq)
_WOKEN: Statement[tuple[str]] = Statement(
    sa.select(_run_id.correlate(listeners).scalar_subquery())
    .where(_is_served)
    .order_by(_listener.run_seq)
    .limit(Param("most"))
)


def insert(tx: Transaction, new: Sequence[Listener]) -> None:
    tx.send(_INSERT, new)


def last_received(
    tx: Transaction, run_seqs: Collection[int]
) -> dict[tuple[int, str], tuple[int, int]]:
    """By a run's seq and a topic, the time and the seq of the last event that the run received."""
    found = tx.run(_LAST_RECEIVED, seqs=run_seqs) if run_seqs else []
    return {(run_seq, topic): (at, seq) for run_seq, topic, at, seq in found}


def arrivals(tx: Transaction, waits: Sequence[tuple[int, int]]) -> dict[int, list[Arrival]]:
    """Takes pairs of a run's seq and a position. Returns the first arrival of each topic."""
    by_run = defaultdict(list)
    for run_seq, topic, published_at, seq, sent_at, position in tx.run(_ARRIVALS, waits):
        if seq is not None:
            by_run[run_seq].append(Arrival(published_at, True, seq, topic))
        elif position is not None:
            by_run[run_seq].append(Arrival(sent_at, False, position, topic))
    return by_run


def close(tx: Transaction, ended: Sequence[tuple[int, int, Arrival | None]]) -> None:
    """Takes the run's seq and the position of waits that have ended, and what came for each."""
    received = [
        (run_seq, position, came.topic, came.at, came.order)
        for run_seq, position, came in ended
        if came and came.is_event
    ]
    tx.send(_RECEIVE, received)
    tx.send(_CLOSE, [wait[:2] for wait in ended])


def topics_of(tx: Transaction, run_seq: int, position: int) -> list[str]:
    return [topic for (topic,) in tx.run(_TOPICS, run_seq=run_seq, position=position)]


def send_open(tx: Transaction, topic: str, after_seq: int, most: int) -> Reply[tuple[int]]:
    """Replies with the seqs of the next runs that listen to the topic."""
    return tx.send(_OPEN, topic=topic, after_seq=after_seq, most=most)


def woken_by(
    tx: Transaction, event_seqs: Collection[int], most: int
) -> dict[int, tuple[list[str], int]]:
    """By each event's seq, the ids of the oldest runs that received it, and how many did."""
    replies = {
        seq: (tx.send(_WOKEN, seq=seq, most=most), tx.send(_WOKEN_COUNT, seq=seq))
        for seq in event_seqs
    }
    return {
        seq: ([run_id for (run_id,) in ids.rows], count.rows[0][0])
        for seq, (ids, count) in replies.items()
    }
