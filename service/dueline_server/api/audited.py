"""For each kind of change, how its audit entry finds the records that it touched."""

from collections.abc import Iterable

from dueline.v1.job_pb2 import Job
from dueline_server.api.auditing import Audit, Change, Touched, fields_in_words
from dueline_server.domain.access import tenant_of
from dueline_server.domain.audit import Effect, Kind, Subject
from dueline_server.domain.ids import checked_uuid
from dueline_server.domain.job_sync import Plan
from dueline_server.domain.manifests import app_queue
from dueline_server.domain.pauses import checked_target
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows
from dueline_server.store.schedules import jobs

_NOT_FILTERS = ("dry_run", "reason", "selection")


def run(*details: str, effect: Effect = Effect.OTHER) -> Audit:
    """For a change to the run that the request's `run_id` names."""
    return Audit(lambda change: Touched(_named_run(change, effect)), details)


def job(*details: str, effect: Effect = Effect.OTHER) -> Audit:
    """For a change to the job that the request's `job_name` names."""
    return Audit(lambda change: Touched(_named_job(change, effect)), details)


def _runs(tx: Transaction, ids: Iterable[str], effect: Effect = Effect.OTHER) -> list[Subject]:
    scopes = rows.scopes(tx, list(ids))
    return [Subject(Kind.RUN, run_id, *scope, effect) for run_id, scope in scopes.items()]


def _named_run(change: Change, effect: Effect) -> list[Subject]:
    return _runs(change.tx, [checked_uuid("run_id", change.request.run_id)], effect)


def _job(definition: Job, effect: Effect = Effect.OTHER) -> Subject:
    return Subject(Kind.JOB, definition.job_name, definition.pool, tenant_of(definition), effect)


def _named_job(change: Change, effect: Effect = Effect.OTHER) -> list[Subject]:
    stored = jobs.get(change.tx, change.request.job_name)
    return [_job(stored.parsed(), effect)] if stored else []


def _pausing(pauses: bool) -> Effect:
    return Effect.PAUSED if pauses else Effect.OTHER


def _upserted_job(change: Change) -> Touched:
    (stored, _), given = change.answer, change.request.job
    pauses = given.HasField("enabled") and not given.enabled
    return Touched([_job(stored.parsed(), _pausing(pauses))])


def _deleted_job(change: Change) -> Touched:
    return Touched([_job(change.answer.parsed(), Effect.CANCELLED)])


def _synced_jobs(change: Change) -> Touched:
    # A sync first settles ticks that were due anyway, and those transactions get no entry.
    if not isinstance(plan := change.answer, Plan):
        return Touched([])
    subjects = [_job(stored.parsed(), Effect.CANCELLED) for stored in plan.retired]
    subjects += [_job(new.definition, _pausing(new.enabled is False)) for new in plan.created]
    for old, new in plan.updated:
        subjects.append(_job(new.definition, _pausing(old.enabled and new.enabled is False)))
    return Touched(subjects, len(subjects), change.request.owner)


def _run_of_job(change: Change) -> Touched:
    return Touched(_named_job(change) + _runs(change.tx, [change.answer.run.id]))


def _backfilled(change: Change) -> Touched:
    return Touched(_named_job(change) + _runs(change.tx, change.answer), len(change.answer))


def _cancelled_run(change: Change) -> Touched:
    loaded, reach = change.answer
    return Touched(_named_run(change, Effect.CANCELLED), len(reach.seqs | {loaded.run.seq}))


def _repeated_run(change: Change) -> Touched:
    return Touched(_named_run(change, Effect.OTHER) + _runs(change.tx, [change.answer.run.id]))


def _matching_runs(change: Change, ids: Iterable[str], effect: Effect, changed: int) -> Touched:
    filters = set(change.request.DESCRIPTOR.fields_by_name).difference(_NOT_FILTERS)
    target = fields_in_words(change.request, filters) or "selection"
    return Touched(_runs(change.tx, ids, effect), changed, target)


def _cancelled_runs(change: Change) -> Touched:
    # The first batches only keep cancelled runs from coming back, which the reply does not count.
    if isinstance(change.answer, list):
        return _matching_runs(change, change.answer, Effect.CANCELLED, 0)
    matching, _ = change.answer
    return _matching_runs(change, (each.id for each in matching), Effect.CANCELLED, len(matching))


def _retried_runs(change: Change) -> Touched:
    revived = change.answer.revived
    return _matching_runs(change, revived, Effect.RETRIED, len(revived))


def _updated_queue(change: Change) -> Touched:
    name, effect = change.request.name, _pausing(change.request.paused)
    return Touched([Subject(Kind.QUEUE, name, name, None, effect)])


def _pause(change: Change) -> Touched:
    target = checked_target(change.request, change.principal)
    name = target.job_type or target.key or str(target.tenant_id)
    return Touched([Subject(Kind.OTHER, name, None, target.tenant_id)])


def _app(name: str, changed: Iterable[str], retired: Iterable[str]) -> Touched:
    """Takes the ids of its schedules."""
    effects = dict.fromkeys(changed, Effect.OTHER) | dict.fromkeys(retired, Effect.CANCELLED)
    queue = app_queue(name)
    its_jobs = [Subject(Kind.JOB, f"{name}/{id_}", queue, None, effects[id_]) for id_ in effects]
    return Touched([Subject(Kind.OTHER, name, queue, None), *its_jobs], len(its_jobs) or 1)


def _applied_app(change: Change) -> Touched:
    report = change.answer
    return _app(change.request.manifest.name, [*report.created, *report.updated], report.retired)


def _invoked(change: Change) -> Touched:
    return Touched(_runs(change.tx, [change.answer.run.id]), target=change.request.capability)


def _published(change: Change) -> Touched:
    request, (_, is_duplicate) = change.request, change.answer
    event = Subject(Kind.OTHER, request.name, None, change.principal.tenant_for(tenant_of(request)))
    return Touched([] if is_duplicate else [event])


UPSERTED_JOB = Audit(_upserted_job)
DELETED_JOB = Audit(_deleted_job)
SYNCED_JOBS = Audit(_synced_jobs)
RUN_OF_JOB = Audit(_run_of_job, ("params_json",))
BACKFILLED = Audit(_backfilled, ("start", "end", "force"))
UPDATED_RUN = run("run_at", "priority", "weight", "data", "binary_data")
CANCELLED_RUN = Audit(_cancelled_run, ("force",))
REPEATED_RUN = Audit(_repeated_run, ("from_step", "from_item"))
CANCELLED_RUNS = Audit(_cancelled_runs)
RETRIED_RUNS = Audit(_retried_runs)
UPDATED_QUEUE = Audit(_updated_queue, ("paused", "concurrency_limit", "rate_limit", "fair_tenants"))
PAUSED = Audit(_pause, ("job_type", "tenant_id", "key", "until_at", "for_ms"))
RESUMED = Audit(
    lambda change: _pause(change) if change.answer else Touched([]),
    ("job_type", "tenant_id", "key"),
)
APPLIED_APP = Audit(_applied_app)
DELETED_APP = Audit(lambda change: _app(change.request.name, (), change.answer))
INVOKED = Audit(_invoked)
PUBLISHED = Audit(_published, ("key", "event_id"))
MOVED_CLOCK = Audit(lambda _: Touched([Subject(Kind.OTHER, "clock", None, None)]), ("by_ms",))
