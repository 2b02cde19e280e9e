"""Creates, edits and retires sets of jobs, for single calls, syncs and manifests alike.

Each takes a fixed number of statements, however many jobs there are.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dueline.v1.job_pb2 import Job
from dueline_server.domain import health, job_sync, keys
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.ids import new_id
from dueline_server.domain.job_sync import Plan, WantedJob
from dueline_server.domain.jobs import (
    RetiredJob,
    StoredJob,
    lane_of,
    rerouted,
    same_schedule,
    slot_limit_of,
)
from dueline_server.domain.scoped_keys import job_slot_key
from dueline_server.domain.timetable import Timetable
from dueline_server.engine.commands.cancel import sweep_jobs
from dueline_server.engine.commands.ticks import settle_before_edit
from dueline_server.engine.job_health import Assessment
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import standings
from dueline_server.store.runs import of_jobs
from dueline_server.store.runs.cascades import Kind
from dueline_server.store.schedules import jobs, retired, revisions


class Edit(NamedTuple):
    stored: StoredJob
    definition: Job
    # None leaves a pause as it is.
    enabled: bool | None


def with_returning(tx: Transaction, principal: Principal, planned: Plan) -> Plan:
    """Finds which of a plan's new jobs are coming back after they were retired."""
    earlier = retired.load(tx, [job.definition.job_name for job in planned.created])
    held_ids = jobs.names_holding(tx, [job.job_id for job in earlier])
    return job_sync.with_returning(planned, earlier, held_ids, principal)


def apply(tx: Transaction, principal: Principal, planned: Plan) -> None:
    """Takes a plan that was made from locked jobs."""
    retire(tx, planned.retired)
    edits = [
        Edit(stored._replace(owner=planned.owner), wanted.definition, wanted.enabled)
        for stored, wanted in planned.updated
    ]
    edit(tx, principal, edits)
    create(tx, principal, planned.created, planned.owner)


def create(
    tx: Transaction, principal: Principal, wanted: Sequence[WantedJob], owner: str | None
) -> list[StoredJob]:
    if not wanted:
        return []
    for each in wanted:
        keys.check_may_share(each.definition.rate_limits, principal)
    first_seq, now = of_jobs.next_seq(tx), tx.now
    created, slots = [], []
    for each in wanted:
        job = each.definition
        stored = StoredJob(
            job.job_name,
            each.job_id or new_id(),
            job.SerializeToString(),
            each.enabled is not False and not each.comes_back_paused,
            revision=1,
            created_at=now,
            updated_at=now,
            next_run_at=each.timetable.first_from(now),
            first_seq=first_seq,
            owner=owner,
        )
        if earlier := each.earlier:
            stored = stored._replace(last_success_at=earlier.last_success_at)
            if each.has_fired_before:
                stored = stored._replace(
                    next_run_at=None,
                    last_tick_at=earlier.last_tick_at,
                    run_once_completed_at=earlier.run_once_completed_at,
                )
        created.append(health.assessed(stored, job, now) if job.HasField("alert") else stored)
        slots.append(keys.job_slot(job_slot_key(stored.job_name), slot_limit_of(job)))
    jobs.insert(tx, created, [each.definition for each in wanted])
    revisions.add_first(tx, names := [stored.job_name for stored in created], principal.label)
    retired.forget(tx, names)
    standings.store(tx, slots)
    return created


def edit(tx: Transaction, principal: Principal, edits: Sequence[Edit]) -> list[StoredJob]:
    """Takes locked jobs."""
    for each in edits:
        if (rates := each.definition.rate_limits) and rates != each.stored.parsed().rate_limits:
            keys.check_may_share(rates, principal)
    edited, revised, rescripted, moved = [], [], [], []
    settled = settle_before_edit(tx, [each.stored for each in edits])
    assessment = Assessment(tx, [each.definition for each in edits])
    for stored, (_, job, enabled) in zip(settled, edits, strict=True):
        stored = stored._replace(updated_at=tx.now)
        if enabled is not None and enabled != stored.enabled:
            stored = stored._replace(enabled=enabled, resumed_at=tx.now if enabled else None)
        if job != (old := stored.parsed()):
            stored = _revised(stored, old, job, tx.now)
            revised.append(job.job_name)
            if job.concurrency != old.concurrency:
                standings.define(tx, keys.job_slot(job_slot_key(job.job_name), slot_limit_of(job)))
            if job.script_name != old.script_name:
                rescripted.append(job.job_name)
            elif rerouted(lane := lane_of(old), job) != lane:
                moved.append(job.job_name)
        edited.append(assessment.assess(stored, job))
    jobs.update(tx, edited, [each.definition for each in edits])
    revisions.add(tx, revised, principal.label)
    sweep_jobs(tx, Kind.CANCEL_JOB_RUNS, rescripted)
    sweep_jobs(tx, Kind.REROUTE_JOB_RUNS, moved)
    assessment.store_alerts()
    return edited


def _revised(stored: StoredJob, old: Job, new: Job, now: int) -> StoredJob:
    stored = stored._replace(
        definition=new.SerializeToString(), revision=stored.revision + 1, schedule_error=None
    )
    if same_schedule(old, new):
        return stored
    # Never before a settled tick, even if the clock has stepped back.
    start = max(now, stored.last_tick_at or now)
    return stored._replace(
        next_run_at=Timetable.of(new).first_from(start),
        run_once_claimed_at=None,
        run_once_claimed_by=None,
        run_once_completed_at=None,
    )


def retire(tx: Transaction, locked: Sequence[StoredJob]) -> list[StoredJob]:
    """Deletes jobs and cancels their pending runs. Returns the jobs as they last were."""
    settled = settle_before_edit(tx, locked)
    if names := [stored.job_name for stored in locked]:
        jobs.delete(tx, names)
        sweep_jobs(tx, Kind.CANCEL_JOB_RUNS, names)
        revisions.mark_orphaned(tx, names)
        retired.remember(tx, list(filter(None, map(_kept_of, settled))))
    return settled


def _kept_of(stored: StoredJob) -> RetiredJob | None:
    """A job that no list or manifest had cannot be brought back by one."""
    job = stored.parsed()
    if not (stored.owner or job.external_type):
        return None
    return RetiredJob(
        stored.job_name,
        stored.job_id,
        stored.enabled,
        stored.last_tick_at,
        stored.last_success_at,
        stored.run_once_completed_at,
        job.pool,
        tenant_of(job),
    )
