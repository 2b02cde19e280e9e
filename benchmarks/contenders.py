"""Who takes part, and how each one's database shows what has been committed."""

from typing import NamedTuple

SQLITE = "dueline-sqlite"
POSTGRES = "dueline-postgres"
PGQUEUER = "pgqueuer"
PROCRASTINATE = "procrastinate"
APSCHEDULER = "apscheduler"
RIVER = "river"
DBOS = "dbos"
GRAPHILE = "graphile"
CELERY = "celery"

DUELINES = (SQLITE, POSTGRES)


class Ledger(NamedTuple):
    count_waiting: str
    count_succeeded: str
    # Finds a run whose result is not yet committed, once every handler has started.
    any_running: str


class Contender(NamedTuple):
    # Its module in `clients`.
    system: str
    database: str
    ledger: Ledger | None


_DUELINE_LEDGER = Ledger(
    "SELECT count(*) FROM run_states WHERE finished_at IS NULL AND lease_token IS NULL",
    "SELECT count(*) FROM run_states WHERE phase = 4 AND finished_at IS NOT NULL",
    "SELECT 1 FROM run_states WHERE phase = 3 ORDER BY expires_at LIMIT 1",
)
_PGQUEUER_LEDGER = Ledger(
    "SELECT count(*) FROM pgqueuer WHERE status = 'queued'",
    "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'",
    "SELECT 1 FROM pgqueuer WHERE status = 'picked' LIMIT 1",
)
_PROCRASTINATE_LEDGER = Ledger(
    "SELECT count(*) FROM procrastinate_jobs WHERE status = 'todo'",
    "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'",
    "SELECT 1 FROM procrastinate_jobs WHERE status = 'doing' LIMIT 1",
)
_RIVER_LEDGER = Ledger(
    "SELECT count(*) FROM river_job WHERE state = 'available'",
    "SELECT count(*) FROM river_job WHERE state = 'completed'",
    "SELECT 1 FROM river_job WHERE state = 'running' LIMIT 1",
)
_DBOS_LEDGER = Ledger(
    "SELECT count(*) FROM dbos.workflow_status WHERE status = 'ENQUEUED'",
    "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'",
    "SELECT 1 FROM dbos.workflow_status WHERE status = 'PENDING' LIMIT 1",
)
_GRAPHILE_JOBS = "graphile_worker._private_jobs"
_GRAPHILE_LEDGER = Ledger(
    f"SELECT count(*) FROM {_GRAPHILE_JOBS} WHERE locked_at IS NULL",
    # It deletes each job that succeeds, and only those.
    f"SELECT pg_sequence_last_value(pg_get_serial_sequence('{_GRAPHILE_JOBS}', 'id')) - count(*) "
    f"FROM {_GRAPHILE_JOBS}",
    f"SELECT 1 FROM {_GRAPHILE_JOBS} LIMIT 1",
)

CONTENDERS = {
    SQLITE: Contender("dueline", "sqlite", _DUELINE_LEDGER),
    POSTGRES: Contender("dueline", "postgres", _DUELINE_LEDGER),
    PGQUEUER: Contender("pgqueuer", "postgres", _PGQUEUER_LEDGER),
    PROCRASTINATE: Contender("procrastinate", "postgres", _PROCRASTINATE_LEDGER),
    # It keeps no record of runs.
    APSCHEDULER: Contender("apscheduler", "sqlite", None),
    RIVER: Contender("river", "postgres", _RIVER_LEDGER),
    DBOS: Contender("dbos", "postgres", _DBOS_LEDGER),
    GRAPHILE: Contender("graphile", "postgres", _GRAPHILE_LEDGER),
    CELERY: Contender("celery", "redis", None),
}
