"""The rules of runs, as plainly as they can be put. Time is in whole seconds."""

from dataclasses import dataclass, field

UNFINISHED = ("PENDING", "RUNNING")
BASE_DELAY_S = 2
RATE_WINDOW_S = 10


@dataclass(eq=False)
class Run:
    id: str
    queue: str
    job_type: str
    priority: int
    weight: int
    run_at: int
    tenant: int | None
    unique_key: str
    concurrency_key: str
    concurrency_limit: int
    max_retries: int
    max_redeliveries: int
    timeout: int
    parent: "Run | None"
    data: str = ""
    debounce_key: str = ""
    wait: int = 0
    max_wait: int = 0
    start_within: int = 0
    added_at: int = 0
    has_started: bool = False
    has_expired: bool = False
    # It was cancelled by name after it had failed.
    is_given_up: bool = False
    arrival: int = 0
    state: str = "PENDING"
    attempts: int = 0
    losses: int = 0
    has_slot: bool = False
    cancel_requested: bool = False
    started_at: int = 0
    lease: int = 0
    lease_end: int = 0
    outcomes: list[str] = field(default_factory=list)

    @property
    def rank(self):
        return -self.priority, self.run_at, self.arrival

    @property
    def slot(self):
        return (self.tenant, self.concurrency_key) if self.concurrency_key else None

    @property
    def debounce(self):
        return self.debounce_key and (self.tenant, self.queue, self.job_type, self.debounce_key)

    @property
    def start_deadline(self):
        applies = self.start_within and self.state == "PENDING" and not self.has_started
        return max(self.run_at, self.added_at) + self.start_within if applies else 0

    @property
    def deadline(self):
        return self.started_at + self.timeout if self.timeout else float("inf")

    @property
    def expires_at(self):
        return min(self.lease_end, self.deadline)


@dataclass
class Queue:
    fair: bool = False
    paused: bool = False
    limit: int = 0
    rate: int = 0
    starts: list[int] = field(default_factory=list)
    # By the job types that a worker asks for.
    last_turn: dict = field(default_factory=dict)


def turn_of(run):
    """Turns go by tenant id, with system scope first."""
    return -1 if run.tenant is None else run.tenant


class Model:
    def __init__(self, now, queues):
        self.now, self.queues = now, queues
        self.runs, self.slot_limits = {}, {}
        # By the id of an enqueue, the run that absorbed it.
        self.absorbed = {}
        # By run and the position of its try, a timed-out handler's slot and when it lets go.
        self.overruns = {}

    def in_state(self, *states):
        return [run for run in self.runs.values() if run.state in states]

    def due(self):
        pending = self.in_state("PENDING")
        return [run for run in pending if run.run_at <= self.now and not self.has_to_wait(run)]

    def of_same_debounce(self, run):
        """Oldest first."""
        if not run.debounce:
            return []
        return [other for other in self.runs.values() if other.debounce == run.debounce]

    def has_to_wait(self, run):
        earlier = [other for other in self.of_same_debounce(run) if other.arrival < run.arrival]
        return any(other.state in UNFINISHED for other in earlier)

    def key_holder(self, run):
        for other in self.in_state(*UNFINISHED) if run.unique_key else ():
            same_scope = (other.tenant, other.job_type) == (run.tenant, run.job_type)
            if same_scope and other.unique_key == run.unique_key:
                return other
        return None

    def enqueue(self, run):
        """Returns the id that the caller is given, and whether it is a duplicate."""
        if existing := self.runs.get(run.id) or self.key_holder(run):
            return existing.id, True
        if run.debounce and run.id in self.absorbed:
            return self.absorbed[run.id].id, True
        for latest in self.of_same_debounce(run)[-1:]:
            if latest.state == "PENDING" and not latest.has_started:
                self.absorbed[run.id], latest.data = latest, run.data
                self.put_off(latest, run)
                return latest.id, True
        run.arrival, self.runs[run.id] = len(self.runs), run
        run.added_at = self.now
        if run.debounce:
            self.put_off(run, run)
        if run.slot:
            self.slot_limits[run.slot] = run.concurrency_limit
        return run.id, False

    def put_off(self, run, call):
        run.run_at = min(self.now + call.wait, run.added_at + (call.max_wait or float("inf")))
        run.has_slot &= run.run_at <= self.now

    def grant_slots(self):
        """Follows every change. A due run keeps its slot unless the limit is lowered."""
        due, running = self.due(), self.in_state("RUNNING")
        for slot, limit in self.slot_limits.items():
            room = limit - sum(run.slot == slot for run in running)
            room -= sum(held == slot and end > self.now for held, end in self.overruns.values())
            waiting = [run for run in due if run.slot == slot]
            waiting.sort(key=lambda run: (not run.has_slot, run.rank))
            for place, run in enumerate(waiting):
                run.has_slot = place < room

    def reserve(self, queue_names, job_types, room, lease):
        taken = []
        for name in queue_names:
            queue = self.queues[name]
            while self._may_start(name):
                holds_suspect = any(run.losses >= 2 for run in taken)
                able = [
                    run
                    for run in self.due()
                    if run.queue == name
                    and run.job_type in job_types
                    and run.weight <= room
                    and (run.has_slot or not run.slot)
                    and not (holds_suspect and run.losses >= 2)
                ]
                if not able:
                    break
                run = self._next(queue, able, frozenset(job_types))
                run.state, run.started_at, run.has_slot = "RUNNING", self.now, False
                run.lease, run.lease_end, run.has_started = lease, self.now + lease, True
                queue.starts += [self.now] if queue.rate else []
                room -= run.weight
                taken.append(run)
        return taken

    def _may_start(self, name):
        queue = self.queues[name]
        running = sum(run.queue == name for run in self.in_state("RUNNING"))
        recent = sum(start > self.now - RATE_WINDOW_S for start in queue.starts)
        return not (queue.paused or 0 < queue.limit <= running or 0 < queue.rate <= recent)

    def _next(self, queue, able, kind):
        if not queue.fair:
            return min(able, key=lambda run: run.rank)
        last_turn = queue.last_turn.get(kind, -1)
        run = min(able, key=lambda run: (turn_of(run) <= last_turn, turn_of(run), run.rank))
        queue.last_turn[kind] = turn_of(run)
        return run

    def end_try(self, run, outcome, delay=None):
        run.outcomes.append(outcome)
        run.state = "PENDING"
        if outcome == "LOST":
            run.losses += 1
        elif outcome in ("FAILED", "TIMED_OUT"):
            run.run_at = self.now + (BASE_DELAY_S * 2**run.attempts if delay is None else delay)
            run.attempts += 1
        elif outcome == "RELEASED" and delay:
            run.run_at = self.now + delay

        exhausted = run.attempts > run.max_retries or run.losses > run.max_redeliveries
        if outcome == "SUCCEEDED":
            run.state = "SUCCEEDED"
        elif outcome == "CANCELLED" or run.cancel_requested:
            run.state = "CANCELLED"
        elif outcome == "FAILED_PERMANENTLY" or exhausted:
            run.state = "FAILED"
        run.cancel_requested = False

    def advance(self, seconds):
        self.now += seconds
        for run in self.in_state("RUNNING"):
            if run.expires_at <= self.now:
                if timed_out := run.deadline <= run.lease_end:
                    self.overruns[run, len(run.outcomes)] = run.slot, self.now + run.lease
                self.end_try(run, "TIMED_OUT" if timed_out else "LOST")
        self.expire()

    def expire(self):
        for run in self.in_state("PENDING"):
            if 0 < run.start_deadline <= self.now:
                run.state, run.has_slot, run.has_expired = "CANCELLED", False, True

    def cancel(self, run, *, by_name=True):
        run.is_given_up |= by_name and run.state == "FAILED"
        if run.state == "PENDING":
            run.state, run.has_slot = "CANCELLED", False
        run.cancel_requested = run.state == "RUNNING"
        for child in self.runs.values():
            if child.parent is run and not child.debounce:
                self.cancel(child, by_name=False)

    def retry(self, run):
        """Returns the status code of the refusal, if there is one."""
        if run.state not in ("FAILED", "CANCELLED"):
            return "FAILED_PRECONDITION"
        if run in self.of_same_debounce(run)[:-1]:
            return "FAILED_PRECONDITION"
        if self.key_holder(run):
            return "ALREADY_EXISTS"
        run.state, run.run_at, run.attempts, run.losses = "PENDING", self.now, 0, 0
        run.start_within, run.has_expired, run.is_given_up = 0, False, False
        return None

    def counts(self, name):
        """Ready, blocked, scheduled, running and failed."""
        pending, running, failed = (
            [run for run in self.in_state(state) if run.queue == name]
            for state in ("PENDING", "RUNNING", "FAILED")
        )
        due = [run for run in self.due() if run.queue == name]
        blocked = sum(bool(run.slot) and not run.has_slot for run in due)
        return len(due) - blocked, blocked, len(pending) - len(due), len(running), len(failed)
