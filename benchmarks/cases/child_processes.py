"""Python handlers in child processes, beside the same handlers on threads."""

import sys
import time
from contextlib import ExitStack
from functools import partial

import dueline
from benchmarks.cases.drain import RATE
from benchmarks.contenders import SQLITE
from benchmarks.lab import PATIENCE_S, Lab, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label
from benchmarks.processes import Process
from benchmarks.trial import new_trial

_PLACES = ("threads", "processes")
_COUNT_EVERY_S = 0.02


def work(lab: Lab, contender: str, place: str, job_type: str, runs: int, capacity: int) -> Figures:
    """From resuming a paused queue until its last result is committed.

    The worker has done a run before, so its start is off the clock. Its CPU includes its
    children's, and "cores" is that CPU over the time on the clock.
    """
    runs = lab.scaled(runs, least=capacity)
    with new_trial(lab, contender) as trial, ExitStack() as stack:
        address = trial.start_server().address
        client = stack.enter_context(dueline.Client(address))
        program = [sys.executable, "-m", "benchmarks.clients.task_worker"]
        worker = Process("the worker", [*program, address, str(capacity), place])
        stack.callback(worker.kill)
        client.enqueue(job_type).result(PATIENCE_S)
        client.update_queue("default", paused=True)
        client.enqueue_many([dueline.NewRun(job_type)] * runs)
        count_succeeded = partial(trial.database.number, trial.ledger.count_succeeded)
        meter, began = trial.cpu_meter([worker]), time.time()
        client.update_queue("default", paused=False)
        seconds = wait_until(lambda: count_succeeded() > runs, "results", _COUNT_EVERY_S) - began
        return {
            RATE: runs / seconds,
            "ms/run": seconds * 1_000 / runs,
            "cores": meter.seconds()["client"] / seconds,
            **meter.per_run(runs),
        }


def _case(name: str, title: str, job_type: str, runs: int, capacity: int) -> Case:
    measure = partial(work, job_type=job_type, runs=runs, capacity=capacity)
    return Case(
        name,
        title,
        [Entry(SQLITE, partial(measure, place=place), place) for place in _PLACES],
        [Target(label(SQLITE, "processes"), RATE, [label(SQLITE, "threads")])],
    )


CASES = [
    _case("processes-cpu", "CPU-bound handlers, two at once", "compute", runs=60, capacity=2),
    _case("processes-noop", "No-op handlers, one at a time", "noop", runs=1_000, capacity=1),
]
