"""Callers of every server who all want the same few keys, and who time each call."""

import random
import threading
import time
import uuid
from functools import partial
from typing import NamedTuple

import grpc

from dueline.v1.service_pb2 import EnqueueRequest, ReportResultRequest, ReserveRunRequest
from tests.support.calls import Api, result

QUEUE = "contended"
KEYS = 10
LONGEST_CALL_S = 10
_STEADY_PER_S, _SURGE_PER_S = 15, 250
# Well past the longest that a fault keeps a server from answering, and the limit after that.
_TIMEOUT_S = 45


class Call(NamedTuple):
    method: str
    server: str
    began_at: float
    ended_at: float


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
            if self._chance.random() < 0.1:
                worker = {"queues": [QUEUE], "capacity": 2 * KEYS, "lease_ms": 2_000}
                self._call(server, "ReserveRun", ReserveRunRequest(worker=worker))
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

    def close(self):
        self._stopping.set()
        self._thread.join()
        for api in self._apis.values():
            api.close()


def slow_calls(calls, absences, longest_s=LONGEST_CALL_S):
    """`absences` has, by server, the spans in which it or its database was made to be away."""
    for call in calls:
        away_s = sum(
            max(0, min(until, call.ended_at) - max(since, call.began_at))
            for since, until in absences[call.server]
        )
        if (took_s := call.ended_at - call.began_at - away_s) > longest_s:
            yield f"{call.method} took {took_s:.1f} s on {call.server}, with the database up"


def violations(contention, absences, stored_ids, longest_call_s):
    lost = [f"{i} was acknowledged, and is gone" for i in contention.acknowledged - stored_ids]
    found = {
        "slow_calls": list(slow_calls(contention.calls, absences, longest_call_s)),
        "lost_keyed_runs": lost,
    }
    return {rule: lines for rule, lines in found.items() if lines}
