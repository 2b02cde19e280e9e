"""Whether servers that want the same keys hold up each other, or calls that want none of them."""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import grpc
import psycopg

from benchmarks.contenders import POSTGRES
from benchmarks.lab import Lab, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target, label, percentile
from benchmarks.trial import Trial, new_trial
from dueline.v1.payload_pb2 import NewRun
from dueline.v1.service_pb2 import EnqueueRequest
from dueline.v1.service_pb2_grpc import SchedulerServiceStub

_ROUND_TRIP_MS = 2
_CALLS_PER_S = 250
_SECONDS = 60
_KEYS = 10
# One call in this many names no key, and goes to a queue of its own.
_UNRELATED_EVERY = 10
_UNRELATED = EnqueueRequest(runs=[NewRun(job_type="noop", queue="unrelated")])
_CALL_TIMEOUT_S = 60

_STORED = "% stored"
_LONGEST = "ms longest"
_UNRELATED_P99 = "ms unrelated p99"


class _Call(NamedTuple):
    is_unrelated: bool
    is_stored: bool
    took_ms: float


def _contended_request(chance: random.Random) -> EnqueueRequest:
    unique, debounce, concurrency = (f"key-{chance.randrange(_KEYS)}" for _ in range(3))
    options: list[dict[str, Any]] = [
        {"unique_key": unique},
        {"debounce": {"key": debounce, "wait_ms": 200}},
        {"concurrency_key": concurrency},
    ]
    chance.shuffle(options)
    runs: Any = [
        {"id": str(uuid.uuid4()), "job_type": "noop", "data": '{"n":0}', **each} for each in options
    ]
    return EnqueueRequest(runs=runs)


@contextmanager
def _one_key_locked(trial: Trial) -> Iterator[None]:
    with psycopg.connect(trial.database.target) as intruder:
        query = "SELECT FROM dueline.limits WHERE starts_with(name, 'key-0') FOR UPDATE"
        expect("locked keys", intruder.execute(query).rowcount, 1)
        yield


def contended(lab: Lab, contender: str, servers: int, has_stuck_key: bool = False) -> Figures:
    """For a minute, 250 enqueues a second go to the servers in turn, however slowly they answer.

    Each has three items with ids: one of ten unique keys, one of ten debounce keys and one of ten
    concurrency keys. Every tenth call instead has one plain run for another queue. Each server has
    a worker of capacity 8, and is 2 ms from PostgreSQL. A stuck key's row is locked by another
    program for the middle half of the time.
    """
    chance, count = random.Random(0), lab.scaled(_SECONDS * _CALLS_PER_S, least=200)
    calls: list[_Call] = []

    def note(is_unrelated: bool, began: float, future: Any) -> None:
        took_ms = (time.perf_counter() - began) * 1_000
        calls.append(_Call(is_unrelated, future.code() == grpc.StatusCode.OK, took_ms))

    with (
        new_trial(lab, contender) as trial,
        lab.link(trial.database, _ROUND_TRIP_MS) as url,
        ExitStack() as stack,
    ):
        stubs = []
        for _ in range(servers):
            server = trial.start_server(url)
            trial.clients(1, server=server)[0].ask("work", capacity=8)
            stubs.append(
                SchedulerServiceStub(stack.enter_context(grpc.insecure_channel(server.address)))
            )
        futures, began = [], time.perf_counter()
        for stretch, numbers in enumerate(_stretches(count)):
            is_stuck = has_stuck_key and stretch == 1
            with _one_key_locked(trial) if is_stuck else nullcontext():
                for number in numbers:
                    time.sleep(max(0, began + number / _CALLS_PER_S - time.perf_counter()))
                    is_unrelated = number % _UNRELATED_EVERY == 0
                    request = _UNRELATED if is_unrelated else _contended_request(chance)
                    on_answer = partial(note, is_unrelated, time.perf_counter())
                    futures.append(stubs[number % servers].Enqueue.future(request, _CALL_TIMEOUT_S))
                    futures[-1].add_done_callback(on_answer)
        wait_until(lambda: len(calls) == count, "the last answers", 0.05)
        trial.end_processes()
    keyed = [call.took_ms for call in calls if not call.is_unrelated]
    unrelated = [call.took_ms for call in calls if call.is_unrelated]
    return {
        _STORED: 100 * sum(call.is_stored for call in calls) / count,
        "ms p50": percentile(keyed, 50),
        _LONGEST: max(keyed + unrelated),
        "ms unrelated p50": percentile(unrelated, 50),
        _UNRELATED_P99: percentile(unrelated, 99),
    }


def _stretches(count: int) -> list[range]:
    """The first quarter, the middle half and the last quarter."""
    return [range(count // 4), range(count // 4, 3 * count // 4), range(3 * count // 4, count)]


_ONE, _THREE, _STUCK = "one server", "three servers", "three servers, a stuck key"

CASES = [
    Case(
        "contention",
        "Enqueues that want the same few keys, 2 ms from PostgreSQL",
        [
            Entry(POSTGRES, partial(contended, servers=1), _ONE, once=True),
            Entry(POSTGRES, partial(contended, servers=3), _THREE, once=True),
            Entry(POSTGRES, partial(contended, servers=3, has_stuck_key=True), _STUCK, once=True),
        ],
        [
            Target(label(POSTGRES, _THREE), _STORED, [label(POSTGRES, _ONE)], at_least=1),
            *(Target(label(POSTGRES, v), _LONGEST, at_most=10_000) for v in (_THREE, _STUCK)),
            *(Target(label(POSTGRES, v), _UNRELATED_P99, at_most=500) for v in (_THREE, _STUCK)),
        ],
    )
]
