"""How fast a backlog of no-op runs is worked off."""

from collections.abc import Callable, Sequence
from functools import partial

import dueline
from benchmarks.contenders import DUELINES, PGQUEUER, POSTGRES, PROCRASTINATE, SQLITE
from benchmarks.databases import Database
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label
from benchmarks.processes import Client
from benchmarks.trial import Trial, new_trial

RATE = "runs/s"
RUNS = 50_000
CAPACITY = 1_000
OFF = "prefetch off"
# It is some twenty times slower than the rest.
_PROCRASTINATE_RUNS = 2_000
_FILL_BATCH = 5_000
# Asking a worker for its count takes its time, so it is done rarely.
_COUNT_EVERY_S = 0.02


def fill(trial: Trial, producer: Client, runs: int) -> None:
    producer.ask("enqueue", runs=runs, batch=_FILL_BATCH)
    if trial.database.is_postgres:
        # As autovacuum soon would. Without statistics PgQueuer is little more than half as fast.
        trial.database.execute("ANALYZE")
    trial.settle()


def set_to_work(workers: Sequence[Client], capacity: int = CAPACITY) -> None:
    for worker in workers:
        worker.send("work", capacity=capacity)
    for worker in workers:
        worker.answer()


def drain_span(trial: Trial, workers: Sequence[Client], runs: int) -> tuple[float, float]:
    """Waits; returns when the first handler started, and when the last commit was seen."""
    if len(workers) == 1:
        spans = [workers[0].ask("first_and_last_start", runs=runs)]
    else:
        wait_until(
            lambda: sum(worker.ask("count_starts") for worker in workers) >= runs,
            "every handler to start",
            _COUNT_EVERY_S,
        )
        spans = [worker.ask("first_and_last_start", runs=0) for worker in workers]
    return min(span[0] for span in spans if span), last_commit(trial)


def last_commit(trial: Trial) -> float:
    """Call it once every handler has started."""
    return wait_until(lambda: not trial.database.execute(trial.ledger.any_running), "the results")


def timed_drain(
    trial: Trial, workers: Sequence[Client], runs: int, begin: Callable[[], object]
) -> Figures:
    """The clock runs from the first handler's start until the last result is committed.

    So imports and connecting are off the clock for everybody. The harness sees the commit from a
    database connection of its own, looking every 2 ms once the last handler has started, and then
    counts the successes there. CPU is counted from `begin`.
    """
    before = trial.database.number(trial.ledger.count_succeeded)
    meter = trial.cpu_meter(workers)
    begin()
    began, ended = drain_span(trial, workers, runs)
    figures = {RATE: runs / (ended - began), **meter.per_run(runs)}
    expect("successes", trial.database.number(trial.ledger.count_succeeded) - before, runs)
    return figures


def drain(
    lab: Lab,
    contender: str,
    runs: int = RUNS,
    capacity: int = CAPACITY,
    keys: int = 0,
    tenants: int = 0,
    prefetch: int | None = None,
) -> Figures:
    """A producer stores the backlog, and then one worker process takes it; see `timed_drain`.

    `capacity` is PgQueuer's batch size, and it may hold any number of batches at once; Dueline's
    worker runs no more than `capacity` at once. Runs go round the keys, each with a limit of 1, or
    round the tenants of a queue with fair tenants.
    """
    runs = lab.scaled(runs)
    with new_trial(lab, contender) as trial:
        producer, worker = trial.clients(2)
        if tenants:
            with dueline.Client(trial.servers[0].address) as client:
                client.update_queue("default", fair_tenants=True)
        producer.ask("configure", keys=keys, tenants=tenants)
        worker.ask("configure", prefetch=prefetch)
        fill(trial, producer, runs)
        return timed_drain(trial, [worker], runs, partial(set_to_work, [worker], capacity))


def drain_on(lab: Lab, contender: str, database: Database) -> Figures:
    """The drain at capacity 1,000, with a new server on a database that is filled already."""
    runs = lab.scaled(RUNS)
    with new_trial(lab, contender, database) as trial:
        producer, worker = trial.clients(2)
        fill(trial, producer, runs)
        return timed_drain(trial, [worker], runs, partial(set_to_work, [worker]))


def with_and_without_prefetch(
    measure: Callable[..., Figures], contenders: Sequence[str] = DUELINES
) -> list[Entry]:
    return [
        *(Entry(contender, measure) for contender in contenders),
        *(Entry(contender, partial(measure, prefetch=0), OFF) for contender in contenders),
    ]


def prefetch_targets(peer: str, on_sqlite: float, on_postgres: float) -> list[Target]:
    return [
        *(Target(label(contender, OFF), RATE, [peer]) for contender in DUELINES),
        Target(SQLITE, RATE, [peer], at_least=on_sqlite),
        Target(POSTGRES, RATE, [peer], at_least=on_postgres),
    ]


def _against_pgqueuer(capacity: int, on_sqlite: float, on_postgres: float, *more: Entry) -> Case:
    measure = partial(drain, capacity=capacity)
    return Case(
        f"drain-{capacity}",
        f"Drain no-op runs, capacity {capacity:,}",
        [*with_and_without_prefetch(measure), Entry(PGQUEUER, measure), *more],
        prefetch_targets(PGQUEUER, on_sqlite, on_postgres),
    )


_FEATURES = {
    "plain": partial(drain),
    "1,000 keys": partial(drain, keys=1_000),
    "1,000 tenants": partial(drain, tenants=1_000),
}

CASES = [
    _against_pgqueuer(1_000, 3, 2),
    _against_pgqueuer(
        100, 3, 2.5, Entry(PROCRASTINATE, partial(drain, runs=_PROCRASTINATE_RUNS, capacity=100))
    ),
    Case(
        "drain-features",
        "Drain with concurrency keys, or with fair tenants",
        [Entry(c, measure, variant) for c in DUELINES for variant, measure in _FEATURES.items()],
        [
            Target(label(c, variant), RATE, [label(c, "plain")], at_least=0.5)
            for c in DUELINES
            for variant in _FEATURES
            if variant != "plain"
        ],
    ),
]
