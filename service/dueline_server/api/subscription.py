"""One worker's Subscribe stream."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from dueline.v1.service_pb2 import SubscribeRequest, SubscribeResponse
from dueline_server.api.exchanges import LeasesExchange, ResultsExchange
from dueline_server.api.messages import add_payloads
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid, Unavailable
from dueline_server.domain.limits import MAX_BATCH_ITEMS
from dueline_server.domain.workers import checked_declaration
from dueline_server.engine.engine import Engine
from dueline_server.engine.takers import Taker

# Reading pauses at this many unanswered batches, so a worker that does not read cannot pile up.
_MAX_UNANSWERED = 16
# More answers than this go in a message of their own, as runs may fill most of one.
_MAX_ANSWERS_BESIDE_RUNS = 2_000

# Returns None at the half-close.
Read = Callable[[], Awaitable[SubscribeRequest | None]]
Write = Callable[[SubscribeResponse], Awaitable[None]]


class Subscription:
    def __init__(self, engine: Engine, principal: Principal, taker: Taker, write: Write) -> None:
        self._engine = engine
        self._principal = principal
        self._taker = taker
        self._write = write
        self._unanswered: deque[ResultsExchange | LeasesExchange] = deque()
        self._answered = asyncio.Event()
        self._owes_reply = True

    @classmethod
    async def serve(cls, engine: Engine, principal: Principal, read: Read, write: Write) -> None:
        first = await read()
        if first is None or not first.HasField("worker"):
            raise Invalid("worker", "is required in the first message")
        taker = Taker(checked_declaration(first.worker, principal), is_stream=True)
        subscription = cls(engine, principal, taker, write)
        engine.connect(taker)
        receiving = asyncio.create_task(subscription._receive(first, read))
        receiving.add_done_callback(subscription._wake)
        try:
            await subscription._send_until_ended(receiving)
        finally:
            engine.disconnect(taker)
            # What they carry is still committed; nobody is left to hear how it went.
            for future in (receiving, *(e.committed for e in subscription._unanswered)):
                if not future.cancel() and not future.cancelled():
                    future.exception()

    def _wake(self, _: object = None) -> None:
        self._taker.has_news.set()

    async def _receive(self, first: SubscribeRequest, read: Read) -> None:
        if brought := self._accept(first):
            await self._adopt(brought)
        self._wake()
        while True:
            self._engine.review(self._taker)
            while len(self._unanswered) >= _MAX_UNANSWERED:
                self._answered.clear()
                await self._answered.wait()
            request = await read()
            if request is None:
                return
            # A stopping server answers what it has already taken in, and takes in no more.
            if not self._engine.stopping:
                self._accept(request)

    def _accept(self, request: SubscribeRequest) -> LeasesExchange | None:
        writer, leases = self._engine.writer, None
        self._taker.stalled = False
        self._taker.draining |= request.drain
        if request.leases:
            leases = LeasesExchange(writer, self._principal, request.leases)
            self._await_answer(leases)
        if request.results:
            self._await_answer(ResultsExchange(writer, self._principal, request.results))
        elif leases is None:
            self._owes_reply = True
            self._wake()
        return leases

    def _await_answer(self, exchange: ResultsExchange | LeasesExchange) -> None:
        self._unanswered.append(exchange)
        exchange.committed.add_done_callback(self._wake)

    async def _adopt(self, brought: LeasesExchange) -> None:
        renewed = zip(brought.renewals, await brought.committed, strict=True)
        tries = {token: (run_id, held.lane) for (run_id, token, _), held in renewed if held}
        self._engine.takers.adopt(self._taker, tries)
        # One may have ended in the very transaction that renewed it.
        self._engine.writer.wake(audit=bool(tries))

    async def _send_until_ended(self, receiving: asyncio.Task[None]) -> None:
        taker = self._taker
        while True:
            await taker.has_news.wait()
            taker.has_news.clear()
            await self._send_news()
            if self._unanswered or taker.has_news.is_set():
                continue
            if self._engine.stopping:
                raise Unavailable("the server is shutting down")
            if receiving.done():
                receiving.result()
                # Half-closed, it can never speak again, so nothing more would be sent to it.
                if taker.stalled or (taker.draining and not taker.held):
                    return

    async def _send_news(self) -> None:
        taker, response = self._taker, SubscribeResponse()
        while self._unanswered and self._unanswered[0].committed.done():
            self._unanswered.popleft().answer(response)
            self._answered.set()
            if len(response.acks) + len(response.leases) > _MAX_ANSWERS_BESIDE_RUNS:
                await self._write(response)
                response = SubscribeResponse()
        # Taken before the runs, so that news of a run never overtakes the run itself.
        notices, taker.notices = taker.notices, []
        while taker.deliveries:
            add_payloads(response, taker.deliveries.pop(0))
            self._engine.review(taker)
            if taker.deliveries:
                await self._write(response)
                response = SubscribeResponse()
        if self._owes_reply or response.runs or response.acks or response.leases:
            self._owes_reply = False
            await self._write(response)
        for start in range(0, len(notices), MAX_BATCH_ITEMS):
            response = SubscribeResponse()
            # The only news of a try that is still held is that it should stop.
            for run_id, token, held in notices[start : start + MAX_BATCH_ITEMS]:
                response.leases.add(
                    run_id=run_id, lease_token=str(token), held=held, cancel_requested=held
                )
            await self._write(response)
