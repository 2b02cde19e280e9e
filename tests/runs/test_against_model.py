"""Random sequences of calls give the same answers from a server as from a small model.

Set DUELINE_TEST_SEEDS to try more seeds than usual.
"""

import os
import random
import uuid
from contextlib import nullcontext
from dataclasses import replace

import pytest

from dueline.v1.status_pb2 import CANCEL_CAUSE_EXPIRED, JobState, Outcome
from tests.runs.model import BASE_DELAY_S, RATE_WINDOW_S, UNFINISHED, Model, Queue, Run
from tests.runs.steps import child_of
from tests.support.calls import refused, result

SEEDS = range(int(os.environ.get("DUELINE_TEST_SEEDS", "2")))
STEPS = 250
QUEUES, JOB_TYPES = ["a", "b", "fair"], ["x", "y"]
ENDINGS = ["SUCCEEDED", "FAILED", "RELEASED"] * 3 + ["FAILED_PERMANENTLY", "CANCELLED"]


class Trial:
    def __init__(self, seed, server):
        self.random, self.server, self.api = random.Random(seed), server, server.api
        self.choose = self.random.choice
        queues = {name: Queue(fair=name == "fair") for name in QUEUES}
        self.model = Model(int(server.clock.now.timestamp()), queues)
        # The payload of each run's last try, and how many tries had ended before it.
        self.tries = {}
        self.debounced_calls = []
        for name, queue in queues.items():
            self.api.UpdateQueue(name=name, fair_tenants=queue.fair)

    def any_run(self, *states):
        runs = self.model.in_state(*states) if states else list(self.model.runs.values())
        return self.choose(runs) if runs else None

    def new_run(self):
        choose, earlier = self.choose, self.any_run()
        parent = self.any_run("RUNNING") if self.random.random() < 0.2 else None
        parent = None if parent and parent.cancel_requested else parent
        queue, key = choose(QUEUES), choose(["", "", "k1", "k2"])
        fresh_id = str(uuid.UUID(int=self.random.getrandbits(128)))
        run = Run(
            id=earlier.id if earlier and self.random.random() < 0.05 else fresh_id,
            queue=queue,
            job_type=choose(JOB_TYPES),
            priority=choose([-1, 0, 0, 1]),
            # Whose turn follows a run that did not fit is not specified, so there all runs fit.
            weight=1 if queue == "fair" else choose([1, 1, 2, 3]),
            max_redeliveries=choose([0, 1] if queue == "fair" else [0, 3, 3]),
            run_at=self.model.now + choose([-5, 0, 0, 0, 3, 20]),
            tenant=parent.tenant if parent else choose([None, 0, 1]),
            unique_key=choose(["", "", "", "u"]),
            concurrency_key=key,
            concurrency_limit=choose([1, 1, 2]) if key else 0,
            max_retries=choose([0, 2]),
            timeout=choose([0, 0, 6]),
            parent=parent,
            data=fresh_id[:8],
            start_within=choose([0, 0, 0, 4, 15]),
        )
        return self.debounced(run) if self.random.random() < 0.3 else run

    def debounced(self, run):
        """There are few keys, so that calls meet; and some calls repeat an earlier one."""
        choose = self.choose
        if self.debounced_calls and self.random.random() < 0.2:
            return replace(choose(self.debounced_calls))
        run.queue, run.job_type, run.weight = choose(["a", "fair"]), "x", 1
        run.tenant = run.tenant if run.parent else None
        run.debounce_key, run.wait, run.max_wait = "d", choose([0, 0, 0, 3]), choose([0, 4])
        run.unique_key, run.start_within, run.priority, run.max_redeliveries = "", 0, 1, 1
        self.debounced_calls += [] if run.parent else [replace(run)]
        return run

    def message(self, run):
        same = "id queue job_type priority weight unique_key concurrency_key concurrency_limit"
        debounce = {"key": "d", "wait_ms": run.wait * 1_000, "max_wait_ms": run.max_wait * 1_000}
        return {name: getattr(run, name) for name in same.split()} | {
            **({"debounce": debounce} if run.debounce else {"run_at": {"seconds": run.run_at}}),
            "data": run.data,
            "start_within_ms": run.start_within * 1_000,
            "tenant_id": run.tenant,
            "timeout_ms": run.timeout * 1_000,
            "parent": run.parent and child_of(self.tries[run.parent][0]),
            "retry_policy": {
                "max_retries": run.max_retries,
                "max_redeliveries": run.max_redeliveries,
                "base_delay_ms": BASE_DELAY_S * 1_000,
                "backoff_randomization": 0,
            },
        }

    def enqueue(self):
        runs = [self.new_run() for _ in range(self.choose([1, 1, 5]))]
        replies = self.api.Enqueue(runs=map(self.message, runs)).runs
        assert [(r.id, r.duplicate) for r in replies] == list(map(self.model.enqueue, runs))

    def reserve(self, queues=None, job_types=None, capacity=None):
        queues = queues or self.random.sample(QUEUES, self.choose([1, 2, 3]))
        job_types = job_types or self.choose([JOB_TYPES, JOB_TYPES, ["x"]])
        capacity, lease = capacity or self.choose([1, 2, 4, 9]), self.choose([2, 5, 30])
        taken = self.api.reserve(
            capacity, queues=queues, job_types=job_types, lease_ms=lease * 1000
        )
        expected = self.model.reserve(queues, job_types, capacity, lease)
        assert [(p.id, p.data) for p in taken] == [(run.id, run.data) for run in expected]
        self.tries |= {r: (p, len(r.outcomes)) for r, p in zip(expected, taken, strict=True)}

    def report(self):
        running = self.model.in_state("RUNNING")
        self.finish(self.random.sample(running, min(len(running), self.choose([1, 3]))), ENDINGS)

    def finish(self, runs, endings):
        results = []
        for run in runs:
            ending, delay = self.choose(endings), self.choose([None, None, 0, 4])
            results.append(result(self.tries[run][0], ending, delay_ms=delay and delay * 1_000))
            self.model.end_try(run, ending, delay)
        acks = self.api.ReportResult(results=results).acks
        assert [(ack.accepted, JobState.Name(ack.state)) for ack in acks] == [
            (True, f"JOB_STATE_{run.state}") for run in runs
        ]

    def report_late(self):
        if ended := [run for run in self.tries if run.state != "RUNNING"]:
            run, ending = self.choose(ended), self.choose(ENDINGS)
            payload, position = self.tries[run]
            assert self.api.report(payload, ending).accepted == (run.outcomes[position] == ending)
            self.model.overruns.pop((run, position), None)
            assert not self.api.heartbeat(payload).held

    def heartbeat(self):
        if run := self.any_run("RUNNING"):
            run.lease_end = self.model.now + run.lease
            lease = self.api.heartbeat(self.tries[run][0])
            assert (lease.held, lease.cancel_requested) == (True, run.cancel_requested)

    def advance(self, seconds=None):
        seconds = seconds or self.choose([1, 2, 5, 12])
        self.server.advance(seconds)
        self.model.advance(seconds)

    def update(self):
        if run := self.any_run("PENDING"):
            run.priority, run.run_at = (
                self.choose([-2, 2]),
                self.model.now + self.choose([-9, 0, 4]),
            )
            run.weight = 1 if run.queue == "fair" else self.choose([1, 2])
            run.has_slot &= run.run_at <= self.model.now
            times = {"run_at": {"seconds": run.run_at}}
            self.api.UpdateRun(run_id=run.id, priority=run.priority, weight=run.weight, **times)
            if 0 < run.start_deadline <= self.model.now:
                self.server.advance()
                self.model.expire()

    def cancel(self):
        if run := self.any_run():
            self.api.CancelRun(run_id=run.id)
            self.model.cancel(run)

    def retry(self):
        if run := self.any_run("FAILED", "CANCELLED", "RUNNING"):
            code = self.model.retry(run)
            with refused(code) if code else nullcontext():
                self.api.RetryRun(run_id=run.id)

    def of_a_retriable_state(self, runs):
        """The runs that a bulk retry takes, and the state that it gives."""
        state = self.choose([None, "FAILED", "CANCELLED"])
        matching = [run for run in runs if run.state == (state or "FAILED") and not run.is_given_up]
        return matching, state and f"JOB_STATE_{state}"

    def in_bulk(self):
        model, queue, job_type = self.model, self.choose(QUEUES), self.choose(JOB_TYPES)
        runs = [r for r in model.runs.values() if (r.queue, r.job_type) == (queue, job_type)]
        if self.choose([True, False]):
            runs, state = self.of_a_retriable_state(runs)
            count = sum(model.retry(run) is None for run in reversed(runs))
            assert self.api.RetryRuns(queue=queue, job_type=job_type, state=state).count == count
        else:
            unfinished = [run for run in runs if run.state in UNFINISHED]
            for run in unfinished:
                model.cancel(run)
            assert self.api.CancelRuns(queue=queue, job_type=job_type).count == len(unfinished)

    def change_queue(self):
        choose = self.choose
        self.set_queue(choose(QUEUES), choose([0, 0, 0, 1]), choose([0, 0, 2]), choose([0, 0, 3]))

    def set_queue(self, name, paused, limit, rate):
        queue = self.model.queues[name]
        queue.paused, queue.limit, queue.rate = bool(paused), limit, rate
        rate_limit = {"runs": rate, "per_ms": RATE_WINDOW_S * 1_000}
        self.api.UpdateQueue(
            name=name, paused=queue.paused, concurrency_limit=limit, rate_limit=rate_limit
        )

    def step(self):
        weights = {self.enqueue: 18, self.reserve: 25, self.report: 16, self.advance: 12}
        weights |= dict.fromkeys([self.heartbeat, self.update, self.cancel, self.retry], 4)
        weights |= {self.change_queue: 5, self.report_late: 3, self.in_bulk: 2}
        self.random.choices(list(weights), list(weights.values()))[0]()
        self.model.grant_slots()

    def drain(self):
        """With the queues' limits lifted, every run must get its turn and finish."""
        for name in QUEUES:
            self.set_queue(name, paused=False, limit=0, rate=0)
        # The first wait ends every try, and the second outlasts the backoff that may follow.
        for _ in range(2):
            self.advance(60)
            self.model.grant_slots()
        for _ in range(len(self.model.runs) + 1):
            self.reserve(QUEUES, JOB_TYPES, capacity=99)
            if not (running := self.model.in_state("RUNNING")):
                break
            self.finish(running, ["SUCCEEDED"])
            self.model.grant_slots()
        assert self.model.in_state(*UNFINISHED) == []

    def compare(self):
        assert list(map(seen, self.api.all_runs())) == list(map(expected, self.model.runs.values()))
        assert {
            queue.name: (queue.ready, queue.blocked, queue.scheduled, queue.running, queue.failed)
            for queue in self.api.ListQueues().queues
        } == {name: self.model.counts(name) for name in QUEUES}


def seen(status):
    outcomes = [Outcome.Name(ended.outcome).removeprefix("OUTCOME_") for ended in status.run_info]
    return (
        *(status.id, JobState.Name(status.state), outcomes, status.cancel_requested),
        *(status.current_try, status.redeliveries),
        *(status.run_at.seconds, status.expires_at.seconds),
        *(status.payload, status.start_deadline_at.seconds),
        status.cancel_cause == CANCEL_CAUSE_EXPIRED,
    )


def expected(run):
    return (
        *(run.id, f"JOB_STATE_{run.state}", run.outcomes, run.cancel_requested),
        *(run.attempts if run.state in UNFINISHED else 0, run.losses),
        run.run_at if run.state == "PENDING" else 0,
        run.expires_at if run.state == "RUNNING" else 0,
        *(run.data, run.start_deadline, run.has_expired),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_server_agrees_with_the_model(server, seed, record_property):
    trial = Trial(seed, server)
    for step in range(STEPS):
        trial.step()
        if step % 10 == 0:
            trial.compare()
    trial.drain()
    trial.compare()

    runs = trial.model.runs.values()
    record_property("runs", len(runs))
    record_property("absorbed", len(trial.model.absorbed))
    record_property("expired", sum(run.has_expired for run in runs))
    record_property("tries", sum(len(run.outcomes) for run in runs))
