"""The rules of dependencies, steps and waits, on top of those of `model`.

Nothing here is counted or remembered: after each change, `settle` looks at every run afresh.
"""

from dataclasses import dataclass, field

from tests.runs.model import UNFINISHED, Model, Run

ENDED_BADLY = ("FAILED", "CANCELLED")


@dataclass(eq=False)
class Job:
    name: str
    change: str = ""  # Or "deleted", or "rescripted".


@dataclass(eq=False)
class Step:
    kind: str
    name: str
    state: str = "WAITING"
    value: str = "null"
    began: int = 0
    deadline: int | None = None
    children: list = field(default_factory=list)
    # Its failure was forgotten, and its children have yet to be retried.
    to_retry: list = field(default_factory=list)


@dataclass(eq=False)
class Flow(Run):
    after: list = field(default_factory=list)
    runs_anyway: bool = False
    job: Job | None = None
    is_orphan: bool = False
    keeps_slot: bool = False
    cause: str = ""
    # The runs in its `after` that succeeded in spite of a cancel, and so do not release it.
    overtaken: set = field(default_factory=set)
    # It waits for other runs: those in `after`, or the children of `waits_in`.
    is_held: bool = False
    waits_in: Step | None = None
    steps: list = field(default_factory=list)
    last_stored: Step | None = None
    # (name, data, when it was sent), for those not consumed.
    signals: list = field(default_factory=list)
    signal_ids: set = field(default_factory=set)

    @property
    def job_slot(self):
        return self.job and (self.job, self.is_orphan)

    @property
    def slot(self):
        return None if self.keeps_slot else self.job_slot or super().slot

    @property
    def start_deadline(self):
        return 0 if self.is_held else super().start_deadline

    @property
    def has_failed_dependency(self):
        return bool(self.overtaken) or any_in(self.after, ENDED_BADLY)

    @property
    def awaited(self):
        return self.waits_in.children if self.waits_in else self.after


def any_in(runs, states):
    return any(run.state in states for run in runs)


class WorkflowModel(Model):
    def due(self):
        return [run for run in super().due() if not run.is_held]

    def enqueue(self, run):
        if (stored := self.runs.get(run.id)) and run.parent and stored.parent is run.parent:
            self.revive_with_parent(stored)
        run.is_held = bool(run.after)
        return super().enqueue(run)

    def grant_slots(self):
        self.settle()
        unfinished = self.in_state(*UNFINISHED)
        for slot in {run.job_slot for run in unfinished if run.job}:
            keepers = sum(run.keeps_slot and run.job_slot == slot for run in unfinished)
            self.slot_limits[slot] = 1 - keepers
        super().grant_slots()

    def settle(self, first=None):
        """In rounds, each of which decides for all runs at once. `first` limits the first."""
        while True:
            moves = [(move, run) for run in first or self.runs.values() if (move := self.move(run))]
            for move, run in moves:
                move(run)
            if not (moves or first):
                return
            first = None

    def move(self, run):
        if run.state == "CANCELLED" and run.cause == "DEPENDENCY":
            return None if run.has_failed_dependency else self.revive
        if run.state != "PENDING" or not run.is_held:
            return None
        if not (run.waits_in or run.runs_anyway) and run.has_failed_dependency:
            return lambda run: self.stop(run, "DEPENDENCY")
        return None if any_in(run.awaited, UNFINISHED) else self.release

    def release(self, run):
        run.is_held, run.waits_in, run.run_at = False, None, max(run.run_at, self.now)

    def stop(self, run, cause):
        if run.state == "PENDING":
            run.state, run.cause, run.has_slot = "CANCELLED", cause, False
        elif run.state == "RUNNING":
            run.cancel_requested = True
            run.cause = cause if cause == "REQUESTED" else run.cause or cause
        elif run.state == "FAILED":
            run.is_given_up |= cause == "REQUESTED"
        elif run.cause in ("DEPENDENCY", "PARENT"):
            run.cause = cause

    def cancel(self, run, cause="REQUESTED"):
        self.cancel_all([run], cause)

    def cancel_all(self, runs, cause="REQUESTED"):
        for run in runs:
            self.stop(run, cause)
        if children := [
            child for child in self.runs.values() if child.parent in runs and not child.debounce
        ]:
            self.cancel_all(children, "PARENT")

    def change_job(self, job, change):
        job.change = change
        pending = [run for run in self.in_state("PENDING") if run.job is job]
        self.cancel_all([run for run in pending if not run.steps])
        for run in pending:
            run.is_orphan = change == "deleted"

    def revive(self, run, *, by_name=False):
        """Returns the status code of the refusal, if there is one."""
        if run.job and run.job.change == "rescripted":
            return "FAILED_PRECONDITION"
        start_within = run.start_within * (run.cause == "DEPENDENCY")
        if code := super().retry(run):
            return code
        if by_name or run.cause != "DEPENDENCY":
            run.overtaken = set()
        run.is_orphan = bool(run.job and run.job.change)
        run.cause, run.waits_in, run.is_held = "", None, bool(run.after)
        run.keeps_slot, run.start_within = False, start_within
        return None

    def revive_with_parent(self, child):
        if child.cause == "PARENT" and child.state == "RUNNING":
            child.cause = ""
        elif child.cause == "PARENT":
            self.revive(child)

    def retry(self, run, *, by_name=True):
        if code := self.revive(run, by_name=by_name):
            return code
        step, run.last_stored = run.last_stored, None
        if step and step.state == "FAILED" and step.kind == "CHILDREN":
            step.state = "WAITING"
        elif step and step.state == "FAILED":
            run.steps.remove(step)
        return None

    def resume_children(self, step):
        for child in step.to_retry:
            if not child.is_given_up and child.cause not in ("REQUESTED", "EXPIRED"):
                self.retry(child, by_name=False)
        step.to_retry = []
        for child in step.children:
            self.revive_with_parent(child)

    def end_try(self, run, outcome, delay=None):
        is_withdrawn = run.cancel_requested and not run.cause
        is_costless = outcome == "SUSPENDED" or (outcome == "CANCELLED" and is_withdrawn)
        run.cancel_requested = bool(run.cause)
        super().end_try(run, *(("RELEASED", None) if is_costless else (outcome, delay)))
        run.outcomes[-1] = outcome
        if run.state == "SUCCEEDED" and run.cause:
            for other in self.runs.values():
                other.overtaken |= {run}.intersection(other.after)
        if run.state == "PENDING" and run.job and run.job.change == "rescripted" and not run.steps:
            run.state = "CANCELLED"
        run.cause = (run.cause or "REQUESTED") if run.state == "CANCELLED" else ""
        run.is_orphan = bool(run.job and run.job.change == "deleted")
        run.waits_in = run.waits_in if outcome == "SUSPENDED" else None
        run.keeps_slot |= bool(run.job) and outcome == "SUSPENDED"
        if run.waits_in and run.waits_in.kind == "CHILDREN":
            run.is_held = True
        elif run.waits_in:
            run.run_at = run.waits_in.deadline
            self.wake_if_over(run)

    def wake_if_over(self, run):
        if self.ending(run, run.waits_in) != "WAITING":
            run.run_at, run.waits_in = self.now, None

    def is_asleep(self, run):
        return run.state == "PENDING" and run.waits_in and not run.is_held and run.run_at > self.now

    def expire(self):
        super().expire()
        for run in self.in_state("CANCELLED"):
            run.cause = "EXPIRED" if run.has_expired else run.cause

    def move_to(self, run, run_at):
        """Follows an update of its `run_at`."""
        if run.waits_in and not run.is_held:
            run.waits_in.deadline = run_at
            if self.is_asleep(run):
                self.wake_if_over(run)

    def signal(self, run, name, data, signal_id):
        """Returns whether it is a duplicate, or else the status code of the refusal."""
        if signal_id in run.signal_ids:
            return True
        if run.state not in UNFINISHED:
            return "FAILED_PRECONDITION"
        run.signal_ids.add(signal_id)
        run.signals.append((name, data, self.now))
        if self.is_asleep(run):
            self.wake_if_over(run)
        return False

    def signal_for(self, run, step):
        oldest = next((signal for signal in run.signals if signal[0] == step.name), None)
        is_timely = oldest and (oldest[2] < step.deadline or oldest[2] <= step.began)
        return oldest if step.kind == "SIGNAL" and is_timely else None

    def ending(self, run, step):
        if step.kind == "CHILDREN":
            if any_in(step.children, UNFINISHED):
                return "WAITING"
            return "FAILED" if any_in(step.children, ENDED_BADLY) else "SUCCEEDED"
        if self.signal_for(run, step):
            return "SUCCEEDED"
        if self.now < step.deadline:
            return "WAITING"
        return "SUCCEEDED" if step.kind == "TIMER" else "FAILED"

    def store(self, run, step):
        if step not in run.steps:
            run.steps.append(step)
        run.attempts, run.losses, run.last_stored = 0, 0, step
        run.waits_in = step if step.state == "WAITING" else None

    def start_wait(self, run, step):
        if step.state != "WAITING":
            return
        if run.cancel_requested:
            run.waits_in = None
            return
        if step not in run.steps:
            self.store(run, step)
        run.waits_in = step
        self.resume_children(step)
        step.state = self.ending(run, step)
        if step.state == "WAITING":
            return
        if step.kind == "SIGNAL" and step.state == "SUCCEEDED":
            run.signals.remove(signal := self.signal_for(run, step))
            step.value = signal[1]
        step.to_retry = [child for child in step.children if child.state in ENDED_BADLY]
        self.store(run, step)

    def reason(self, run):
        """What Explain must give, if the run waits."""
        if run.state == "PENDING" and run.is_held:
            return "CHILDREN" if run.waits_in else "DEPENDENCIES"
        return run.waits_in.kind if self.is_asleep(run) else None
