"""Changes to one job, and the runs that are made on request."""

from itertools import islice

from dueline_server.domain import limits
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.errors import (
    Aborted,
    AlreadyExists,
    FailedPrecondition,
    Invalid,
    NotFound,
    quoted,
)
from dueline_server.domain.ids import new_id
from dueline_server.domain.job_sync import WantedJob
from dueline_server.domain.jobs import (
    CRON,
    EVENT,
    MANUAL,
    StoredJob,
    check_copied_params,
    insert_params,
)
from dueline_server.domain.times import instant_in_words
from dueline_server.domain.timetable import Timetable
from dueline_server.engine import tracing, transitions
from dueline_server.engine.commands import events, job_changes
from dueline_server.engine.commands.job_changes import Edit
from dueline_server.engine.commands.ticks import Firing, settle_before_edit
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows
from dueline_server.store.schedules import jobs


def visible_job(tx: Transaction, principal: Principal, name: str) -> StoredJob:
    return _visible(jobs.get(tx, name), principal, name)


def _locked_job(tx: Transaction, principal: Principal, name: str) -> StoredJob:
    return _visible(jobs.lock(tx, [name]).get(name), principal, name)


def _visible(stored: StoredJob | None, principal: Principal, name: str) -> StoredJob:
    if stored is None or not _is_visible(stored, principal):
        raise no_such_job(name)
    return stored


def no_such_job(name: str) -> NotFound:
    return NotFound(f"job_name: there is no job named {quoted(name)}")


def _is_visible(stored: StoredJob, principal: Principal) -> bool:
    if not principal.is_confined:
        return True
    job = stored.parsed()
    return principal.sees(job.pool, tenant_of(job))


def _check_not_from_manifest(stored: StoredJob) -> None:
    if app := stored.parsed().external_type:
        raise FailedPrecondition(
            f"job_name: {quoted(stored.job_name)} belongs to the manifest of app {quoted(app)}; "
            "change it there"
        )


def check_editable(tx: Transaction, principal: Principal, name: str) -> None:
    if (stored := jobs.get(tx, name)) and _is_visible(stored, principal):
        _check_not_from_manifest(stored)


def upsert(
    tx: Transaction,
    principal: Principal,
    wanted: WantedJob,
    expected_revision: int | None,
    *,
    names_kind: bool,
) -> tuple[StoredJob, bool]:
    """Returns the job, and whether anything changed. `names_kind` is false if that was inferred."""
    name = wanted.definition.job_name
    stored = jobs.lock(tx, [name]).get(name)
    wanted = wanted.in_place_of(stored)
    job, job_id, enabled = wanted.definition, wanted.job_id, wanted.enabled
    if stored is not None:
        if not _is_visible(stored, principal):
            raise no_such_job(job.job_name)
        _check_not_from_manifest(stored)
    revision = stored.revision if stored else 0
    if expected_revision not in (None, revision):
        found = f"is at revision {revision}" if stored else "does not exist"
        raise Aborted(f"expected_revision: is {expected_revision}, but the job {found}")
    if job_id and jobs.names_holding(tx, [job_id]).get(job_id) not in (None, job.job_name):
        raise AlreadyExists(f"job.job_id: {job_id} belongs to another job")
    if slips := wanted.slips(stored, tx.now):
        raise Invalid.of(slips).under("job")
    if stored is None:
        return job_changes.create(tx, principal, [wanted], owner=None)[0], True
    old = stored.parsed()
    if job == old and enabled in (None, stored.enabled):
        return stored, False
    if job.schedule_kind == MANUAL != old.schedule_kind and not names_kind:
        raise Invalid(
            "job.schedule_kind",
            "the stored job has a schedule, and this one has none. To keep it, send the whole "
            "definition; to remove it, set SCHEDULE_KIND_MANUAL",
        )
    return job_changes.edit(tx, principal, [Edit(stored, job, enabled)])[0], True


def set_enabled(tx: Transaction, principal: Principal, name: str, enabled: bool) -> StoredJob:
    stored = _locked_job(tx, principal, name)
    if stored.enabled == enabled:
        return stored
    return job_changes.edit(tx, principal, [Edit(stored, stored.parsed(), enabled)])[0]


def delete(tx: Transaction, principal: Principal, name: str) -> StoredJob:
    stored = _locked_job(tx, principal, name)
    _check_not_from_manifest(stored)
    return job_changes.retire(tx, [stored])[0]


def run_now(
    tx: Transaction,
    principal: Principal,
    name: str,
    params_json: str | None,
    traceparent: str,
    run_id: str | None,
) -> rows.Loaded:
    stored = _locked_job(tx, principal, name)
    if run_id and (made := rows.load(tx, [run_id], with_data=True).get(run_id)):
        if made.run.job_name != name or not principal.sees(made.lane.queue, made.run.tenant_id):
            raise AlreadyExists(f"run_id: {run_id} is the id of another run")
        return made
    job = stored.parsed()
    if params_json is not None and job.external_type:
        raise Invalid("params_json", "cannot replace the payload of a manifest's job")
    traceparent = tracing.mark("dueline.run_now", job.script_name, traceparent, name)
    run_id, data = run_id or new_id(), (params_json or job.params_json).encode()
    transitions.add(tx, [run_id], [data], [insert_params(job, stored.revision, traceparent)])
    return rows.load(tx, [run_id], with_data=True)[run_id]


def backfill(
    tx: Transaction, principal: Principal, name: str, start: int, end: int, kept_us: int | None
) -> list[str]:
    """`kept_us` is how long finished runs are kept, or None to go on regardless."""
    stored = _locked_job(tx, principal, name)
    job = stored.parsed()
    if job.schedule_kind not in (CRON, EVENT):
        cause = "is not a cron job or an event job, so it has no ticks"
        raise FailedPrecondition(f"job_name: {quoted(name)} {cause}")
    if job.schedule_kind == EVENT:
        # An event records its runs, so the pruning of a run cannot make it repeat.
        return events.backfill(tx, stored, job, range(start, end))
    if kept_us is not None and start < tx.now - kept_us:
        raise FailedPrecondition(
            f"start: runs from before {instant_in_words(tx.now - kept_us)} may have been pruned "
            "by retention and would be repeated; set force to go on"
        )
    between = Timetable.of(job).between(start, min(end - 1, tx.now))
    ticks = list(islice(between, limits.MAX_BATCH_ITEMS + 1))
    if len(ticks) > limits.MAX_BATCH_ITEMS:
        raise Invalid("end", f"the range holds over the limit of {limits.MAX_BATCH_ITEMS:,} ticks")
    check_copied_params("end", len(ticks), job.params_json + job.actor_json)
    if ticks and stored.next_run_at is not None and stored.next_run_at <= ticks[-1]:
        # Some of these ticks are due and not yet settled. The job moves past them here, so that the
        # ticker does not also record them as skipped.
        if ticks[0] <= stored.next_run_at:
            next_run_at = Timetable.of(job).next_after(ticks[-1])
            stored = stored._replace(next_run_at=next_run_at, last_tick_at=ticks[-1])
        else:
            [stored] = settle_before_edit(tx, [stored])
        jobs.advance(tx, [stored])
    firing = Firing(tx)
    firing.add_runs(stored, job, ticks, from_tick=False)
    firing.store()
    return [run.run_id for run in firing.made]
