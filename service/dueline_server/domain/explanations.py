"""Why a run or a job is not running, and what would let it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dueline.v1 import job_pb2
from dueline.v1 import status_pb2 as codes
from dueline.v1.status_pb2 import Reason
from dueline_server.domain import run_state, tries, undoing
from dueline_server.domain.access import Principal
from dueline_server.domain.failures import encodable, error_in
from dueline_server.domain.firing import SkippedTicks
from dueline_server.domain.holder_explanations import (
    Overrun,
    RunningParent,
    explain_conflict,
    explain_overruns,
    explain_parent,
    slot_in_words,
)
from dueline_server.domain.jobs import MANUAL, StoredJob
from dueline_server.domain.limit_explanations import Blocker, explain_limit, explain_pause
from dueline_server.domain.pauses import Pause
from dueline_server.domain.queues import QueueSettings
from dueline_server.domain.runs import CancelCause, Lane, Phase, Run
from dueline_server.domain.scoped_keys import callers_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import instant_in_words, relative_in_words, span_in_words
from dueline_server.domain.timetable import next_firing
from dueline_server.domain.wait_explanations import Holdup, explain_cancel, explain_wait
from dueline_server.domain.words import aside
from dueline_server.domain.worker_hints import near_miss
from dueline_server.domain.workers import Profile, WorkerRecord

_CAUSE_CHARACTERS = 300
_SKIP_CAUSES = {
    job_pb2.SKIP_REASON_MISFIRE: "it was missed, and the misfire policy let it go",
    job_pb2.SKIP_REASON_OVERLAP: "earlier runs were unfinished",
    job_pb2.SKIP_REASON_PAUSED: "the job was paused",
    job_pb2.SKIP_REASON_EXCLUDED: "its date is excluded",
}


class Surroundings(NamedTuple):
    """What decides whether a run in `lane` can start."""

    now: int
    asker: Principal
    lane: Lane
    tenant_id: int | None
    queue: QueueSettings
    running_on_queue: int
    workers: Sequence[WorkerRecord]
    pauses: Sequence[Pause] = ()
    blocker: Blocker | None = None
    # The run of its debounce key that has started and not finished.
    predecessor_id: str | None = None
    holdup: Holdup | None = None
    parent: RunningParent | None = None
    # Those that hold its slot.
    overruns: Sequence[Overrun] = ()


def explain_run(run: Run, around: Surroundings) -> list[Reason]:
    overruns = [o for o in around.overruns if run.phase == Phase.BLOCKED or o.run_id == run.id]
    return [
        *undoing.explain(run),
        *_explain_state(run, around),
        *explain_overruns(run, overruns),
        *explain_conflict(around.lane, _visible_workers(around)),
    ]


def _explain_state(run: Run, around: Surroundings) -> list[Reason]:
    if run.waits_on == undoing.CANCELLED_CHILDREN:
        return []
    if run.is_finished and around.holdup:
        return [explain_cancel(run, around.holdup, around.now)]
    if run.is_finished:
        return [_finished(run, around.now)]
    if run.phase == Phase.RUNNING:
        return [_running(run, around.now)]
    blockers = [*_own_blockers(run, around), *_shared_blockers(around)]
    if around.parent and (held := _held_by_parent(run, around.parent, around, blockers)):
        return [explain_parent(run, around.parent, held), *blockers]
    return blockers or [_busy(run, around)]


def _held_by_parent(
    run: Run, parent: RunningParent, around: Surroundings, blockers: Sequence[Reason]
) -> str | None:
    """What the run is waiting for and its parent has, in words."""
    if run.phase == Phase.BLOCKED and run.blocked_by == (parent.run.concurrency_key or ""):
        return f"a place of the {slot_in_words(run)}"
    if run.phase != Phase.READY:
        return None
    if parent.lane.queue == around.lane.queue and _is_queue_full(around):
        return f"one of the places that queue `{around.lane.queue}` allows"
    able = {
        worker.declaration.worker_id
        for worker in _workers_of_type(around)
        if worker.connected and worker.declaration.profile.serves(around.lane)
    }
    if not blockers and parent.run.worker_id in able:
        return f"the room that it needs on worker `{parent.run.worker_id}`"
    return None


def _is_queue_full(around: Surroundings) -> bool:
    return 0 < around.queue.concurrency_limit <= around.running_on_queue


def _busy(run: Run, around: Surroundings) -> Reason:
    lane = around.lane
    profiles = [each for each in _taking(_workers_of_type(around)) if each.serves(lane)]
    able = len(profiles)
    rules = [profile.batch_rules.get(lane.job_type) for profile in profiles]
    if all(rules) and not lane.suspect and (rule := next(iter(rules), None)):
        return Reason(
            code=codes.REASON_CODE_WORKERS_BUSY,
            message=f"Run {run.id} is due, and starts in a batch: when {rule.size:,} runs of its "
            f"type and tenant are ready or the oldest has waited {rule.wait_ms:,} ms, and a worker "
            f"that can take it ({able} connected) has room.",
        )
    apart = " It has been lost twice, so that worker must hold no other such run." * lane.suspect
    return Reason(
        code=codes.REASON_CODE_WORKERS_BUSY,
        message=f"Run {run.id} is due, and starts when a worker that can take it ({able} "
        f"connected) has room for weight {lane.weight} and the runs ahead of it on `{lane.queue}` "
        f"have started.{apart} Add workers, or raise its priority.",
    )


def explain_job(
    job: StoredJob,
    last_skip: SkippedTicks | None,
    ticking: bool,
    around: Surroundings,
    unfinished: Sequence[list[Reason]],
) -> list[Reason]:
    """`unfinished` holds the explanations of its oldest running and pending runs."""
    of_schedule = list(_schedule_blockers(job, ticking, around.now))
    if of_schedule and last_skip and last_skip.last_at == job.last_tick_at:
        tick, cause = instant_in_words(last_skip.last_at), _SKIP_CAUSES[last_skip.reason]
        of_schedule[-1].message += f" Its last tick, at {tick}, was skipped: {cause}."
    of_runs = [reason for reasons in unfinished for reason in reasons]
    conflict = explain_conflict(around.lane, _visible_workers(around))
    reasons = [*of_runs, *of_schedule, *_shared_blockers(around), *conflict]
    first_of_each_code = {reason.code: reason for reason in reversed(reasons)}
    return [reason for reason in reasons if first_of_each_code[reason.code] is reason]


def _finished(run: Run, now: int) -> Reason:
    assert run.finished_at is not None
    when = relative_in_words(run.finished_at, now)
    if run.phase == Phase.SUCCEEDED:
        message = f"It succeeded at {when}."
    elif run.cancel_cause == CancelCause.EXPIRED:
        message = (
            f"It expired at {when}, as its first try had not started within its start_within_ms "
            f"of {Spec.decode(run.spec).start_within_ms:,}. Retry it (`dueline runs retry`) to "
            "run it anyway."
        )
    else:
        verb = "failed" if run.phase == Phase.FAILED else "was cancelled"
        ended = tries.ended_tries(run)
        last = tries.outcome_in_words(ended[-1].outcome) if ended else ""
        how = last and f" Its last try ended as {last}."
        remedy = "" if run.undo_goal else " Retry it (`dueline runs retry`) to run it again."
        message = f"It {verb} at {when}.{how}{remedy}"
    return Reason(code=codes.REASON_CODE_FINISHED, message=message)


def _running(run: Run, now: int) -> Reason:
    assert run.started_at is not None and run.expires_at is not None
    asked = " It has been asked to stop." if run.cancel_requested else ""
    when = relative_in_words(run.expires_at, now)
    timing_out = run.expires_at >= run_state.times_out_at(run)
    end = f"times out at {when}" if timing_out else f"expires at {when} unless it is renewed"
    return Reason(
        code=codes.REASON_CODE_RUNNING,
        message=f"Run {run.id} has been running on worker `{run.worker_id}` for "
        f"{span_in_words(now - run.started_at)}; the try {end}.{asked}",
    )


def _debounced(run: Run, around: Surroundings) -> Iterator[Reason]:
    waits = []
    if around.predecessor_id:
        waits.append(f"It waits until run {around.predecessor_id}, of that key, has finished.")
    if run.run_at > around.now:
        waits.append(
            f"It is due at {relative_in_words(run.run_at, around.now)}, unless another enqueue "
            "puts it off. It can be moved (`dueline runs update`)."
        )
    if waits:
        about = f"Run {run.id} has the debounce key `{callers_key(run.debounce_key)}`."
        yield Reason(code=codes.REASON_CODE_DEBOUNCED, message=" ".join([about, *waits]))


def _cause(ended: tries.Try) -> str:
    """What the worker said of the try, as an aside on one line."""
    return encodable(aside(error_in(ended.info).message, _CAUSE_CHARACTERS))


def _own_blockers(run: Run, around: Surroundings) -> Iterator[Reason]:
    if around.holdup:
        yield explain_wait(run, around.holdup, around.now)
    # The time of a run that sleeps is its wait's deadline.
    is_asleep = around.holdup and run.phase == Phase.SCHEDULED
    if run.debounce_key and not run.has_started:
        yield from _debounced(run, around)
    elif run.run_at > around.now and not is_asleep:
        when = relative_in_words(run.run_at, around.now)
        due = f"{when}. It can be moved (`dueline runs update`)."
        ended = tries.ended_tries(run)
        if run.attempts and ended and ended[-1].outcome in (tries.FAILED, tries.TIMED_OUT):
            how = tries.outcome_in_words(ended[-1].outcome)
            message = f"Try {run.attempts} {how}{_cause(ended[-1])}, and the next is due at {due}"
            yield Reason(code=codes.REASON_CODE_BACKING_OFF, message=message)
        elif ended and ended[-1].outcome == tries.RELEASED:
            message = f"Run {run.id} was handed back{_cause(ended[-1])}, and is due at {due}"
            yield Reason(code=codes.REASON_CODE_NOT_DUE, message=message)
        else:
            yield Reason(code=codes.REASON_CODE_NOT_DUE, message=f"Run {run.id} is due at {due}")
    if around.blocker:
        yield explain_limit(run, around.lane.job_type, around.blocker, around.now)


def _shared_blockers(around: Surroundings) -> Iterator[Reason]:
    queue, now = around.queue, around.now
    yield from (explain_pause(pause, around.asker, now) for pause in around.pauses)
    if queue.paused:
        yield Reason(
            code=codes.REASON_CODE_QUEUE_PAUSED,
            message=f"Queue `{queue.name}` is paused. Resume it (`dueline queues resume`).",
        )
    if _is_queue_full(around):
        yield Reason(
            code=codes.REASON_CODE_CONCURRENCY,
            message=f"Queue `{queue.name}` allows {queue.concurrency_limit} at once and has "
            f"{around.running_on_queue} running. Wait for one to end, or raise the limit "
            "(`dueline queues update`).",
        )
    if queue.rate_runs and not queue.starts_allowed(now):
        yield Reason(
            code=codes.REASON_CODE_RATE_LIMIT,
            message=f"Queue `{queue.name}` has spent its rate limit of {queue.rate_runs} per "
            f"{queue.rate_per_ms} ms; the next may start in "
            f"{span_in_words(queue.next_start_at(now) - now)}. The limit can be raised "
            "(`dueline queues update`).",
        )
    if reason := _worker_blocker(around):
        yield reason


def _workers_of_type(around: Surroundings) -> list[WorkerRecord]:
    return [
        worker
        for worker in around.workers
        if worker.declaration.profile.takes_type(around.lane)
        and worker.declaration.profile.tenant_id in (None, around.tenant_id)
    ]


def _visible_workers(around: Surroundings) -> list[WorkerRecord]:
    return [each for each in around.workers if each.declaration.profile.is_seen_by(around.asker)]


def _taking(workers: Sequence[WorkerRecord]) -> list[Profile]:
    return [w.declaration.profile for w in workers if w.connected and not w.draining]


def _worker_blocker(around: Surroundings) -> Reason | None:
    lane = around.lane
    work = f"`{lane.job_type}` on queue `{lane.queue}`"
    known = _workers_of_type(around)
    profiles = _taking(known)
    if not profiles:
        if any(worker.connected for worker in known):
            past = "those still connected are draining or have stopped answering"
        elif known:
            last_seen_at = max(worker.last_seen_at for worker in known)
            past = f"the last one was seen {span_in_words(around.now - last_seen_at)} ago"
        else:
            past = "none has been seen"
        message = f"No connected worker takes {work}; {past}. Start one."
        if not known and (hint := near_miss(lane, _taking(_visible_workers(around)))):
            message += f" {hint}"
        return Reason(code=codes.REASON_CODE_NO_WORKER, message=message)

    needs = [f"region `{lane.region}`"] if lane.region else []
    needs += [f"label `{key}={value}`" for key, value in lane.labels]
    hurdles: list[tuple[Callable[[Profile, Lane], bool], codes.ReasonCode.ValueType, str]] = [
        (
            Profile.is_placed_for,
            codes.REASON_CODE_PLACEMENT,
            f"No worker that takes {work} has {' and '.join(needs)}. Start one that does, or "
            "change the placement.",
        ),
        (
            Profile.agrees_on_signature,
            codes.REASON_CODE_SIGNATURE,
            f"The job was written for signature `{lane.sig_hash}`, and every worker that takes "
            f"{work} declares another. Upsert the job from the current handler, or deploy the "
            "old one.",
        ),
        (
            Profile.can_carry,
            codes.REASON_CODE_TOO_HEAVY,
            f"The weight of {lane.weight} is above the capacity of every worker that takes "
            f"{work}. Start a larger worker, or lower the weight.",
        ),
    ]
    for passes, code, message in hurdles:
        profiles = [profile for profile in profiles if passes(profile, lane)]
        if not profiles:
            return Reason(code=code, message=message)
    return None


def _schedule_blockers(stored: StoredJob, ticking: bool, now: int) -> Iterator[Reason]:
    name, job = f"Job `{stored.job_name}`", stored.parsed()
    next_run_at = next_firing(stored, job)
    if not stored.enabled:
        message = f"{name} is paused. Resume it (`dueline jobs resume`) to go on from now."
        yield Reason(code=codes.REASON_CODE_JOB_PAUSED, message=message)
    if stored.schedule_error:
        message = (
            f"{name} is set aside, as its schedule cannot be evaluated ({stored.schedule_error}). "
            "Upsert it with a schedule that can."
        )
        yield Reason(code=codes.REASON_CODE_BROKEN_SCHEDULE, message=message)
    elif job.on_event:
        message = f"{name} runs at each event `{job.on_event}` (`dueline events publish`)."
        yield Reason(code=codes.REASON_CODE_EVENT, message=message)
    elif job.schedule_kind == MANUAL:
        message = f"{name} is manual: it runs only when asked (`dueline run`)."
        yield Reason(code=codes.REASON_CODE_NOT_DUE, message=message)
    elif next_run_at is None:
        message = f"{name} has no more ticks. Upsert it with a later time, or run it now."
        yield Reason(code=codes.REASON_CODE_FINISHED, message=message)
    elif stored.enabled:
        tick = relative_in_words(next_run_at, now)
        if not ticking:
            message = (
                f"No server runs a ticker and no coordinator is calling ClaimDue, so the tick at "
                f"{tick} cannot fire. Start a server without --no-ticker."
            )
            yield Reason(code=codes.REASON_CODE_NO_TICKER, message=message)
        elif next_run_at <= now:
            message = f"{name} has a tick at {tick}, which fires when a coordinator reaches it."
            yield Reason(code=codes.REASON_CODE_NOT_DUE, message=message)
        if next_run_at > now:
            message = f"{name} next fires at {tick}. It can be run sooner (`dueline run`)."
            yield Reason(code=codes.REASON_CODE_NOT_DUE, message=message)
