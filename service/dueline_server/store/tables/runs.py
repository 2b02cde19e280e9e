"""Runs, and the rows that belong to one run or hold it back."""

from typing import Any

import sqlalchemy as sa

from dueline_server.store.tables.base import Name, RowId, Uuid, index_where, metadata, required

lanes = sa.Table(
    "lanes",
    metadata,
    sa.Column("id", RowId, primary_key=True, autoincrement=False),
    required("queue", Name),
    required("job_type", Name),
    required("region", Name),
    required("labels_json", sa.Text),
    required("sig_hash", Name),
    required("weight", sa.Integer),
    required("tenanted", sa.Boolean),
    required("suspect", sa.Boolean),
    # No run has entered or finished in the lane more than an hour after this.
    required("used_at", sa.BigInteger, default=0),
    sa.Index("lanes_by_queue", "queue"),
)


def _seq_of_run() -> sa.Column[Any]:
    return sa.Column("seq", RowId, primary_key=True, autoincrement=False)


# A run's body is written when it is enqueued, and again only if a caller replaces its data.
run_bodies = sa.Table(
    "run_bodies",
    metadata,
    # The order of arrival. No number is given out twice.
    sa.Column("seq", RowId, primary_key=True),
    required("id", Uuid),
    required("data", sa.LargeBinary),
    sa.Index("runs_by_id", "id", unique=True),
    sqlite_autoincrement=True,
)

# A query must repeat the condition of a partial index word for word, or SQLite will not use it.
_UNFINISHED = "finished_at IS NULL"
IS_PENDING = f"{_UNFINISHED} AND lease_token IS NULL"
IS_RETRYING = f"attempts + redeliveries > 0 AND {_UNFINISHED}"
# A run whose first limit is its concurrency key is left out, since `runs_in_line` finds it.
_IN_SLOT_INDEX = f"slot_key != coalesce(concurrency_key, '') AND {_UNFINISHED}"
# The run has finished, or been revived, since its quota was last counted.
IS_MISCOUNTED = "quota_id IS NOT NULL AND (finished_at IS NULL) <> (left_quota IS NULL)"
_DISPATCH_ORDER = ("priority DESC", "run_at", "seq")

# A run has one row here from its enqueue until it is pruned, and that row is its lock.
# `domain.runs.Run` explains the columns. Every index is partial, so dispatch never reads history.
run_states = sa.Table(
    "run_states",
    metadata,
    _seq_of_run(),
    # A copy of the body's. It has no index here: see `runs.lookup`.
    required("id", Uuid),
    required("added_at", sa.BigInteger),
    required("orig_run_at", sa.BigInteger),
    sa.Column("tenant_id", sa.BigInteger),
    sa.Column("scheduled_for", sa.BigInteger),
    sa.Column("parent_id", Uuid),
    sa.Column("root_id", Uuid),
    # `store.quotas` explains these two.
    sa.Column("quota_id", sa.BigInteger),
    sa.Column("left_quota", sa.SmallInteger),
    required("lane_id", sa.BigInteger),
    required("run_at", sa.BigInteger),
    required("timeout_ms", sa.BigInteger),
    required("priority", sa.Integer),
    # With `checkpoint_bytes`, it lets dispatch size a batch without reading the values.
    required("data_bytes", sa.Integer),
    required("dependency_count", sa.Integer, default=0),
    required("attempts", sa.Integer, default=0),
    required("redeliveries", sa.Integer, default=0),
    required("children", sa.Integer, default=0),
    required("step_count", sa.Integer, default=0),
    required("step_bytes", sa.Integer, default=0),
    sa.Column("failed_step", sa.Integer),
    sa.Column("waits_on", sa.Integer),
    required("from_tick", sa.SmallInteger, default=0),
    required("awaited", sa.SmallInteger, default=0),
    required("keeps_slot", sa.SmallInteger, default=0),
    required("is_resuming", sa.SmallInteger, default=0),
    required("cancel_requested", sa.SmallInteger, default=0),
    sa.Column("cancel_cause", sa.SmallInteger),
    sa.Column("wait_reason", sa.SmallInteger),
    required("undos_owed", sa.Integer, default=0),
    sa.Column("undo_goal", sa.SmallInteger),
    sa.Column("try_timeout_ms", sa.BigInteger),
    sa.Column("is_legacy", sa.SmallInteger),
    # What a try changes is kept together, since PostgreSQL logs only the span that differs.
    required("phase", sa.SmallInteger),
    sa.Column("extra_ms", sa.SmallInteger),
    sa.Column("checkpoint_bytes", sa.Integer),
    sa.Column("start_deadline_at", sa.BigInteger),
    sa.Column("mismatch_since", sa.BigInteger),
    sa.Column("lease_ms", sa.BigInteger),
    sa.Column("expires_at", sa.BigInteger),
    sa.Column("finished_at", sa.BigInteger),
    sa.Column("lease_token", sa.BigInteger),
    sa.Column("started_at", sa.BigInteger),
    sa.Column("worker_id", Name),
    sa.Column("job_name", Name),
    sa.Column("slot_key", Name),
    sa.Column("concurrency_key", Name),
    sa.Column("blocked_by", Name),
    # Its place in the line of its concurrency key. Null while it waits for another run.
    sa.Column("turn", sa.BigInteger),
    sa.Column("unique_key", Name),
    sa.Column("debounce_key", Name),
    # Large values come last, since SQLite reads through a row to reach a column.
    required("spec", sa.LargeBinary),
    sa.Column("step_retries", sa.LargeBinary),
    sa.Column("tries", sa.LargeBinary),
    sa.Column("info", sa.LargeBinary),
    sa.CheckConstraint("(phase = -1) = (wait_reason IS NOT NULL)", name="waits_for_a_reason"),
    index_where("runs_pending", IS_PENDING, "seq"),
    index_where("runs_waiting", "phase = -1", "lane_id"),
    index_where("runs_scheduled", "phase = 0", "run_at"),
    index_where("runs_scheduled_by_lane", "phase = 0", "lane_id", "run_at"),
    index_where("runs_ready", "phase = 2", "lane_id", *_DISPATCH_ORDER),
    index_where(
        "runs_ready_by_tenant",
        "phase = 2 AND tenant_id IS NOT NULL",
        *("lane_id", "tenant_id", *_DISPATCH_ORDER),
    ),
    index_where("runs_running", "phase = 3", "expires_at"),
    index_where("runs_retrying", IS_RETRYING, "seq"),
    index_where("runs_by_deadline", "start_deadline_at IS NOT NULL", "start_deadline_at"),
    index_where("runs_blocked", "phase = 1", "blocked_by", *_DISPATCH_ORDER, "lane_id"),
    index_where(
        "runs_in_line",
        f"concurrency_key IS NOT NULL AND {_UNFINISHED}",
        *("concurrency_key", "turn", "seq"),
    ),
    index_where("runs_by_slot", _IN_SLOT_INDEX, "slot_key", "phase", *_DISPATCH_ORDER),
    index_where(
        "runs_by_unique_key", f"unique_key IS NOT NULL AND {_UNFINISHED}", "unique_key", unique=True
    ),
    index_where(
        "runs_by_debounce_key", f"debounce_key IS NOT NULL AND {_UNFINISHED}", "debounce_key", "seq"
    ),
    index_where("runs_finished", "finished_at IS NOT NULL", "phase", "finished_at"),
    index_where("runs_finished_badly", "phase > 4", "phase", "seq", "lane_id"),
    index_where("runs_miscounted", IS_MISCOUNTED, "quota_id"),
    index_where("runs_by_job", "job_name IS NOT NULL", "job_name", "seq"),
    index_where("runs_by_parent", "parent_id IS NOT NULL", "parent_id", "seq"),
    index_where("runs_by_root", "root_id IS NOT NULL", "root_id", "seq"),
)

# The latest checkpoint and the latest progress of each run that has reported one.
checkpoints = sa.Table(
    "checkpoints", metadata, _seq_of_run(), required("checkpoint", sa.LargeBinary)
)
progress = sa.Table("progress", metadata, _seq_of_run(), required("progress", sa.LargeBinary))

# The index of runs by tag. A run's own copy of its tags is in its spec.
run_tags = sa.Table(
    "run_tags",
    metadata,
    sa.Column("tag", Name, primary_key=True),
    sa.Column("seq", sa.BigInteger, primary_key=True),
    sa.Index("tags_by_run", "seq"),
)

# A key's row is the lock that its enqueues take, and is pruned with its latest run.
debounce_keys = sa.Table(
    "debounce_keys",
    metadata,
    sa.Column("debounce_key", Name, primary_key=True),
    sa.Column("latest_run_id", Uuid),
    sa.Index("debounce_keys_by_run", "latest_run_id"),
)

# The ids of enqueues that an existing run absorbed, so that repeating one changes nothing.
run_aliases = sa.Table(
    "run_aliases",
    metadata,
    sa.Column("id", Uuid, primary_key=True),
    required("run_id", Uuid),
    sa.Index("aliases_by_run", "run_id"),
)

# A try's log is kept in pieces, so that a new line does not rewrite all of it.
log_chunks = sa.Table(
    "log_chunks",
    metadata,
    sa.Column("seq", RowId, primary_key=True),
    required("run_id", Uuid),
    required("lease_token", sa.BigInteger),
    # How many bytes the try logged before this piece.
    required("start", sa.BigInteger),
    required("text", sa.LargeBinary),
    sa.Index("log_chunks_by_try", "run_id", "lease_token"),
)

# Changes to many runs that have been promised, and are being made in batches.
cascades = sa.Table(
    "cascades",
    metadata,
    sa.Column("seq", RowId, primary_key=True),
    # `store.runs.cascades` says what each of these means.
    required("kind", sa.SmallInteger),
    required("scope", Name),
    required("subject", Name),
    required("after_seq", sa.BigInteger),
    required("until_seq", sa.BigInteger),
    sa.Index("cascades_by_scope", "scope", "seq"),
)

# What `dueline.enqueue` appends to. No migration may alter or index it: that would wait for every
# caller's open transaction, and hold up all others meanwhile. On SQLite only a copy fills it.
inbox = sa.Table(
    "inbox",
    metadata,
    sa.Column("seq", RowId, primary_key=True),
    # Not unique, or a caller would wait for another who has used the id and not yet committed.
    required("id", Uuid),
    required("added_at", sa.BigInteger),
    required("job_type", sa.Text),
    required("is_binary", sa.Boolean),
    required("options_json", sa.LargeBinary),
    required("data", sa.LargeBinary),
    sa.Index("inbox_by_id", "id"),
)

# Tries that have timed out while their handlers go on. Each row holds a unit of a limit.
overruns = sa.Table(
    "overruns",
    metadata,
    sa.Column("run_id", Uuid, primary_key=True),
    sa.Column("lease_token", sa.BigInteger, primary_key=True),
    sa.Column("slot_key", Name, primary_key=True),
    required("worker_id", Name),
    required("lease_ms", sa.BigInteger),
    required("expires_at", sa.BigInteger),
    sa.Index("overruns_by_slot", "slot_key"),
    sa.Index("overruns_by_expiry", "expires_at"),
)

queues = sa.Table(
    "queues",
    metadata,
    sa.Column("name", Name, primary_key=True),
    required("paused", sa.Boolean),
    required("concurrency_limit", sa.Integer),
    required("rate_runs", sa.Integer),
    required("rate_per_ms", sa.BigInteger),
    required("fair_tenants", sa.Boolean),
    required("recent_starts_json", sa.Text),
)


@sa.event.listens_for(inbox, "after_create")
def _never_truncate(_: sa.Table, connection: sa.Connection, **__: object) -> None:
    """To shorten the file, a vacuum would lock callers out."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ALTER TABLE inbox SET (vacuum_truncate = false)")
