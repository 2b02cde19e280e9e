"""Cancels that reach many runs: a whole family, or all the pending runs of a job.

One transaction does a bounded part. It records the rest as cascades, which
`maintenance.cascades` carries on.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable

from dueline_server.domain import tries
from dueline_server.domain.jobs import rerouted
from dueline_server.domain.runs import CancelCause, Phase, Run
from dueline_server.domain.scoped_keys import job_slot_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.tries import Report
from dueline_server.engine import limit_transitions, transitions
from dueline_server.engine.routing import Routes
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import cascades, finish, of_jobs, overruns, rows
from dueline_server.store.runs.cascades import Cascade, Kind
from dueline_server.store.runs.finish import Cancellable
from dueline_server.store.schedules import jobs

RUNS_PER_BATCH = 1_000
# The children of each parent take a statement to read.
PARENTS_PER_STEP = 100
# A step takes two round trips, so a deep, thin family uses up a batch too.
_LEAST_RUNS_PER_STEP = 20
_FORCED = tries.server_info("cancelled by force, without waiting for the handler to stop")

# How many seconds may go into counting the runs that go with a cancel. A check of a dry run's
# count gets longer than the dry run did. A count for the reply alone holds up the writer briefly.
PREVIEW_S, CHECKING_S, REPORTING_S = 0.25, 0.45, 0.02


def family_of(run: Run) -> str:
    """The scope of the cascades that may reach this run."""
    return Spec.decode(run.spec).root_run_id or run.id


def cancel_families(
    tx: Transaction, run_ids: Collection[str], cause: CancelCause = CancelCause.REQUESTED
) -> None:
    """Cancels these runs and all below them, reaching through those that have finished."""
    unfinished = _cancel(tx, run_ids, cause)
    _cancel_below(tx, set(run_ids).difference(run.id for run in unfinished if not run.children))


def _cancel(tx: Transaction, run_ids: Collection[str], cause: CancelCause) -> list[Cancellable]:
    """Cancels runs in any state, and returns those that were unfinished."""
    locked = finish.lock_in_any_phase(tx, run_ids)
    unfinished = [run for run in locked if run.phase <= Phase.RUNNING]
    transitions.cancel(tx, unfinished, cause)
    transitions.cancel_finished(tx, [run for run in locked if run.phase > Phase.RUNNING], cause)
    return unfinished


def end_at_once(tx: Transaction, run_id: str) -> None:
    """Ends the try of a run that was just cancelled by force, and frees what earlier tries hold."""
    run = rows.lock_unfinished(tx, [run_id]).get(run_id)
    if run is not None and run.lease_token is not None:
        # An undoing try that gives up fails its run, so that one is handed back and then ended.
        outcome = tries.RELEASED if run.undo_goal else tries.CANCELLED
        report = Report(run_id, run.lease_token, outcome, _FORCED)
        transitions.end_tries(tx, [(run, report)])
        tx.changes.expired_tries[run.lease_token] = report.outcome
    if run is not None and (run.undos_owed or run.undo_goal):
        for undoing in rows.lock_unfinished(tx, [run_id]).values():
            transitions.stop_undoing(tx, undoing)
    overruns.end_of_run(tx, run_id)


def _cancel_below(tx: Transaction, run_ids: Collection[str]) -> None:
    # A child is always newer than its parent. An older run names a pruned run whose id is reused.
    cancel_children(
        tx,
        (
            Cascade(Kind.CANCEL_CHILDREN.value, family_of(run), run.id, after_seq=run.seq)
            for run, _, _ in rows.load(tx, run_ids).values()
            if run.children
        ),
    )


def cancel_children(tx: Transaction, parents: Iterable[Cascade]) -> None:
    """Goes down the families a generation at a time, and records what is left after one batch."""
    to_do, runs_left = deque(parents), RUNS_PER_BATCH
    while to_do and runs_left > 0:
        step = [to_do.popleft() for _ in range(min(len(to_do), PARENTS_PER_STEP, runs_left))]
        most = runs_left // len(step)
        replies = [rows.send_children(tx, p.subject, p.after_seq, most) for p in step]
        found = []
        for parent, reply in zip(step, replies, strict=True):
            children = reply.rows
            # A debounced child may by now hold another caller's data.
            found += [(parent, child) for child in children if not child.debounce_key]
            runs_left -= sum(bool(child.debounce_key) for child in children)
            if len(children) == most:
                to_do.appendleft(parent._replace(after_seq=children[-1].seq))

        affected = {
            child.id
            for _, child in found
            if child.phase <= Phase.RUNNING or child.cancel_cause == CancelCause.DEPENDENCY
        }
        locked = _cancel(tx, affected, CancelCause.PARENT)
        # Until it is locked, an unfinished run may still gain children.
        unfinished = {child.id for _, child in found if child.phase <= Phase.RUNNING}
        may_be_parents = unfinished.difference(run.id for run in locked if not run.children)
        to_do += (
            parent._replace(subject=child.id, after_seq=child.seq)
            for parent, child in found
            if child.children or child.id in may_be_parents
        )
        runs_left -= max(len(found), _LEAST_RUNS_PER_STEP)
    cascades.record(tx, list(to_do))


def sweep_jobs(tx: Transaction, kind: Kind, job_names: Collection[str]) -> None:
    """Cancels or reroutes the runs of locked jobs that are pending now."""
    if not (names := of_jobs.having_pending(tx, job_names)):
        return
    until_seq, runs_left = of_jobs.next_seq(tx), RUNS_PER_BATCH
    to_do = deque(Cascade(kind.value, job_slot_key(name), name, 0, until_seq) for name in names)
    while to_do and runs_left > 0:
        runs_left -= max(continue_sweep(tx, to_do.popleft()), _LEAST_RUNS_PER_STEP)
    cascades.record(tx, list(to_do))
    tx.changes.unsettled_limits.update(sweep.scope for sweep in to_do)


def continue_sweep(tx: Transaction, sweep: Cascade) -> int:
    """Returns how many runs it reached.

    While a sweep is on record, the job's slot lets none of its runs start.
    """
    name = sweep.subject
    stored = jobs.lock(tx, [name]).get(name)
    found = of_jobs.pending_between(tx, name, sweep.after_seq, sweep.until_seq, RUNS_PER_BATCH)
    if sweep.kind == Kind.CANCEL_JOB_RUNS:
        locked = finish.lock_for_cancel(tx, [run.id for run in found])
        # A run that has stored steps is under way, as a running one is.
        still_pending = [run for run in locked if run.phase != Phase.RUNNING and not run.step_count]
        under_way = rows.lock_unfinished(tx, [run.id for run in locked if run.step_count]).values()
        limit_transitions.set_orphans_apart(tx, under_way, Routes(tx, under_way))
        transitions.cancel(tx, still_pending, CancelCause.REQUESTED)
        _cancel_below(tx, [run.id for run in still_pending if run.children])
    elif stored is not None:
        job, seqs_by_lane = stored.parsed(), defaultdict(list)
        for run in found:
            seqs_by_lane[run.lane_id].append(run.seq)
        for lane_id, lane in lanes.load(tx, seqs_by_lane).items():
            if lane.job_type == job.script_name:
                transitions.move(tx, seqs_by_lane[lane_id], rerouted(lane, job))
    if len(found) == RUNS_PER_BATCH:
        cascades.record(tx, [sweep._replace(after_seq=found[-1].seq)])
    tx.changes.unsettled_limits.add(sweep.scope)
    return len(found)
