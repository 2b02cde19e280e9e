"""One worker's Subscribe stream."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from dueline.v1.service_pb2 import SubscribeRequest, SubscribeResponse
from dueline_server.api.convert import add_payloads
from dueline_server.api.queue_patterns import refuse_patterns
from dueline_server.api.streams.step_batches import StepBatch
from dueline_server.api.streams.worker_batches import HeartbeatBatch, ResultBatch
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid, Unavailable
from dueline_server.domain.limits import KIB, MAX_BATCH_ITEMS, check_name, check_range
from dueline_server.domain.prefetch import Pace
from dueline_server.domain.workers import checked_declaration
from dueline_server.engine.dispatch.consumers import Consumer
from dueline_server.engine.engine import Engine
from dueline_server.engine.silence import SilenceWatch

# Reading pauses at this many unanswered batches, so a worker that does not read cannot pile up.
_MAX_UNANSWERED = 16
# More answers than this go in a message of their own, as runs may fill most of one.
_MAX_ANSWERS_BESIDE_RUNS = 2_000
_MAX_BYTES_BESIDE_RUNS = 256 * KIB

# Returns None at the half-close.
Read = Callable[[], Awaitable[SubscribeRequest | None]]
Write = Callable[[SubscribeResponse], Awaitable[None]]
_Batch = ResultBatch | HeartbeatBatch | StepBatch


class Subscription:
    def __init__(
        self, engine: Engine, principal: Principal, consumer: Consumer, write: Write
    ) -> None:
        self._engine = engine
        self._principal = principal
        self._consumer = consumer
        self._write = write
        self._max_prefetch = consumer.max_prefetch
        self._watch: SilenceWatch | None = None
        self._unanswered: deque[_Batch] = deque()
        self._answered = asyncio.Event()
        self._owes_reply = True
        # Later messages must not overtake it, as it may carry checkpoints.
        self._last_renewal: asyncio.Future[Any] | None = None

    @classmethod
    async def serve(cls, engine: Engine, principal: Principal, read: Read, write: Write) -> None:
        first = await read()
        if first is None or not first.HasField("worker"):
            raise Invalid("worker", "is required in the first message")
        consumer = Consumer(checked_declaration(first.worker, principal), is_stream=True)
        await refuse_patterns(engine, "worker.queues", first.worker.queues)
        consumer.max_prefetch = check_range("worker.prefetch", first.worker.prefetch, 0)
        if consumer.batches:
            # Runs sent ahead would take every place that came free, and leave none for a batch.
            consumer.max_prefetch = 0
        if first.worker.auto_prefetch and consumer.max_prefetch:
            consumer.pace = Pace(consumer.profile.capacity)
        consumer.stream_key = check_name("stream_key", first.stream_key)
        subscription = cls(engine, principal, consumer, write)
        engine.connections.connect(consumer)
        if first.HasField("runs_started"):
            subscription._watch = engine.connections.watch(consumer)
        engine.task_conflicts.join(consumer)
        receiving = asyncio.create_task(subscription._receive(first, read))
        receiving.add_done_callback(subscription._wake)
        try:
            await subscription._send_until_ended(receiving)
        finally:
            engine.task_conflicts.leave(consumer)
            engine.connections.disconnect(consumer)
            # What they carry is still committed; nobody is left to hear how it went.
            for future in (receiving, *(b.committed for b in subscription._unanswered)):
                if not future.cancel() and not future.cancelled():
                    future.exception()

    def _wake(self, _: object = None) -> None:
        self._consumer.has_news.set()

    async def _receive(self, first: SubscribeRequest, read: Read) -> None:
        brought = self._accept(first)
        await self._engine.task_conflicts.first_review(self._consumer)
        if brought:
            await self._adopt(brought)
        self._wake()
        while True:
            self._engine.connections.review(self._consumer)
            if len(self._unanswered) >= _MAX_UNANSWERED:
                await self._until_fewer_unanswered()
            request = await read()
            if request is None:
                return
            # A stopping server answers what it has already taken in, and takes in no more.
            if not self._engine.stopping:
                self._accept(request)

    async def _until_fewer_unanswered(self) -> None:
        while len(self._unanswered) >= _MAX_UNANSWERED:
            self._answered.clear()
            oldest = self._unanswered[0].committed
            # The worker cannot be heard meanwhile, and is not at fault if the writer is slow.
            if self._watch and not oldest.done():
                with self._watch.not_listening():
                    await asyncio.wait([oldest])
            else:
                await self._answered.wait()

    def _accept(self, request: SubscribeRequest) -> HeartbeatBatch | None:
        writer, leases = self._engine.writer, None
        self._consumer.messages += 1
        self._consumer.stalled = False
        self._consumer.draining |= request.drain
        if self._watch:
            self._watch.note_heard(request.runs_started)
        if request.HasField("prefetch"):
            wanted = check_range("prefetch", request.prefetch, 0)
            self._consumer.max_prefetch = min(wanted, self._max_prefetch)
        if request.leases:
            leases = HeartbeatBatch(writer, self._principal, request.leases, self._last_renewal)
            self._last_renewal = leases.committed
            self._await_answer(leases)
        if request.steps:
            self._await_answer(StepBatch(writer, self._principal, request.steps))
        if request.results:
            results = ResultBatch(writer, self._principal, request.results, self._last_renewal)
            self._await_answer(results)
            self._note_pace(results)
        elif leases is None and not request.steps:
            self._owes_reply |= not request.HasField("runs_started")
            self._wake()
        return leases

    def _note_pace(self, results: ResultBatch) -> None:
        consumer = self._consumer
        if (pace := consumer.pace) and consumer.run_ids:
            mean_weight = consumer.load / len(consumer.run_ids)
            pace.note_ended(results.handled * mean_weight, arrived_at := results.arrived_at)
            results.committed.add_done_callback(
                lambda _: pace.note_round_trip(time.monotonic() - arrived_at)
            )

    def _await_answer(self, batch: _Batch) -> None:
        self._unanswered.append(batch)
        batch.committed.add_done_callback(self._wake)

    async def _adopt(self, brought: HeartbeatBatch) -> None:
        renewed = zip(brought.renewals, await brought.committed, strict=True)
        held = [(renewal, lease.lane) for renewal, lease in renewed if lease]
        run_ids = {renewal.lease_token: renewal.run_id for renewal, _ in held}
        lanes = {renewal.lease_token: lane for renewal, lane in held}
        self._engine.consumers.adopt(self._consumer, run_ids, lanes)
        if lanes:
            # One may have ended in the very transaction that renewed it.
            self._engine.writer.audit()

    async def _send_until_ended(self, receiving: asyncio.Task[None]) -> None:
        consumer = self._consumer
        while True:
            await consumer.has_news.wait()
            consumer.has_news.clear()
            await self._send_news()
            if self._unanswered or consumer.has_news.is_set():
                continue
            if self._engine.stopping:
                raise Unavailable("the server is shutting down")
            if receiving.done():
                receiving.result()
                # Half-closed, it can never speak again, so nothing more would be sent to it.
                if consumer.stalled or (consumer.draining and not consumer.run_ids):
                    return

    async def _send_news(self) -> None:
        consumer, response = self._consumer, SubscribeResponse()
        while self._unanswered and self._unanswered[0].committed.done():
            self._unanswered.popleft().answer(response)
            self._answered.set()
            answers = len(response.acks) + len(response.leases)
            if answers > _MAX_ANSWERS_BESIDE_RUNS or (
                response.step_acks and response.ByteSize() > _MAX_BYTES_BESIDE_RUNS
            ):
                await self._write(response)
                response = SubscribeResponse()
        # Taken before the runs, so that news of a run never overtakes the run itself.
        notices, consumer.notices = consumer.notices, []
        while consumer.deliveries:
            add_payloads(response, consumer.deliveries.pop(0))
            self._engine.connections.review(consumer)
            if consumer.deliveries:
                await self._write(response)
                response = SubscribeResponse()
        # A recall goes after the runs, as it is meant for them too.
        response.recall, response.reply_wanted = consumer.is_recall_due, consumer.is_reply_wanted
        consumer.is_recall_due = consumer.is_reply_wanted = False
        if self._owes_reply or response.ListFields():
            self._owes_reply = False
            await self._write(response)
        while consumer.warnings:
            await self._write(SubscribeResponse(warnings=[consumer.warnings.pop(0)]))
        for start in range(0, len(notices), MAX_BATCH_ITEMS):
            response = SubscribeResponse()
            # The only news of a try that is still held is that it should stop.
            for run_id, token, held in notices[start : start + MAX_BATCH_ITEMS]:
                response.leases.add(
                    run_id=run_id, lease_token=str(token), held=held, cancel_requested=held
                )
            await self._write(response)
