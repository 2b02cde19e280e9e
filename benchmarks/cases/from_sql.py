"""Enqueuing by `dueline.enqueue`: how fast, and how soon a handler starts."""

import random
import time
from functools import partial

from benchmarks.cases.drain import RATE
from benchmarks.cases.footprint import IDLE, idle_percent
from benchmarks.cases.pickup import P50, pickup_waits_ms
from benchmarks.contenders import PGQUEUER, POSTGRES
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, percentile
from benchmarks.processes import Client
from benchmarks.trial import Trial, new_trial

_LONGEST = "ms longest after a quiet minute"
# Enough for every connection to have prepared its statement, and for the server to poll often.
_WARM_UP_CALLS_PER_CONNECTION = 10
_QUIET_SAMPLES = 8
_IDLE_S = 10


def _producer(trial: Trial) -> Client:
    return trial.clients(1, system="sql")[0]


def enqueue(lab: Lab, contender: str, system: str, runs: int, connections: int) -> Figures:
    """One process makes one call after another on each connection, each its own transaction.

    A server admits the runs meanwhile, and no worker runs. The clock stops once all the runs are
    seen on their queue, so Dueline's time includes the last admission.
    """
    runs, warm_up = lab.scaled(runs), _WARM_UP_CALLS_PER_CONNECTION * connections
    with new_trial(lab, contender) as trial:
        [producer] = trial.clients(1, system=system, connections=connections)
        stored = partial(trial.database.number, trial.ledger.count_waiting)
        producer.ask("enqueue", runs=warm_up, tasks=connections)
        wait_until(lambda: stored() >= warm_up, "the first runs", 0.01)
        trial.settle()
        meter, began = trial.cpu_meter([producer]), time.perf_counter()
        producer.ask("enqueue", runs=runs, tasks=connections)
        wait_until(lambda: stored() >= warm_up + runs, "the last runs", 0.01)
        figures = {RATE: runs / (time.perf_counter() - began), **meter.per_run(runs)}
        expect("stored runs", stored(), warm_up + runs)
        return figures


def pickup(lab: Lab, contender: str) -> Figures:
    """As the `pickup` case, with the producer calling the function, once the inbox is in use."""
    with new_trial(lab, contender) as trial:
        producer, [worker] = _producer(trial), trial.clients(1)
        worker.ask("work", capacity=10)
        for done in (1, 2):
            producer.ask("enqueue", runs=1)
            wait_until(partial(_have_succeeded, trial, done), "the first runs", 0.01)
        worker.ask("forget_starts")
        trial.settle()
        waits_ms = pickup_waits_ms(trial, producer, worker)
        return {P50: percentile(waits_ms, 50), "ms p95": percentile(waits_ms, 95)}


def _have_succeeded(trial: Trial, runs: int) -> bool:
    return trial.database.number(trial.ledger.count_succeeded) >= runs


def quiet_pickup(lab: Lab, contender: str) -> Figures:
    """One run at a random moment, for each of several servers that have seen none in the inbox."""
    waits_ms = []
    with new_trial(lab, contender) as trial:
        for _ in range(lab.scaled(_QUIET_SAMPLES)):
            producer, [worker] = _producer(trial), trial.clients(1)
            worker.ask("work", capacity=10)
            time.sleep(random.uniform(0.5, 1.5))
            called_at = time.time()
            producer.ask("enqueue", runs=1)
            started_at, _ = worker.ask("first_and_last_start", runs=1)
            waits_ms.append((started_at - called_at) * 1_000)
            trial.end_processes()
    return {_LONGEST: max(waits_ms)}


def idle_after_use(lab: Lab, contender: str) -> Figures:
    """As the `idle` case, in the minute after one run from SQL."""
    with new_trial(lab, contender) as trial:
        _producer(trial).ask("enqueue", runs=1)
        wait_until(lambda: trial.database.number(trial.ledger.count_waiting) > 0, "the run", 0.01)
        return idle_percent(trial, _IDLE_S)


def _enqueue_case(name: str, title: str, runs: int, connections: int, ratio: float) -> Case:
    measure = partial(enqueue, runs=runs, connections=connections)
    ours = [
        Entry(POSTGRES, partial(measure, system="sql")),
        Entry(POSTGRES, partial(measure, system="sql_helper"), "Python helper"),
    ]
    peer = Entry(PGQUEUER, partial(measure, system="pgqueuer_unpooled"))
    targets = [Target(entry.label, RATE, [PGQUEUER], at_least=ratio) for entry in ours]
    return Case(name, title, [*ours, peer], targets)


CASES = [
    _enqueue_case("sql-single", "Enqueue from SQL, one at a time", 10_000, 1, 1.25),
    _enqueue_case("sql-concurrent", "Enqueue from SQL, on 16 connections", 10_000, 16, 2),
    Case(
        "sql-pickup",
        "Enqueue from SQL to handler start",
        [Entry(POSTGRES, pickup), Entry(POSTGRES, quiet_pickup, once=True)],
        [Target(POSTGRES, P50, at_most=25), Target(POSTGRES, _LONGEST, at_most=1_100)],
    ),
    Case(
        "sql-idle",
        "CPU when idle, just after an enqueue from SQL",
        [Entry(POSTGRES, idle_after_use, once=True)],
        [Target(POSTGRES, IDLE, at_most=1)],
    ),
]
