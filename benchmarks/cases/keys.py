"""What order, rates, pauses and tags cost."""

import time
from collections.abc import Callable
from functools import partial

import dueline
from benchmarks import fixtures
from benchmarks.cases.drain import RATE, drain, fill, set_to_work, timed_drain
from benchmarks.cases.footprint import IDLE
from benchmarks.cases.pickup import P50, pickup_waits_ms
from benchmarks.contenders import DUELINES
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label, percentile
from benchmarks.trial import Trial, new_trial

_RUNS, _KEYS = 100_000, 10_000
_HELD_RUNS = 1_000_000
_TAGGED_RUNS, _RUNS_PER_TAG = 2_000_000, 10
_IDLE_S = 10
_PER_SECOND, _WINDOWS = 1_000, 10
_SHARE = "% of its rate"
_SEARCH = "ms longest search"


def ordered_drain(lab: Lab, contender: str) -> Figures:
    """100,000 runs go round 10,000 ordered keys, each with a rate that they never use up."""
    runs = lab.scaled(_RUNS)
    with new_trial(lab, contender) as trial:
        producer, worker = trial.clients(2)
        producer.ask("configure", keys=lab.scaled(_KEYS), per_second=100)
        worker.ask("configure", prefetch=0)
        fill(trial, producer, runs)
        return timed_drain(trial, [worker], runs, partial(set_to_work, [worker]))


def backlog_rate(lab: Lab, contender: str) -> Figures:
    """A backlog on one key of 1,000 a second, timed from the first window's start to the last's."""
    windows = lab.scaled(_WINDOWS, least=2)
    runs = windows * _PER_SECOND + 1
    with new_trial(lab, contender) as trial:
        (worker,) = trial.clients(1)
        set_to_work([worker])
        rates = [dueline.RateLimit("key", _PER_SECOND, per_ms=1_000)]
        with dueline.Client(trial.servers[0].address) as client:
            client.enqueue_many(
                dueline.NewRun("noop", {"n": n}, rate_limits=rates) for n in range(runs)
            )
        worker.ask("first_and_last_start", runs=runs)
        span_us = trial.database.number("SELECT max(started_at) - min(started_at) FROM run_states")
        return {_SHARE: 100 * windows * fixtures.SECOND_US / span_us}


def _behind_one_key(client: dueline.Client) -> str:
    client.enqueue("noop", concurrency_key="key", ordered=True, delay_ms=fixtures.DAY_US // 1_000)
    return client.enqueue("noop", concurrency_key="key", ordered=True).id


def _of_a_paused_tenant(client: dueline.Client) -> str:
    run_id = client.enqueue("noop", tenant_id=1).id
    client.pause(tenant_id=1)
    return run_id


def pickup_beside(
    lab: Lab, contender: str, held_run: Callable[[dueline.Client], str] | None
) -> Figures:
    """The pickup case, on a queue that has a million copies of a held run; then the idle CPU."""
    with new_trial(lab, contender) as trial:
        if held_run:
            with fixtures.briefly_serving(trial) as client:
                model = held_run(client)
            fixtures.copy_run(trial.database, model, lab.scaled(_HELD_RUNS))
            fixtures.age(trial.database)
            trial.settle()
        producer, worker = trial.clients(2)
        set_to_work([worker])
        waits_ms = pickup_waits_ms(trial, producer, worker)
        meter, idle_s = trial.cpu_meter([]), lab.scaled(_IDLE_S)
        time.sleep(idle_s)
        return {P50: percentile(waits_ms, 50), IDLE: 100 * meter.seconds()["server"] / idle_s}


def _store_tagged_runs(trial: Trial, runs: int) -> None:
    """Every run has the tag shop=a, and each ten share an order."""
    with fixtures.briefly_serving(trial) as client:
        model = client.enqueue("noop", queue="unserved").id
    fixtures.copy_run(trial.database, model, runs - 1)
    for tag in ("'shop\x1fa'", f"'order\x1f' || (seq / {_RUNS_PER_TAG})"):
        trial.database.execute(f"INSERT INTO run_tags (tag, seq) SELECT {tag}, seq FROM run_states")
    fixtures.age(trial.database)
    trial.settle()


def tag_search(lab: Lab, contender: str) -> Figures:
    """The first page by a rare tag of the oldest runs, by a tag of every run, and by both."""
    with new_trial(lab, contender) as trial:
        _store_tagged_runs(trial, lab.scaled(_TAGGED_RUNS, least=100))
        times_ms = []
        with dueline.Client(trial.start_server().address) as client:
            wait_until(lambda: next(client.list_runs(page_size=1)), "the server")
            for tags in ({"order": "2"}, {"shop": "a"}, {"shop": "a", "order": "3"}):
                began = time.perf_counter()
                found = zip(range(_RUNS_PER_TAG), client.list_runs(tags=tags), strict=False)
                expect("runs found", len(list(found)), _RUNS_PER_TAG)
                times_ms.append((time.perf_counter() - began) * 1_000)
        return {_SEARCH: max(times_ms)}


_HELD = {"idle": None, "one key": _behind_one_key, "paused tenant": _of_a_paused_tenant}
_DRAINS: dict[str, Callable[[Lab, str], Figures]] = {
    "plain": partial(drain, runs=_RUNS, prefetch=0),
    "keyed": ordered_drain,
}

CASES = [
    Case(
        "drain-ordered",
        "Drain 100,000 runs over 10,000 ordered, rate-limited keys",
        [Entry(c, measure, variant) for c in DUELINES for variant, measure in _DRAINS.items()],
        [Target(label(c, "keyed"), RATE, [label(c, "plain")], at_least=0.4) for c in DUELINES],
    ),
    Case(
        "backlog-rate",
        "How much of its rate a backlog gets",
        [Entry(contender, backlog_rate) for contender in DUELINES],
        [Target(contender, _SHARE, at_least=95) for contender in DUELINES],
    ),
    Case(
        "pickup-held",
        "Pickup beside a million runs that a key or a pause holds",
        [
            Entry(contender, partial(pickup_beside, held_run=held_run), variant)
            for contender in DUELINES
            for variant, held_run in _HELD.items()
        ],
        [
            target
            for c in DUELINES
            for variant in filter(_HELD.get, _HELD)
            for target in (
                Target(label(c, variant), P50, [label(c, "idle")], at_most=1.2),
                Target(label(c, variant), IDLE, at_most=1),
            )
        ],
    ),
    Case(
        "tag-search",
        "A search by tag among two million runs",
        [Entry(contender, tag_search) for contender in DUELINES],
        [Target(contender, _SEARCH, at_most=100) for contender in DUELINES],
    ),
]
