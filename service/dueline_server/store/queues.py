"""Queues: their settings, their names and their counts."""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dueline_server.domain.queues import QueueSettings
from dueline_server.domain.runs import Phase
from dueline_server.store import lanes
from dueline_server.store.db import locks
from dueline_server.store.db.locks import WantedLock
from dueline_server.store.db.statement import Param, Row, Statement, columns_of, in_list
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.limits.pauses import DISPATCH_LOCK
from dueline_server.store.runs.sources import in_lanes
from dueline_server.store.tables import jobs, pauses, queues, run_states
from dueline_server.store.tables import lanes as lanes_table

# PostgreSQL has room for few locks, so queues share the ones that guard their settings.
_LOCK_GROUPS = 128
# No queue has an empty name.
EVERY_QUEUE = ""

_queue, _run = queues.c, run_states.c
_LOAD: Statement[Row] = Statement(
    sa.select(*columns_of(QueueSettings, queues, recent_starts=_queue.recent_starts_json)).where(
        in_list(_queue.name, "names")
    )
)


def _upsert(dialect: Any) -> Any:
    values = {column.name: Param(column.name, column.type) for column in _queue}
    insert = dialect.insert(queues).values(values)
    return insert.on_conflict_do_update(index_elements=["name"], set_=insert.excluded)


_SAVE: Statement[Row] = Statement(sqlite=_upsert(sqlite), postgresql=_upsert(postgresql))
_CAPPED: Statement[tuple[str]] = Statement(
    sa.select(_queue.name).where(_queue.concurrency_limit > 0)
)


@dataclass
class Counts:
    scheduled: int = 0
    blocked: int = 0
    ready: int = 0
    running: int = 0
    failed: int = 0
    oldest_due_at: int | None = None


def lock(tx: Transaction, name: str) -> None:
    """Waits until no other server is dispatching from the queue, and keeps them from it."""
    locks.lock(tx, "queue settings", _lock_group(name))


def try_locks(tx: Transaction, is_limited: Mapping[str, bool]) -> Reply[tuple[str]]:
    """For dispatching: keeps each queue's settings as they are, and its limit to this server.

    Replies with the queues whose lock is busy, or with `EVERY_QUEUE` while a pause is being set.
    """
    settings = (WantedLock(name, "queue settings", _lock_group(name), False) for name in is_limited)
    limits = (WantedLock(name, "queue", name, True) for name in is_limited if is_limited[name])
    pausing = WantedLock(EVERY_QUEUE, *DISPATCH_LOCK, False)
    return locks.try_locks(tx, chain(settings, limits, [pausing]))


def _lock_group(name: str) -> str:
    return str(zlib.crc32(name.encode()) % _LOCK_GROUPS)


def send_settings(tx: Transaction, names: Collection[str]) -> Reply[Row]:
    return tx.send(_LOAD, names=names)


def settings_in(reply: Reply[Row], names: Iterable[str]) -> dict[str, QueueSettings]:
    found = {name: QueueSettings(name) for name in names}
    for name, paused, most, runs, per_ms, fair, starts_json in reply.rows:
        starts = parsed_starts(starts_json)
        found[name] = QueueSettings(name, bool(paused), most, runs, per_ms, bool(fair), starts)
    return found


def parsed_starts(stored: str) -> tuple[tuple[int, int], ...]:
    try:
        return tuple((int(at), int(count)) for at, count in json.loads(stored))
    except (ValueError, TypeError):
        # A damaged window starts again, rather than stop the dispatch of every queue.
        return ()


def settings_of(tx: Transaction, names: Collection[str]) -> dict[str, QueueSettings]:
    return settings_in(send_settings(tx, names), names)


def save(tx: Transaction, settings: QueueSettings) -> None:
    tx.send(_SAVE, recent_starts_json=json.dumps(settings.recent_starts), **settings._asdict())


def send_capped(tx: Transaction) -> Reply[tuple[str]]:
    """Replies with the queues that have a concurrency limit."""
    return tx.send(_CAPPED)


def ready_but_paused(tx: Transaction) -> Counter[str]:
    """How many ready runs have a paused type or tenant, by queue.

    A run that is enqueued during such a pause stays ready until a dispatcher reads it.
    """
    pause, lane = pauses.c, lanes_table.c
    in_force = sa.select(pause.name).where(pause.until_at > tx.now, pause.key == "")
    if not tx.execute(in_force.limit(1)).first():
        return Counter()
    types, tenants = map(in_force.with_only_columns, (pause.job_type, pause.tenant_id))
    paused_lanes = sa.select(lane.id).where(lane.job_type.in_(types))
    query = sa.select(_run.lane_id, sa.func.count()).where(
        sa.text(f"phase = {Phase.READY}"),
        _run.lane_id.in_(paused_lanes) | _run.tenant_id.in_(tenants),
    )
    by_lane = tx.execute(query.group_by(_run.lane_id)).all()
    lane_of = lanes.load(tx, (lane_id for lane_id, _ in by_lane))
    totals: Counter[str] = Counter()
    for lane_id, count in by_lane:
        totals[lane_of[lane_id].queue] += count
    return totals


def names(tx: Transaction) -> set[str]:
    """Every queue that a run, a job or a setting has named."""
    columns = (lanes_table.c.queue, jobs.c.pool, queues.c.name)
    return {name for c in columns for name in tx.execute(sa.select(c).distinct()).scalars()}


def counts(
    tx: Transaction, tenant_id: int | None = None, queue: str | None = None
) -> dict[str, Counts]:
    """By queue. Each phase is counted through its own index."""
    rows = []
    in_queue = [] if queue is None else [in_lanes(lanes.ids_where(tx, [queue], ""))]
    for phase, condition in (
        # A run that waits for others is not due yet either.
        (Phase.SCHEDULED, f"phase = {Phase.WAITING}"),
        (Phase.SCHEDULED, f"phase = {Phase.SCHEDULED}"),
        (Phase.BLOCKED, f"phase = {Phase.BLOCKED}"),
        (Phase.READY, f"phase = {Phase.READY}"),
        (Phase.RUNNING, f"phase = {Phase.RUNNING}"),
        (Phase.FAILED, f"phase > {Phase.SUCCEEDED} AND phase = {Phase.FAILED}"),
    ):
        is_due = phase in (Phase.BLOCKED, Phase.READY)
        oldest = sa.func.min(_run.run_at) if is_due else sa.null()
        query = sa.select(_run.lane_id, sa.func.count(), oldest).where(
            sa.text(condition), *in_queue
        )
        if tenant_id is not None:
            query = query.where(_run.tenant_id == tenant_id)
        rows += [(phase, *row) for row in tx.execute(query.group_by(_run.lane_id))]

    lane_of = lanes.load(tx, (lane_id for _, lane_id, _, _ in rows))
    by_queue: dict[str, Counts] = defaultdict(Counts)
    for phase, lane_id, count, due_at in rows:
        tally, field = by_queue[lane_of[lane_id].queue], phase.name.lower()
        setattr(tally, field, getattr(tally, field) + count)
        if due_at is not None and (tally.oldest_due_at is None or due_at < tally.oldest_due_at):
            tally.oldest_due_at = due_at
    return dict(by_queue)
