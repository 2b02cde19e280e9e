"""More workers, more servers and more work."""

import time
from functools import partial

import dueline
from benchmarks.cases.drain import RATE, RUNS, drain_span, fill, set_to_work, timed_drain
from benchmarks.cases.footprint import idle_percent
from benchmarks.cases.pickup import pickup_waits_ms
from benchmarks.contenders import DUELINES, POSTGRES
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label, percentile
from benchmarks.trial import new_trial

_WORKERS = 1_000
_CAPACITY_OF_EACH = 10
_RUNS_FOR_MANY = 20_000
_IDLE_S = 3

_SMALL_RUNS = 10_000
_SPANS = ("s to enqueue", "s to drain")
# What counts as about ten times as long, given how much trials vary.
_MOST_TIMES_AS_LONG = 12


def many_workers(lab: Lab, contender: str) -> Figures:
    """1,000 SDK workers of capacity 10, each with its own connection, all in one process.

    They connect, sit idle, take single runs as in the pickup case, and then drain 20,000 runs that
    were stored while the queue was paused.
    """
    count, runs = lab.scaled(_WORKERS), lab.scaled(_RUNS_FOR_MANY)
    with new_trial(lab, contender) as trial:
        producer, workers = trial.clients(2)
        server = trial.servers[0]
        with dueline.Client(server.address) as client:
            workers.ask("configure", workers=count)
            began = time.time()
            set_to_work([workers], _CAPACITY_OF_EACH)
            connected = wait_until(
                lambda: sum(1 for _ in client.list_workers(page_size=1_000)) >= count,
                "the workers to connect",
                every_s=0.25,
            )
            figures = {"s to connect": connected - began, **idle_percent(trial, _IDLE_S)}
            figures["ms pickup p50"] = percentile(pickup_waits_ms(trial, producer, workers), 50)
            workers.ask("forget_starts")
            client.update_queue("default", paused=True)
            fill(trial, producer, runs)
            resume = partial(client.update_queue, "default", paused=False)
            return {
                **timed_drain(trial, [workers], runs, resume),
                **figures,
                "MiB": server.rss_mib(),
            }


def shared_database(lab: Lab, contender: str, servers: int) -> Figures:
    """Two workers of capacity 1,000 drain through one server, or through a server each.

    Every process shares this machine's cores, so with few of them a second server adds no CPU.
    """
    runs = lab.scaled(RUNS)
    with new_trial(lab, contender) as trial:
        producer, first = trial.clients(2)
        (second,) = trial.clients(1, server=trial.start_server() if servers == 2 else None)
        fill(trial, producer, runs)
        figures = timed_drain(trial, [first, second], runs, partial(set_to_work, [first, second]))
        return {**figures, "% by the second worker": 100 * second.ask("count_starts") / runs}


def store_and_drain(lab: Lab, contender: str, times: int) -> Figures:
    """10,000 runs, or ten times that, are enqueued in batches of 1,000 and then drained."""
    runs = times * lab.scaled(_SMALL_RUNS)
    with new_trial(lab, contender) as trial:
        producer, worker = trial.clients(2)
        trial.settle()
        storing_s = producer.ask("enqueue", runs=runs, batch=1_000)
        trial.settle()
        set_to_work([worker])
        began, ended = drain_span(trial, [worker], runs)
        expect("successes", trial.database.number(trial.ledger.count_succeeded), runs)
        return dict(zip(_SPANS, (storing_s, ended - began), strict=True))


CASES = [
    Case(
        "many-workers",
        "1,000 connected workers",
        [Entry(contender, many_workers, once=True) for contender in DUELINES],
        [Target(contender, RATE) for contender in DUELINES],
    ),
    Case(
        "two-servers",
        "Two servers on one PostgreSQL",
        [
            Entry(POSTGRES, partial(shared_database, servers=1), "one server"),
            Entry(POSTGRES, partial(shared_database, servers=2), "two servers"),
        ],
        [Target(label(POSTGRES, "two servers"), RATE, [label(POSTGRES, "one server")])],
    ),
    Case(
        "tenfold",
        "Ten times the work",
        [
            Entry(contender, partial(store_and_drain, times=times), variant)
            for contender in DUELINES
            for variant, times in (("small", 1), ("tenfold", 10))
        ],
        [
            Target(label(c, "tenfold"), span, [label(c, "small")], at_most=_MOST_TIMES_AS_LONG)
            for c in DUELINES
            for span in _SPANS
        ],
    ),
]
