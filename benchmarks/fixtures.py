"""Large databases, made by copying rows that a server wrote. No server may run while copying."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import dueline
from benchmarks.databases import Database
from benchmarks.trial import Trial
from dueline.v1.job_pb2 import Job
from dueline.v1.status_pb2 import OUTCOME_FAILED_PERMANENTLY, OUTCOME_SUCCEEDED
from dueline.v1.worker_pb2 import RunResult
from dueline_server.domain.ids import new_id, partition_of
from dueline_server.domain.keys import job_slot
from dueline_server.domain.runs import Limit
from dueline_server.domain.scoped_keys import job_slot_key

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US

# No worker of a benchmark takes it.
UNSERVED_TYPE = "unserved"
_MODEL_JOB = "model"


class Schedule(NamedTuple):
    expression: str
    next_tick_s: int


@contextmanager
def briefly_serving(trial: Trial) -> Iterator[dueline.Client]:
    """For writing the rows that will be copied."""
    with dueline.Client(trial.start_server().address) as client:
        yield client
    trial.end_processes()


def finished_runs(client: dueline.Client) -> tuple[str, str]:
    """The ids of a new run that has succeeded, and of one that has failed."""
    ids = []
    for outcome, info in (OUTCOME_SUCCEEDED, ""), (OUTCOME_FAILED_PERMANENTLY, "it did not fit"):
        ids.append(client.enqueue("noop", {"n": 0}).id)
        (run,) = client.reserve_run()
        client.report_result(
            [RunResult(run_id=run.id, lease_token=run.lease_token, outcome=outcome, info=info)]
        )
    return ids[0], ids[1]


def copy_run(database: Database, run_id: str, copies: int, **changes: str) -> None:
    """`changes` give columns their values in SQL, in which `n` counts the copies from 1.

    The copies' ids sort before those of new runs, as the ids of older runs do.
    """
    last = _take_seqs(database, copies)
    model = f"seq = (SELECT seq FROM run_bodies WHERE id = '{run_id}')"
    copy_row(database, "run_bodies", model, last, copies)
    copy_row(database, "run_states", model, last, copies, **changes)


def copy_row(
    database: Database, table: str, model: str, last: int, copies: int, **changes: str
) -> None:
    """Copies the row that the condition `model` selects, with new ids and the seqs after `last`."""
    if database.is_postgres:
        numbers = f"SELECT generate_series(1, {copies})::bigint"
        new_id_sql = f"lpad(to_hex({last} + n), 32, '0')::uuid"
    else:
        numbers = f"SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies}"
        new_id_sql = f"printf('00000000-0000-0000-0000-%012x', {last} + n)"
    values = {column: column for column in database.columns(table)}
    values |= {"seq": f"{last} + n", "id": new_id_sql, **changes}
    database.execute(f"""
        WITH RECURSIVE numbers (n) AS ({numbers}),
            model AS MATERIALIZED (SELECT * FROM {table} WHERE {model})
        INSERT INTO {table} ({", ".join(values)})
        SELECT {", ".join(values.values())} FROM model CROSS JOIN numbers
    """)


def _take_seqs(database: Database, count: int) -> int:
    """Returns the number before the first of them."""
    if database.is_postgres:
        sequence = "pg_get_serial_sequence('run_bodies', 'seq')"
        return database.number(f"SELECT setval({sequence}, nextval({sequence}) + {count})") - count
    bump = f"UPDATE sqlite_sequence SET seq = seq + {count} WHERE name = 'run_bodies' RETURNING seq"
    return database.number(bump) - count


def add_model_job(client: dueline.Client) -> None:
    client.upsert_job(dueline.JobBuilder("noop", _MODEL_JOB).cron("0 0 29 2 *"))


def copy_job(database: Database, copies: int, schedule_of: Callable[[int], Schedule]) -> None:
    """Makes job-0, job-1 and so on from the model job. Each one's params hold its number."""
    job, revision = _model_row(database, "jobs"), _model_row(database, "job_revisions")
    definition = Job.FromString(job["definition"])
    changes: list[dict[str, object]] = []
    for n in range(copies):
        job_id, schedule = new_id(), schedule_of(n)
        definition.job_name, definition.params_json = f"job-{n}", f'{{"n":{n}}}'
        definition.cron_expr = schedule.expression
        changes.append(
            {
                "job_name": definition.job_name,
                "job_id": job_id,
                "partition_hash": partition_of(job_id),
                "next_run_at": schedule.next_tick_s * SECOND_US,
                "definition": definition.SerializeToString(),
            }
        )
    _insert_changed(database, "jobs", job, changes)
    _insert_changed(database, "job_revisions", revision, changes)
    slots = (job_slot(job_slot_key(f"job-{n}"), definition.concurrency) for n in range(copies))
    database.insert("limits", list(Limit._fields), ((n, int(k), *rest) for n, k, *rest in slots))


def _model_row(database: Database, table: str) -> dict[str, Any]:
    columns = database.columns(table)
    query = f"SELECT {', '.join(columns)} FROM {table} WHERE job_name = ?"
    return dict(zip(columns, database.execute(query, _MODEL_JOB)[0], strict=True))


def _insert_changed(
    database: Database, table: str, model: Mapping[str, object], changes: list[dict[str, object]]
) -> None:
    rows = ([change.get(column, value) for column, value in model.items()] for change in changes)
    database.insert(table, list(model), rows)


def age(database: Database) -> None:
    """Does the upkeep that would have come while so many rows gathered."""
    database.execute(
        "VACUUM ANALYZE" if database.is_postgres else "PRAGMA wal_checkpoint(TRUNCATE)"
    )
