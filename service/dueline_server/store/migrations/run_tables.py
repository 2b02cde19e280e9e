"""The part of migration 0010 that moves runs from the tables of version 0.1 to those of 0.2."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from dueline_server.store.migrations.steps import create_index, step
from dueline_server.store.tables import Name, RowId, Uuid
from dueline_server.store.tables.base import required

_OLD_TABLES = ("finished_runs", "live_runs")
_DISPATCH_ORDER = ("priority DESC", "run_at", "seq")
_UNFINISHED = "finished_at IS NULL"
# By name: the condition, and then the columns.
_INDEXES = {
    "runs_pending": (f"{_UNFINISHED} AND lease_token IS NULL", "seq"),
    "runs_waiting": ("phase = -1", "lane_id"),
    "runs_scheduled": ("phase = 0", "run_at"),
    "runs_scheduled_by_lane": ("phase = 0", "lane_id", "run_at"),
    "runs_ready": ("phase = 2", "lane_id", *_DISPATCH_ORDER),
    "runs_ready_by_tenant": (
        "phase = 2 AND tenant_id IS NOT NULL",
        *("lane_id", "tenant_id", *_DISPATCH_ORDER),
    ),
    "runs_running": ("phase = 3", "expires_at"),
    "runs_retrying": (f"attempts + redeliveries > 0 AND {_UNFINISHED}", "seq"),
    "runs_by_deadline": ("start_deadline_at IS NOT NULL", "start_deadline_at"),
    "runs_by_slot": (
        f"slot_key != coalesce(concurrency_key, '') AND {_UNFINISHED}",
        *("slot_key", "phase", *_DISPATCH_ORDER),
    ),
    "runs_by_unique_key": (f"unique_key IS NOT NULL AND {_UNFINISHED}", "unique_key"),
    "runs_by_debounce_key": (f"debounce_key IS NOT NULL AND {_UNFINISHED}", "debounce_key", "seq"),
    "runs_finished": ("finished_at IS NOT NULL", "phase", "finished_at"),
    "runs_finished_badly": ("phase > 4", "phase", "seq", "lane_id"),
    "runs_miscounted": (
        "quota_id IS NOT NULL AND (finished_at IS NULL) <> (left_quota IS NULL)",
        "quota_id",
    ),
    "runs_by_job": ("job_name IS NOT NULL", "job_name", "seq"),
    "runs_by_parent": ("parent_id IS NOT NULL", "parent_id", "seq"),
    "runs_by_root": ("root_id IS NOT NULL", "root_id", "seq"),
}
# Version 0.1 told the reasons of `domain.runs.WaitReason` apart by which columns were null.
_WAIT_REASON = """CASE
    WHEN phase != -1 THEN NULL
    WHEN start_deadline_at IS NOT NULL THEN 4
    WHEN waits_on IS NOT NULL THEN 2
    WHEN dependency_count > 0 THEN 1
    ELSE 3 END"""


def store_runs_once() -> None:
    """The database copies the rows itself, so the server's memory does not grow with them."""
    states = _create_tables()
    for old in _OLD_TABLES:
        _copy_runs(old, states)
    _continue_numbering()
    for old in (*_OLD_TABLES, "large_data"):
        with step(f"dropping {old}"):
            op.drop_table(old)
    with step("building the index runs_by_id"):
        op.create_index("runs_by_id", "run_bodies", ["id"], unique=True)
    for name, (where, *columns) in _INDEXES.items():
        create_index(name, "run_states", *columns, where=where, unique=name == "runs_by_unique_key")
    if op.get_bind().dialect.name == "postgresql":
        for name in ("TABLE run_states", "INDEX run_states_pkey"):
            op.execute(f"ALTER {name} SET (fillfactor = 45)")
        if not op.get_context().opts["is_new_database"]:
            with step("gathering statistics"):
                op.execute("ANALYZE run_bodies, run_states")


def _create_tables() -> sa.Table:
    op.create_table(
        "run_bodies",
        sa.Column("seq", RowId, primary_key=True),
        required("id", Uuid),
        required("data", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_table("checkpoints", _seq(), required("checkpoint", sa.LargeBinary))
    op.create_table("progress", _seq(), required("progress", sa.LargeBinary))
    return op.create_table(
        "run_states",
        _seq(),
        required("id", Uuid),
        required("added_at", sa.BigInteger),
        required("orig_run_at", sa.BigInteger),
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("scheduled_for", sa.BigInteger),
        sa.Column("parent_id", Uuid),
        sa.Column("root_id", Uuid),
        sa.Column("quota_id", sa.BigInteger),
        sa.Column("left_quota", sa.SmallInteger),
        required("lane_id", sa.BigInteger),
        required("run_at", sa.BigInteger),
        required("timeout_ms", sa.BigInteger),
        required("priority", sa.Integer),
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
        sa.Column("turn", sa.BigInteger),
        sa.Column("unique_key", Name),
        sa.Column("debounce_key", Name),
        required("spec", sa.LargeBinary),
        sa.Column("step_retries", sa.LargeBinary),
        sa.Column("tries", sa.LargeBinary),
        sa.Column("info", sa.LargeBinary),
        sa.CheckConstraint("(phase = -1) = (wait_reason IS NOT NULL)", name="waits_for_a_reason"),
    )


def _seq() -> sa.Column[Any]:
    return sa.Column("seq", RowId, primary_key=True, autoincrement=False)


def _copy_runs(old: str, states: sa.Table) -> None:
    connection = op.get_bind()
    count = connection.scalar(sa.text(f"SELECT count(*) FROM {old}"))
    with step(f"moving the data of {count:,} runs out of {old}"):
        op.execute(f"""
            INSERT INTO run_bodies (seq, id, data)
            SELECT seq, id, coalesce(large_data.data, {old}.data)
            FROM {old} LEFT JOIN large_data ON run_id = id AND length({old}.data) = 0
        """)
        for table, column in (("checkpoints", "checkpoint"), ("progress", "progress")):
            op.execute(
                f"INSERT INTO {table} SELECT seq, {column} FROM {old} WHERE {column} IS NOT NULL"
            )
    names = [column["name"] for column in sa.inspect(connection).get_columns(old)]
    values = {name: f"{old}.{name}" for name in names if name in states.c}
    values |= {"data_bytes": "length(run_bodies.data)", "checkpoint_bytes": "length(checkpoint)"}
    # A run that has succeeded, which is phase 4, is never tried again.
    values["is_legacy"] = "CASE WHEN started_at IS NOT NULL AND phase != 4 THEN 1 END"
    if old == "live_runs":
        values["wait_reason"] = _WAIT_REASON
    with step(f"moving the states of {count:,} runs out of {old}"):
        op.execute(f"""
            INSERT INTO run_states ({", ".join(values)})
            SELECT {", ".join(values.values())}
            FROM {old} JOIN run_bodies ON run_bodies.seq = {old}.seq
        """)


def _continue_numbering() -> None:
    """Jobs and cascades remember seqs, so not even that of a pruned run may be given out again."""
    if op.get_bind().dialect.name == "postgresql":
        old, new = (f"pg_get_serial_sequence('{t}', 'seq')" for t in ("live_runs", "run_bodies"))
        highest = "(SELECT max(seq) + 1 FROM run_bodies)"
        op.execute(f"SELECT setval({new}, greatest(nextval({old}), {highest}), false)")
    else:
        op.execute("""
            UPDATE sqlite_sequence SET seq = (
                SELECT max(seq) FROM sqlite_sequence WHERE name IN ('live_runs', 'run_bodies')
            ) WHERE name = 'live_runs'
        """)
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'run_bodies'")
        op.execute("UPDATE sqlite_sequence SET name = 'run_bodies' WHERE name = 'live_runs'")
