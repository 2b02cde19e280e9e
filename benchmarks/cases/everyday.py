"""Work as most people have it: a few handlers that each take a moment, and a mix of features."""

from collections.abc import Callable
from functools import partial

import dueline
from benchmarks.cases.drain import (
    OFF,
    RATE,
    drain,
    drain_span,
    fill,
    set_to_work,
    timed_drain,
    with_and_without_prefetch,
)
from benchmarks.contenders import DUELINES, PGQUEUER, POSTGRES
from benchmarks.lab import Lab, TrialFailed
from benchmarks.model import Case, Entry, Figures, Target, label
from benchmarks.trial import new_trial

_HANDLERS = 16
_HANDLER_S = 0.01
_RUNS = 4_000
_PGQUEUER_PREFETCH = 128
_DISTANT_ROUND_TRIP_MS = 2

_MIXED_RUNS = 30_000
_QUEUES = [f"queue-{n}" for n in range(50)]
_PADDING = "x" * 1_000
_CRON_JOBS = 100
_KEYS = 1_000
_KEYED_ONE_IN = 10
_RETRIED_ONE_IN = 25
_AT_ONCE = dueline.RetryPolicy(max_retries=1, base_delay_ms=10)


def short_handlers(lab: Lab, contender: str, round_trip_ms: int, **settings: object) -> Figures:
    """A drain in which each handler sleeps for 10 ms, and 16 run at once; see `timed_drain`.

    So no contender can pass 1,600 runs/s. PgQueuer is held to 16 by `max_concurrent_tasks`, with
    the largest batch that this allows. Its "semaphore" variant prefetches by hand: it picks up to
    144 jobs, which wait inside their handlers for one of 16 places.
    """
    runs = lab.scaled(_RUNS)
    with new_trial(lab, contender, round_trip_ms=round_trip_ms) as trial:
        producer, worker = trial.clients(2)
        worker.ask("configure", handler_s=_HANDLER_S, **settings)
        fill(trial, producer, runs)
        return timed_drain(trial, [worker], runs, partial(set_to_work, [worker], _HANDLERS))


def _short_handlers_case(name: str, where: str, round_trip_ms: int, aim: float) -> Case:
    measure = partial(short_handlers, round_trip_ms=round_trip_ms)
    ours = [POSTGRES] if round_trip_ms else DUELINES
    return Case(
        name,
        f"16 handlers of 10 ms, database {where}",
        [
            *with_and_without_prefetch(measure, ours),
            Entry(PGQUEUER, measure),
            Entry(PGQUEUER, partial(measure, prefetch=_PGQUEUER_PREFETCH), "semaphore"),
        ],
        [
            *(Target(label(contender, OFF), RATE, [PGQUEUER]) for contender in ours),
            *(Target(contender, RATE, [PGQUEUER], at_least=aim) for contender in ours),
        ],
    )


def _mixed_run(n: int) -> dueline.NewRun:
    data = {"n": n, "padding": _PADDING, "fails_once": n % _RETRIED_ONE_IN == 1}
    # Dividing first puts keyed runs on every queue.
    run = dueline.NewRun("mixed", data, queue=_QUEUES[n // _KEYED_ONE_IN % len(_QUEUES)])
    if data["fails_once"]:
        return run.with_options(retry_policy=_AT_ONCE)
    if n % _KEYED_ONE_IN == 0:
        return run.with_options(concurrency_key=f"key-{n // _KEYED_ONE_IN % _KEYS}")
    return run


def mixed(lab: Lab, contender: str) -> Figures:
    """A drain of runs with 1 KB of data on 50 queues, by one worker of capacity 1,000.

    A tenth have one of 1,000 concurrency keys, and one in 25 fails once and is retried after 10 ms.
    Meanwhile 100 cron jobs fire every second. Retries and ticks do not count towards the rate.
    """
    runs = lab.scaled(_MIXED_RUNS)
    with new_trial(lab, contender) as trial:
        (worker,) = trial.clients(1)
        worker.ask("configure", queues=["default", *_QUEUES], is_mixed=True, prefetch=0)
        with dueline.Client(trial.servers[0].address) as client:
            client.enqueue_many(map(_mixed_run, range(runs)))
            if trial.database.is_postgres:
                trial.database.execute("ANALYZE")
            trial.settle()
            for n in range(lab.scaled(_CRON_JOBS)):
                client.upsert_job(dueline.JobBuilder("tick", f"job-{n}").cron("* * * * * *"))
        meter = trial.cpu_meter([worker])
        set_to_work([worker])
        began, ended = drain_span(trial, [worker], runs)
        figures = {RATE: runs / (ended - began), **meter.per_run(runs)}
        if (successes := trial.database.number(trial.ledger.count_succeeded)) < runs:
            raise TrialFailed(f"expected at least {runs:,} successes, found {successes:,}")
        return figures


_LOADS: dict[str, Callable[..., Figures]] = {
    "plain": partial(drain, runs=_MIXED_RUNS, prefetch=0),
    "mixed": mixed,
}

CASES = [
    _short_handlers_case("everyday-distant", "2 ms away", _DISTANT_ROUND_TRIP_MS, aim=2),
    _short_handlers_case("everyday", "on loopback", 0, aim=2),
    Case(
        "mixed",
        "A mixed load beside a plain drain, prefetch off",
        [
            Entry(contender, measure, variant)
            for contender in DUELINES
            for variant, measure in _LOADS.items()
        ],
        [Target(label(c, "mixed"), RATE, [label(c, "plain")], at_least=0.5) for c in DUELINES],
    ),
]
