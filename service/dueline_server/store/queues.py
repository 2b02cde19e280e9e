"""Queues: their settings, their names and their counts."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from dueline_server.domain.queues import QueueSettings
from dueline_server.domain.runs import Phase
from dueline_server.store import lanes
from dueline_server.store.sql import Sql
from dueline_server.store.tables import finished_runs, jobs, live_runs, queues
from dueline_server.store.tables import lanes as lanes_table
from dueline_server.store.transaction import Transaction

_COLUMNS = "name, paused, concurrency_limit, rate_runs, rate_per_ms, fair_tenants"
_LOAD = Sql(f"SELECT {_COLUMNS}, recent_starts_json FROM queues WHERE name IN :names[text]")
_SAVE = Sql(f"""
    INSERT INTO queues ({_COLUMNS}, recent_starts_json)
    VALUES (:name, :paused, :concurrency_limit, :rate_runs, :rate_per_ms, :fair_tenants, :starts)
    ON CONFLICT (name) DO UPDATE SET
        paused = excluded.paused, concurrency_limit = excluded.concurrency_limit,
        rate_runs = excluded.rate_runs, rate_per_ms = excluded.rate_per_ms,
        fair_tenants = excluded.fair_tenants, recent_starts_json = excluded.recent_starts_json
""")
_RUNNING_BY_LANE = Sql("SELECT lane_id, count(*) FROM live_runs WHERE phase = 3 GROUP BY lane_id")
_ANY_CAPPED = Sql("SELECT 1 FROM queues WHERE concurrency_limit > 0 LIMIT 1")


@dataclass
class Counts:
    scheduled: int = 0
    blocked: int = 0
    ready: int = 0
    running: int = 0
    failed: int = 0
    oldest_due_at: int | None = None


def settings_of(tx: Transaction, names: Collection[str]) -> dict[str, QueueSettings]:
    found = {name: QueueSettings(name) for name in names}
    for name, paused, most, runs, per_ms, fair, starts_json in tx.run(_LOAD, names=found):
        starts = tuple((at, count) for at, count in json.loads(starts_json))
        found[name] = QueueSettings(name, bool(paused), most, runs, per_ms, bool(fair), starts)
    return found


def save(tx: Transaction, settings: QueueSettings) -> None:
    tx.run(_SAVE, starts=json.dumps(settings.recent_starts), **settings._asdict())


def any_capped(tx: Transaction) -> bool:
    return bool(tx.run(_ANY_CAPPED))


def running_on(tx: Transaction, queue: str) -> int:
    rows = tx.run(_RUNNING_BY_LANE)
    lane_of = lanes.load(tx, (lane_id for lane_id, _ in rows))
    return sum(count for lane_id, count in rows if lane_of[lane_id].queue == queue)


def names(tx: Transaction) -> set[str]:
    """Every queue that a run, a job or a setting has named."""
    columns = (lanes_table.c.queue, jobs.c.pool, queues.c.name)
    return {name for c in columns for name in tx.execute(sa.select(c).distinct()).scalars()}


def counts(tx: Transaction, tenant_id: int | None = None) -> dict[str, Counts]:
    """By queue. Each phase is counted through its own index."""
    rows = []
    for phase, table, condition in (
        (Phase.SCHEDULED, live_runs, "phase = 0"),
        (Phase.BLOCKED, live_runs, "phase = 1 AND slot_key IS NOT NULL"),
        (Phase.READY, live_runs, "phase = 2"),
        (Phase.RUNNING, live_runs, "phase = 3"),
        (Phase.FAILED, finished_runs, "phase > 4 AND phase = 5"),
    ):
        is_due = phase in (Phase.BLOCKED, Phase.READY)
        oldest = sa.func.min(table.c.run_at) if is_due else sa.null()
        query = sa.select(table.c.lane_id, sa.func.count(), oldest).where(sa.text(condition))
        if tenant_id is not None:
            query = query.where(table.c.tenant_id == tenant_id)
        rows += [(phase, *row) for row in tx.execute(query.group_by(table.c.lane_id))]

    lane_of = lanes.load(tx, (row[1] for row in rows))
    by_queue: dict[str, Counts] = defaultdict(Counts)
    for phase, lane_id, count, due_at in rows:
        tally, field = by_queue[lane_of[lane_id].queue], phase.name.lower()
        setattr(tally, field, getattr(tally, field) + count)
        if due_at is not None and (tally.oldest_due_at is None or due_at < tally.oldest_due_at):
            tally.oldest_due_at = due_at
    return dict(by_queue)
