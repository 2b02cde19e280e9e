"""Short ways to call a server through the generated client."""

import queue
import threading
from contextlib import contextmanager

import grpc
import pytest

from dueline.v1 import service_pb2, status_pb2
from dueline.v1.service_pb2_grpc import SchedulerServiceStub

CALL_TIMEOUT_S = 30


class Api:
    """`api.GetJob(job_name="a")` builds the request from its fields and returns the response."""

    def __init__(self, address, token=None, channel=None):
        # Its own connection, so that it shares no reconnect backoff with an earlier server's.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_reconnect_backoff_ms", 200)]
        self.channel = channel or grpc.insecure_channel(address, options)
        self.stub = SchedulerServiceStub(self.channel)
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        self._streams = []

    def __getattr__(self, method):
        kind, call = getattr(service_pb2, f"{method}Request"), getattr(self.stub, method)
        return lambda **fields: call(kind(**fields), timeout=CALL_TIMEOUT_S, metadata=self.metadata)

    def close(self):
        for stream in self._streams:
            stream.cancel()
        self.channel.close()

    def upsert(self, job_name="job", script_name="work", **fields):
        return self.UpsertJob(job={"job_name": job_name, "script_name": script_name, **fields}).job

    def enqueue(self, job_type="work", **fields):
        """Returns the run's id."""
        return self.Enqueue(runs=[{"job_type": job_type, **fields}]).runs[0].id

    def reserve(self, capacity=1, **worker):
        return list(self.ReserveRun(worker={"capacity": capacity, **worker}).runs)

    def report(self, payload, outcome="SUCCEEDED", **fields):
        """Returns the ack."""
        return self.ReportResult(results=[result(payload, outcome, **fields)]).acks[0]

    def heartbeat(self, payload, **fields):
        return self.Heartbeat(leases=[lease(payload, **fields)]).leases[0]

    def status(self, run_id):
        return self.GetRun(run_id=run_id).status

    def state(self, run_id):
        """Such as "PENDING"."""
        return status_pb2.JobState.Name(self.status(run_id).state).removeprefix("JOB_STATE_")

    def outcomes(self, run_id):
        """Such as ["LOST", "SUCCEEDED"]."""
        names = (status_pb2.Outcome.Name(info.outcome) for info in self.status(run_id).run_info)
        return [name.removeprefix("OUTCOME_") for name in names]

    def all_runs(self, **filters):
        """Every page of ListRuns, oldest first."""
        found, token = [], ""
        while True:
            page = self.ListRuns(page_size=1000, page_token=token, **filters)
            found += page.runs
            if not (token := page.next_page_token):
                return found[::-1]

    def subscribe(self, leases=(), **worker):
        self._streams.append(Stream(self, worker=worker, leases=leases))
        return self._streams[-1]


def lease(payload, **fields):
    return {"run_id": payload.id, "lease_token": payload.lease_token, **fields}


def result(payload, outcome="SUCCEEDED", **fields):
    return lease(payload, outcome=f"OUTCOME_{outcome}", **fields)


class Stream:
    """A Subscribe call. What it receives is sorted into a queue for each field."""

    def __init__(self, api, **first):
        self.runs, self.acks, self.leases = queue.Queue(), queue.Queue(), queue.Queue()
        self.step_acks, self.recalls = queue.Queue(), 0
        self._outbox, self._replies = queue.Queue(), queue.Queue()
        self.send(**first)
        self.call = api.stub.Subscribe(iter(self._outbox.get, None), metadata=api.metadata)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._replies.get(timeout=CALL_TIMEOUT_S)

    def _read(self):
        try:
            for response in self.call:
                self.recalls += response.recall
                for field in ("runs", "acks", "leases", "step_acks"):
                    for item in getattr(response, field):
                        getattr(self, field).put(item)
                self._replies.put(response)
        except grpc.RpcError:
            pass
        finally:
            self._replies.put(None)

    def send(self, **fields):
        self._outbox.put(service_pb2.SubscribeRequest(**fields))

    def take(self, count=1, field="runs"):
        return [getattr(self, field).get(timeout=CALL_TIMEOUT_S) for _ in range(count)]

    def sync(self):
        """Returns once all that the server had for this stream at the call has arrived."""
        probe = {"run_id": "00000000-0000-0000-0000-000000000000", "lease_token": "0"}
        # The second round trip outlasts any runs leased in the transaction of the first.
        for _ in range(2):
            self.send(leases=[probe])
            others = []
            while (status := self.take(1, "leases")[0]).run_id != probe["run_id"]:
                others.append(status)
            for status in others:
                self.leases.put(status)

    def half_close(self):
        self._outbox.put(None)

    def cancel(self):
        self.call.cancel()
        self.half_close()

    def ending(self):
        """Waits for the stream to end, and returns its status code."""
        self._reader.join(CALL_TIMEOUT_S)
        assert not self._reader.is_alive(), "the stream is still open"
        return self.call.code()


@contextmanager
def refused(code, *fragments):
    """Expects an RPC to fail with this status name, and a message that has these fragments."""
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == code, caught.value.details()
    for fragment in fragments:
        assert fragment in caught.value.details()
