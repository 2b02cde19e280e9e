"""The model test, with dependencies, steps, waits and signals, and every way for a run to end.

As every dispatch and every due time must be the model's, nothing starts early or is released twice.
"""

import dataclasses
from contextlib import nullcontext

import pytest

from dueline.v1.status_pb2 import CancelCause, ReasonCode
from tests.runs.model import UNFINISHED
from tests.runs.test_against_model import ENDINGS, JOB_TYPES, QUEUES, SEEDS, Trial
from tests.runs.workflow_model import Flow, Job, Step, WorkflowModel
from tests.support.calls import refused
from tests.workflows import moves

STEPS = 300
WAIT_REASONS = {"DEPENDENCIES", "CHILDREN", "SIGNAL", "TIMER"}


class WorkflowTrial(Trial):
    def __init__(self, seed, server):
        super().__init__(seed, server)
        self.model = WorkflowModel(self.model.now, self.model.queues)
        self.jobs = []
        # The runs that a caller has cancelled and has not retried since. The model is not asked.
        self.cancelled = set()

    def recent_run(self, *states):
        """Recent runs are mostly unfinished, and so make for longer stories."""
        runs = self.model.in_state(*states) if states else list(self.model.runs.values())
        return self.choose(runs[-12:]) if runs else None

    def new_run(self):
        plain = super().new_run()
        run = Flow(
            **{field.name: getattr(plain, field.name) for field in dataclasses.fields(plain)}
        )
        if run.debounce:
            return run
        others = [self.recent_run() for _ in range(self.choose([0, 1, 2, 4]))]
        run.after = [other for other in others if other and other.tenant == run.tenant]
        if run.after:
            # Which of two revived runs gets a key is not specified.
            run.unique_key, run.runs_anyway = "", self.random.random() < 0.3
        return run

    def message(self, run):
        return super().message(run) | {
            "after": [other.id for other in run.after],
            "on_dependency_failure": f"DEPENDENCY_FAILURE_{'RUN' if run.runs_anyway else 'CANCEL'}",
        }

    def enqueue(self):
        run = self.new_run()
        [reply] = self.api.Enqueue(runs=[self.message(run)]).runs
        assert (reply.id, reply.duplicate) == self.model.enqueue(run)

    def independent_run(self, **changes):
        plain = {
            "after": [],
            "unique_key": "",
            "parent": None,
            "runs_anyway": False,
            "debounce_key": "",
        }
        return dataclasses.replace(self.new_run(), outcomes=[], **plain | changes)

    def tick(self):
        """A job fires, and replaces its oldest run."""
        if not (jobs := [job for job in self.jobs if not job.change]):
            self.jobs.append(job := Job(f"job {len(self.jobs)}"))
            jobs = [job]
        self.advance()
        self.model.grant_slots()
        job, at = self.choose(jobs), self.model.now
        run = self.independent_run(job=job, run_at=at, start_within=0, tenant=None)
        run.concurrency_key, run.queue, run.job_type, run.weight = "", "a", "x", 1
        run.data = "{}"
        settings = self.message(run)
        self.api.upsert(
            job.name,
            run.job_type,
            pool=run.queue,
            params_json=run.data,
            run_once_at={"seconds": at},
            overlap_policy="OVERLAP_POLICY_REPLACE",
            **{name: settings[name] for name in ("priority", "timeout_ms", "retry_policy")},
        )
        self.server.advance()
        run.id = self.api.ListRuns(job_name=job.name, page_size=1).runs[0].id
        unfinished = [other for other in self.model.in_state(*UNFINISHED) if other.job is job]
        self.model.enqueue(run)
        self.model.cancel_all([other for other in unfinished if not other.cancel_requested][:1])

    def change_job(self):
        if jobs := [job for job in self.jobs if not job.change]:
            job, change = self.choose(jobs), self.choose(["deleted", "rescripted"])
            if change == "deleted":
                self.api.DeleteJob(job_name=job.name)
            else:
                self.api.upsert(job.name, "another", pool="a", schedule_kind="SCHEDULE_KIND_MANUAL")
            self.model.change_job(job, change)

    def stored(self, run, kind, name):
        return next((step for step in run.steps if (step.kind, step.name) == (kind, name)), None)

    def store_step(self):
        if not (run := self.any_run("RUNNING")):
            return
        name, value = self.choose("abc"), str(self.random.randrange(1_000))
        outcome = self.choose(["SUCCEEDED", "FAILED", "FAILED_PERMANENTLY"])
        step = self.stored(run, "FUNCTION", name)
        if not step and (outcome != "FAILED" or run.attempts >= run.max_retries):
            step = Step("FUNCTION", name, outcome.removesuffix("_PERMANENTLY"), value)
            self.model.store(run, step)
        reply = moves.store(self.api, self.tries[run][0], name, value, outcome)
        assert (reply and seen_step(reply)) == (step and expected_step(step))

    def start_wait(self, kinds=("TIMER", "SIGNAL", "CHILDREN")):
        if not (run := self.any_run("RUNNING")):
            return None
        kind, name = self.choose(kinds), self.choose("ab")
        if unended := [step for step in run.steps if step.state == "WAITING"]:
            kind, name = unended[-1].kind, unended[-1].name
        step, fields, children = self.stored(run, kind, name), {}, []
        if not step and kind == "CHILDREN":
            step, children = Step(kind, name), self.new_children(run)
            fields["children"] = [self.child_message(child, children) for child in children]
        elif not step:
            delay = self.choose([0, 3, 10, 30])
            step = Step(kind, name, began=self.model.now, deadline=self.model.now + delay)
            fields["delay_ms"] = delay * 1_000
        reply = moves.wait(self.api, self.tries[run][0], kind, name, **fields)
        if children and not run.cancel_requested:
            added = self.api.ListDependencies(run_id=run.id, step_name=name).dependencies
            for child, stored in zip(children, added, strict=True):
                child.id, step.children = stored.run_id, children
                self.model.enqueue(child)
        self.model.start_wait(run, step)
        assert seen_step(reply) == expected_step(step)
        if self.random.random() < 0.8:
            self.model.grant_slots()
            self.finish([run], ["SUSPENDED"] if step.state == "WAITING" else ENDINGS)
        return run

    def new_children(self, parent):
        children = []
        for _ in range(self.choose([1, 2, 3]) if depth_of(parent) < 5 else 0):
            after = self.random.sample(children, self.choose([0, 1]) if children else 0)
            children.append(self.independent_run(parent=parent, tenant=parent.tenant, after=after))
        return children

    def child_message(self, child, siblings):
        after = [str(siblings.index(other)) for other in child.after]
        return self.message(child) | {"id": "", "parent": None, "after": after}

    def signal(self):
        """Half of them are meant for a run that has just begun to wait."""
        run, name = self.recent_run(), self.choose("ab")
        if self.choose([True, False]) and (waiting := self.start_wait(["SIGNAL"])):
            self.model.grant_slots()
            run, name = waiting, waiting.waits_in.name if waiting.waits_in else name
        if run:
            sent = name, str(self.random.randrange(1_000)), self.choose("12345")
            answer = self.model.signal(run, *sent)
            with refused(answer) if isinstance(answer, str) else nullcontext():
                fields = dict(zip(("name", "data_json", "signal_id"), sent, strict=True))
                assert self.api.SignalRun(run_id=run.id, **fields).duplicate == answer

    def update(self):
        # What an update does to a start deadline has tests of its own.
        if (run := self.recent_run("PENDING")) and not run.start_within:
            run.run_at = self.model.now + self.choose([-9, 0, 4])
            run.has_slot &= run.run_at <= self.model.now
            self.api.UpdateRun(run_id=run.id, run_at={"seconds": run.run_at})
            self.model.move_to(run, run.run_at)

    def reserve(self, *args, **kwargs):
        running = set(self.model.in_state("RUNNING"))
        super().reserve(*args, **kwargs)
        assert not (set(self.model.in_state("RUNNING")) - running) & self.cancelled

    def cancel(self):
        """Half of them are of a run that has ended badly, or of its parent."""
        if run := self.recent_run(*self.choose([(), ("FAILED", "CANCELLED")])):
            self.cancel_by_name(self.choose([run, run, run.parent or run]))

    def cancel_by_name(self, run):
        self.api.CancelRun(run_id=run.id)
        self.model.cancel(run)
        self.cancelled.add(run)

    def retry(self):
        if run := self.recent_run("FAILED", "CANCELLED"):
            self.retry_by_name(self.choose([run, *run.after, run.parent or run]))

    def retry_by_name(self, run):
        step, code = run.last_stored, self.model.retry(run)
        with refused(code) if code else nullcontext():
            self.api.RetryRun(run_id=run.id)
        if not code:
            self.cancelled.discard(run)
        if not code and step and step.to_retry and not run.job:
            self.model.resume_children(step)

    def in_bulk(self):
        model, queue, job_type = self.model, self.choose(QUEUES), self.choose(JOB_TYPES)
        runs = [r for r in model.runs.values() if (r.queue, r.job_type) == (queue, job_type)]
        if self.choose([True, False]):
            runs, state = self.of_a_retriable_state(runs)
            retried = [run for run in reversed(runs) if model.retry(run) is None]
            reply = self.api.RetryRuns(queue=queue, job_type=job_type, state=state)
            model.settle(retried)
            again = sum(run.state == "CANCELLED" for run in retried)
            assert (reply.count, reply.cancelled_again) == (len(retried) - again, again)
            self.cancelled.difference_update(retried)
        else:
            unfinished = [run for run in runs if run.state in UNFINISHED]
            ended = [run for run in runs if run.state == "CANCELLED"]
            # These only stay cancelled. The runs below them were not counted, and are not reached.
            for run in ended:
                model.stop(run, "REQUESTED")
            model.cancel_all(unfinished)
            assert self.api.CancelRuns(queue=queue, job_type=job_type).count == len(unfinished)
            self.cancelled.update(unfinished, ended)

    def weights(self):
        weights = {self.enqueue: 20, self.reserve: 24, self.start_wait: 18, self.report: 8}
        weights |= {self.advance: 6, self.signal: 7, self.retry: 8, self.store_step: 5}
        weights |= {self.update: 3, self.cancel: 3, self.tick: 3, self.change_job: 1}
        return weights | {self.in_bulk: 1, self.report_late: 1}

    def step(self):
        weights = self.weights()
        self.random.choices(list(weights), list(weights.values()))[0]()
        self.model.grant_slots()

    def compare(self):
        super().compare()
        for status, run in zip(self.api.all_runs(), self.model.runs.values(), strict=True):
            cause = CancelCause.Name(status.cancel_cause).removeprefix("CANCEL_CAUSE_")
            assert (cause, status.step_count) == (run.cause or "UNSPECIFIED", len(run.steps))

    def compare_reasons(self):
        for run in self.model.in_state("PENDING"):
            codes = (ReasonCode.Name(r.code) for r in self.api.Explain(run_id=run.id).reasons)
            given = WAIT_REASONS.intersection(code.removeprefix("REASON_CODE_") for code in codes)
            assert given == {self.model.reason(run)} - {None}


class CancellingTrial(WorkflowTrial):
    """Builds families, and then mostly fails, cancels and retries their runs."""

    def weights(self):
        weights = {self.enqueue: 8, self.reserve: 24, self.wait_for_children: 16, self.report: 8}
        weights |= {self.fail: 8, self.cancel: 12, self.retry: 20, self.in_bulk: 2}
        return weights | {self.advance: 3, self.fail_and_retry_a_parent: 6}

    def wait_for_children(self):
        self.start_wait(["CHILDREN"])

    def fail_and_retry_a_parent(self):
        """Its children fail or are cancelled. Chance alone seldom takes a parent this far."""
        parents = [run for run in self.model.in_state("PENDING") if run.is_held and run.waits_in]
        if not parents:
            return
        parent = self.choose(parents)
        step = parent.waits_in
        for child in step.children:
            if child.state == "PENDING" or self.choose([True, False]):
                self.cancel_by_name(child)
                self.model.grant_slots()
            if child.state == "RUNNING":
                self.finish([child], ["FAILED_PERMANENTLY"])
                self.model.grant_slots()
        self.reserve([parent.queue], [parent.job_type], capacity=99)
        if parent.state == "RUNNING":
            moves.wait(self.api, self.tries[parent][0], step.kind, step.name)
            self.model.start_wait(parent, step)
            self.finish([parent], ["FAILED_PERMANENTLY"])
            self.model.grant_slots()
            self.retry_by_name(parent)

    def fail(self):
        if run := self.any_run("RUNNING"):
            self.finish([run], ["FAILED_PERMANENTLY"])


def depth_of(run):
    return 1 + depth_of(run.parent) if run.parent else 0


def seen_step(step):
    return step.name, moves.state_of(step), step.value_json, step.deadline_at.seconds


def expected_step(step):
    return step.name, step.state, step.value, step.deadline or 0


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [WorkflowTrial, CancellingTrial])
def test_workflows_agree_with_the_model(server, kind, seed, record_property):
    trial = kind(seed, server)
    for step in range(STEPS):
        trial.step()
        if step % 10 == 0:
            trial.compare()
        if step % 50 == 49:
            trial.compare_reasons()
    trial.drain()
    trial.compare()

    runs = trial.model.runs.values()
    for run in filter(lambda run: run.steps, runs):
        stored = trial.api.ListSteps(run_id=run.id).steps
        assert list(map(seen_step, stored)) == list(map(expected_step, run.steps))
    record_property("runs", len(runs))
    record_property("steps", sum(len(run.steps) for run in runs))
