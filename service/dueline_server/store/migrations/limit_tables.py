"""For migration 0010: slots become limits, whose holders are stored and counted."""

import sqlalchemy as sa
from alembic import op

from dueline_server.domain.times import NEVER
from dueline_server.store.migrations.steps import create_index, step
from dueline_server.store.tables.base import Name, RowId, required

_UNFINISHED = "finished_at IS NULL"


def turn_slots_into_limits() -> None:
    _create_tables()
    with step("turning slots into limits"):
        for statement in _CONVERSIONS:
            op.get_bind().execute(sa.text(statement), _SUFFIXES)
    op.drop_table("slots")
    order = ("priority DESC", "run_at", "seq", "lane_id")
    create_index("runs_blocked", "run_states", "blocked_by", *order, where="phase = 1")
    has_key = f"concurrency_key IS NOT NULL AND {_UNFINISHED}"
    create_index("runs_in_line", "run_states", "concurrency_key", "turn", "seq", where=has_key)


# A job's slot starts with the separator. That of a job's alerts has four parts, and is ordered.
_SUFFIXES = {"job": "\x1f%", "alerts": "_%\x1f%\x1f%\x1falerts", "pause": "\x1fpause"}
_CONVERSIONS = (
    """UPDATE run_states SET concurrency_key = slot_key
    WHERE slot_key IS NOT NULL AND job_name IS NULL""",
    f"""UPDATE run_states SET turn = CASE WHEN phase IN (2, 3) THEN 0 ELSE seq * 1048576 END
    WHERE concurrency_key IS NOT NULL AND {_UNFINISHED}
        AND coalesce(wait_reason, 0) NOT IN (1, 3)""",
    f"""UPDATE run_states SET blocked_by = slot_key
    WHERE slot_key IS NOT NULL AND {_UNFINISHED} AND phase < 2 AND (keeps_slot = 0 OR phase = 1)""",
    f"""INSERT INTO holds (seq, limit_name, units) SELECT seq, slot_key, 1 FROM run_states
    WHERE slot_key IS NOT NULL AND {_UNFINISHED} AND (phase IN (2, 3) OR keeps_slot = 1)""",
    """INSERT INTO limits (name, kind, capacity, per_ms, pause, taken, used_at)
    SELECT slot_key, CASE WHEN slot_key LIKE :alerts THEN 2 ELSE 1 END, slot_limit, 0,
        CASE WHEN slot_key NOT LIKE :job THEN slot_key || :pause END,
        (SELECT count(*) FROM holds WHERE limit_name = slot_key), 0
    FROM slots""",
)


def _create_tables() -> None:
    op.create_table(
        "limits",
        sa.Column("name", Name, primary_key=True),
        required("kind", sa.SmallInteger),
        required("capacity", sa.BigInteger),
        required("per_ms", sa.BigInteger),
        sa.Column("pause", Name),
        required("taken", sa.BigInteger, default=0),
        required("used_at", sa.BigInteger, default=0),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "holds",
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("limit_name", Name, primary_key=True),
        required("units", sa.BigInteger),
        sa.Column("lapses_at", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index("holds_by_limit", "holds", ["limit_name", "lapses_at"])
    create_index("holds_by_lapse", "holds", "lapses_at", where=f"lapses_at < {NEVER}")
    op.create_table(
        "returns",
        sa.Column("id", RowId, primary_key=True),
        required("limit_name", Name),
        required("units", sa.BigInteger),
        required("returns_at", sa.BigInteger),
    )
    op.create_index("returns_by_time", "returns", ["returns_at"])
    op.create_index("returns_by_limit", "returns", ["limit_name", "returns_at"])
    op.create_table(
        "pauses",
        sa.Column("name", Name, primary_key=True),
        required("job_type", Name),
        sa.Column("tenant_id", sa.BigInteger),
        required("key", Name),
        required("until_at", sa.BigInteger),
        required("reason", sa.Text),
        required("paused_at", sa.BigInteger),
        required("paused_by", sa.Text),
    )
    op.create_index("pauses_by_end", "pauses", ["until_at"])
