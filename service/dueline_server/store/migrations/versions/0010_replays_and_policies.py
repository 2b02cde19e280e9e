"""Everything that version 0.2 adds to the schema."""

from collections.abc import Callable

import sqlalchemy as sa
from alembic import op

from dueline.v1.job_pb2 import Job
from dueline_server.store.migrations import define_enqueue_function, define_function
from dueline_server.store.migrations.limit_tables import turn_slots_into_limits
from dueline_server.store.migrations.run_tables import store_runs_once
from dueline_server.store.migrations.steps import create_index, step
from dueline_server.store.tables import Name, RowId, Uuid

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    _record_how_steps_were_called()
    _record_how_children_were_added()
    _remember_retired_jobs()
    _spell_out_misfire_windows_that_fire_nothing()
    _judge_overdue_jobs_again()
    _check_nested_options_from_sql()
    _give_ready_feed_a_key()
    _store_dashboard_sessions()
    _keep_jobs_without_timeouts()
    store_runs_once()
    _hold_slots_past_timeouts()
    _index_runs_by_tag()
    turn_slots_into_limits()
    _record_when_streams_opened()
    _store_events()
    _keep_an_audit_trail()
    _let_tokens_expire()
    _give_tokens_quotas()
    _count_running_runs_by_queue()


def _record_how_steps_were_called() -> None:
    op.add_column("steps", sa.Column("item", Name, nullable=False, server_default=""))
    op.add_column("steps", sa.Column("started_at", sa.BigInteger))
    op.add_column("steps", sa.Column("finish_order", sa.Integer))
    op.add_column("steps", sa.Column("started_after", sa.Integer))
    op.add_column("steps", sa.Column("arguments", sa.LargeBinary))
    op.add_column("steps", sa.Column("has_undo", sa.SmallInteger))
    op.drop_index("steps_by_key", "steps")
    key = ("run_seq", "name", "item", "kind", "number")
    create_index("steps_by_key", "steps", *key, where="number > 0", unique=True)


def _record_how_children_were_added() -> None:
    op.create_table(
        "child_calls",
        sa.Column("run_seq", sa.BigInteger, primary_key=True),
        sa.Column("identity", Uuid, primary_key=True),
        sa.Column("place", Uuid),
        sa.Column("step", Uuid),
        sa.Column("child_id", Uuid, nullable=False),
        sa.Column("epoch", Name, nullable=False),
        sa.Column("started_after", sa.Integer, nullable=False),
        sa.Column("arguments", sa.LargeBinary, nullable=False),
    )
    create_index(
        "child_calls_by_place", "child_calls", "place", "run_seq", where="place IS NOT NULL"
    )
    op.create_table(
        "child_series",
        sa.Column("run_seq", sa.BigInteger, primary_key=True),
        sa.Column("series", Uuid, primary_key=True),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )


def _remember_retired_jobs() -> None:
    op.create_table(
        "retired_jobs",
        sa.Column("job_name", Name, primary_key=True),
        sa.Column("job_id", Uuid, nullable=False),
        sa.Column("enabled", sa.Boolean, nullable=False),
        sa.Column("last_tick_at", sa.BigInteger),
        sa.Column("last_success_at", sa.BigInteger),
        sa.Column("run_once_completed_at", sa.BigInteger),
        sa.Column("pool", Name, nullable=False),
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("retired_at", sa.BigInteger, nullable=False),
    )
    op.create_index("retired_jobs_by_age", "retired_jobs", ["retired_at"])


def _judge_overdue_jobs_again() -> None:
    """Has a server look at each job whose health is 3, overdue, as no run may have been due."""
    op.execute("UPDATE jobs SET overdue_at = 0 WHERE health = 3")


def _check_nested_options_from_sql() -> None:
    if op.get_bind().dialect.name == "postgresql":
        define_enqueue_function(op.get_bind())


def _spell_out_misfire_windows_that_fire_nothing() -> None:
    """An absent `run_immediately` was false when these were stored, and is true in a request."""

    def edit(job: Job) -> bool:
        policy = job.misfire_policy
        if fires_nothing := bool(policy.max_misfire_window_secs) and not policy.run_immediately:
            policy.run_immediately = False
        return fires_nothing

    _edit_job_definitions("misfire policies", edit)


def _keep_jobs_without_timeouts() -> None:
    """A job that names no timeout takes that of its task, so stored ones must opt out."""

    def edit(job: Job) -> bool:
        job.no_timeout = not job.timeout_ms
        return job.no_timeout

    _edit_job_definitions("timeouts", edit)


def _edit_job_definitions(subject: str, edit: Callable[[Job], bool]) -> None:
    """`edit` changes a definition in place, and returns whether it did."""
    connection = op.get_bind()
    for name in ("jobs", "job_revisions"):
        table = sa.table(name, *map(sa.column, ("job_name", "revision", "definition")))
        key = sa.tuple_(table.c.job_name, table.c.revision)
        # A definition may hold a megabyte, so they are read a few at a time.
        page, after = sa.select(table).order_by(*key.clauses).limit(100), ("", 0)
        with step(f"checking the {subject} in {name}"):
            while rows := connection.execute(page.where(key > after)).all():
                for job_name, revision, definition in rows:
                    after, job = (job_name, revision), Job.FromString(definition)
                    if edit(job):
                        update = table.update().where(key == after)
                        connection.execute(update.values(definition=job.SerializeToString()))


def _give_ready_feed_a_key() -> None:
    op.drop_index("ready_feed_by_xid", "ready_feed")
    with op.batch_alter_table("ready_feed") as feed:
        feed.create_primary_key("ready_feed_pkey", ["xid", "lane_id", "added_at"])


def _store_dashboard_sessions() -> None:
    op.create_table(
        "sessions",
        sa.Column("secret_hash", Name, primary_key=True),
        sa.Column("token_hash", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )


def _hold_slots_past_timeouts() -> None:
    op.create_table(
        "overruns",
        sa.Column("run_id", Uuid, primary_key=True),
        sa.Column("lease_token", sa.BigInteger, primary_key=True),
        sa.Column("slot_key", Name, primary_key=True),
        sa.Column("worker_id", Name, nullable=False),
        sa.Column("lease_ms", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
    op.create_index("overruns_by_slot", "overruns", ["slot_key"])
    op.create_index("overruns_by_expiry", "overruns", ["expires_at"])


def _index_runs_by_tag() -> None:
    op.create_table(
        "run_tags",
        sa.Column("tag", Name, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
    )
    op.create_index("tags_by_run", "run_tags", ["seq"])


def _record_when_streams_opened() -> None:
    op.add_column("workers", sa.Column("connected_at", sa.BigInteger))


def _store_events() -> None:
    op.create_table(
        "events",
        sa.Column("seq", RowId, primary_key=True),
        sa.Column("event_id", Name, nullable=False),
        sa.Column("topic", Name, nullable=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("published_at", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_id", "events", ["event_id", "topic"], unique=True)
    op.create_index("events_by_topic", "events", ["topic", "published_at", "seq"])
    op.create_index("events_by_name", "events", ["name", "seq"])
    op.create_index("events_by_name_and_time", "events", ["name", "published_at"])
    create_index("events_by_tenant", "events", "tenant_id", "seq", where="tenant_id IS NOT NULL")
    op.create_table(
        "event_ticks",
        sa.Column("event_seq", sa.BigInteger, primary_key=True),
        sa.Column("job_id", Uuid, primary_key=True),
        sa.Column("job_name", Name, nullable=False),
        sa.Column("job_tenant_id", sa.BigInteger),
        sa.Column("run_id", Uuid),
    )
    op.create_table(
        "listeners",
        sa.Column("run_seq", sa.BigInteger, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("topic", Name, primary_key=True),
        sa.Column("since_at", sa.BigInteger, nullable=False),
        sa.Column("after_seq", sa.BigInteger, nullable=False),
        sa.Column("except_seq", sa.BigInteger, nullable=False),
        sa.Column("event_seq", sa.BigInteger),
    )
    create_index("listeners_open", "listeners", "topic", "run_seq", where="event_seq IS NULL")
    served = ("event_seq", "run_seq")
    create_index("listeners_served", "listeners", *served, where="event_seq IS NOT NULL")
    op.add_column("jobs", sa.Column("on_event", Name))
    create_index("jobs_by_event", "jobs", "on_event", "tenant_id", where="on_event IS NOT NULL")
    if op.get_bind().dialect.name == "postgresql":
        define_function(op.get_bind(), "publish")


def _keep_an_audit_trail() -> None:
    op.create_table(
        "audit_entries",
        sa.Column("seq", RowId, primary_key=True),
        sa.Column("id", Uuid, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("queue", Name),
        sa.Column("tenant_id", sa.BigInteger),
        *(sa.Column(n, Name, nullable=False) for n in ("actor", "address", "method", "target")),
        sa.Column("changed", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("audit_by_id", "audit_entries", ["id"], unique=True)
    op.create_index("audit_by_age", "audit_entries", ["at"])
    op.create_table(
        "audit_subjects",
        sa.Column("name", Name, primary_key=True),
        sa.Column("kind", Name, primary_key=True),
        sa.Column("entry_id", Uuid, primary_key=True),
        sa.Column("effect", sa.SmallInteger, nullable=False),
    )
    op.create_index("audit_subjects_by_entry", "audit_subjects", ["entry_id"])


def _give_tokens_quotas() -> None:
    op.add_column("tokens", sa.Column("quota_id", sa.BigInteger))
    op.add_column("tokens", sa.Column("max_pending", sa.BigInteger))
    op.create_table(
        "quotas",
        sa.Column("id", RowId, primary_key=True, autoincrement=False),
        sa.Column("pending", sa.BigInteger, nullable=False),
    )


def _count_running_runs_by_queue() -> None:
    op.create_table(
        "queue_places",
        sa.Column("queue", Name, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
    )
    # Phase 3 is RUNNING.
    op.execute(
        "INSERT INTO queue_places SELECT queues.name, run_states.seq FROM run_states "
        "JOIN lanes ON lanes.id = run_states.lane_id JOIN queues ON queues.name = lanes.queue "
        "WHERE run_states.phase = 3 AND queues.concurrency_limit > 0"
    )


def _let_tokens_expire() -> None:
    op.add_column("tokens", sa.Column("expires_at", sa.BigInteger))
