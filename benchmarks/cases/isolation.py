"""Whether more servers do more, and whether one queue's large work delays another."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import dueline
from benchmarks import fixtures
from benchmarks.cases.drain import RATE, fill, set_to_work, timed_drain
from benchmarks.cases.pickup import P50, pickup_waits_ms
from benchmarks.contenders import DUELINES, POSTGRES
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label, percentile
from benchmarks.trial import Trial, new_trial
from dueline.v1.payload_pb2 import JobPayload, Parent
from dueline.v1.status_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, Outcome
from dueline.v1.worker_pb2 import RunResult, Worker

_ROUND_TRIP_MS = 5
_RUNS_PER_SERVER = 800
_KEYS_PER_SERVER = 100
_CAPACITY = 8

LONGEST = "ms longest pickup"
_LANES = 60_000
_CHILDREN, _LEAVES_PER_CHILD = 100, 1_000
_DUE_RUNS = 1_000_000
_CROWD = "crowd"
# Asking the database whether the large work is done takes CPU from what is measured.
_LOOK_EVERY_S = 0.25

# Sets a trial up, and yields what to do while runs are being picked up.
Disturbance = Callable[[Trial], Iterator[Callable[[], object]]]


def distant_servers(lab: Lab, contender: str, servers: int) -> Figures:
    """Each server has a queue of its own, with 800 runs over 100 keys, and a worker of capacity 8.

    The servers reach PostgreSQL through a relay in the harness, which adds 5 ms to a round trip.
    The rate is that of all servers together; see `timed_drain`.
    """
    runs = lab.scaled(_RUNS_PER_SERVER)
    with new_trial(lab, contender) as trial, lab.link(trial.database, _ROUND_TRIP_MS) as url:
        workers = []
        for number in range(servers):
            (worker,) = trial.clients(1, server=trial.start_server(url))
            worker.ask("configure", queues=[f"queue-{number}"], keys=_KEYS_PER_SERVER)
            fill(trial, worker, runs)
            workers.append(worker)
        begin = partial(set_to_work, workers, _CAPACITY)
        figures = timed_drain(trial, workers, servers * runs, begin)
        trial.end_processes()
        return figures


def _nothing(trial: Trial) -> Iterator[Callable[[], object]]:
    trial.start_server()
    yield lambda: None


def _unserved_lanes(trial: Trial) -> Iterator[Callable[[], object]]:
    """Each ready run has a type of its own, and no worker serves their queue."""
    with dueline.Client(trial.start_server().address) as client:
        types = range(trial.lab.scaled(_LANES))
        client.enqueue_many([dueline.NewRun(f"type-{n}", queue=_CROWD) for n in types])
    yield lambda: None


def _large_cancel(trial: Trial) -> Iterator[Callable[[], object]]:
    """A root has 100 children, which have 1,000 pending runs each. The root is cancelled."""
    children = trial.lab.scaled(_CHILDREN)
    with dueline.Client(trial.start_server().address) as client:

        def add_and_take(count: int, parent: Parent | None) -> list[JobPayload]:
            client.enqueue_many([dueline.NewRun("noop", queue=_CROWD, parent=parent)] * count)
            worker = Worker(queues=[_CROWD], capacity=count, lease_ms=600_000)
            return client.reserve_run(worker)

        (root,) = add_and_take(1, None)
        family = add_and_take(children, Parent(run_id=root.id, lease_token=root.lease_token))
        for child in family:
            parent = Parent(run_id=child.id, lease_token=child.lease_token)
            leaf = dueline.NewRun("noop", queue="leaves", parent=parent)
            client.enqueue_many([leaf] * _LEAVES_PER_CHILD)
        client.report_result(_result(child, OUTCOME_SUCCEEDED) for child in family)

        def cancel() -> None:
            client.cancel_run(root.id)
            _wait_for_none(
                trial,
                "finished_at IS NULL AND lease_token IS NULL AND parent_id IS NOT NULL",
                "the cancel",
            )
            client.report_result([_result(root, OUTCOME_FAILED)])

        yield cancel
    cancelled = trial.database.number("SELECT count(*) FROM run_states WHERE phase = 6")
    expect("cancelled runs", cancelled, 1 + children * _LEAVES_PER_CHILD)


def _result(run: JobPayload, outcome: Outcome.ValueType) -> RunResult:
    return RunResult(run_id=run.id, lease_token=run.lease_token, outcome=outcome)


def _much_due(trial: Trial) -> Iterator[Callable[[], object]]:
    """A million delayed runs are all due when the server starts, and no worker serves them."""
    with fixtures.briefly_serving(trial) as client:
        model = client.enqueue("noop", queue=_CROWD, delay_ms=fixtures.DAY_US // 1_000).id
    now_us = int(time.time() * fixtures.SECOND_US)
    fixtures.copy_run(trial.database, model, trial.lab.scaled(_DUE_RUNS), run_at=str(now_us))
    fixtures.age(trial.database)
    trial.settle()
    yield partial(_wait_for_none, trial, f"phase = 0 AND run_at <= {now_us}", "the due runs")


def _wait_for_none(trial: Trial, condition: str, what: str) -> None:
    query = f"SELECT 1 FROM run_states WHERE {condition} LIMIT 1"
    wait_until(lambda: not trial.database.execute(query), what, _LOOK_EVERY_S)


def pickup_beside(lab: Lab, contender: str, disturbance: Disturbance) -> Figures:
    """The pickup case on the default queue, for as long as another queue's large work lasts."""
    with new_trial(lab, contender) as trial, contextmanager(disturbance)(trial) as meanwhile:
        producer, worker = trial.clients(2)
        set_to_work([worker], _CAPACITY)
        began = time.time()
        waits_ms = pickup_waits_ms(trial, producer, worker, meanwhile)
        return {
            P50: percentile(waits_ms, 50),
            LONGEST: max(waits_ms),
            "s measured": time.time() - began,
        }


def _beside(name: str, title: str, disturbance: Disturbance) -> Case:
    variants = {"idle": _nothing, "beside": disturbance}
    return Case(
        f"pickup-{name}",
        f"Another queue's pickup beside {title}",
        [
            Entry(contender, partial(pickup_beside, disturbance=each), variant)
            for contender in DUELINES
            for variant, each in variants.items()
        ],
        [
            target
            for c in DUELINES
            for target in (
                Target(label(c, "beside"), P50, [label(c, "idle")], at_most=2),
                Target(label(c, "beside"), LONGEST, at_most=500),
            )
        ],
    )


CASES = [
    Case(
        "three-servers",
        "Three servers 5 ms from PostgreSQL, with keyed runs of their own",
        [
            Entry(POSTGRES, partial(distant_servers, servers=count), variant)
            for variant, count in (("one server", 1), ("three servers", 3))
        ],
        [
            Target(
                label(POSTGRES, "three servers"), RATE, [label(POSTGRES, "one server")], at_least=2
            )
        ],
    ),
    _beside("lanes", "60,000 lanes that nobody serves", _unserved_lanes),
    _beside("cancel", "a cancel of 100,000 runs", _large_cancel),
    _beside("due", "a million runs coming due", _much_due),
]
