"""Jobs: their rows, their claims and their revisions."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.ids import partition_of
from dueline_server.domain.jobs import RUN_ONCE, StoredJob, tenant_of
from dueline_server.store.paging import within_budget
from dueline_server.store.sql import Sql
from dueline_server.store.tables import job_revisions, jobs
from dueline_server.store.transaction import Transaction

_LOAD = Sql(f"SELECT {', '.join(StoredJob._fields)} FROM jobs WHERE job_name IN :names[text]")
_DUE = Sql("""
    SELECT job_name, revision, length(definition) FROM jobs
    WHERE enabled AND schedule_error IS NULL AND next_run_at <= :now
        AND (claim_lease_until IS NULL OR claim_lease_until <= :now)
        AND partition_hash IN :partitions[bigint]
    ORDER BY next_run_at LIMIT :most
""")
_CLAIM = Sql(f"""
    UPDATE jobs SET claim_lease_id = :lease_id, claim_lease_until = :until,
        run_once_claimed_at = CASE WHEN schedule_kind = {RUN_ONCE} THEN :now END,
        run_once_claimed_by = CASE WHEN schedule_kind = {RUN_ONCE} THEN :coordinator_id END
    WHERE job_name IN :names[text]
""")
_ADVANCE = Sql(
    """
    UPDATE jobs SET
        next_run_at = r.next_at, last_tick_at = r.last_at, run_once_completed_at = r.completed_at,
        schedule_error = r.error, claim_lease_id = NULL, claim_lease_until = NULL
    FROM r WHERE jobs.job_name == r.name
    """,
    rows="name text, next_at bigint, last_at bigint, completed_at bigint, error text",
)
_NOTE_SUCCESS = Sql("UPDATE jobs SET last_success_at = :now WHERE job_name IN :names[text]")

# A batch of due jobs is read whole, so large params make it shorter.
_CLAIM_BUDGET_BYTES = 8 * 1024 * 1024


class JobFilter(NamedTuple):
    name_prefix: str = ""
    script_name: str = ""
    pools: Collection[str] | None = None
    schedule_kind: int = 0
    enabled: bool | None = None
    tenant_id: int | None = None
    app: str = ""


class Revision(NamedTuple):
    revision: int
    changed_at: int
    changed_by: str
    job_id: str
    definition: bytes


def load(tx: Transaction, names: Collection[str]) -> dict[str, StoredJob]:
    rows = tx.run(_LOAD, names=names) if names else []
    return {row[0]: StoredJob._make((*row[:3], bool(row[3]), *row[4:])) for row in rows}


def get(tx: Transaction, name: str) -> StoredJob | None:
    return load(tx, [name]).get(name)


def name_holding(tx: Transaction, job_id: str) -> str | None:
    return tx.execute(sa.select(jobs.c.job_name).where(jobs.c.job_id == job_id)).scalar()


def names_of_app(tx: Transaction, app: str) -> list[str]:
    query = sa.select(jobs.c.job_name).where(jobs.c.app == app, jobs.c.app.is_not(None))
    return sorted(tx.execute(query).scalars())


def page(tx: Transaction, wanted: JobFilter, after: str, most: int) -> tuple[list[StoredJob], bool]:
    """The jobs named after `after`, and whether there are more."""
    name = jobs.c.job_name
    query = sa.select(name, sa.func.length(jobs.c.definition)).where(name > after)
    if prefix := wanted.name_prefix:
        # A range, since LIKE ignores case on SQLite. Only the last code point sorts above it.
        query = query.where(name >= prefix, name <= prefix + "\U0010ffff" * 200)
    if wanted.pools is not None:
        query = query.where(jobs.c.pool.in_(wanted.pools))
    for column, value in (
        (jobs.c.script_name, wanted.script_name or None),
        (jobs.c.schedule_kind, wanted.schedule_kind or None),
        (jobs.c.enabled, wanted.enabled),
        (jobs.c.tenant_id, wanted.tenant_id),
        (jobs.c.app, wanted.app or None),
    ):
        if value is not None:
            query = query.where(column == value)
    names, more = within_budget(tx.execute(query.order_by(name).limit(most + 1)).all(), most)
    found = load(tx, names)
    return [found[name] for name in names], more


def save(tx: Transaction, job: StoredJob, *, is_new: bool) -> None:
    definition = job.parsed()
    row = job._asdict() | {
        "partition_hash": partition_of(job.job_id),
        "schedule_kind": definition.schedule_kind,
        "script_name": definition.script_name,
        "pool": definition.pool,
        "tenant_id": tenant_of(definition),
        "app": definition.external_type or None,
    }
    if is_new:
        tx.execute(jobs.insert(), row)
    else:
        tx.execute(jobs.update().where(jobs.c.job_name == job.job_name), row)
    _note_next_tick(tx, job)


def _note_next_tick(tx: Transaction, job: StoredJob) -> None:
    if job.enabled and job.next_run_at is not None and not job.schedule_error:
        tx.changes.tick_at = min(tx.changes.tick_at, job.next_run_at)


def delete(tx: Transaction, name: str) -> None:
    tx.execute(jobs.delete().where(jobs.c.job_name == name))
    tx.execute(
        job_revisions.update().where(job_revisions.c.job_name == name).values(orphaned_at=tx.now)
    )


def claim_due(
    tx: Transaction,
    partitions: Collection[int],
    most: int,
    *,
    lease_id: str,
    until: int,
    coordinator_id: str,
) -> dict[str, int]:
    """Leases the longest-due jobs; returns the revision of each, by name."""
    due = tx.run(_DUE, now=tx.now, partitions=partitions, most=most)
    sized = [((name, revision), size) for name, revision, size in due]
    claimed = dict(within_budget(sized, most, _CLAIM_BUDGET_BYTES)[0])
    if claimed:
        holder = {"lease_id": lease_id, "until": until, "coordinator_id": coordinator_id}
        tx.run(_CLAIM, names=claimed, now=tx.now, **holder)
    return claimed


def advance(tx: Transaction, settled: Sequence[StoredJob]) -> None:
    """Stores how far each job's ticks are settled, and clears its claim."""
    rows = [
        (j.job_name, j.next_run_at, j.last_tick_at, j.run_once_completed_at, j.schedule_error)
        for j in settled
    ]
    tx.run(_ADVANCE, rows)
    for job in settled:
        _note_next_tick(tx, job)


def note_success(tx: Transaction, names: Collection[str]) -> None:
    if names:
        tx.run(_NOTE_SUCCESS, names=names, now=tx.now)


def reconsider_broken(tx: Transaction) -> None:
    """Lets the ticker try again the jobs that were set aside."""
    tx.execute(jobs.update().where(jobs.c.schedule_error.is_not(None)).values(schedule_error=None))


def add_revision(tx: Transaction, job: StoredJob, changed_by: str) -> None:
    if job.revision == 1:
        # They belong to a deleted job of the same name.
        tx.execute(job_revisions.delete().where(job_revisions.c.job_name == job.job_name))
    revision = Revision(job.revision, tx.now, changed_by, job.job_id, job.definition)
    tx.execute(job_revisions.insert(), {"job_name": job.job_name, **revision._asdict()})


def revisions(
    tx: Transaction, name: str, before: int | None, most: int
) -> tuple[list[Revision], bool]:
    """Newest first, and whether there are more."""
    column = job_revisions.c
    of_job = sa.select().where(column.job_name == name).order_by(column.revision.desc())
    sizes = of_job.add_columns(column.revision, sa.func.length(column.definition)).limit(most + 1)
    if before is not None:
        sizes = sizes.where(column.revision < before)
    numbers, more = within_budget(tx.execute(sizes).all(), most)
    whole = of_job.add_columns(*column[Revision._fields]).where(column.revision.in_(numbers))
    return [Revision(*row) for row in tx.execute(whole)], more
