"""Limits, their holders and pauses. `domain.keys` explains them."""

import sqlalchemy as sa

from dueline_server.domain.times import NEVER
from dueline_server.store.tables.base import Name, RowId, index_where, metadata, required

# A limit's row is its lock.
limits = sa.Table(
    "limits",
    metadata,
    sa.Column("name", Name, primary_key=True),
    required("kind", sa.SmallInteger),
    required("capacity", sa.BigInteger),
    required("per_ms", sa.BigInteger),
    # The name of the pause that would stop it.
    sa.Column("pause", Name),
    # The sum of its units in `holds` and `returns`. It changes in the transactions that they do.
    required("taken", sa.BigInteger, default=0),
    required("used_at", sa.BigInteger, default=0),
    sqlite_with_rowid=False,
)

holds = sa.Table(
    "holds",
    metadata,
    sa.Column("seq", sa.BigInteger, primary_key=True),
    sa.Column("limit_name", Name, primary_key=True),
    required("units", sa.BigInteger),
    # Exactly the holds of rates have one. It is NEVER for one that is in nobody's way.
    sa.Column("lapses_at", sa.BigInteger),
    sa.Index("holds_by_limit", "limit_name", "lapses_at"),
    # If it had those at NEVER, PostgreSQL might read them all to find those of one limit.
    index_where("holds_by_lapse", f"lapses_at < {NEVER}", "lapses_at"),
    sqlite_with_rowid=False,
)

# Units on their way back: those that started tries have spent of a rate, and those that were
# released while another server had the limit's lock.
returns = sa.Table(
    "returns",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    required("limit_name", Name),
    required("units", sa.BigInteger),
    required("returns_at", sa.BigInteger),
    sa.Index("returns_by_time", "returns_at"),
    sa.Index("returns_by_limit", "limit_name", "returns_at"),
)

# Each also has a row in `limits`, at which its runs wait.
pauses = sa.Table(
    "pauses",
    metadata,
    sa.Column("name", Name, primary_key=True),
    required("job_type", Name),
    sa.Column("tenant_id", sa.BigInteger),
    required("key", Name),
    required("until_at", sa.BigInteger),
    required("reason", sa.Text),
    required("paused_at", sa.BigInteger),
    required("paused_by", sa.Text),
    sa.Index("pauses_by_end", "until_at"),
)
# The runs that have started on queues with a concurrency limit. See `store.queue_places`.
queue_places = sa.Table(
    "queue_places",
    metadata,
    sa.Column("queue", Name, primary_key=True),
    sa.Column("seq", sa.BigInteger, primary_key=True),
)
