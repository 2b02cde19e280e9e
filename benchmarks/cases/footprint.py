"""The server's memory under load, and its CPU at rest."""

import statistics
import time
from functools import partial

import dueline
from benchmarks import fixtures
from benchmarks.cases.cron import STORED_JOBS, store_spread_jobs
from benchmarks.cases.drain import set_to_work
from benchmarks.contenders import DUELINES
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target
from benchmarks.trial import Trial, new_trial

_PEAK = "MiB peak"
_GROWTH = "% growth"
IDLE = "% of a core idle"

_PENDING_RUNS = 1_000_000
_RUNS_PER_S = 2_000
_LIST_QUEUES_EVERY_S = 15
_MOST_MIB = 200
# What counts as flat: allocators wander by a few MiB.
_MOST_GROWTH_PERCENT = 5

# The kernel counts CPU in steps of 10 ms, so this tells tenths of a percent apart.
_IDLE_S = 10
_COME_TO_REST_S = 1.0


def under_load(lab: Lab, contender: str, seconds: int) -> Figures:
    """The server's resident memory, sampled every second, with a million runs due and unserved.

    100,000 jobs fire 167 ticks a second, a producer adds 2,000 runs a second in batches of 100, a
    worker does them all, and the queues are listed every 15 s. Growth compares the medians of the
    last fifth of the samples and the second, the first being left for caches to fill.
    """
    seconds = lab.scaled(seconds, least=5)
    with new_trial(lab, contender) as trial:
        with fixtures.briefly_serving(trial) as client:
            fixtures.add_model_job(client)
            unserved = client.enqueue(fixtures.UNSERVED_TYPE, {"n": 0}).id
        fixtures.copy_run(trial.database, unserved, lab.scaled(_PENDING_RUNS))
        store_spread_jobs(trial, lab.scaled(STORED_JOBS))
        fixtures.age(trial.database)
        producer, worker = trial.clients(2)
        set_to_work([worker])
        server, runs, samples = trial.servers[0], lab.scaled(_RUNS_PER_S), []
        began = time.monotonic()
        with dueline.Client(server.address) as client:
            for second in range(seconds):
                producer.ask("enqueue", runs=runs, batch=100, tasks=4)
                if second % _LIST_QUEUES_EVERY_S == 0:
                    list(client.list_queues())
                samples.append(server.rss_mib())
                time.sleep(max(0, began + second + 1 - time.monotonic()))
        done = partial(trial.database.number, trial.ledger.count_succeeded + " AND from_tick = 0")
        wait_until(lambda: done() >= runs * seconds, "the last runs", 0.5)
        expect("successes", done(), runs * seconds)
    fifth = seconds // 5
    early, late = statistics.median(samples[fifth : 2 * fifth]), statistics.median(samples[-fifth:])
    return {
        _PEAK: max(samples),
        "MiB early": early,
        "MiB late": late,
        _GROWTH: 100 * (late / early - 1),
    }


def idle_percent(trial: Trial, seconds: int) -> Figures:
    time.sleep(_COME_TO_REST_S)
    meter, began = trial.cpu_meter([]), time.monotonic()
    time.sleep(trial.lab.scaled(seconds))
    used, elapsed = meter.seconds(), time.monotonic() - began
    return {IDLE if n == "server" else f"% {n}": 100 * s / elapsed for n, s in used.items()}


def idle(lab: Lab, contender: str) -> Figures:
    """Ten seconds of a server on an empty database, with its dashboard on and nobody connected."""
    with new_trial(lab, contender) as trial:
        server = trial.start_server()
        return {**idle_percent(trial, _IDLE_S), "MiB": server.rss_mib()}


CASES = [
    Case(
        "memory",
        "Memory with a million pending runs and 100,000 jobs",
        [Entry(contender, partial(under_load, seconds=10), once=True) for contender in DUELINES],
        [Target(contender, _PEAK, at_most=_MOST_MIB) for contender in DUELINES],
    ),
    Case(
        "idle",
        "CPU when idle",
        [Entry(contender, idle, once=True) for contender in DUELINES],
        [Target(contender, IDLE, at_most=1) for contender in DUELINES],
    ),
    Case(
        "memory-long",
        "Memory over ten minutes of steady load",
        [Entry(contender, partial(under_load, seconds=600), once=True) for contender in DUELINES],
        [
            Target(contender, figure, at_most=most)
            for contender in DUELINES
            for figure, most in ((_PEAK, _MOST_MIB), (_GROWTH, _MOST_GROWTH_PERCENT))
        ],
        by_default=False,
    ),
]
