"""What millions of stored runs cost dispatch, the dashboard and pruning."""

import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from itertools import pairwise

import dueline
from benchmarks import fixtures
from benchmarks.cases.drain import (
    RATE,
    RUNS,
    drain,
    drain_on,
    drain_span,
    set_to_work,
)
from benchmarks.cases.pickup import pickup_waits_ms
from benchmarks.contenders import CONTENDERS, DUELINES
from benchmarks.databases import Database
from benchmarks.fixtures import DAY_US, SECOND_US, UNSERVED_TYPE, Schedule
from benchmarks.lab import PATIENCE_S, Lab, TrialFailed, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label, percentile
from benchmarks.trial import new_trial

_MILLION = 1_000_000
_BLOCKED_RUNS = 100_000
_JOBS = 100_000
_TICKING_JOBS = 1_000
_LONG_PENDING_RUNS = 1_000
_VISITS = 3

_SLOWEST = "ms slowest answer"
_LONGEST_PICKUP = "ms longest pickup"
_LONGEST_PAUSE = "ms longest pause"
# What counts as a stall of dispatch: far above a commit, and well below a slow query.
_STALL_MS = 250
_PATHS = (
    *("/", "/jobs", "/job?name=job-0", "/runs", "/runs?state=failed", "/runs?state=pending"),
    *("/queues", "/workers", "/apps", "/metrics", "/failures", "/confirm/retry?state=failed"),
    *("/jobs?name_contains=B-9999", "/jobs?name_contains=%C3%A4rger", "/runs?state=due"),
    *("/jobs?state=failing", "/jobs?state=paused"),
    *("/runs?job_name=job-0", "/runs?job_type=unserved", "/runs?state=scheduled"),
    # Searches that no index serves and no run matches, which are the slowest.
    *("/runs?id_contains=abcdefabcdef", "/runs?tenant_id=7", "/runs?error_contains=nowhere"),
    *("/runs?finished_before=30d", "/runs?finished_from=2h", "/runs?state=retrying"),
)


def _spread_over_a_day(copies: int, days_ago: int = 0) -> dict[str, str]:
    began = int(time.time() * SECOND_US) - (days_ago + 1) * DAY_US
    columns = ("added_at", "run_at", "orig_run_at", "started_at", "finished_at")
    return dict.fromkeys(columns, f"{began} + n * {DAY_US // copies}")


def _crowded_database(lab: Lab, contender: str) -> Database:
    """Built once. The future and blocked runs have the type and queue of those to be drained.

    The finished runs are a day's ticks of 1,000 of the 100,000 jobs. One in a hundred has failed.
    The blocked runs are the children of one run.
    """
    if kept := lab.kept.get(("crowded", contender)):
        assert isinstance(kept, Database)
        return kept
    database = lab.enter_context(lab.database(CONTENDERS[contender].database))
    with new_trial(lab, contender, database) as trial, fixtures.briefly_serving(trial) as client:
        fixtures.add_model_job(client)
        succeeded, failed = fixtures.finished_runs(client)
        future = client.enqueue("noop", {"n": 0}, delay_ms=DAY_US // 1_000).id
        parent = client.enqueue(UNSERVED_TYPE, concurrency_key="taken").id
        blocked = client.enqueue("noop", {"n": 0}, concurrency_key="taken").id
    leap_day = datetime(time.gmtime().tm_year // 4 * 4 + 4, 2, 29, tzinfo=UTC).timestamp()
    fixtures.copy_job(
        database,
        max(lab.scaled(_JOBS), _TICKING_JOBS),
        lambda n: Schedule("0 0 29 2 *", int(leap_day)),
    )
    for run_id, share in (failed, 0.01), (succeeded, 0.99):
        copies = lab.scaled(int(share * _MILLION))
        times = _spread_over_a_day(copies)
        ticks = {"job_name": f"'job-' || (n % {_TICKING_JOBS})", "scheduled_for": times["run_at"]}
        fixtures.copy_run(database, run_id, copies, from_tick="1", **ticks, **times)
    fixtures.copy_run(database, future, lab.scaled(_MILLION), run_at=f"run_at + n * {SECOND_US}")
    children = lab.scaled(_BLOCKED_RUNS)
    fixtures.copy_run(database, blocked, children, parent_id=f"'{parent}'")
    database.execute("UPDATE run_states SET children = ? WHERE id = ?", children, parent)
    fixtures.age(database)
    lab.kept["crowded", contender] = database
    return database


def crowded_drain(lab: Lab, contender: str) -> Figures:
    """The drain at capacity 1,000, with a new server on the crowded database."""
    return drain_on(lab, contender, _crowded_database(lab, contender))


def dashboard(lab: Lab, contender: str) -> Figures:
    """The slowest of three visits to each page, the first on a server that has just started.

    The database is the crowded one, with 2.1 million runs and 100,000 jobs. Meanwhile a run is
    enqueued every 20 ms, and the longest wait for one to start shows whether dispatch stalled.
    """
    with new_trial(lab, contender, _crowded_database(lab, contender)) as trial:
        producer, worker = trial.clients(2)
        set_to_work([worker])
        server = trial.servers[0]
        ((run_id,),) = trial.database.execute("SELECT id FROM run_states WHERE phase = 1 LIMIT 1")
        ((parent,),) = trial.database.execute("SELECT id FROM run_states WHERE children > 0")
        trial.settle()
        slowest: Figures = {}
        with dueline.Client(server.address) as client:
            calls: dict[str, Callable[[], object]] = {
                **{path: partial(_get, server.http, path) for path in _PATHS},
                "/runs/ID": partial(_get, server.http, f"/runs/{run_id}"),
                "/runs/PARENT": partial(_get, server.http, f"/runs/{parent}"),
                "/confirm/cancel-family": partial(
                    _get, server.http, f"/confirm/cancel-family?run_id={parent}"
                ),
                "ListQueues": lambda: list(client.list_queues()),
            }

            def visit() -> None:
                for name, call in _VISITS * list(calls.items()):
                    began = time.perf_counter()
                    call()
                    slowest[name] = max(slowest.get(name, 0), (time.perf_counter() - began) * 1_000)

            waits_ms = pickup_waits_ms(trial, producer, worker, visit)
        return {
            _SLOWEST: max(slowest.values()),
            _LONGEST_PICKUP: max(waits_ms),
            "ms pickup p50": percentile(waits_ms, 50),
            **{f"ms {name}": ms for name, ms in slowest.items()},
        }


def _get(address: str, path: str) -> None:
    with closing(HTTPConnection(address, timeout=PATIENCE_S)) as connection:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
        except OSError as error:
            raise TrialFailed(f"GET {path}: {error}") from None
    if response.status != HTTPStatus.OK:
        raise TrialFailed(f"GET {path}: status {response.status}")


def pruning(lab: Lab, contender: str) -> Figures:
    """A server starts on a million runs that finished 60 days ago, and a backlog to drain.

    The drain is timed as ever, and the longest pause between two handlers' starts shows whether
    dispatch stalled. Pruning is timed from the server's start. Afterwards the old finished runs
    must be gone, and the drained ones and a thousand that were pending for 60 days must be there.
    """
    runs, old_runs, pending = map(lab.scaled, (RUNS, _MILLION, _LONG_PENDING_RUNS))
    with new_trial(lab, contender) as trial:
        database = trial.database
        with fixtures.briefly_serving(trial) as client:
            succeeded, _ = fixtures.finished_runs(client)
            unserved = client.enqueue(UNSERVED_TYPE).id
        fixtures.copy_run(database, succeeded, old_runs, **_spread_over_a_day(old_runs, 60))
        long_ago = dict.fromkeys(("added_at", "run_at", "orig_run_at"), f"run_at - {60 * DAY_US}")
        fixtures.copy_run(database, unserved, pending, **long_ago)
        fixtures.age(database)
        oldest = (
            "SELECT min(finished_at) FROM run_states WHERE phase = 4 AND finished_at IS NOT NULL"
        )
        recent = database.number("SELECT finished_at FROM run_states WHERE id = ?", succeeded)
        trial.settle()

        producer, worker = trial.clients(2)
        started = time.time()
        producer.ask("enqueue", runs=runs, batch=5_000)
        set_to_work([worker])
        began, ended = drain_span(trial, [worker], runs)
        overlapped = database.number(oldest) < recent
        pruned = wait_until(lambda: database.number(oldest) >= recent, "the pruning", 0.25)
        expect("successes", database.number(trial.ledger.count_succeeded), 1 + runs)
        expect("pending runs", database.number(trial.ledger.count_waiting), 1 + pending)
        starts = sorted(at for _, at in worker.ask("starts"))
        return {
            RATE: runs / (ended - began),
            _LONGEST_PAUSE: max((b - a for a, b in pairwise(starts)), default=0) * 1_000,
            "s to prune": pruned - started,
            "if it outlasted the drain": int(overlapped),
        }


def _beside_empty(variant: str, measure: Callable[[Lab, str], Figures], once: bool) -> list[Entry]:
    return [
        entry
        for c in DUELINES
        for entry in (Entry(c, drain, "empty", once), Entry(c, measure, variant, once))
    ]


CASES = [
    Case(
        "drain-crowded",
        "Drain beside 1M finished, 1M future and 100,000 blocked runs",
        _beside_empty("crowded", crowded_drain, once=False),
        [Target(label(c, "crowded"), RATE, [label(c, "empty")], at_least=0.7) for c in DUELINES],
    ),
    Case(
        "dashboard",
        "Pages, searches, ListQueues and /metrics with two million runs and 100,000 jobs",
        [Entry(contender, dashboard, once=True) for contender in DUELINES],
        [
            Target(contender, figure, at_most=most)
            for contender in DUELINES
            for figure, most in ((_SLOWEST, 1_000), (_LONGEST_PICKUP, _STALL_MS))
        ],
    ),
    Case(
        "prune",
        "Drain while a million finished runs are pruned",
        _beside_empty("pruning", pruning, once=True),
        [
            target
            for c in DUELINES
            for target in (
                Target(label(c, "pruning"), RATE, [label(c, "empty")]),
                Target(label(c, "pruning"), _LONGEST_PAUSE, at_most=_STALL_MS),
            )
        ],
    ),
]
