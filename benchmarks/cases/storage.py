"""What a run costs PostgreSQL, and how long a large database takes to upgrade."""

import importlib
import secrets
import time
from contextlib import closing
from functools import partial

import psutil  # type: ignore[import-untyped]

import dueline
from benchmarks import fixtures
from benchmarks.cases.drain import fill, set_to_work, timed_drain
from benchmarks.contenders import DUELINES, POSTGRES
from benchmarks.databases import Database
from benchmarks.lab import Lab, expect
from benchmarks.model import Case, Entry, Figures, Target, label
from benchmarks.processes import TOTAL_CPU
from benchmarks.trial import new_trial
from dueline.v1.status_pb2 import OUTCOME_SUCCEEDED
from dueline.v1.worker_pb2 import Lease, RunResult, Worker

_LOGGED_RUNS = 20_000
_BATCH_RUNS = 100
_LOG_BYTES = "B of log/run"
# Two minutes at 200 runs a second.
_RUNS_UNDER_SNAPSHOT = 24_000
_TRICKLED_RUNS = 600
_TRICKLE_PAUSE_S = 0.005
_STORED_RUNS = 1_000_000
_LAST_RELEASE_SCHEMA = "0009"


def log_bytes(lab: Lab, contender: str) -> Figures:
    """Runs of 1 KB of random text, in batches of 100, are leased, renewed twice and succeed."""
    batches = max(1, lab.scaled(_LOGGED_RUNS) // _BATCH_RUNS)
    with new_trial(lab, contender) as trial, dueline.Client(trial.start_server().address) as client:
        log_position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        began = trial.database.number(log_position)
        for _ in range(batches):
            client.enqueue_many(
                [dueline.NewRun("noop", secrets.token_urlsafe(750)) for _ in range(_BATCH_RUNS)]
            )
            runs = client.reserve_run(Worker(capacity=_BATCH_RUNS))
            for _ in range(2):
                client.heartbeat(Lease(run_id=r.id, lease_token=r.lease_token) for r in runs)
            client.report_result(
                RunResult(run_id=r.id, lease_token=r.lease_token, outcome=OUTCOME_SUCCEEDED)
                for r in runs
            )
        logged = trial.database.number(log_position) - began
        count = batches * _BATCH_RUNS
        expect("successes", trial.database.number(trial.ledger.count_succeeded), count)
        return {_LOG_BYTES: logged / count}


def after_traffic(lab: Lab, contender: str, under_snapshot: bool) -> Figures:
    """Two minutes' worth of runs are drained at once. Then more are enqueued one at a time.

    The figure is the CPU that each of those takes. The snapshot is held throughout.
    """
    earlier, runs = lab.scaled(_RUNS_UNDER_SNAPSHOT), lab.scaled(_TRICKLED_RUNS)
    with new_trial(lab, contender) as trial, closing(Database(trial.database.target)) as holder:
        producer, worker = trial.clients(2)
        if under_snapshot:
            holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            holder.execute("SELECT 1")
        fill(trial, producer, earlier)
        timed_drain(trial, [worker], earlier, partial(set_to_work, [worker]))
        worker.ask("forget_starts")
        meter = trial.cpu_meter([producer, worker])
        producer.ask("begin_trickle", pause_s=_TRICKLE_PAUSE_S)
        worker.ask("first_and_last_start", runs=runs)
        return meter.per_run(len(producer.ask("end_trickle")))


def migration(lab: Lab, contender: str) -> Figures:
    """A server starts on a database of the last release with a million runs, a tenth unfinished.

    It is timed until it listens.
    """
    stored = importlib.import_module("tests.release.stored")
    with new_trial(lab, contender) as trial:
        database = trial.database
        stored.load_database(database.target, _LAST_RELEASE_SCHEMA)
        runs = 0
        for table, phase, share in ("finished_runs", 4, 0.9), ("live_runs", 0, 0.1):
            plain = "coalesce(slot_key, unique_key, debounce_key) IS NULL AND parent_id IS NULL"
            model = f"phase = {phase} AND {plain} AND step_count = 0 ORDER BY seq LIMIT 1"
            copies = lab.scaled(int(share * _STORED_RUNS))
            # Finished runs are made recent, or the server would begin to prune them.
            recent = {"finished_at": str(time.time_ns() // 1_000)} if phase == 4 else {}
            fixtures.copy_row(database, table, model, 10_000 + runs, copies, **recent)
            runs += copies
        fixtures.age(database)
        trial.settle()
        began = time.perf_counter()
        server = trial.start_server()
        took_s = time.perf_counter() - began
        memory = psutil.Process(server.pid).memory_info().rss
        expect("runs", database.number("SELECT count(*) FROM run_states WHERE seq > 10000"), runs)
        return {"s to upgrade": took_s, "MiB afterwards": memory / 2**20}


CASES = [
    Case(
        "log-bytes",
        "PostgreSQL's log for a run of 1 KB with two heartbeats",
        [Entry(POSTGRES, log_bytes, once=True)],
        [Target(POSTGRES, _LOG_BYTES, at_most=3_000)],
    ),
    Case(
        "old-snapshot",
        "CPU of a run under an old snapshot",
        [
            Entry(POSTGRES, partial(after_traffic, under_snapshot=False), "without"),
            Entry(POSTGRES, partial(after_traffic, under_snapshot=True), "with"),
        ],
        [Target(label(POSTGRES, "with"), TOTAL_CPU, [label(POSTGRES, "without")], at_most=1.5)],
    ),
    Case(
        "migration",
        "Upgrading a database of a million runs",
        [Entry(contender, migration, once=True) for contender in DUELINES],
    ),
]
