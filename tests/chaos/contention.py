"""Callers of every server who all want the same few keys, and who time each call."""

import random
import threading
import time
import uuid
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import grpc

from dueline.v1.service_pb2 import EnqueueRequest, ReportResultRequest, ReserveRunRequest
from tests.support.calls import Api, result

# Runs on the second have no key, and so should not notice the others.
QUEUES = QUEUE, UNRELATED_QUEUE = "contended", "unrelated"
KEYS = 10
LONGEST_CALL_S = 10
# Of each hundred calls, this many reserve runs, and as many enqueue an unrelated one.
_OTHER_PERCENT = 8
# A surge so has 250 keyed enqueues a second.
_STEADY_PER_S, _SURGE_PER_S = 15, 300
# Well past the longest that a fault keeps a server from answering, and the limit after that.
_TIMEOUT_S = 45


class Call(NamedTuple):
    method: str
    server: str
    began_at: float
    ended_at: float


@dataclass
class Evidence:
    timed: list
    # By server, the spans in which it or its database was made to be away. They may overlap.
    absences: dict
    acknowledged_ids: set
    stored_ids: set
    longest_call_s: float = LONGEST_CALL_S


class Contention:
    """Calls go on at a steady rate through every fault, however slowly they are answered."""

    def __init__(self, servers, seed):
        self.calls, self.acknowledged = [], set()
        self._apis = {server.name: Api(server.relay.address) for server in servers}
        self._chance = random.Random(f"{seed} contention")
        self._surge_until = 0
        self._unanswered = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_calling, daemon=True)
        self._thread.start()

    def surge(self, seconds):
        self._surge_until = time.monotonic() + seconds

    def _keep_calling(self):
        due_at = time.monotonic()
        while not self._stopping.wait(max(0, due_at - time.monotonic())):
            due_at += 1 / (_SURGE_PER_S if due_at < self._surge_until else _STEADY_PER_S)
            server = self._chance.choice(list(self._apis))
            if (draw := self._chance.randrange(100)) < _OTHER_PERCENT:
                worker = {"queues": QUEUES, "capacity": 3 * KEYS, "lease_ms": 2_000}
                self._call(server, "ReserveRun", ReserveRunRequest(worker=worker))
            elif draw < 2 * _OTHER_PERCENT:
                run = {"job_type": "unrelated", "queue": UNRELATED_QUEUE}
                self._call(server, "Enqueue", EnqueueRequest(runs=[run]))
            else:
                self._call(server, "Enqueue", EnqueueRequest(runs=self._items()))

    def _items(self):
        chance = self._chance
        unique, debounce, concurrency = (f"contended-{chance.randrange(KEYS)}" for _ in range(3))
        options = [
            {"unique_key": unique},
            {"debounce": {"key": debounce, "wait_ms": 50, "max_wait_ms": 200}},
            {"concurrency_key": concurrency},
        ]
        return [
            {"id": str(uuid.uuid4()), "job_type": "contended", "queue": QUEUE, **each}
            for each in chance.sample(options, len(options))
        ]

    def _call(self, server, method, request):
        began_at = time.monotonic()
        future = getattr(self._apis[server].stub, method).future(request, _TIMEOUT_S)
        self._unanswered.add(future)
        future.add_done_callback(partial(self._note, method, server, began_at))

    def _note(self, method, server, began_at, future):
        self.calls.append(Call(method, server, began_at, time.monotonic()))
        if future.code() == grpc.StatusCode.OK:
            if method == "Enqueue":
                self.acknowledged.update(run.id for run in future.result().runs)
            elif method == "ReserveRun" and (runs := future.result().runs):
                self._call(server, "ReportResult", ReportResultRequest(results=map(result, runs)))
        self._unanswered.discard(future)

    def finish(self):
        """Returns once every call has been answered or has timed out."""
        self._stopping.set()
        self._thread.join()
        while self._unanswered:
            time.sleep(0.02)

    def evidence(self, absences, runs, longest_call_s):
        stored_ids = {run.id for run in runs}
        return Evidence(self.calls, absences, self.acknowledged, stored_ids, longest_call_s)

    def close(self):
        self._stopping.set()
        self._thread.join()
        for api in self._apis.values():
            api.close()


def _seconds_while_up(call, absences):
    total, reached = 0, call.began_at
    for since, until in sorted(absences[call.server]):
        if since < call.ended_at and until > reached:
            total, reached = total + max(0, since - reached), until
    return total + max(0, call.ended_at - reached)


def longest_s(evidence):
    longest = 0
    for call in evidence.timed:
        if call.ended_at - call.began_at > longest:
            longest = max(longest, _seconds_while_up(call, evidence.absences))
    return longest


def slow_calls(evidence):
    most_s = evidence.longest_call_s
    for call in (call for call in evidence.timed if call.ended_at - call.began_at > most_s):
        if (took_s := _seconds_while_up(call, evidence.absences)) > most_s:
            where = f"on {call.server} from {call.began_at:.1f}"
            yield f"{call.method} took {took_s:.1f} s {where}, with the database up"


def lost_keyed_runs(evidence):
    for run_id in evidence.acknowledged_ids - evidence.stored_ids:
        yield f"{run_id} was acknowledged, and is gone"


RULES = [slow_calls, lost_keyed_runs]
