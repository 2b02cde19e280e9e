"""Random steps, cancels, failures and lost tries of runs that undo, compared with a model.

The worker here keeps nothing between its tries: it undoes what the server's steps say is owed.
On PostgreSQL each call goes to either of two servers.
"""

import itertools
import random
from contextlib import nullcontext

import pytest

from dueline.v1.status_pb2 import JobState, UndoState
from dueline.v1.workflow_pb2 import STEP_KIND_UNDO
from tests.runs.steps import child_of
from tests.runs.test_against_model import SEEDS
from tests.support.calls import lease, refused
from tests.workflows import moves
from tests.workflows.undo_model import UNFINISHED, Run

LEAST_STEPS = 200
RUNS_AT_ONCE = 3
# A sleep and a lease are both shorter than one advance of the clock.
SLEEP_MS, ADVANCE_S = 50_000, 100
# A trial goes on until it has cancelled a run at each of these.
POINTS = {
    "before any step",
    "in a step",
    "between steps",
    "asleep",
    "between tries",
    "as it succeeds",
    "while its child owes an undo",
    "before its undos",
    "in an undo",
    "between undos",
    "after its last undo",
    "once it has ended",
}


class Trial:
    def __init__(self, seed, servers):
        self.random, self.servers = random.Random(seed), servers
        self.choose = self.random.choice
        self.runs, self.cancelled_at, self.orders = [], set(), itertools.count(1)
        # By run, the payload of its last try, and the undo which that try has begun.
        self.payloads, self.begun_undos = {}, {}

    @property
    def api(self):
        return self.choose(self.servers).api

    def in_state(self, *states):
        return [run for run in self.runs if run.state in states]

    def enqueue(self, **fields):
        policy = {"max_retries": 0, "max_redeliveries": 100}
        self.runs.append(Run(self.api.enqueue(retry_policy=policy, **fields)))
        return self.runs[-1]

    def reserve(self):
        """Exactly the runs that the model has as due must come, each told whether to undo."""
        if len(self.in_state(*UNFINISHED)) < RUNS_AT_ONCE:
            self.enqueue()
        server = self.choose(self.servers)
        server.advance()
        taken = {}
        # A call gets at most one of the runs that have been lost twice.
        while more := server.api.reserve(99, lease_ms=SLEEP_MS):
            taken |= {payload.id: payload for payload in more}
        self.settle()
        due = [run for run in self.runs if run.is_due]
        assert {i: p.undoing for i, p in taken.items()} == {r.id: bool(r.goal) for r in due}
        for run in due:
            run.state, self.payloads[run], self.begun_undos[run] = "RUNNING", taken[run.id], None

    def settle(self):
        for run in self.runs:
            run.settle()

    def advance(self):
        self.servers[0].advance(ADVANCE_S)
        for run in self.runs:
            run.is_asleep = False
            if run.state == "RUNNING":
                run.end_try("LOST")

    def act(self):
        if not (running := self.in_state("RUNNING")):
            return self.reserve()
        run = self.choose(running)
        return self.undo_next(run) if run.goal else self.go_forward(run)

    def go_forward(self, run):
        choices = ["start", "end", "plain", "child", "sleep", "FAILED_PERMANENTLY", "SUCCEEDED"]
        [choice] = self.random.choices(choices, [10, 12, 1, 2, 2, 1, 2])
        if run.is_cancelled:
            choice = self.choose([choice, choice, "SUCCEEDED", "CANCELLED"])
        payload, name = self.payloads[run], f"step {next(self.orders)}"
        if choice == "start" or (choice == "end" and not run.started):
            self.start_step(run)
        elif choice == "end":
            self.end_step(run, self.choose(run.started))
        elif choice == "plain":
            self.store(run, name)
            with refused("FAILED_PRECONDITION", "is not undoing"):
                self.store(run, name, is_undo=True)
        elif choice == "child":
            if not (run.is_cancelled or any(run in other.children for other in self.runs)):
                self.add_child(run)
        elif choice == "sleep":
            moves.wait(self.api, payload, "TIMER", name, delay_ms=SLEEP_MS)
            self.report(run, "SUSPENDED")
        else:
            if choice == "SUCCEEDED" and run.owed and self.choose([True, False]):
                self.cancel(run, "as it succeeds")
            self.report(run, choice)

    def start_step(self, run):
        name = f"step {next(self.orders)}"
        self.api.StoreStep(**lease(self.payloads[run], name=name, is_start=True, has_undo=True))
        run.started.append(name)

    def add_child(self, parent):
        parent.children.append(child := self.enqueue(parent=child_of(self.payloads[parent])))
        if parent.owed and self.choose([True, False]):
            self.reserve()
            self.start_step(child)
            self.cancel(parent, "while its child owes an undo")
            self.report(parent, "CANCELLED")
            self.reserve()

    def store(self, run, name, outcome="SUCCEEDED", **fields):
        fields["finish_order"] = next(self.orders)
        return moves.store(self.api, self.payloads[run], name, outcome=outcome, **fields)

    def end_step(self, run, name):
        outcome = self.choose(["SUCCEEDED"] * 5 + ["FAILED_PERMANENTLY"])
        self.store(run, name, outcome, has_undo=True)
        run.end_step(name, succeeds=outcome == "SUCCEEDED")

    def undo_next(self, run):
        owed, draw = self.stored_steps(run)[0], self.random.random()
        assert owed == run.owed
        if not owed or draw < 0.04:
            self.report(run, "SUSPENDED")
        elif draw < 0.1:
            with refused("FAILED_PRECONDITION", "starts no other"):
                self.store(run, "another")
        elif draw < 0.25 and run.undone:
            # The reply was lost, so the call is made again.
            self.store(run, run.undone[-1], is_undo=True)
        elif owed[-1] in run.started:
            self.end_step(run, owed[-1])
        elif self.begun_undos[run] != owed[-1]:
            self.begun_undos[run] = owed[-1]
            start = lease(self.payloads[run], name=owed[-1], is_start=True, is_undo=True)
            self.api.StoreStep(**start)
        elif draw < 0.32:
            self.store(run, owed[-1], "FAILED_PERMANENTLY", is_undo=True)
            self.report(run, "FAILED_PERMANENTLY")
        else:
            self.store(run, owed[-1], is_undo=True)
            run.undone.append(owed[-1])

    def stored_steps(self, run):
        """The names of the steps that are owed, with the next one last, and of those undone."""
        steps = self.api.ListSteps(run_id=run.id).steps
        undos = [step for step in steps if step.kind == STEP_KIND_UNDO]
        undone = [step.name for step in undos if moves.state_of(step) == "SUCCEEDED"]
        owed = [s for s in steps if s.has_undo and moves.state_of(s) != "FAILED"]
        owed.sort(key=lambda step: step.finish_order or float("inf"))
        return [step.name for step in owed if step.name not in undone], undone

    def report(self, run, outcome):
        ack = self.api.report(self.payloads[run], outcome)
        run.end_try(outcome)
        assert (ack.accepted, JobState.Name(ack.state)) == (True, f"JOB_STATE_{run.state}")

    def point_of(self, run):
        if run.state not in UNFINISHED:
            return "once it has ended"
        if not run.owed:
            return "after its last undo" if run.goal else "before any step"
        if run.goal and run.state == "RUNNING" and self.begun_undos[run] == run.owed[-1]:
            return "in an undo"
        if run.goal:
            return "between undos" if run.undone else "before its undos"
        if run.state == "RUNNING":
            return "in a step" if run.started else "between steps"
        return "asleep" if run.is_asleep else "between tries"

    def cancel(self, run=None, point=None):
        force = not run and self.random.random() < 0.2
        run = run or self.choose(self.in_state(*UNFINISHED) or self.runs)
        self.cancelled_at |= set() if force else {point or self.point_of(run)}
        self.api.CancelRun(run_id=run.id, force=force)
        run.cancel(force=force)
        self.compare([run, *run.children])

    def retry(self):
        if ended := self.in_state("FAILED", "CANCELLED"):
            self.settle()
            run = self.choose(ended[-RUNS_AT_ONCE:])
            with nullcontext() if run.retry() else refused("FAILED_PRECONDITION", "been undone"):
                self.api.RetryRun(run_id=run.id)

    def step(self):
        weights = {self.act: 70, self.reserve: 10, self.cancel: 4, self.retry: 4, self.advance: 3}
        self.random.choices(list(weights), list(weights.values()))[0]()
        unmet = [run for run in self.runs if self.point_of(run) not in self.cancelled_at]
        if unmet and self.random.random() < 0.3:
            self.cancel(self.choose(unmet))

    def drain(self):
        """With a cancel of each run and enough retries, none may be left owing."""
        while owing := [run for run in self.runs if run.owed and run.state != "SUCCEEDED"]:
            self.settle()
            for run in owing:
                if run.state not in UNFINISHED:
                    assert run.retry()
                    self.api.RetryRun(run_id=run.id)
                elif not run.goal:
                    self.cancel(run)
            self.advance()
            self.reserve()
            for run in self.in_state("RUNNING"):
                while run.state == "RUNNING":
                    self.undo_next(run) if run.goal else self.report(run, "FAILED_PERMANENTLY")

    def compare(self, runs):
        for run in runs:
            status = self.api.status(run.id)
            seen = JobState.Name(status.state), UndoState.Name(status.undo_state)
            assert seen == (f"JOB_STATE_{run.state}", f"UNDO_STATE_{run.undo_state}")


@pytest.mark.parametrize("seed", SEEDS)
def test_undoing_agrees_with_the_model(server, start_server, seed):
    db = server.settings.db
    others = [start_server(db, clock=server.clock)] if db.startswith("postgres") else []
    trial = Trial(seed, [server, *others])
    trial.enqueue()
    for step in itertools.count():
        trial.step()
        if step >= LEAST_STEPS and trial.cancelled_at == POINTS:
            break
    trial.compare(trial.runs)
    trial.drain()
    trial.compare(trial.runs)

    for run in trial.runs:
        last_first = run.completed[::-1] if run.goal else []
        assert trial.stored_steps(run)[1] == last_first
