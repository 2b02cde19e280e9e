"""How waking by an event scales, and what runs that wait for other events cost a publish."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import fixtures
from benchmarks.cases.isolation import LONGEST, pickup_beside
from benchmarks.contenders import CONTENDERS, DUELINES
from benchmarks.databases import Database
from benchmarks.fixtures import DAY_US
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label
from benchmarks.trial import Trial, new_trial
from dueline import Client, NewRun
from dueline.v1.event_pb2 import AwaitedEvent
from dueline.v1.service_pb2 import StartWaitRequest
from dueline.v1.status_pb2 import OUTCOME_SUSPENDED
from dueline.v1.worker_pb2 import RunResult, Worker
from dueline.v1.workflow_pb2 import STEP_KIND_EVENT
from dueline_server.domain.runs import Phase

_SECONDS, _PUBLISH_MS = "s", "ms a publish"
_SMALL, _LARGE, _CROWD = 1_000, 10_000, 1_000_000
_PUBLISHES, _WARM_UP = 500, 20
_EVENT, _KEY, _QUEUE = "paid", "model", "sleepers"
_ANY_ASLEEP = f"SELECT 1 FROM run_states WHERE phase = {Phase.SCHEDULED.value} LIMIT 1"


def _add_sleepers(trial: Trial, count: int, *, with_own_keys: bool = False) -> None:
    """Copies one run that waits for an event. No worker serves their queue."""
    with fixtures.briefly_serving(trial) as client:
        client.enqueue(NewRun("noop", queue=_QUEUE))
        [run] = client.reserve_run(Worker(queues=[_QUEUE], capacity=1))
        wait = StartWaitRequest(run_id=run.id, lease_token=run.lease_token, name="wait")
        wait.kind, wait.delay_ms = STEP_KIND_EVENT, DAY_US // 1_000
        wait.events.append(AwaitedEvent(name=_EVENT, key=_KEY))
        client.start_wait(wait)
        result = RunResult(run_id=run.id, lease_token=run.lease_token, outcome=OUTCOME_SUSPENDED)
        client.report_result([result])
    database = trial.database
    fixtures.copy_run(database, run.id, count - 1)
    own_topic = {"topic": "CAST(run_states.seq AS text) || model.topic"} if with_own_keys else {}
    for table, changes in (("steps", {}), ("listeners", own_topic)):
        values = {name: f"model.{name}" for name in database.columns(table)}
        values |= {"run_seq": "run_states.seq", **changes}
        database.execute(f"""
            INSERT INTO {table} ({", ".join(values)}) SELECT {", ".join(values.values())}
            FROM {table} AS model CROSS JOIN run_states WHERE run_states.seq != model.run_seq
        """)
    fixtures.age(database)


def _wake_all(trial: Trial, client: Client, every_s: float) -> float:
    """Returns the seconds from the call to publish until no run is asleep."""
    began = time.time()
    client.publish(_EVENT, key=_KEY)
    ended = wait_until(lambda: not trial.database.execute(_ANY_ASLEEP), "the waking", every_s)
    return ended - began


def wake(lab: Lab, contender: str, size: int) -> Figures:
    """From the call to publish one event until all the runs that wait for it are ready."""
    size = lab.scaled(size, least=2)
    with new_trial(lab, contender) as trial:
        _add_sleepers(trial, size)
        with Client(trial.start_server().address) as client:
            client.publish("warm-up")
            trial.settle()
            seconds = _wake_all(trial, client, every_s=0.002)
        ready = f"SELECT count(*) FROM run_states WHERE phase = {Phase.READY.value}"
        expect("ready runs", trial.database.number(ready), size)
        return {_SECONDS: seconds}


def _large_wake(trial: Trial) -> Iterator[Callable[[], object]]:
    _add_sleepers(trial, trial.lab.scaled(_LARGE, least=2))
    with Client(trial.start_server().address) as client:
        yield partial(_wake_all, trial, client, every_s=0.1)


def publish(lab: Lab, contender: str, database: Database | None = None) -> Figures:
    """The median of 500 calls, one after another, each with a key that no run waits for."""
    with (
        new_trial(lab, contender, database) as trial,
        Client(trial.start_server().address) as client,
    ):
        trial.settle()
        spans = []
        for number in range(_WARM_UP + lab.scaled(_PUBLISHES, least=5)):
            began = time.perf_counter()
            client.publish(_EVENT, {"n": number}, key=number)
            spans.append(time.perf_counter() - began)
        return {_PUBLISH_MS: statistics.median(spans[_WARM_UP:]) * 1_000}


def publish_beside_sleepers(lab: Lab, contender: str) -> Figures:
    """As `publish`, on a database of a million runs that each wait for a key of their own."""
    if ("listening", contender) not in lab.kept:
        database = lab.enter_context(lab.database(CONTENDERS[contender].database))
        with new_trial(lab, contender, database) as trial:
            _add_sleepers(trial, lab.scaled(_CROWD, least=2), with_own_keys=True)
        lab.kept["listening", contender] = database
    return publish(lab, contender, lab.kept["listening", contender])


CASES = [
    Case(
        "event-wake",
        "One event that wakes 1,000 runs, and one that wakes 10,000",
        [
            Entry(contender, partial(wake, size=size), f"{size:,} runs")
            for contender in DUELINES
            for size in (_SMALL, _LARGE)
        ],
        [
            Target(
                label(c, f"{_LARGE:,} runs"), _SECONDS, [label(c, f"{_SMALL:,} runs")], at_most=12
            )
            for c in DUELINES
        ],
    ),
    Case(
        "pickup-event",
        "Another queue's pickup beside an event that wakes 10,000 runs",
        [Entry(c, partial(pickup_beside, disturbance=_large_wake)) for c in DUELINES],
        [Target(contender, LONGEST, at_most=500) for contender in DUELINES],
    ),
    Case(
        "event-publish",
        "A publish beside a million runs that wait for other keys",
        [
            Entry(contender, measure, variant)
            for contender in DUELINES
            for variant, measure in (("empty", publish), ("sleeping", publish_beside_sleepers))
        ],
        [
            Target(label(c, "sleeping"), _PUBLISH_MS, [label(c, "empty")], at_most=1.1)
            for c in DUELINES
        ],
    ),
]
