"""Memory and storage over half an hour of steady, mixed load with a short retention."""

import statistics
import sys
import time
from contextlib import ExitStack
from typing import Any

import dueline
from benchmarks.clients import mixed_worker as work
from benchmarks.contenders import DUELINES
from benchmarks.databases import Database
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target
from benchmarks.processes import Process
from benchmarks.trial import new_trial

_SECONDS = 1_800
_RETENTION_S = 60
_SAMPLES = 120
_SAMPLES_PER_LINE = 4
_ROUND_S = 2
_PLAIN_RUNS_PER_ROUND = 30
# Enough new keys and tags to fill the server's caches within the first third.
_KEYED_RUNS_PER_ROUND = 120
_ROUNDS_PER_FAILURE = 20
# An idle rate key is kept for a day, whatever the retention, so these are used again.
_RATE_KEYS = 100
# What counts as flat: allocators wander by a few MiB, and storage rises and falls with each sweep.
_MOST_GROWTH_PERCENT = {"memory": 5, "storage": 10, "rows": 10}


def soak(lab: Lab, contender: str) -> Figures:
    """Every retention is a minute. Every two seconds bring the work of `_add_a_round`.

    Growth compares the means of the last third of the samples and the second, the first being left
    for caches and history to fill. Storage is the tables and indexes, without the log.
    """
    rounds = lab.scaled(_SECONDS // _ROUND_S, least=3)
    retention_s = lab.scaled(_RETENTION_S, least=2)
    kinds = ("retention", "failed-retention", "audit-retention")
    with new_trial(lab, contender) as trial, ExitStack() as stack:
        server = trial.start_server(flags=[f"--{kind}={retention_s}s" for kind in kinds])
        worker = Process("the worker", [sys.executable, "-m", work.__name__, server.address])
        stack.callback(worker.kill)
        meter, began = trial.cpu_meter([worker]), time.monotonic()
        samples: list[Figures] = []
        with dueline.Client(server.address) as client:
            client.upsert_job(work.order.job("orders").on_event("placed"))
            client.upsert_job(work.plain.job("ticks").cron("*/5 * * * * *"))
            for number in range(rounds):
                _add_a_round(client, number)
                if number % max(1, rounds // _SAMPLES) == 0:
                    sizes = {"memory": server.rss_mib(), "worker": worker.rss_mib()}
                    samples.append(sizes | _stored(trial.database))
                    if len(samples) % _SAMPLES_PER_LINE == 1:
                        _show(contender, number * _ROUND_S, samples[-1])
                time.sleep(max(0, began + (number + 1) * _ROUND_S - time.monotonic()))
            load = 100 * sum(meter.seconds().values()) / (time.monotonic() - began)
            client.pause_job("ticks")
            wait_until(lambda: _unfinished(client) <= 1, "the last runs", 0.5)
            expect(
                "failed orders", len(list(client.list_runs(job_name="orders", state="FAILED"))), 0
            )
    return {"% of a core": load, **_growth(samples)}


def _add_a_round(client: dueline.Client, number: int) -> None:
    """Plain runs, which now and then fail; batched, ordered, rated and tagged runs; and two orders.

    An event starts each order. One is paid by another event, and one is cancelled a round later,
    and so undone. Each tag and ordered key is new, so one that is never pruned shows as growth.
    """
    runs: list[dueline.NewRun[Any]] = [work.plain.bind() for _ in range(_PLAIN_RUNS_PER_ROUND)]
    runs.append(work.plain.bind(fails=number % _ROUNDS_PER_FAILURE == 0))
    runs += [work.batched.bind(n) for n in range(work.BATCH_SIZE)]
    for n in range(_KEYED_RUNS_PER_ROUND):
        key = f"customer-{number}-{n // 2}"
        rate = dueline.RateLimit(f"rate-{number % _RATE_KEYS}", 80, per_ms=1_000)
        tagged = work.plain.bind().with_options(tags={"customer": key})
        runs.append(tagged.with_options(concurrency_key=key, ordered=True, rate_limits=[rate]))
    client.pause(key=f"customer-{number}-0", for_ms=200)
    client.enqueue_many(runs)
    for unpaid in client.list_runs(tags={"key": f"unpaid-{number - 1}"}):
        client.cancel_run(unpaid.id)
    for key in (f"paid-{number}", f"unpaid-{number}"):
        client.publish("placed", {"key": key}, key=key)
    client.publish("paid", key=f"paid-{number}")


def _unfinished(client: dueline.Client) -> int:
    return sum(queue.pending + queue.running for queue in client.list_queues())


def _stored(database: Database) -> Figures:
    if database.is_postgres:
        ours = "FROM pg_tables WHERE schemaname = 'dueline'"
        tables = database.execute(f"SELECT tablename {ours}")
        size = database.number(
            f"SELECT sum(pg_total_relation_size('dueline.' || tablename)) {ours}"
        )
    else:
        tables = database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
        size = database.number(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    rows = sum(database.number(f'SELECT count(*) FROM "{name}"') for (name,) in tables)
    return {"storage": size / 2**20, "rows": rows}


def _show(contender: str, second: int, sample: Figures) -> None:
    sizes = (
        "server {memory:.1f} MiB, worker {worker:.1f} MiB, storage {storage:.1f} MiB, {rows:,} rows"
    )
    print(f"    {contender} at {second} s: {sizes.format(**sample)}", file=sys.stderr, flush=True)


def _growth(samples: list[Figures]) -> Figures:
    third = len(samples) // 3
    figures: Figures = {}
    for name in samples[0]:
        values = [sample[name] for sample in samples]
        early, late = statistics.mean(values[third : 2 * third]), statistics.mean(values[-third:])
        unit = "" if name == "rows" else " MiB"
        figures |= {f"{name}{unit} late": late, f"{name} % growth": 100 * (late / early - 1)}
    return figures


CASES = [
    Case(
        "soak",
        "Memory and storage over half an hour of mixed load",
        [Entry(contender, soak, once=True) for contender in DUELINES],
        [
            Target(contender, f"{name} % growth", at_most=most)
            for contender in DUELINES
            for name, most in _MOST_GROWTH_PERCENT.items()
        ],
        by_default=False,
    )
]
