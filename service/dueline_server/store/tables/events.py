"""Events, what jobs did about them, and the waits that listen for them."""

import sqlalchemy as sa

from dueline_server.store.tables.base import Name, RowId, Uuid, index_where, metadata, required

events = sa.Table(
    "events",
    metadata,
    # No number is given out twice, since the ids of runs derive from it.
    sa.Column("seq", RowId, primary_key=True),
    required("event_id", Name),
    # The key, name and tenant together. See `domain.events`.
    required("topic", Name),
    required("name", Name),
    sa.Column("tenant_id", sa.BigInteger),
    required("published_at", sa.BigInteger),
    required("data", sa.LargeBinary),
    sa.Index("events_by_id", "event_id", "topic", unique=True),
    sa.Index("events_by_topic", "topic", "published_at", "seq"),
    sa.Index("events_by_name", "name", "seq"),
    sa.Index("events_by_name_and_time", "name", "published_at"),
    index_where("events_by_tenant", "tenant_id IS NOT NULL", "tenant_id", "seq"),
    sqlite_autoincrement=True,
)

# One row for each job that heard an event. It has no run if the job was paused.
event_ticks = sa.Table(
    "event_ticks",
    metadata,
    sa.Column("event_seq", sa.BigInteger, primary_key=True),
    sa.Column("job_id", Uuid, primary_key=True),
    required("job_name", Name),
    sa.Column("job_tenant_id", sa.BigInteger),
    sa.Column("run_id", Uuid),
)

# One row for each thing that a wait listens for. `store.events.listeners` explains the columns.
listeners = sa.Table(
    "listeners",
    metadata,
    sa.Column("run_seq", sa.BigInteger, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("topic", Name, primary_key=True),
    required("since_at", sa.BigInteger),
    required("after_seq", sa.BigInteger),
    required("except_seq", sa.BigInteger),
    sa.Column("event_seq", sa.BigInteger),
    index_where("listeners_open", "event_seq IS NULL", "topic", "run_seq"),
    index_where("listeners_served", "event_seq IS NOT NULL", "event_seq", "run_seq"),
)
