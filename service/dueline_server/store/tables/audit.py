"""The audit trail. `domain.audit` explains the columns."""

import sqlalchemy as sa

from dueline_server.store.tables.base import Name, RowId, Uuid, metadata, required

audit_entries = sa.Table(
    "audit_entries",
    metadata,
    sa.Column("seq", RowId, primary_key=True),
    required("id", Uuid),
    required("at", sa.BigInteger),
    # Null unless all of the entry's subjects have the same one.
    sa.Column("queue", Name),
    sa.Column("tenant_id", sa.BigInteger),
    required("actor", Name),
    required("address", Name),
    required("method", Name),
    required("target", Name),
    required("changed", sa.BigInteger),
    required("reason", sa.Text),
    required("details", sa.Text),
    sa.Index("audit_by_id", "id", unique=True),
    sa.Index("audit_by_age", "at"),
    sqlite_autoincrement=True,
)

# The records that each entry touched, by which the entries of one run or job are found.
audit_subjects = sa.Table(
    "audit_subjects",
    metadata,
    sa.Column("name", Name, primary_key=True),
    sa.Column("kind", Name, primary_key=True),
    sa.Column("entry_id", Uuid, primary_key=True),
    required("effect", sa.SmallInteger),
    sa.Index("audit_subjects_by_entry", "entry_id"),
)
