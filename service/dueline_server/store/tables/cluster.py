"""Servers, workers, tokens and sessions, and what servers note for each other."""

import sqlalchemy as sa

from dueline_server.store.tables.base import Name, RowId, metadata, required

# How servers on PostgreSQL tell each other which lanes have gained ready runs.
ready_feed = sa.Table(
    "ready_feed",
    metadata,
    # The writer's transaction id, by which a reader knows what it has not seen.
    required("xid", sa.BigInteger),
    required("lane_id", sa.BigInteger),
    required("server_id", Name),
    required("added_at", sa.BigInteger),
    # Once a publication covers a table, PostgreSQL deletes from it only if it has a primary key.
    sa.PrimaryKeyConstraint("xid", "lane_id", "added_at"),
    sa.Index("ready_feed_by_age", "added_at"),
)

servers = sa.Table(
    "servers",
    metadata,
    sa.Column("id", Name, primary_key=True),
    required("last_seen_at", sa.BigInteger),
    # When its ticker last ran, or a coordinator last called it.
    sa.Column("ticked_at", sa.BigInteger),
    # A server of the oldest schema does not write this, so one that wakes late cannot go on.
    required("schema_version", Name),
)

workers = sa.Table(
    "workers",
    metadata,
    # Starts with the worker_id, which orders the list.
    sa.Column("key", Name, primary_key=True),
    required("server_id", Name),
    required("last_seen_at", sa.BigInteger),
    required("connected", sa.SmallInteger),
    required("load", sa.BigInteger),
    required("draining", sa.SmallInteger),
    required("declaration_json", sa.Text),
    # `last_seen_at` says only that its server still has the stream. This is when it last spoke.
    sa.Column("heard_at", sa.BigInteger),
    required("unresponsive", sa.SmallInteger, default=0),
    sa.Column("connected_at", sa.BigInteger),
)

backlog_samples = sa.Table(
    "backlog_samples",
    metadata,
    sa.Column("at", RowId, primary_key=True, autoincrement=False),
    required("runs", sa.BigInteger),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("name", Name, primary_key=True),
    required("secret_hash", sa.Text),
    required("role", sa.Text),
    sa.Column("queues_json", sa.Text),
    sa.Column("tenant_id", sa.BigInteger),
    required("created_at", sa.BigInteger),
    sa.Column("expires_at", sa.BigInteger),
    sa.Column("quota_id", sa.BigInteger),
    sa.Column("max_pending", sa.BigInteger),
    sa.Index("tokens_by_hash", "secret_hash", unique=True),
)

# Apart from its token, so that revoking one never waits for its enqueues.
quotas = sa.Table(
    "quotas",
    metadata,
    sa.Column("id", RowId, primary_key=True, autoincrement=False),
    required("pending", sa.BigInteger),
)

# The browsers that are signed in to the dashboard.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("secret_hash", Name, primary_key=True),
    # The token that signed in. Its name would not do, since a later token may take that.
    required("token_hash", sa.Text),
    required("expires_at", sa.BigInteger),
)
