"""Stores the steps and waits of running tries. Those of one transaction are stored as a set."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dueline_server.domain import steps, waits
from dueline_server.domain.access import Principal
from dueline_server.domain.enqueue import EnqueueBatch
from dueline_server.domain.errors import Invalid, NotYet, Refusal
from dueline_server.domain.events import Awaited
from dueline_server.domain.runs import Run
from dueline_server.domain.scoped_keys import scoped_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.steps import Deadline, Step, StepCall, StepKey, StepResult
from dueline_server.engine import transitions
from dueline_server.engine.commands import enqueue
from dueline_server.engine.commands.steps import check_held
from dueline_server.engine.coordination import listening, revival, waiting
from dueline_server.engine.coordination.listening import EndedWait, NewWait
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import standings
from dueline_server.store.runs import rows
from dueline_server.store.runs.lease import Renewal
from dueline_server.store.workflows import dependencies, signals, step_sets


class StepWrite(NamedTuple):
    call: StepCall
    result: StepResult

    @property
    def size(self) -> int:
        return len(self.result.value) + len(self.call.arguments or b"")


class WaitStart(NamedTuple):
    call: StepCall
    deadline: Deadline | None
    awaited: Awaited | None

    @property
    def size(self) -> int:
        return len(self.call.arguments or b"")


class StepWrites(NamedTuple):
    """What one caller sent. A wait for children goes to `start_wait_for_children` instead."""

    principal: Principal
    items: Sequence[StepWrite | WaitStart]


# The step as it is stored. None means that it failed with a retry left.
Answer = Step | Refusal | None


def apply(tx: Transaction, batches: Sequence[StepWrites]) -> list[list[Answer]]:
    """Returns an answer to each item. One that is refused changes nothing."""
    progress = _Progress(tx, [item.call for batch in batches for item in batch.items])
    answers: list[list[Answer]] = []
    # Each wait that has begun, with the list and the index at which its answer belongs.
    begun: list[tuple[StepCall, list[Answer], int]] = []
    for principal, items in batches:
        given: list[Answer] = []
        answers.append(given)
        for item in items:
            try:
                run = progress.held_run(principal, item.call)
                if isinstance(item, StepWrite):
                    given.append(progress.store_step(run, *item))
                else:
                    given.append(progress.begin_wait(run, *item))
                    begun.append((item.call, given, len(given) - 1))
            except Refusal as refusal:
                given.append(refusal)
    ended = progress.finish()
    for call, given, index in begun:
        given[index] = ended.get((call.run_id, call.key), given[index])
    return answers


def start_wait_for_children(
    tx: Transaction, principal: Principal, call: StepCall, children: EnqueueBatch
) -> Step:
    """This is apart from the set, since it may be refused after it has written something."""
    progress = _Progress(tx, [call])
    run = progress.held_run(principal, call)
    stored = progress.stored(run, call.key)
    wait = progress.begin_wait(run, call, None, None, len(children.ids))
    if wait.state == steps.WAITING and not run.cancel_requested:
        progress.save()
        if stored:
            revival.resume_children(tx, progress.held_run(principal, call), wait.position)
        elif children.ids:
            _refuse_cycles_of_order(tx, run, children)
            [admitted] = enqueue.admit(tx, [children])
            if isinstance(admitted, Refusal):
                raise admitted
            waiting.link(tx, {run.id: children.ids}, wait.position)
    return progress.finish().get((call.run_id, call.key), wait)


def _refuse_cycles_of_order(tx: Transaction, parent: Run, children: EnqueueBatch) -> None:
    """Two runs could each hold the front of one line, and wait for a child in the other's."""
    keyed = {
        position: scoped_key(item.concurrency_key, parent.tenant_id) or ""
        for position, item in children.children.items()
        if item.concurrency_key
    }
    if not keyed:
        return
    family = Spec.decode(parent.spec)
    ordered = standings.ordered_among(tx, {*keyed.values(), parent.concurrency_key or ""})
    if not (family.is_below_ordered or parent.concurrency_key in ordered):
        return
    for position, key in keyed.items():
        if key in ordered or children.children[position].ordered:
            raise Invalid(
                f"children[{position}].concurrency_key",
                "is ordered, and this run or one above it holds an ordered key, so they could wait "
                "for each other for ever; add the child without waiting for it",
            )


class _Progress:
    """The runs that some calls name, locked, and their steps. Changes are kept until `save`."""

    def __init__(self, tx: Transaction, calls: Sequence[StepCall]) -> None:
        self._tx = tx
        self._runs = rows.lock_unfinished(tx, {call.run_id for call in calls})
        lanes.load(tx, {run.lane_id for run in self._runs.values()})
        keys = {(run.seq, call.key) for call in calls if (run := self._runs.get(call.run_id))}
        self._steps, self._last_positions = step_sets.find(tx, keys)
        self._unsaved_runs: set[str] = set()
        # For each step that has changed, whether it is new.
        self._unsaved_steps: dict[tuple[int, StepKey], bool] = {}
        # The tries whose leases must follow a new timeout.
        self._retimed: list[Renewal] = []
        # By run id, the call of each wait that may be over already.
        self._open_waits: dict[str, StepCall] = {}
        self._unsaved_listeners: list[NewWait] = []

    def held_run(self, principal: Principal, call: StepCall) -> Run:
        """Refuses a caller who does not hold the run's lease."""
        run_id = call.run_id
        return check_held(self._tx, principal, run_id, call.lease_token, self._runs.get(run_id))

    def stored(self, run: Run, key: StepKey) -> Step | None:
        return self._steps.get((run.seq, key))

    def store_step(self, run: Run, call: StepCall, result: StepResult) -> Step | None:
        stored, position = self.stored(run, call.key), self._last_positions[run.seq] + 1
        if run.undo_goal or call.key.kind == steps.UNDO:
            steps.check_allowed(run, call.key, stored)
        before, run = run, steps.with_policy_of(run, result, self._tx.now)
        step = steps.after_result(run, stored, position, call, result, self._tx.now)
        if step and step != stored:
            self._put_step(run, stored, step, call)
        elif run is not before:
            self._put_run(run)
        if result.try_timeout_ms is not None:
            self._retimed.append(Renewal(run.id, call.lease_token, None))
        is_to_be_retried = step and step.state == steps.STARTED and result.outcome is not None
        return None if is_to_be_retried else step

    def begin_wait(
        self,
        run: Run,
        call: StepCall,
        deadline: Deadline | None,
        awaited: Awaited | None,
        child_count: int = 0,
    ) -> Step:
        """Returns the wait as it stood before. `finish` finds out whether it is over."""
        stored, now = self.stored(run, call.key), self._tx.now
        if stored and stored.state != steps.WAITING:
            return stored
        steps.check_allowed(run, call.key, stored)
        if run.id in self._open_waits:
            raise NotYet("run_id: another wait of this run is being stored")
        wait = stored or call.new_step(self._last_positions[run.seq] + 1, steps.WAITING, now)
        if deadline and not stored:
            wait = wait._replace(deadline_at=deadline.instant(now))
        if run.cancel_requested:
            # Its children are being cancelled with it, which must not be stored as their failure.
            self._put_run(run._replace(waits_on=None))
            return wait
        if stored:
            self._put_run(run._replace(waits_on=wait.position))
        elif wait.kind != steps.CHILDREN and not deadline:
            raise Invalid("delay_ms", "is required, or else deadline_at")
        elif wait.kind in steps.LISTENING_KINDS and not awaited:
            raise Invalid("events", "is required" + ", or else signals" * (wait.kind == steps.ANY))
        else:
            wait = wait._replace(child_count=child_count)
            self._put_step(run, None, wait, call)
            if awaited:
                self._unsaved_listeners.append(NewWait(run, wait.position, awaited))
        self._open_waits[run.id] = call
        return wait

    def finish(self) -> dict[tuple[str, StepKey], Step]:
        """Saves everything. Returns the waits that it found to be over, by run id and key."""
        self.save()
        if not self._open_waits:
            return {}
        seqs = [self._runs[run_id].seq for run_id in self._open_waits]
        ended = dict(self._end_waits(listening.standings(self._tx, seqs)))
        self.save()
        return ended

    def _end_waits(
        self, standings: Iterable[waits.Waiter]
    ) -> Iterable[tuple[tuple[str, StepKey], Step]]:
        """Only a try ends a wait, so a signal is consumed in the commit that stores its data."""
        tx = self._tx
        over = []
        for standing in standings:
            if (state := waits.state_of(standing, tx.now)) != steps.WAITING:
                run = self._runs[standing.id]
                wait = self._steps[run.seq, self._open_waits[run.id].key]
                over.append((EndedWait(run, wait, standing.arrival), state))
        received = listening.receive(
            tx, [each for each, _ in over if each.wait.kind in steps.LISTENING_KINDS]
        )
        for (run, wait, _), state in over:
            call = self._open_waits[run.id]
            ended = steps.ended(wait, state, call, tx.now)
            if run.id in received:
                ended = ended._replace(value=received[run.id])
            elif (wait.kind, state) == (steps.SIGNAL, steps.SUCCEEDED):
                ended = ended._replace(value=signals.consume(tx, run, wait.name))
            elif (wait.kind, state) == (steps.CHILDREN, steps.FAILED):
                dependencies.fix(tx, run, wait.position)
            self._put_step(run, wait, ended, call)
            yield (run.id, call.key), ended

    def _put_run(self, run: Run) -> None:
        self._runs[run.id] = run
        self._unsaved_runs.add(run.id)

    def _put_step(self, run: Run, before: Step | None, step: Step, call: StepCall) -> None:
        """Refuses a step for which the run has no room, and then changes nothing."""
        self._put_run(steps.after_storing(run, before, step, call))
        self._steps[run.seq, call.key] = step
        self._unsaved_steps.setdefault((run.seq, call.key), before is None)
        self._last_positions[run.seq] += before is None

    def save(self) -> None:
        new: list[tuple[int, Step]] = []
        changed: list[tuple[int, Step]] = []
        for key, is_new in self._unsaved_steps.items():
            (new if is_new else changed).append((key[0], self._steps[key]))
        step_sets.insert(self._tx, new)
        step_sets.update(self._tx, changed)
        transitions.save_progress(self._tx, [self._runs[run_id] for run_id in self._unsaved_runs])
        listening.listen(self._tx, self._unsaved_listeners)
        self._unsaved_listeners.clear()
        if self._retimed:
            transitions.retime(self._tx, list(set(self._retimed)))
        self._retimed.clear()
        self._unsaved_steps.clear()
        self._unsaved_runs.clear()
