"""Stored events, and what each job did about them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.events import Event, NewEvent
from dueline_server.domain.scoped_keys import KEY_SEPARATOR
from dueline_server.store.db import locks
from dueline_server.store.db.statement import (
    Param,
    Row,
    Rows,
    Statement,
    columns_of,
    in_list,
    rows_of,
    upsert,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.named_locks import Kind
from dueline_server.store.paging import within_budget
from dueline_server.store.tables import event_ticks, events

_event, _tick = events.c, event_ticks.c
_AFTER_SEPARATOR = chr(ord(KEY_SEPARATOR) + 1)


class Tick(NamedTuple):
    event_seq: int
    job_id: str
    job_name: str
    job_tenant_id: int | None
    # None if the job was paused.
    run_id: str | None


class EventFilter(NamedTuple):
    name: str
    key: str
    event_id: str
    tenant_id: int | None


_given = Rows(event_id=sa.Text, topic=sa.Text)


def _in_topic(column: Any, *conditions: Any) -> sa.ScalarSelect[Any]:
    query = sa.select(column).where(_event.topic == _given.c.topic, *conditions)
    return query.correlate(_given).scalar_subquery()


_EARLIER: Statement[tuple[str, str, int | None, int | None]] = Statement(
    sa.select(
        _given,
        _in_topic(_event.seq, _event.event_id == _given.c.event_id),
        _in_topic(sa.func.max(_event.published_at)),
    ),
    rows=_given,
)
_new = rows_of(events, Event._fields[1:])
_INSERT: Statement[tuple[str, str, int]] = Statement(
    events.insert()
    .from_select(_new.c.keys(), sa.select(_new))
    .returning(_event.event_id, _event.topic, _event.seq),
    rows=_new,
)
_LOAD = Statement(
    sa.select(*columns_of(Event, events)).where(in_list(_event.seq, "seqs")), returns=Event
)
_SAVE_TICKS = upsert(event_ticks)
_TICKS = Statement(
    sa.select(*columns_of(Tick, event_ticks))
    .where(in_list(_tick.event_seq, "seqs"))
    .order_by(_tick.job_name),
    returns=Tick,
)
_OLDEST: Statement[tuple[int, int]] = Statement(
    sa.select(_event.seq, _event.published_at).order_by(_event.seq).limit(Param("most"))
)
_DELETES: list[Statement[Row]] = [
    Statement(key.table.delete().where(in_list(key, "seqs")))
    for key in (_event.seq, _tick.event_seq)
]


def add(tx: Transaction, new: Sequence[NewEvent]) -> list[Event | int]:
    """Returns each event as it is stored or, for a duplicate, the seq of the earlier one.

    Publishers of one topic take turns, so that no event commits behind one that a run has got.
    """
    for topic in sorted({event.topic for event in new}):
        locks.lock(tx, Kind.EVENT_TOPIC, topic)
    earlier = tx.run(_EARLIER, [(event.event_id, event.topic) for event in new])
    seqs = {(event_id, topic): seq for event_id, topic, seq, _ in earlier if seq}
    # The transaction that had the lock before may have begun after this one.
    times = {topic: max(tx.now, latest_at or tx.now) for _, topic, _, latest_at in earlier}
    fresh: dict[tuple[str, str], Event] = {}
    for event_id, topic, name, tenant_id, data, _ in new:
        if (event_id, topic) not in seqs:
            event = Event(0, event_id, topic, name, tenant_id, times[topic], data)
            fresh.setdefault((event_id, topic), event)
    inserted = tx.run(_INSERT, [event[1:] for event in fresh.values()])
    seqs |= {(event_id, topic): seq for event_id, topic, seq in inserted}
    return [
        fresh.pop(key)._replace(seq=seqs[key]) if key in fresh else seqs[key]
        for key in ((event.event_id, event.topic) for event in new)
    ]


def is_stored(tx: Transaction, event: NewEvent) -> bool:
    [(_, _, seq, _)] = tx.run(_EARLIER, [(event.event_id, event.topic)])
    return seq is not None


def load(tx: Transaction, seqs: Collection[int]) -> dict[int, Event]:
    return {event.seq: event for event in tx.run(_LOAD, seqs=seqs)} if seqs else {}


def save_ticks(tx: Transaction, ticks: Sequence[Tick]) -> None:
    tx.send(_SAVE_TICKS, ticks)


def ticks_of(tx: Transaction, seqs: Collection[int]) -> dict[int, list[Tick]]:
    """Each event's ticks by its seq, in the order of their jobs' names."""
    by_event = defaultdict(list)
    for tick in tx.run(_TICKS, seqs=seqs):
        by_event[tick.event_seq].append(tick)
    return by_event


def without_run(
    tx: Transaction, job_id: str, name: str, tenant_id: int | None, span: range, most: int
) -> list[tuple[int, int]]:
    """The seq and size of each event published in `span` of which the job has made no run."""
    has_run = sa.exists().where(
        _tick.event_seq == _event.seq, _tick.job_id == job_id, _tick.run_id.is_not(None)
    )
    query = _sizes(EventFilter(name, "", "", tenant_id)).where(
        _event.published_at >= span.start, _event.published_at < span.stop, ~has_run
    )
    query = query.order_by(_event.published_at, _event.seq).limit(most)
    return [(seq, size) for seq, size in tx.execute(query)]


def page(
    tx: Transaction, wanted: EventFilter, before: int | None, most: int
) -> tuple[list[Event], bool]:
    """The newest events before that seq, and whether there are more."""
    # `seq + 0` keeps the planner on the index of the key or the id, which have few events each.
    seq = _event.seq + 0 if wanted.key or wanted.event_id else _event.seq
    query = _sizes(wanted).order_by(seq.desc()).limit(most + 1)
    if before is not None:
        query = query.where(seq < before)
    seqs, more = within_budget(tx.execute(query).all(), most)
    return list(map(load(tx, seqs).__getitem__, seqs)), more


def _sizes(wanted: EventFilter) -> sa.Select[Any]:
    query = sa.select(_event.seq, sa.func.length(_event.data))
    if key := wanted.key:
        query = query.where(
            _event.topic >= key + KEY_SEPARATOR, _event.topic < key + _AFTER_SEPARATOR
        )
    for column, value in (
        (_event.name, wanted.name or None),
        (_event.event_id, wanted.event_id or None),
        (_event.tenant_id, wanted.tenant_id),
    ):
        if value is not None:
            query = query.where(column == value)
    return query


def prune(tx: Transaction, cutoff: int, most: int) -> int:
    """Deletes the oldest events that were published before `cutoff`, and returns how many."""
    seqs = [seq for seq, _ in takewhile(lambda row: row[1] < cutoff, tx.run(_OLDEST, most=most))]
    for statement in _DELETES if seqs else ():
        tx.send(statement, seqs=seqs)
    return len(seqs)
