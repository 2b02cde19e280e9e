"""Where runs change state. `limit_transitions` has the moves that limits and pauses cause.

Each function stores a change for a set of runs, by the rules of `domain.run_state`, and notes its
events in `tx.changes`. However a run finishes, it passes through `_note_finished`.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter

from dueline_server.domain import cancels, keys, pauses, rulings, run_state, tries, undoing, waits
from dueline_server.domain.cancels import CancelStep
from dueline_server.domain.runs import (
    CancelCause,
    FinishedRun,
    InsertParams,
    Lane,
    LimitKind,
    Phase,
    Run,
    WaitReason,
)
from dueline_server.domain.task_policies import RunPolicy
from dueline_server.domain.tries import Report
from dueline_server.domain.waits import Move, Waiter
from dueline_server.engine import limit_transitions
from dueline_server.engine.routing import Routes
from dueline_server.store import lanes, quotas
from dueline_server.store.changes import Due, RunExpired, RunWarning, TryEnded, TryStarted
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.limits import holds, standings, waiters
from dueline_server.store.runs import finish, insert, lease, pending, rows
from dueline_server.store.runs import waits as stored_waits
from dueline_server.store.runs.finish import Cancellable, as_finished
from dueline_server.store.runs.insert import NewRow
from dueline_server.store.runs.lease import Grant, LeasedRun, Renewal
from dueline_server.store.runs.pending import DueRun
from dueline_server.store.runs.waits import Brief, Release
from dueline_server.store.workflows import steps

_WARNINGS = {tries.LOST: "a lease ran out", tries.TIMED_OUT: "a try timed out"}


def add(
    tx: Transaction,
    ids: Sequence[str],
    datas: Sequence[bytes],
    params: Sequence[InsertParams],
    free_slots: Collection[str] = (),
) -> None:
    """`free_slots` are jobs' slots that have room for their new runs, and so need no settling."""
    if not ids:
        return
    # By identity, since the runs of a batch mostly share one object and hashing it is slow.
    if params.count(params[0]) == len(params):
        distinct, counts = {id(params[0]): params[0]}, Counter({id(params[0]): len(params)})
    else:
        distinct = dict(zip(map(id, params), params, strict=True))
        counts = Counter(map(id, params))
    lane_ids = lanes.intern(tx, (each.lane for each in distinct.values()))
    rows, now = {}, tx.now
    for key, each in distinct.items():
        run_at = now + each.delay_us if each.run_at is None else each.run_at
        is_free = each.slot_key in free_slots and not each.limits
        slot_key = None if is_free else each.slot_key
        phase, lane_id = run_state.pending_phase(run_at, now, slot_key), lane_ids[each.lane]
        phase = Phase.WAITING if each.wait_reason else phase
        deadline = run_state.start_deadline(each.start_within_ms, run_at, now)
        slot_key = None if phase == Phase.READY else each.slot_key
        rows[key] = NewRow.of(each, lane_id, phase, run_at, deadline)
        _note_deadline(tx, lane_id, deadline)
        _note_pending(tx, phase, lane_id, run_at, slot_key, counts[key])
    if any(each.limits for each in distinct.values()):
        # In the order given, as the last limit for a key stands.
        for each in params:
            for limit in each.limits:
                standings.define(tx, limit)
    if any(each.quota_id for each in distinct.values()):
        quotas.add(tx, Counter(each.quota_id for each in params if each.quota_id))
    each_row = rows.values() if len(rows) == 1 else map(rows.__getitem__, map(id, params))
    insert.insert(tx, ids, datas, list(each_row))
    if free_slots:
        taken = {
            run_id: each.slot_key
            for run_id, each in zip(ids, params, strict=True)
            if each.slot_key and rows[id(each)].phase == Phase.READY
        }
        holds.add_for_new_runs(tx, taken)
        standings.count(tx, Counter(taken.values()))
    if any(each.tags for each in distinct.values()):
        insert.index_tags(tx, ids, params)


def promote(tx: Transaction, due: Sequence[DueRun]) -> None:
    """Takes scheduled runs, locked, whose time has come."""
    seqs_by_phase = defaultdict(list)
    for run in due:
        phase = run_state.pending_phase(run.run_at, tx.now, run.blocked_by)
        seqs_by_phase[phase].append(run.seq)
        _note_pending(tx, phase, run.lane_id, run.run_at, run.blocked_by)
    for phase, seqs in seqs_by_phase.items():
        pending.change_phase(tx, seqs, Phase.SCHEDULED, phase)


def release(tx: Transaction, waiting: Sequence[Run]) -> None:
    """Takes waiting runs, locked, that have no more to wait for."""
    released = [
        run._replace(
            phase=run_state.pending_phase(run.run_at, tx.now, run.blocked_by).value,
            wait_reason=None,
        )
        for run in waiting
    ]
    pending.update(tx, released)
    waiters.join_line(tx, [run.seq for run in released if run.concurrency_key])
    for run in released:
        _note_pending(tx, run.phase, run.lane_id, run.run_at, run.blocked_by)


def set_aside_late(tx: Transaction, seqs: Collection[int]) -> None:
    """Takes ready runs, locked, that are past their start deadline, and leaves them to the expirer.

    The dispatcher finds them, but it runs after the reactions and so must not finish a run.
    """
    if seqs:
        pending.change_phase(tx, seqs, Phase.READY, Phase.WAITING, WaitReason.TOO_LATE)
        tx.changes.note_due(Due.EXPIRE, tx.now)


def leave_waits(tx: Transaction, ended: Sequence[Waiter], move: Move) -> None:
    """Takes runs, locked, that have no other run to wait for."""
    released = []
    for run in ended:
        run_at = waits.due_at(run, move, tx.now)
        phase = run_state.pending_phase(run_at, tx.now, run.blocked_by)
        deadline = waits.start_deadline(run, tx.now)
        released.append(Release(run.seq, phase.value, run_at, deadline, move == Move.SLEEP))
        _note_deadline(tx, run.lane_id, deadline)
        _note_pending(tx, phase, run.lane_id, run_at, run.blocked_by)
    stored_waits.release(tx, released)
    joining = [
        run for run in ended if run.blocked_by and run.wait_reason == WaitReason.DEPENDENCIES
    ]
    waiters.join_line(tx, [run.seq for run in joining])


def save_progress(tx: Transaction, runs: Sequence[Run]) -> None:
    """Takes unfinished runs, locked, that have stored or forgotten a step, or begun a wait."""
    stored_waits.save_progress(tx, runs)


def set_policies(tx: Transaction, policy_by_seq: Mapping[int, RunPolicy]) -> None:
    """Takes ready runs, locked, that are about to start."""
    if policy_by_seq:
        pending.set_policies(tx, policy_by_seq)


def start(tx: Transaction, grants: Sequence[Grant], started_at: int) -> list[Reply[LeasedRun]]:
    """Takes ready runs, locked. Pass the rows of the replies to `note_started`."""
    return lease.grant(tx, grants, started_at)


def note_started(tx: Transaction, runs: Iterable[LeasedRun], started_at: int) -> None:
    alike = Counter(map(attrgetter("lane_id", "run_at", "expires_at"), runs))
    for (lane_id, run_at, expires_at), count in alike.items():
        tx.changes.emit(TryStarted(lane_id, max(0, started_at - run_at)), count)
        tx.changes.note_due(Due.REAP, expires_at)


def succeed(tx: Transaction, reports: Sequence[Report]) -> dict[int, str]:
    """Returns, by lease token, the runs that these tries have ended, just now or earlier."""
    if not reports:
        return {}
    done = finish.succeed(tx, list(map(attrgetter("run_id", "lease_token", "info"), reports)))
    tries_given = map(attrgetter("lease_token", "run_id"), reports)
    if len(done) == len(reports):
        ended = dict(tries_given)
    else:
        stored = finish.succeeded_tries(tx, [report.run_id for report in reports])
        ended = dict(stored.intersection(tries_given))
    tx.changes.ended_tries |= ended
    alike = Counter(map(attrgetter("lane_id", "started_at"), done))
    for (lane_id, started_at), count in alike.items():
        tx.changes.emit(TryEnded(lane_id, tries.SUCCEEDED, max(0, tx.now - started_at)), count)
    lane_ids = (lane_id for lane_id, _ in alike)
    _note_finished(tx, ended.values(), lane_ids, finish.with_effects(done))
    return ended


def end_tries(tx: Transaction, held: Sequence[tuple[Run, Report]]) -> None:
    """Takes running runs, locked, each with a report of any outcome but success."""
    routes = Routes(tx, (run for run, _ in held))
    lane_of = lanes.load(tx, (run.lane_id for run, _ in held))
    ended = [_after_try(tx, run, report, routes, lane_of[run.lane_id]) for run, report in held]
    finish.end_tries(tx, ended)
    tx.changes.released_runs.update(run.seq for run in ended if run.slot_key)
    for run, (_, report) in zip(ended, held, strict=True):
        if report.pause_key:
            tx.changes.asked_pauses += pauses.asked_for(run, report, tx.now)
    _note_pending_again(tx, [run for run in ended if run.is_pending], routes)
    for phase in run_state.RETRIABLE_PHASES:
        _finish(tx, [as_finished(run, phase) for run in ended if run.phase == phase], phase)


def _after_try(tx: Transaction, run: Run, report: Report, routes: Routes, lane: Lane) -> Run:
    run, report = rulings.ruling(run, report, tx.now, random.random())
    if undoing.is_left_undone(run, report):
        report = undoing.not_reached(report, steps.last_to_be_undone(tx, run))
    tx.changes.ended_tries[report.lease_token] = run.id
    took = max(0, tx.now - (run.started_at or tx.now))
    tx.changes.emit(TryEnded(run.lane_id, report.outcome, took))
    rule = undoing.after_try if run.undos_owed or run.undo_goal else run_state.after_try
    run = rule(run, report, tx.now, random.random())
    warning = (
        "a run failed for good" if run.phase == Phase.FAILED else _WARNINGS.get(report.outcome)
    )
    if warning:
        tx.changes.emit(RunWarning(warning, run.id, run.job_name, run.lane_id))
    if not run.is_pending:
        return run
    route = routes.lane_for(run, lane)
    if route is None:
        return run._replace(
            phase=Phase.CANCELLED.value, wait_reason=None, cancel_cause=CancelCause.REQUESTED.value
        )
    return run._replace(lane_id=lanes.id_of(tx, route._replace(suspect=run_state.is_suspect(run))))


def fail_untried(
    tx: Transaction, runs: Sequence[Run], causes: Mapping[str, str], warning: str
) -> None:
    """Takes pending runs, locked, and by id why each may not run."""
    failed = [run_state.refused(run, causes[run.id], tx.now) for run in runs]
    finish.set_tries_and_specs(tx, failed)
    _finish(tx, [as_finished(run, Phase.FAILED) for run in failed], Phase.FAILED)
    for run in failed:
        tx.changes.emit(RunWarning(warning, run.id, run.job_name, run.lane_id))


def cancel(tx: Transaction, runs: Sequence[Cancellable], cause: CancelCause) -> None:
    """Takes unfinished runs, locked. Pending ones end at once; running ones are asked to stop."""
    by_step = defaultdict(list)
    for run in runs:
        step = cancels.cancel_step(run.phase, run.cancel_cause, cause)
        by_step[cancels.given_undos(step, run.undos_owed, run.undo_goal)].append(run)
    _begin_undoing(tx, [run.id for run in by_step[CancelStep.UNDO]], cause)
    ended = [as_finished(run, Phase.CANCELLED, cause) for run in by_step[CancelStep.FINISH]]
    _finish(tx, ended, Phase.CANCELLED, cause)
    tx.changes.ready_runs_withdrawn |= bool(ended)
    if running := by_step[CancelStep.ASK_WORKER]:
        finish.ask_to_stop(tx, [run.seq for run in running], cause)
        tx.changes.cancelled_tries.update((run.lease_token or 0, run.id) for run in running)


def _begin_undoing(tx: Transaction, pending_ids: Sequence[str], cause: CancelCause) -> None:
    if not pending_ids:
        return
    before = rows.lock_unfinished(tx, pending_ids).values()
    runs = [
        undoing.begin(run._replace(cancel_cause=cause.value), Phase.CANCELLED, tx.now)
        for run in before
    ]
    finish.begin_undoing(tx, runs)
    tx.changes.released_runs.update(run.seq for run in runs if run.slot_key)
    tx.changes.unsettled_limits.update(run.blocked_by for run in before if run.blocked_by)
    tx.changes.ready_runs_withdrawn = True
    _note_pending_again(tx, runs, Routes(tx, runs))


def stop_undoing(tx: Transaction, run: Run) -> None:
    """Takes a pending run, locked, that a cancel by force ends whatever undos it owes."""
    cause = CancelCause.REQUESTED
    _finish(tx, [as_finished(run, Phase.CANCELLED, cause)], Phase.CANCELLED, cause)
    tx.changes.ready_runs_withdrawn = True


def retime(tx: Transaction, held: Sequence[Renewal]) -> None:
    """Takes tries whose timeout has changed, and gives each the lease that goes with it."""
    for each in lease.renew(tx, held):
        tx.changes.note_due(Due.REAP, each.expires_at)


def cancel_finished(
    tx: Transaction, runs: Iterable[Brief | Cancellable], cause: CancelCause
) -> None:
    """Takes finished runs, locked. They keep their state, but a weaker cause is replaced."""
    by_seq = {run.seq: cancels.cancel_step(run.phase, run.cancel_cause, cause) for run in runs}
    if seqs := [seq for seq, step in by_seq.items() if step == CancelStep.RECORD_CAUSE]:
        finish.record_cause(tx, seqs, cause)


def withdraw_cancel(tx: Transaction, running: Sequence[Run]) -> None:
    """Takes runs, locked, whose workers have been asked to stop. They will be tried again."""
    if running:
        finish.ask_to_stop(tx, [run.seq for run in running], cause=None)


def revive(
    tx: Transaction,
    finished: Sequence[tuple[Run, Lane]],
    routes: Routes,
    waiting_ids: Collection[str],
) -> None:
    """Takes finished runs, locked. Each is due now in its lane, with fresh retries."""
    if not finished:
        return
    lane_ids = lanes.intern(tx, (lane for _, lane in finished))
    revived = []
    for run, lane in finished:
        run = run_state.needing_its_limits(run._replace(blocked_by=None))
        phase = run_state.pending_phase(tx.now, tx.now, run.blocked_by)
        reason = WaitReason.DEBOUNCE if run.id in waiting_ids else None
        reason = WaitReason.DEPENDENCIES if run.dependency_count and not run.undo_goal else reason
        phase = Phase.WAITING if reason else phase
        if run.awaited:
            tx.changes.changed_dependencies[run.seq] = run.lane_id
        revived.append(
            run._replace(
                lane_id=lane_ids[lane], phase=phase.value, wait_reason=reason, run_at=tx.now
            )
        )
        for claim in keys.claims_of(run):
            if claim.limit.kind == LimitKind.ORDERED:
                standings.define(tx, claim.limit)
    finish.revive(tx, revived)
    waiters.join_line(tx, [run.seq for run in revived if run.concurrency_key])
    pending.update(tx, list(filter(None, map(run_state.without_start_deadline, revived))))
    _note_pending_again(tx, revived, routes)


def update(tx: Transaction, changed: Sequence[tuple[Run, bytes | None]]) -> None:
    """Takes pending runs, locked, each with its new lane, priority, time or spec, and any data."""
    runs = [run_state.after_update(run, tx.now) for run, _ in changed]
    pending.update(tx, runs)
    insert.replace_data(tx, {run.id: data for run, data in changed if data is not None})
    # Any of them may have been the first waiter of its limit.
    tx.changes.unsettled_limits.update(run.blocked_by for run, _ in changed if run.blocked_by)
    tx.changes.released_runs.update(run.seq for run in runs if run.slot_key and run.run_at > tx.now)
    tx.changes.ready_runs_withdrawn |= bool(runs)
    for run in runs:
        _note_pending(tx, run.phase, run.lane_id, run.run_at, run.blocked_by)
        _note_deadline(tx, run.lane_id, run.start_deadline_at)


def move(tx: Transaction, seqs: Collection[int], lane: Lane) -> None:
    """Puts in another lane those of the runs that are pending."""
    lane_id = lanes.id_of(tx, lane)
    pending.change_lane(tx, seqs, lane_id)
    tx.changes.ready_lanes[lane_id] += len(seqs)
    tx.changes.ready_runs_withdrawn = True


def _note_pending_again(tx: Transaction, runs: Sequence[Run], routes: Routes) -> None:
    limit_transitions.set_orphans_apart(tx, runs, routes)
    for run in runs:
        _note_pending(tx, run.phase, run.lane_id, run.run_at, run.blocked_by)
        if run.waits_on == undoing.CANCELLED_CHILDREN:
            tx.changes.undoing_parents.append(run)
        elif run.wait_reason in waits.CHECKED_REASONS:
            tx.changes.unchecked_waits.add(run.seq)


def _note_deadline(tx: Transaction, lane_id: int, deadline: int | None) -> None:
    if deadline is not None:
        tx.changes.note_due(Due.EXPIRE, deadline)
        # The metric then starts at zero, so that the first expiry is seen as an increase.
        tx.changes.emit(RunExpired(lane_id), times=0)


def _note_pending(
    tx: Transaction, phase: int, lane_id: int, run_at: int, blocked_by: str | None, count: int = 1
) -> None:
    """Tells whichever part of the server moves a run on from this phase."""
    if phase == Phase.READY:
        tx.changes.ready_lanes[lane_id] += count
    elif phase == Phase.SCHEDULED:
        tx.changes.note_due(Due.PROMOTE, run_at)
    elif blocked_by is not None:
        tx.changes.unsettled_limits.add(blocked_by)


def _finish(
    tx: Transaction, runs: list[FinishedRun], phase: Phase, cause: CancelCause | None = None
) -> None:
    if runs:
        finish.finish(tx, [run.seq for run in runs], phase, cause)
        _note_finished(tx, (run.id for run in runs), (run.lane_id for run in runs), runs)


def _note_finished(
    tx: Transaction, ids: Iterable[str], lane_ids: Iterable[int], runs: list[FinishedRun]
) -> None:
    """`runs` go to the reactions, and need not include those that `FinishedRun` calls plain."""
    tx.changes.finished_run_ids += ids
    # A lane is pruned by the time of its last use, and must outlast the history of its runs.
    lanes.intern(tx, lanes.load(tx, lane_ids).values())
    tx.changes.finished_runs += runs
