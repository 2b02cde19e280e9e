"""Jobs: their rows and their claims."""

from collections.abc import Collection, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline.v1.job_pb2 import Job
from dueline_server.domain.access import tenant_of
from dueline_server.domain.ids import partition_of
from dueline_server.domain.jobs import RUN_ONCE, StoredJob
from dueline_server.store.changes import Due
from dueline_server.store.db import locks
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Statement,
    columns_of,
    in_list,
    key_is,
    record_maker,
    rows_of,
    update_rows,
)
from dueline_server.store.db.text import contains_in_any_case
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.paging import within_budget
from dueline_server.store.tables import jobs

_job = jobs.c
# Word for word the condition of the index of due jobs, or SQLite would not use it.
IS_TICKING = sa.text("enabled AND schedule_error IS NULL")
IS_UNCLAIMED = sa.or_(_job.claim_lease_until.is_(None), _job.claim_lease_until <= NOW)

_among_names = in_list(_job.job_name, "names")
_stored_jobs = sa.select(*columns_of(StoredJob, jobs)).where(_among_names)
_LOAD = Statement(_stored_jobs, returns=StoredJob)
_LOCK_AND_LOAD = Statement(
    _stored_jobs.order_by(_job.job_name).with_for_update(), returns=StoredJob
)
_listening = sa.select(_job.job_name).where(
    in_list(_job.on_event, "events"), _job.on_event.is_not(None)
)
_LISTENING: Statement[tuple[str]] = Statement(
    sa.union_all(
        _listening.where(_job.tenant_id.is_(None)),
        _listening.where(in_list(_job.tenant_id, "tenant_ids")),
    )
)
_DUE: Statement[tuple[str, int, int]] = Statement(
    sa.select(_job.job_name, _job.revision, sa.func.length(_job.definition))
    .where(IS_TICKING, _job.next_run_at <= NOW, IS_UNCLAIMED)
    .where(in_list(_job.partition_hash, "partitions"))
    .order_by(_job.next_run_at)
    .limit(Param("most"))
    .with_for_update(skip_locked=True)
)
_runs_once = _job.schedule_kind == RUN_ONCE
_CLAIM: Statement[Row] = Statement(
    jobs.update()
    .where(_among_names)
    .values(
        claim_lease_id=Param("lease_id", sa.Text),
        claim_lease_until=Param("until"),
        run_once_claimed_at=sa.case((_runs_once, NOW)),
        run_once_claimed_by=sa.case((_runs_once, Param("coordinator_id", sa.Text))),
    )
)
_ADVANCED = ("next_run_at", "last_tick_at", "run_once_completed_at", "schedule_error")
_ADVANCE = update_rows(_job.job_name, _ADVANCED, claim_lease_id=None, claim_lease_until=None)

# Copies of parts of the definition, for filters.
_COPIED = ("schedule_kind", "script_name", "pool", "tenant_id", "app", "on_event")
# What the new jobs of one transaction do not have in common.
_OWN = (
    *("job_name", "job_id", "definition", "enabled", "next_run_at", "overdue_at", "owner"),
    *("last_tick_at", "last_success_at", "run_once_completed_at"),
)
_new = rows_of(jobs, (*_OWN, "partition_hash", *_COPIED))
_INSERT: Statement[Row] = Statement(
    jobs.insert().from_select(
        [*_new.c.keys(), "revision", "created_at", "updated_at", "first_seq"],
        sa.select(_new, sa.literal(1), NOW, NOW, Param("first_seq")),
        include_defaults=False,
    ),
    rows=_new,
)
_edited = rows_of(jobs, (*StoredJob._fields, *_COPIED))
_UPDATE: Statement[Row] = Statement(
    jobs.update()
    .where(key_is(_job.job_name, _edited.c.job_name))
    .values({c.name: c for c in _edited.c if c.name not in ("job_name", "job_id")}),
    rows=_edited,
)
_DELETE: Statement[Row] = Statement(jobs.delete().where(_among_names))
_NAMES_HOLDING: Statement[tuple[str, str]] = Statement(
    sa.select(_job.job_id, _job.job_name).where(in_list(_job.job_id, "ids"))
)
_sizes = sa.select(_job.job_name, sa.func.length(_job.definition))
_SIZES_OF_TOUCHED: Statement[tuple[str, int]] = Statement(
    sa.union_all(_sizes.where(_job.owner == Param("owner", sa.Text)), _sizes.where(_among_names))
)

# A batch of jobs is read whole, so large params make it shorter.
BATCH_BUDGET_BYTES = 8 * 1024 * 1024


class JobFilter(NamedTuple):
    name_prefix: str = ""
    name_words: Collection[str] = ()
    script_name: str = ""
    pools: Collection[str] | None = None
    schedule_kind: int = 0
    enabled: bool | None = None
    tenant_id: int | None = None
    app: str = ""
    owner: str = ""
    health: int = 0


def load(tx: Transaction, names: Collection[str]) -> dict[str, StoredJob]:
    return _by_name(tx.run(_LOAD, names=names) if names else [])


def lock(tx: Transaction, names: Collection[str]) -> dict[str, StoredJob]:
    """Whatever changes a job, or adds to its unfinished runs, loads it with this."""
    return _by_name(tx.run(_LOCK_AND_LOAD, names=names) if names else [])


def names_listening(tx: Transaction, heard: Collection[tuple[str, int | None]]) -> list[str]:
    """Takes the names and tenants of events, and names at least the jobs that listen for them."""
    tenant_ids = {tenant_id for _, tenant_id in heard if tenant_id is not None}
    found = tx.run(_LISTENING, events={name for name, _ in heard}, tenant_ids=tenant_ids)
    return [name for (name,) in found]


def _by_name(found: Sequence[StoredJob]) -> dict[str, StoredJob]:
    if found and not isinstance(found[0].enabled, bool):
        # SQLite has no booleans, and `_replace` is slow for a record this wide.
        at, make = StoredJob._fields.index("enabled"), record_maker(StoredJob)
        found = [make((*job[:at], bool(job.enabled), *job[at + 1 :])) for job in found]
    return {job.job_name: job for job in found}


def get(tx: Transaction, name: str) -> StoredJob | None:
    return load(tx, [name]).get(name)


def names_holding(tx: Transaction, job_ids: Collection[str]) -> dict[str, str]:
    """By id, for those that a job has."""
    return dict(tx.run(_NAMES_HOLDING, ids=job_ids)) if job_ids else {}


def lock_owner(tx: Transaction, owner: str) -> None:
    locks.lock(tx, "owner", owner)


def sizes_of_touched(tx: Transaction, owner: str, names: Collection[str]) -> dict[str, int]:
    """By name, the bytes that define each job that has this owner or one of these names."""
    return dict(tx.run(_SIZES_OF_TOUCHED, owner=owner, names=names))


def names_of_app(tx: Transaction, app: str) -> list[str]:
    query = sa.select(jobs.c.job_name).where(jobs.c.app == app, jobs.c.app.is_not(None))
    return sorted(tx.execute(query).scalars())


def page(tx: Transaction, wanted: JobFilter, after: str, most: int) -> tuple[list[StoredJob], bool]:
    """The jobs named after `after`, and whether there are more."""
    name = jobs.c.job_name
    query = _matching(wanted).add_columns(name, sa.func.length(jobs.c.definition))
    query = query.where(name > after).order_by(name).limit(most + 1)
    names, more = within_budget(tx.execute(query).all(), most)
    found = load(tx, names)
    return [found[name] for name in names], more


def count(tx: Transaction, wanted: JobFilter) -> int:
    return int(tx.execute(_matching(wanted).add_columns(sa.func.count())).scalar_one())


def _matching(wanted: JobFilter) -> sa.Select[Any]:
    name = jobs.c.job_name
    query = sa.select().select_from(jobs)
    query = query.where(*(contains_in_any_case(name, word) for word in wanted.name_words))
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
        (jobs.c.owner, wanted.owner or None),
        (jobs.c.health, wanted.health or None),
    ):
        if value is not None:
            query = query.where(column == value)
    return query


def insert(tx: Transaction, created: Sequence[StoredJob], definitions: Sequence[Job]) -> None:
    """Takes jobs that were made together. A taken name or id is a Conflict."""
    own_fields = attrgetter(*_OWN)
    rows = [
        (*own_fields(stored), partition_of(stored.job_id), *_copied_from(job))
        for stored, job in zip(created, definitions, strict=True)
    ]
    # Two transactions that add the same names in the same order cannot deadlock.
    tx.send(_INSERT, sorted(rows, key=itemgetter(0)), first_seq=created[0].first_seq)
    note_next_due(tx, created)


def update(tx: Transaction, edited: Sequence[StoredJob], definitions: Sequence[Job]) -> None:
    each = zip(edited, definitions, strict=True)
    tx.send(_UPDATE, [(*stored, *_copied_from(job)) for stored, job in each])
    note_next_due(tx, edited)


def _copied_from(job: Job) -> Row:
    app, on_event = job.external_type or None, job.on_event or None
    return job.schedule_kind, job.script_name, job.pool, tenant_of(job), app, on_event


def note_next_due(tx: Transaction, saved: Sequence[StoredJob]) -> None:
    for job in saved:
        if job.enabled and job.next_run_at is not None and not job.schedule_error:
            tx.changes.note_due(Due.TICK, job.next_run_at)
        if job.overdue_at is not None:
            tx.changes.note_due(Due.OVERDUE, job.overdue_at)


def delete(tx: Transaction, names: Collection[str]) -> None:
    tx.send(_DELETE, names=names)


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
    due = tx.run(_DUE, partitions=partitions, most=most)
    sized = [((name, revision), size) for name, revision, size in due]
    claimed = dict(within_budget(sized, most, BATCH_BUDGET_BYTES)[0])
    if claimed:
        holder = {"lease_id": lease_id, "until": until, "coordinator_id": coordinator_id}
        tx.send(_CLAIM, names=claimed, **holder)
    return claimed


def advance(tx: Transaction, settled: Sequence[StoredJob]) -> None:
    """Stores how far each job's ticks are settled, and clears its claim."""
    tx.send(_ADVANCE, list(map(attrgetter(*_ADVANCE.row_columns), settled)))
    note_next_due(tx, settled)
