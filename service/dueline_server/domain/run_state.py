"""The rules by which a run changes state. `engine.transitions` stores what they decide.

    WAITING -> SCHEDULED -> BLOCKED -> READY -> RUNNING -> SUCCEEDED, FAILED or CANCELLED
       ^___________^___________^_________^_________|   (a try that leaves the run pending)

A pending run may be cancelled at once, and a failed or cancelled one revived, by the rules of
`domain.cancels`. `domain.waits` has the rules by which a run leaves WAITING.
"""

from dueline_server.domain import keys, tries
from dueline_server.domain.runs import CancelCause, Phase, Run, WaitReason
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import MILLISECOND, NEVER
from dueline_server.domain.tries import Report

PENDING_PHASES = (Phase.WAITING, Phase.SCHEDULED, Phase.BLOCKED, Phase.READY)
UNFINISHED_PHASES = (*PENDING_PHASES, Phase.RUNNING)
RETRIABLE_PHASES = (Phase.FAILED, Phase.CANCELLED)

# One loss may be a neighbour's crash; after two, the run itself is the likely cause.
_SUSPECT_AFTER_LOSSES = 2
_DAMAGED = tries.server_info("the settings stored with this run (its `spec`) cannot be read")


def pending_phase(run_at: int, now: int, blocked_by: str | None) -> Phase:
    """Where a run waits. One that needs a limit is blocked until the limit is settled."""
    if run_at > now:
        return Phase.SCHEDULED
    return Phase.READY if blocked_by is None else Phase.BLOCKED


def needing_its_limits(run: Run) -> Run:
    """For a run that gives back what it holds, and must take its limits again."""
    return run._replace(blocked_by=keys.first_limit(run)) if run.slot_key else run


def start_deadline(start_within_ms: int, run_at: int, free_since: int) -> int | None:
    """`free_since` is when the run was made or, if later, when its last dependency ended."""
    return max(run_at, free_since) + start_within_ms * MILLISECOND if start_within_ms else None


def deadline_after_update(run: Run, now: int) -> int | None:
    if run.start_deadline_at is None:
        return None
    within_ms, free_since = Spec.decode(run.spec).start_within_ms, run.added_at
    if run.dependency_count:
        # Its last dependency had ended by then.
        free_since = min(now, run.start_deadline_at - within_ms * MILLISECOND)
    return start_deadline(within_ms, run.run_at, free_since)


def without_start_deadline(run: Run) -> Run | None:
    """Removes `start_within_ms` from a revived run with dependencies. None if nothing changes.

    A retry has no start deadline, but the end of its dependencies would set one. A run that a
    dependency cancelled has not had its turn yet, and keeps its deadline.
    """
    if not run.dependency_count or run.cancel_cause == CancelCause.DEPENDENCY:
        return None
    spec = Spec.decode(run.spec)
    return (
        run._replace(spec=spec._replace(start_within_ms=0).encode())
        if spec.start_within_ms
        else None
    )


def after_update(run: Run, now: int) -> Run:
    """Takes a pending run that a caller has changed, and gives it the phase that follows."""
    run = run._replace(start_deadline_at=deadline_after_update(run, now))
    # A new time may save a run that was too late. It ends no other wait.
    if run.wait_reason not in (None, WaitReason.TOO_LATE):
        return run
    # A run keeps what it has been granted for as long as it is due.
    run = needing_its_limits(run) if run.run_at > now else run
    phase = pending_phase(run.run_at, now, run.blocked_by)
    return run._replace(phase=phase.value, wait_reason=None)


def times_out_at(run: Run) -> int:
    """A try's timeout counts from its start, or from the latest start of one that was sent ahead.

    `store.runs.lease` keeps each lease's end at or before this instant.
    """
    if not run.current_timeout_ms or run.started_at is None:
        return NEVER
    return run.started_at + (run.current_timeout_ms + (run.extra_ms or 0)) * MILLISECOND


def expiry_report(run: Run, available_since: int) -> Report:
    """The server's verdict on a try that has run out of time.

    A worker cannot report to a server that is away, so each try has a whole lease from
    `available_since`, when this server last came back.
    """
    assert run.lease_token is not None and run.expires_at is not None
    lease_end = max(run.expires_at, available_since + (run.lease_ms or 0) * MILLISECOND)
    if lease_end >= times_out_at(run):
        return Report(run.id, run.lease_token, tries.TIMED_OUT, tries.timeout_info(run))
    cause = "the lease ran out with no heartbeat or result from the worker"
    return Report(run.id, run.lease_token, tries.LOST, tries.server_info(cause))


def damage_report(run_id: str, lease_token: int) -> Report:
    return Report(run_id, lease_token, tries.FAILED_PERMANENTLY, _DAMAGED)


def after_try(run: Run, report: Report, now: int, chance: float) -> Run:
    """Applies any outcome but success. `chance`, drawn from [0, 1), spreads the backoff."""
    spec, outcome, delay_ms = Spec.decode(run.spec), report.outcome, report.delay_ms
    retries, attempts, redeliveries = run.current_retries, run.attempts, run.redeliveries
    if run.cancel_requested and run.cancel_cause is None and outcome == tries.CANCELLED:
        # The worker obeyed a cancel that has been withdrawn since.
        outcome, delay_ms = tries.RELEASED, None
    # With no delay the run keeps its place in the queue.
    run_at = now + delay_ms * MILLISECOND if delay_ms else run.run_at

    if outcome != tries.SUSPENDED:
        run = run._replace(waits_on=None)
    elif run.job_name:
        run = run._replace(keeps_slot=1)
    if run.slot_key:
        run = needing_its_limits(run._replace(is_resuming=int(outcome == tries.SUSPENDED)))

    if outcome in tries.COSTLESS:
        exhausted = False
    elif outcome == tries.LOST:
        exhausted = redeliveries >= retries.max_redeliveries
        redeliveries += 1
    else:
        exhausted = outcome == tries.FAILED_PERMANENTLY or attempts >= retries.max_retries
        backoff_ms = retries.backoff_ms(attempts, chance) if delay_ms is None else delay_ms
        run_at = now + round(max(backoff_ms, report.min_delay_ms) * MILLISECOND)
        attempts += 1

    cause = run.cancel_cause
    if cause is not None or outcome == tries.CANCELLED:
        phase, cause = Phase.CANCELLED, cause or CancelCause.REQUESTED.value
    elif spec.is_damaged:
        phase, report = Phase.FAILED, report._replace(info=_DAMAGED)
    elif exhausted:
        phase = Phase.FAILED
    elif run.waits_on is not None:
        phase = Phase.WAITING
    else:
        phase = pending_phase(run_at, now, run.blocked_by)

    return run._replace(
        phase=phase.value,
        wait_reason=WaitReason.STEP if phase == Phase.WAITING else None,
        run_at=run_at,
        attempts=attempts,
        redeliveries=redeliveries,
        cancel_cause=cause,
        tries=tries.history_with(run, report, now),
    )


def refused(run: Run, cause: str, now: int) -> Run:
    """A run that fails before any try. Clients read the cause where they read any failure's."""
    report = Report(run.id, 0, tries.FAILED_PERMANENTLY, tries.server_info(cause))
    return run._replace(phase=Phase.FAILED.value, tries=tries.history_with(run, report, now))


def is_suspect(run: Run) -> bool:
    """Whether the run may be what kills its workers, so that no worker should hold two such."""
    return run.redeliveries >= _SUSPECT_AFTER_LOSSES
