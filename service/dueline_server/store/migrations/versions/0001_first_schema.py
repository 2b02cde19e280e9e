"""The first schema."""

import sqlalchemy as sa
from alembic import op

from dueline_server.store.tables import Name, RowId, Uuid

revision = "0001"
down_revision = None


def _index_where(name: str, table: str, where: str, *columns: str, unique: bool = False) -> None:
    keys = [sa.text(column) if " " in column else column for column in columns]
    condition = sa.text(where)
    op.create_index(
        name, table, keys, unique=unique, sqlite_where=condition, postgresql_where=condition
    )


def upgrade() -> None:
    _create_tables()
    if op.get_bind().dialect.name == "postgresql":
        for name in (
            "TABLE jobs",
            "TABLE live_runs",
            "INDEX live_runs_pkey",
            "INDEX live_by_id",
        ):
            op.execute(f"ALTER {name} SET (fillfactor = 45)")


def _create_tables() -> None:
    op.create_table(
        "lanes",
        sa.Column("id", RowId, primary_key=True, autoincrement=False),
        sa.Column("queue", Name, nullable=False),
        sa.Column("job_type", Name, nullable=False),
        sa.Column("region", Name, nullable=False),
        sa.Column("labels_json", sa.Text, nullable=False),
        sa.Column("sig_hash", Name, nullable=False),
        sa.Column("weight", sa.Integer, nullable=False),
        sa.Column("tenanted", sa.Boolean, nullable=False),
        sa.Column("suspect", sa.Boolean, nullable=False),
    )
    op.create_index("lanes_by_queue", "lanes", ["queue"])

    op.create_table(
        "live_runs",
        sa.Column("seq", RowId, primary_key=True),
        sa.Column("id", Uuid, nullable=False),
        sa.Column("lane_id", sa.BigInteger, nullable=False),
        sa.Column("phase", sa.SmallInteger, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("run_at", sa.BigInteger, nullable=False),
        sa.Column("orig_run_at", sa.BigInteger, nullable=False),
        sa.Column("added_at", sa.BigInteger, nullable=False),
        sa.Column("timeout_ms", sa.BigInteger, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("redeliveries", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("children", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("from_tick", sa.SmallInteger, nullable=False, server_default=sa.text("0")),
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("job_name", Name),
        sa.Column("scheduled_for", sa.BigInteger),
        sa.Column("parent_id", Uuid),
        sa.Column("slot_key", Name),
        sa.Column("unique_key", Name),
        sa.Column("worker_id", Name),
        sa.Column("lease_token", sa.BigInteger),
        sa.Column("started_at", sa.BigInteger),
        sa.Column("lease_ms", sa.BigInteger),
        sa.Column("expires_at", sa.BigInteger),
        sa.Column("cancel_requested", sa.SmallInteger, nullable=False, server_default=sa.text("0")),
        sa.Column("spec", sa.LargeBinary, nullable=False),
        sa.Column("tries", sa.LargeBinary),
        sa.Column("checkpoint", sa.LargeBinary),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("live_by_id", "live_runs", ["id"], unique=True)
    _index_where("live_by_parent", "live_runs", "parent_id IS NOT NULL", "parent_id")
    _index_where(
        "live_by_slot",
        "live_runs",
        "slot_key IS NOT NULL",
        "slot_key",
        "phase",
        "priority DESC",
        "run_at",
        "seq",
    )
    _index_where(
        "live_by_unique_key", "live_runs", "unique_key IS NOT NULL", "unique_key", unique=True
    )
    _index_where(
        "live_ready", "live_runs", "phase = 2", "lane_id", "priority DESC", "run_at", "seq"
    )
    _index_where(
        "live_ready_by_tenant",
        "live_runs",
        "phase = 2 AND tenant_id IS NOT NULL",
        "lane_id",
        "tenant_id",
        "priority DESC",
        "run_at",
        "seq",
    )
    _index_where("live_running", "live_runs", "phase = 3", "expires_at")
    _index_where("live_scheduled", "live_runs", "phase = 0", "run_at")
    _index_where("live_scheduled_by_lane", "live_runs", "phase = 0", "lane_id")

    op.create_table(
        "finished_runs",
        sa.Column("seq", RowId, primary_key=True, autoincrement=False),
        sa.Column("id", Uuid, nullable=False),
        sa.Column("lane_id", sa.BigInteger, nullable=False),
        sa.Column("phase", sa.SmallInteger, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("run_at", sa.BigInteger, nullable=False),
        sa.Column("orig_run_at", sa.BigInteger, nullable=False),
        sa.Column("added_at", sa.BigInteger, nullable=False),
        sa.Column("timeout_ms", sa.BigInteger, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("redeliveries", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("children", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("from_tick", sa.SmallInteger, nullable=False, server_default=sa.text("0")),
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("job_name", Name),
        sa.Column("scheduled_for", sa.BigInteger),
        sa.Column("parent_id", Uuid),
        sa.Column("slot_key", Name),
        sa.Column("unique_key", Name),
        sa.Column("worker_id", Name),
        sa.Column("lease_token", sa.BigInteger),
        sa.Column("started_at", sa.BigInteger),
        sa.Column("finished_at", sa.BigInteger, nullable=False),
        sa.Column("info", sa.LargeBinary),
        sa.Column("spec", sa.LargeBinary, nullable=False),
        sa.Column("tries", sa.LargeBinary),
        sa.Column("checkpoint", sa.LargeBinary),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    _index_where("finished_badly", "finished_runs", "phase > 4", "phase", "seq", "lane_id")
    op.create_index("finished_by_id", "finished_runs", ["id"], unique=True)
    _index_where("finished_by_job", "finished_runs", "job_name IS NOT NULL", "job_name", "seq")
    _index_where("finished_by_parent", "finished_runs", "parent_id IS NOT NULL", "parent_id")
    op.create_index("finished_by_time", "finished_runs", ["phase", "finished_at"])

    op.create_table(
        "slots",
        sa.Column("slot_key", Name, primary_key=True),
        sa.Column("slot_limit", sa.Integer, nullable=False),
    )

    op.create_table(
        "jobs",
        sa.Column("job_name", Name, primary_key=True),
        sa.Column("job_id", Uuid, nullable=False),
        sa.Column("enabled", sa.Boolean, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("next_run_at", sa.BigInteger),
        sa.Column("last_tick_at", sa.BigInteger),
        sa.Column("last_success_at", sa.BigInteger),
        sa.Column("claim_lease_id", sa.Text),
        sa.Column("claim_lease_until", sa.BigInteger),
        sa.Column("run_once_claimed_at", sa.BigInteger),
        sa.Column("run_once_claimed_by", sa.Text),
        sa.Column("run_once_completed_at", sa.BigInteger),
        sa.Column("schedule_error", sa.Text),
        sa.Column("first_seq", sa.BigInteger, nullable=False),
        sa.Column("partition_hash", sa.SmallInteger, nullable=False),
        sa.Column("schedule_kind", sa.SmallInteger, nullable=False),
        sa.Column("script_name", Name, nullable=False),
        sa.Column("pool", Name, nullable=False),
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("app", Name),
        sa.Column("definition", sa.LargeBinary, nullable=False),
    )
    _index_where("jobs_by_app", "jobs", "app IS NOT NULL", "app")
    op.create_index("jobs_by_id", "jobs", ["job_id"], unique=True)
    _index_where("jobs_due", "jobs", "enabled AND schedule_error IS NULL", "next_run_at")

    op.create_table(
        "job_revisions",
        sa.Column("job_name", Name, primary_key=True),
        sa.Column("revision", sa.BigInteger, primary_key=True),
        sa.Column("changed_at", sa.BigInteger, nullable=False),
        sa.Column("changed_by", sa.Text, nullable=False),
        sa.Column("job_id", Uuid, nullable=False),
        sa.Column("orphaned_at", sa.BigInteger),
        sa.Column("definition", sa.LargeBinary, nullable=False),
    )
    _index_where("revisions_orphaned", "job_revisions", "orphaned_at IS NOT NULL", "orphaned_at")

    op.create_table(
        "skips",
        sa.Column("seq", RowId, primary_key=True),
        sa.Column("job_name", Name, nullable=False),
        sa.Column("first_at", sa.BigInteger, nullable=False),
        sa.Column("last_at", sa.BigInteger, nullable=False),
        sa.Column("ticks", sa.BigInteger),
        sa.Column("reason", sa.SmallInteger, nullable=False),
        sa.Column("recorded_at", sa.BigInteger, nullable=False),
    )
    op.create_index("skips_by_age", "skips", ["recorded_at"])
    op.create_index("skips_by_job", "skips", ["job_name", "seq"])

    op.create_table(
        "queues",
        sa.Column("name", Name, primary_key=True),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("concurrency_limit", sa.Integer, nullable=False),
        sa.Column("rate_runs", sa.Integer, nullable=False),
        sa.Column("rate_per_ms", sa.BigInteger, nullable=False),
        sa.Column("fair_tenants", sa.Boolean, nullable=False),
        sa.Column("recent_starts_json", sa.Text, nullable=False),
    )

    op.create_table(
        "apps",
        sa.Column("name", Name, primary_key=True),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("manifest", sa.LargeBinary, nullable=False),
    )

    op.create_table(
        "capabilities",
        sa.Column("name", Name, primary_key=True),
        sa.Column("app", Name, nullable=False),
    )
    op.create_index("capabilities_by_app", "capabilities", ["app"])

    op.create_table(
        "servers",
        sa.Column("id", Name, primary_key=True),
        sa.Column("last_seen_at", sa.BigInteger, nullable=False),
        sa.Column("ticked_at", sa.BigInteger),
    )

    op.create_table(
        "workers",
        sa.Column("key", Name, primary_key=True),
        sa.Column("server_id", Name, nullable=False),
        sa.Column("last_seen_at", sa.BigInteger, nullable=False),
        sa.Column("connected", sa.SmallInteger, nullable=False),
        sa.Column("load", sa.BigInteger, nullable=False),
        sa.Column("draining", sa.SmallInteger, nullable=False),
        sa.Column("declaration_json", sa.Text, nullable=False),
    )

    op.create_table(
        "tokens",
        sa.Column("name", Name, primary_key=True),
        sa.Column("secret_hash", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("queues_json", sa.Text),
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    op.create_index("tokens_by_hash", "tokens", ["secret_hash"], unique=True)
