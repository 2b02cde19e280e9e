"""Jobs, their history, and the apps that declare them."""

import sqlalchemy as sa

from dueline_server.store.tables.base import Name, RowId, Uuid, index_where, metadata, required

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("job_name", Name, primary_key=True),
    required("job_id", Uuid),
    required("enabled", sa.Boolean),
    required("revision", sa.BigInteger),
    required("created_at", sa.BigInteger),
    required("updated_at", sa.BigInteger),
    sa.Column("next_run_at", sa.BigInteger),
    sa.Column("last_tick_at", sa.BigInteger),
    sa.Column("last_success_at", sa.BigInteger),
    sa.Column("claim_lease_id", sa.Text),
    sa.Column("claim_lease_until", sa.BigInteger),
    sa.Column("run_once_claimed_at", sa.BigInteger),
    sa.Column("run_once_claimed_by", sa.Text),
    sa.Column("run_once_completed_at", sa.BigInteger),
    sa.Column("schedule_error", sa.Text),
    required("first_seq", sa.BigInteger),
    # Copies of parts of the definition, for filters.
    required("partition_hash", sa.SmallInteger),
    required("schedule_kind", sa.SmallInteger),
    required("script_name", Name),
    required("pool", Name),
    sa.Column("tenant_id", sa.BigInteger),
    sa.Column("app", Name),
    required("definition", sa.LargeBinary),
    sa.Column("owner", Name),
    # These are kept by `domain.health`.
    required("health", sa.SmallInteger, default=1),
    required("failures", sa.BigInteger, default=0),
    sa.Column("resumed_at", sa.BigInteger),
    sa.Column("overdue_at", sa.BigInteger),
    # Another copy of a part of the definition.
    sa.Column("on_event", Name),
    index_where("jobs_by_event", "on_event IS NOT NULL", "on_event", "tenant_id"),
    sa.Index("jobs_by_id", "job_id", unique=True),
    index_where("jobs_due", "enabled AND schedule_error IS NULL", "next_run_at"),
    index_where("jobs_by_app", "app IS NOT NULL", "app"),
    index_where("jobs_by_owner", "owner IS NOT NULL", "owner", "job_name"),
    index_where("jobs_overdue", "overdue_at IS NOT NULL", "overdue_at"),
)

job_revisions = sa.Table(
    "job_revisions",
    metadata,
    sa.Column("job_name", Name, primary_key=True),
    sa.Column("revision", sa.BigInteger, primary_key=True),
    required("changed_at", sa.BigInteger),
    required("changed_by", sa.Text),
    required("job_id", Uuid),
    # When its job was deleted.
    sa.Column("orphaned_at", sa.BigInteger),
    required("definition", sa.LargeBinary),
    index_where("revisions_orphaned", "orphaned_at IS NOT NULL", "orphaned_at"),
)

# What a job of an owner or an app left behind, for the case that it is listed again.
retired_jobs = sa.Table(
    "retired_jobs",
    metadata,
    sa.Column("job_name", Name, primary_key=True),
    required("job_id", Uuid),
    required("enabled", sa.Boolean),
    sa.Column("last_tick_at", sa.BigInteger),
    sa.Column("last_success_at", sa.BigInteger),
    sa.Column("run_once_completed_at", sa.BigInteger),
    required("pool", Name),
    sa.Column("tenant_id", sa.BigInteger),
    required("retired_at", sa.BigInteger),
    sa.Index("retired_jobs_by_age", "retired_at"),
)

skips = sa.Table(
    "skips",
    metadata,
    sa.Column("seq", RowId, primary_key=True),
    required("job_name", Name),
    required("first_at", sa.BigInteger),
    required("last_at", sa.BigInteger),
    sa.Column("ticks", sa.BigInteger),
    required("reason", sa.SmallInteger),
    required("recorded_at", sa.BigInteger),
    sa.Index("skips_by_job", "job_name", "seq"),
    sa.Index("skips_by_age", "recorded_at"),
)

apps = sa.Table(
    "apps",
    metadata,
    sa.Column("name", Name, primary_key=True),
    required("updated_at", sa.BigInteger),
    required("manifest", sa.LargeBinary),
)

capabilities = sa.Table(
    "capabilities",
    metadata,
    sa.Column("name", Name, primary_key=True),
    required("app", Name),
    sa.Index("capabilities_by_app", "app"),
)
