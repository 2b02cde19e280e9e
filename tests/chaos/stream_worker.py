"""A worker on the generated client, which logs every ack and never gives up on a try."""

import asyncio
import itertools
import json
import sys
from contextlib import suppress

import grpc

from dueline.v1.service_pb2 import SubscribeRequest
from dueline.v1.service_pb2_grpc import SchedulerServiceStub
from dueline.v1.worker_pb2 import RunResult
from tests.chaos import workload
from tests.chaos.journal import Journal

# Each heartbeat is answered, so a stream this quiet is dead.
_PATIENCE_S = 3


class StreamWorker:
    def __init__(self, journal):
        self._journal = journal
        # By lease token.
        self._working, self._unanswered = {}, {}
        self._unsent = []
        self._has_unsent = asyncio.Event()

    async def work_through(self, address):
        options = [("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.insecure_channel(address, options) as channel:
            call = SchedulerServiceStub(channel).Subscribe()
            sending = asyncio.create_task(self._send(call))
            with suppress(grpc.RpcError, TimeoutError):
                while response := await asyncio.wait_for(call.read(), _PATIENCE_S):
                    self._receive(response)
            sending.cancel()

    async def _send(self, call):
        worker = {
            "worker_id": self._journal.name,
            "queues": workload.QUEUES,
            "capacity": workload.CAPACITY,
            "lease_ms": workload.LEASE_MS,
        }
        self._unsent = list(self._unanswered.values())
        request, clock = SubscribeRequest(worker=worker), asyncio.get_running_loop().time
        beat_at = clock()
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                if clock() >= beat_at:
                    beat_at = clock() + workload.LEASE_MS / 3_000
                    for token, run in self._working.items():
                        request.leases.add(run_id=run.id, lease_token=token)
                request.results.extend(self._unsent)
                self._unsent = []
                self._has_unsent.clear()
                await call.write(request)
                request = SubscribeRequest()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(beat_at):
                        await self._has_unsent.wait()

    def _receive(self, response):
        acks = [ack for ack in response.acks if ack.lease_token in self._unanswered]
        self._journal.answered(acks, [self._unanswered.pop(a.lease_token).outcome for a in acks])
        self._journal.took(response.runs)
        instant = []
        for run in response.runs:
            self._working[run.lease_token] = run
            if ms := json.loads(run.data).get("ms"):
                asyncio.get_running_loop().call_later(ms / 1000, self._finish, [run])
            else:
                instant.append(run)
        self._finish(instant)

    def _finish(self, runs):
        self._journal.finished(runs)
        for run in runs:
            fails = json.loads(run.data).get("fails") and not run.attempts
            outcome = "OUTCOME_FAILED" if fails else "OUTCOME_SUCCEEDED"
            token = run.lease_token
            result = RunResult(run_id=run.id, lease_token=token, outcome=outcome, info=token)
            del self._working[token]
            self._unanswered[token] = result
            self._unsent.append(result)
            self._has_unsent.set()


async def main(folder, name, addresses):
    worker = StreamWorker(Journal(folder, name))
    print("ready", flush=True)
    for address in itertools.cycle(addresses.split(",")):
        await worker.work_through(address)
        await asyncio.sleep(0.1)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
