"""What a worker has yet to send, or to hear acknowledged."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable

from dueline._client.handles import failure_message
from dueline._fields import MAX_BATCH_ITEMS, MAX_REQUEST_BYTES
from dueline._worker import failure_log
from dueline._worker.attempt import Attempt
from dueline._worker.results import Failure, TryResult
from dueline._worker.step_queue import StepQueue
from dueline.v1 import service_pb2, worker_pb2
from dueline.v1.status_pb2 import JOB_STATE_FAILED, OUTCOME_SUCCEEDED, OUTCOME_TIMED_OUT

log = logging.getLogger("dueline.worker")

# This leaves a quarter of a request for heartbeats and one more result.
_RESULT_BYTES_PER_MESSAGE = MAX_REQUEST_BYTES * 3 // 4
# A lease or a result takes at most this much beside its info.
_ITEM_BYTES = 80
# While handlers have runs waiting for them, results gather for up to this long. A message and its
# commit cost as much as a hundred results.
_GATHER_S = 0.005

# The run's id, the lease token, the result and the try's last output. Unlike an Attempt, it does
# not hold the run's data.
_Result = tuple[str, str, TryResult, worker_pb2.TryOutput | None]


def _size(info: str, output: worker_pb2.TryOutput | None) -> int:
    size = _ITEM_BYTES + (len(info) if info.isascii() else len(info.encode()))
    return size if output is None else size + output.ByteSize()


class SendQueue:
    """It outlives any one stream. Whatever is waiting goes in the next message."""

    def __init__(self) -> None:
        self.wakeup = asyncio.Event()
        self.steps = StepQueue(self.wakeup)
        self.all_acknowledged = asyncio.Event()
        self.all_acknowledged.set()
        self.unacknowledged: dict[str, _Result] = {}
        self._results: deque[_Result] = deque()
        self._runs_waiting = 0
        self._gathering: asyncio.TimerHandle | None = None
        # By lease token, the job type of each result that the server may turn into a failure.
        self._undecided: dict[str, str] = {}
        # Each is a run's id and its lease token.
        self._leases: deque[tuple[str, str]] = deque()

    def add_result(self, attempt: Attempt, result: TryResult) -> None:
        if not self._results:
            if self._runs_waiting > 1:
                self._gathering = asyncio.get_running_loop().call_later(_GATHER_S, self._hurry)
            else:
                self.wakeup.set()
            self.all_acknowledged.clear()
        token = attempt.token
        output = attempt.output.close() if attempt.output else None
        self.unacknowledged[token] = unsent = (attempt.run.id, token, result, output)
        self._results.append(unsent)
        if result.interrupted or result.data_mismatch:
            self._undecided[token] = attempt.run.job_type

    def note_runs_waiting(self, count: int) -> None:
        """Results stop gathering once they outnumber the runs that were sent ahead and wait."""
        self._runs_waiting = count
        if self._gathering and count <= len(self._results):
            self._hurry()

    def _hurry(self) -> None:
        self._stop_gathering()
        self.wakeup.set()

    def _stop_gathering(self) -> None:
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None

    def renew(self, attempts: Iterable[Attempt]) -> None:
        """Heartbeats for these tries, in place of any that are still unsent."""
        self._leases = deque((attempt.run.id, attempt.token) for attempt in attempts)
        if self._leases:
            self.wakeup.set()

    def start_stream(self, held: Iterable[Attempt]) -> None:
        """Queues every held lease and unacknowledged result, as a new stream must repeat them."""
        self.renew(held)
        self._results = deque(self.unacknowledged.values())
        # A result may have to wait, and until it is stored its run must count against the capacity.
        self._leases.extend((run_id, token) for run_id, token, *_ in self._results)

    def acknowledge(self, acks: Iterable[worker_pb2.ResultAck]) -> None:
        forget = self.unacknowledged.pop
        for ack in acks:
            sent = forget(ack.lease_token, None)
            if sent and (self._undecided or not ack.accepted):
                self._log_answer(sent[2], ack)
        if not self.unacknowledged:
            self.all_acknowledged.set()

    def _log_answer(self, result: TryResult, ack: worker_pb2.ResultAck) -> None:
        job_type = self._undecided.pop(ack.lease_token, None)
        if not ack.accepted and result.outcome != OUTCOME_TIMED_OUT:
            log.warning("The result of run %s was not accepted: %s", ack.run_id, ack.reason)
        elif job_type and ack.state == JOB_STATE_FAILED:
            cause = failure_message(result.info)
            failure_log.log_final(ack.run_id, job_type, Failure(cause), cause)

    def unacknowledged_bytes(self) -> int:
        sizes = (_size(each.info, output) for _, _, each, output in self.unacknowledged.values())
        return sum(sizes) + self.steps.unacknowledged_bytes()

    def has_message(self, room: float) -> bool:
        has_results = self._results and not self._gathering
        return bool(self._leases or ((has_results or self.steps.has_unsent) and room > 0))

    def take(self, room: float) -> service_pb2.SubscribeRequest:
        """As much as one message may hold. Steps and results stop after `room` bytes."""
        self._stop_gathering()
        request = service_pb2.SubscribeRequest()
        for _ in range(min(len(self._leases), MAX_BATCH_ITEMS)):
            run_id, token = self._leases.popleft()
            request.leases.add(run_id=run_id, lease_token=token)
        if room > 0 and self.steps.has_unsent:
            room -= self.steps.take(request, room)
        if room <= 0:
            return request
        add, next_result = request.results.add, self._results.popleft
        room = min(room - len(request.leases) * _ITEM_BYTES, _RESULT_BYTES_PER_MESSAGE)
        for _ in range(min(len(self._results), MAX_BATCH_ITEMS - len(request.leases))):
            run_id, token, ended, output = next_result()
            outcome, info = ended[0], ended[1]
            # Assigning is a third faster than passing keywords.
            result = add()
            result.run_id = run_id
            result.lease_token = token
            result.outcome = outcome
            result.info = info
            if outcome != OUTCOME_SUCCEEDED:
                result.MergeFrom(worker_pb2.RunResult(**ended._asdict()))
            if output is not None:
                result.output.CopyFrom(output)
            room -= _size(info, output)
            if room < 0:
                break
        return request
