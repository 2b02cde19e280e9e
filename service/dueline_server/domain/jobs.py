"""A job's definition: its checks and defaults, and the runs that it makes."""

from typing import NamedTuple

from dueline.v1 import job_pb2
from dueline.v1.job_pb2 import AlertPolicy, Job, MisfirePolicy
from dueline_server.domain import limits, options
from dueline_server.domain.access import tenant_of
from dueline_server.domain.cron import parse_schedule
from dueline_server.domain.errors import Fault, Faults, Invalid
from dueline_server.domain.exclusions import checked_dates
from dueline_server.domain.runs import UNLIMITED, InsertParams, Lane
from dueline_server.domain.scoped_keys import job_slot_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.tags import MAX_TAGS
from dueline_server.domain.times import given_instant, to_timestamp
from dueline_server.domain.zones import find_zone

CRON = job_pb2.SCHEDULE_KIND_CRON
RUN_ONCE = job_pb2.SCHEDULE_KIND_RUN_ONCE
MANUAL = job_pb2.SCHEDULE_KIND_MANUAL
EVENT = job_pb2.SCHEDULE_KIND_EVENT
_KIND_NAMES = {CRON: "a cron", RUN_ONCE: "a run-once", MANUAL: "a manual", EVENT: "an event"}

MAX_CONCURRENCY = 1_000
MAX_ALERT_FAILURES = 10_000
DEFAULT_ALERT_QUEUE = "alerts"
# An event's data and these together stay within the limit on a run's data.
_MAX_EVENT_PARAMS_BYTES = 512 * limits.KIB


class StoredJob(NamedTuple):
    """A job's definition and all that the server keeps about it."""

    job_name: str
    job_id: str
    # A serialized Job, as `checked_definition` made it.
    definition: bytes
    enabled: bool
    revision: int
    created_at: int
    updated_at: int
    # The oldest tick not yet settled. It goes on while the job is paused.
    next_run_at: int | None = None
    # The newest tick that has been settled.
    last_tick_at: int | None = None
    last_success_at: int | None = None
    claim_lease_id: str | None = None
    claim_lease_until: int | None = None
    run_once_claimed_at: int | None = None
    run_once_claimed_by: str | None = None
    run_once_completed_at: int | None = None
    schedule_error: str | None = None
    # Earlier runs that bear its name belong to a deleted job.
    first_seq: int = 0
    owner: str | None = None
    # `domain.health` keeps the rest.
    health: job_pb2.JobHealth.ValueType = job_pb2.JOB_HEALTH_OK
    # Runs that have failed for good since the last success.
    failures: int = 0
    resumed_at: int | None = None
    # When a healthy job becomes overdue, unless a run succeeds first.
    overdue_at: int | None = None

    def parsed(self) -> Job:
        return Job.FromString(self.definition)


class RetiredJob(NamedTuple):
    """What a job keeps if a sync or a manifest brings it back."""

    job_name: str
    # The ids of its ticks' runs derive from this, which is how a backfill knows what has run.
    job_id: str
    enabled: bool
    last_tick_at: int | None
    last_success_at: int | None
    run_once_completed_at: int | None
    # These say whose it was.
    pool: str
    tenant_id: int | None


def checked_definition(job: Job) -> Job:
    """What the caller defined, with the defaults filled in.

    Two jobs that mean the same give equal definitions. The id and `enabled` are not part of it.
    """
    faults = Faults()
    check = faults.check
    params_json = check(limits.check_json, "params_json", job.params_json or "{}")
    copied_json = (params_json or "") + (job.actor_json or "null")
    check(options.check, job)
    if job.overlap_policy not in job_pb2.OverlapPolicy.values():
        faults.append(Fault("overlap_policy", f"{job.overlap_policy} is not an overlap policy"))
    definition = Job(
        job_name=check(limits.check_name, "job_name", job.job_name, required=True),
        script_name=check(limits.check_name, "script_name", job.script_name, required=True),
        script_sig_hash=check(limits.check_name, "script_sig_hash", job.script_sig_hash),
        pool=check(limits.check_ordinary_queue, "pool", job.pool or limits.DEFAULT_QUEUE),
        params_json=params_json,
        concurrency=check(
            limits.check_range, "concurrency", job.concurrency or 1, 1, MAX_CONCURRENCY
        ),
        overlap_policy=job.overlap_policy or job_pb2.OVERLAP_POLICY_BUFFER_ONE,
        misfire_policy=check(_checked_misfire_policy, job.misfire_policy, copied_json),
        jitter_ms=check(limits.check_range, "jitter_ms", job.jitter_ms, 0, limits.MAX_DELAY_MS),
        alert=check(_checked_alert, job.alert) if job.HasField("alert") else None,
    )
    schedule = check(checked_schedule, job)
    faults.raise_any()
    definition.MergeFrom(schedule)
    definition.MergeFrom(Job(**options.of_definition(job)))
    if definition.schedule_kind == EVENT:
        _check_event_job(definition)
        definition.overlap_policy = job_pb2.OVERLAP_POLICY_BUFFER_ALL
        definition.concurrency = definition.concurrency if job.concurrency else 0
    return definition


def _check_event_job(job: Job) -> None:
    if job.overlap_policy in (job_pb2.OVERLAP_POLICY_SKIP, job_pb2.OVERLAP_POLICY_REPLACE):
        raise Invalid("overlap_policy", "cannot be set on an event job, as each event gets its run")
    check_event_params(job.params_json)
    if len({*job.tags, "event", "key"}) > MAX_TAGS:
        raise Invalid("tags", f"leave no room for `event` and `key`; give at most {MAX_TAGS - 2}")


def check_event_params(params_json: str) -> None:
    if not params_json.lstrip().startswith("{"):
        raise Invalid("params_json", "must be an object, as it is laid over each event's data")
    limits.check_size("params_json", params_json.encode(), _MAX_EVENT_PARAMS_BYTES)


def slot_limit_of(job: Job) -> int:
    return job.concurrency or UNLIMITED


def checked_schedule(job: Job) -> Job:
    """The fields that say when a job fires."""
    faults = Faults()
    kind = _checked_kind(job, faults)
    start_at, end_at, run_once_at, anchor_at = (
        faults.check(given_instant, job, field)
        for field in ("start_at", "end_at", "run_once_at", "anchor_at")
    )
    if start_at is not None and end_at is not None and end_at <= start_at:
        faults.append(Fault("end_at", "must be after start_at"))
    zone = faults.check(find_zone, job.timezone)
    timezone = zone.name if zone else ""
    schedule = None
    if kind == CRON and job.cron_expr.strip():
        schedule = faults.check(parse_schedule, job.cron_expr, timezone, anchor_at)
    excluded_dates = faults.check(checked_dates, job.excluded_dates)
    on_event = faults.check(limits.check_name, "on_event", job.on_event)
    faults.raise_any()
    return Job(
        schedule_kind=kind,
        on_event=on_event,
        cron_expr=schedule.expression if schedule else "",
        timezone=timezone,
        start_at=to_timestamp(start_at),
        end_at=to_timestamp(end_at),
        run_once_at=to_timestamp(run_once_at),
        anchor_at=to_timestamp(anchor_at),
        excluded_dates=excluded_dates,
    )


def _checked_kind(job: Job, faults: Faults) -> job_pb2.ScheduleKind.ValueType:
    has_cron, has_once = bool(job.cron_expr.strip()), job.HasField("run_once_at")
    inferred = CRON if has_cron else RUN_ONCE if has_once else EVENT if job.on_event else MANUAL
    kind = job.schedule_kind or inferred
    kind_name = _KIND_NAMES.get(kind)
    if kind_name is None:
        raise Invalid("schedule_kind", f"{kind} is not a schedule kind")
    for field, given, wanted in (
        ("cron_expr", has_cron, kind == CRON),
        ("run_once_at", has_once, kind == RUN_ONCE),
        ("on_event", bool(job.on_event), kind == EVENT),
    ):
        if given != wanted:
            verdict = "is required for" if wanted else "cannot be set on"
            faults.append(Fault(field, f"{verdict} {kind_name} job"))
    for field, given, verb in (
        ("start_at", job.HasField("start_at"), "bounds"),
        ("end_at", job.HasField("end_at"), "bounds"),
        ("anchor_at", job.HasField("anchor_at"), "applies to"),
        ("excluded_dates", bool(job.excluded_dates), "applies to"),
    ):
        if given and kind != CRON:
            faults.append(Fault(field, f"{verb} only cron jobs, and this is {kind_name} job"))
    return kind


def _checked_misfire_policy(policy: MisfirePolicy, params_json: str) -> MisfirePolicy:
    field = "misfire_policy.max_catch_up"
    max_catch_up = limits.check_range(field, policy.max_catch_up or 1, 1, limits.MAX_BATCH_ITEMS)
    check_copied_params(field, max_catch_up, params_json)
    # `run_immediately` has no effect without a window, so then false is stored as unset.
    fires: bool | None = policy.run_immediately or None
    if policy.max_misfire_window_secs:
        fires = policy.run_immediately or not policy.HasField("run_immediately")
    return MisfirePolicy(
        run_immediately=fires,
        max_misfire_window_secs=limits.check_range(
            "misfire_policy.max_misfire_window_secs", policy.max_misfire_window_secs, 0
        ),
        max_catch_up=max_catch_up,
    )


def check_copied_params(field: str, runs: int, params_json: str) -> None:
    if runs * len(params_json.encode()) > limits.MAX_COPIED_PARAMS_BYTES:
        most = limits.size_in_words(limits.MAX_COPIED_PARAMS_BYTES)
        raise Invalid(field, f"{runs:,} runs with these params pass the limit of {most} in all")


def _checked_alert(given: AlertPolicy) -> AlertPolicy:
    failures, span_ms = given.after_failures or 1, given.no_success_for_ms
    return AlertPolicy(
        after_failures=limits.check_range("alert.after_failures", failures, 1, MAX_ALERT_FAILURES),
        no_success_for_ms=limits.check_range(
            "alert.no_success_for_ms", span_ms, 0, limits.MAX_DELAY_MS
        ),
        queue=limits.check_ordinary_queue("alert.queue", given.queue or DEFAULT_ALERT_QUEUE),
        on_output=given.on_output,
    )


def counted_from_start(job: Job, stored: StoredJob | None) -> Job:
    """Anchors an `@every` job at its start, unless it is stored as it is, with no anchor."""
    if not job.HasField("start_at") or job.HasField("anchor_at"):
        return job
    if not job.cron_expr.lower().startswith("@every"):
        return job
    if stored and not (old := stored.parsed()).HasField("anchor_at"):
        is_same_start = old.HasField("start_at") and old.start_at == job.start_at
        if is_same_start and old.cron_expr == job.cron_expr:
            return job
    anchored = Job()
    anchored.CopyFrom(job)
    # Ticks are whole seconds, and the first must not come before the start.
    anchored.anchor_at.seconds = job.start_at.seconds + bool(job.start_at.nanos)
    return anchored


def same_schedule(one: Job, other: Job) -> bool:
    if RUN_ONCE in (one.schedule_kind, other.schedule_kind):
        return (one.schedule_kind, one.run_once_at) == (other.schedule_kind, other.run_once_at)
    return _cron_schedule(one) == _cron_schedule(other)


def _cron_schedule(job: Job) -> tuple[object, ...]:
    """Excluded dates are no part of it: they decide what becomes of a tick, not when it is."""
    times = (
        getattr(job, field) if job.HasField(field) else None
        for field in ("start_at", "end_at", "anchor_at")
    )
    return job.cron_expr, job.timezone, *times


def lane_of(job: Job) -> Lane:
    return options.lane_of(job, job.pool, job.script_name, tenant_of(job), job.script_sig_hash)


def rerouted(lane: Lane, job: Job) -> Lane:
    """A pending run's lane after an edit: where it may go changes, and nothing else does."""
    return lane_of(job)._replace(weight=lane.weight, tenanted=lane.tenanted, suspect=lane.suspect)


def insert_params(job: Job, revision: int, traceparent: str, event_seq: int = 0) -> InsertParams:
    """The snapshot that each run takes of its job."""
    spec = Spec(traceparent=traceparent, job_revision=revision, event_seq=event_seq)
    params = options.insert_params(job, lane_of(job), tenant_of(job), spec)
    return params._replace(slot_key=job_slot_key(job.job_name), job_name=job.job_name)
