"""The schema. Times are microseconds since the Unix epoch; phases are `domain.runs.Phase`."""

import sqlalchemy as sa

from dueline_server.store.tables.audit import audit_entries, audit_subjects
from dueline_server.store.tables.base import Name, RowId, Uuid, metadata
from dueline_server.store.tables.cluster import (
    backlog_samples,
    quotas,
    ready_feed,
    servers,
    sessions,
    tokens,
    workers,
)
from dueline_server.store.tables.events import event_ticks, events, listeners
from dueline_server.store.tables.limits import holds, limits, pauses, queue_places, returns
from dueline_server.store.tables.runs import (
    IS_MISCOUNTED,
    IS_PENDING,
    IS_RETRYING,
    cascades,
    checkpoints,
    debounce_keys,
    inbox,
    lanes,
    log_chunks,
    overruns,
    progress,
    queues,
    run_aliases,
    run_bodies,
    run_states,
    run_tags,
)
from dueline_server.store.tables.schedules import (
    apps,
    capabilities,
    job_revisions,
    jobs,
    retired_jobs,
    skips,
)
from dueline_server.store.tables.workflows import (
    child_calls,
    child_series,
    dependencies,
    signals,
    steps,
)

__all__ = [
    "IS_MISCOUNTED",
    "IS_PENDING",
    "IS_RETRYING",
    "SCHEMA",
    "SCHEMA_VERSION",
    "VERSION_TABLE",
    "Name",
    "RowId",
    "Uuid",
    "apps",
    "audit_entries",
    "audit_subjects",
    "backlog_samples",
    "capabilities",
    "cascades",
    "checkpoints",
    "child_calls",
    "child_series",
    "debounce_keys",
    "dependencies",
    "event_ticks",
    "events",
    "holds",
    "inbox",
    "job_revisions",
    "jobs",
    "lanes",
    "limits",
    "listeners",
    "log_chunks",
    "metadata",
    "overruns",
    "pauses",
    "progress",
    "queue_places",
    "queues",
    "quotas",
    "ready_feed",
    "retired_jobs",
    "returns",
    "run_aliases",
    "run_bodies",
    "run_states",
    "run_tags",
    "servers",
    "sessions",
    "signals",
    "skips",
    "steps",
    "tokens",
    "workers",
]

# The newest migration. Knowing it spares most starts the import of Alembic.
SCHEMA_VERSION = "0010"
VERSION_TABLE = "dueline_version"
# Where the tables are on PostgreSQL.
SCHEMA = "dueline"


@sa.event.listens_for(metadata, "after_create")
def _leave_room_for_updates(_: sa.MetaData, connection: sa.Connection, **__: object) -> None:
    """With room for a row's next version, no page splits, and leasing is a quarter cheaper."""
    if connection.dialect.name == "postgresql":
        for name in ("TABLE jobs", "TABLE run_states", "INDEX run_states_pkey"):
            connection.exec_driver_sql(f"ALTER {name} SET (fillfactor = 45)")
