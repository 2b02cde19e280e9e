"""The worker's one stream: kept alive, watched, and opened again whenever it breaks."""

import asyncio
import contextlib
import itertools
import logging
import secrets
import time
from typing import Any, NoReturn

import grpc

from dueline._client.connection import pause_after
from dueline._client.endpoint import Endpoint, translate
from dueline._client.server_version import check_server_version
from dueline._errors import (
    DuelineError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from dueline._worker.dispatcher import Dispatcher
from dueline._worker.health import Health
from dueline._worker.loop_watchdog import LoopWatchdog, call_any_server, renew_leases
from dueline._worker.prefetch import Prefetcher, not_started
from dueline._worker.send_queue import SendQueue
from dueline._worker.stream_budget import StreamBudget
from dueline.v1 import service_pb2, worker_pb2

log = logging.getLogger("dueline.worker")

# Another stream would be refused in the same way.
_FATAL = (UnauthenticatedError, PermissionDeniedError, InvalidArgumentError)

# Two heartbeats in a row may go missing without losing a lease.
_HEARTBEATS_PER_LEASE = 3
# However short the keepalive, a busy server gets this long to answer.
_MIN_REPLY_TIMEOUT_S = 2.0
# A stream that breaks sooner counts as another failure, so that pauses keep growing.
_STABLE_AFTER_S = 1.0
# A timer that fires this late shows that the event loop was blocked.
_LATE_WAKEUP_S = 0.5

# A heartbeat for no run. Unlike an empty message, it is answered only after all earlier commits.
_BARRIER = worker_pb2.Lease(run_id="00000000-0000-0000-0000-000000000000", lease_token="0")


class Subscription:
    def __init__(
        self,
        endpoint: Endpoint,
        spec: worker_pb2.Worker,
        queues: list[str],
        keepalive_s: float,
        dispatcher: Dispatcher,
        send_queue: SendQueue,
    ) -> None:
        self._endpoint = endpoint
        self._spec = spec
        self._queues = queues
        self._reopen = asyncio.Event()
        self._keepalive_s = keepalive_s
        self._reply_timeout_s = max(keepalive_s, _MIN_REPLY_TIMEOUT_S)
        self._dispatcher = dispatcher
        self._send_queue = send_queue
        self._prefetcher = (
            Prefetcher(spec.capacity, dispatcher, send_queue) if spec.prefetch else None
        )
        self._budget = StreamBudget()
        self._heartbeat_interval_s = spec.lease_ms / 1000 / _HEARTBEATS_PER_LEASE
        self._loop = asyncio.get_running_loop()
        # The latest stream's server, and the secret by which a heartbeat can name that stream.
        self._address, self._stream_key = endpoint.addresses[0], ""
        self._connected_at: float | None = None
        self._has_ever_connected = False
        # It stays true while one stream is replaced by the next on purpose.
        self._is_connected = False
        self._last_reply_at = 0.0
        self._probe_due = False
        self._runs_received = 0
        self._count_due = False
        self._drain_sent = False
        self._subscribed = False
        self._barrier_due = False
        self._barrier_answered = asyncio.Event()
        self._barrier_lock = asyncio.Lock()
        dispatcher.on_overload_change = self._overload_changed
        dispatcher.on_timed_start = self._send_count

    async def keep_open(self) -> NoReturn:
        """Runs until it is cancelled, or raises the error with which a server refused it."""
        watchdog = LoopWatchdog(
            self._heartbeat_interval_s,
            self._heartbeat_from_thread,
            self._hand_back_from_thread,
            self._hand_back_unread_from_thread,
        )
        with watchdog.watching():
            await self._open_streams()

    async def _open_streams(self) -> NoReturn:
        addresses = self._endpoint.addresses
        failures = 0
        # A stream that names no queue would be taken for one on "default".
        while not self._queues:
            self._reopen.clear()
            await self._reopen.wait()
        for address in itertools.cycle(addresses):
            while (error := await self._stream_from(address)) is None:
                pass
            connected_at, self._is_connected = self._connected_at, False
            if isinstance(error, _FATAL):
                raise type(error)(f"{address} refused this worker: {error}")
            # Later on, a proxy's passing 404 must not stop a worker that may hold runs.
            if isinstance(error, FailedPreconditionError) and not self._has_ever_connected:
                raise error
            if connected_at and time.monotonic() - connected_at > _STABLE_AFTER_S:
                failures = 0
            failures += 1
            # One warning for each address is enough for an outage, but a size limit needs a person.
            is_notable = failures <= len(addresses) or isinstance(error, ResourceExhaustedError)
            level = logging.WARNING if is_notable else logging.DEBUG
            log.log(level, "No stream, and trying again: %s", error)
            await asyncio.sleep(pause_after(failures, len(addresses)))
        raise AssertionError("an endpoint has at least one address")

    @property
    def health(self) -> Health:
        if self._dispatcher.draining:
            return Health.DRAINING
        if self._dispatcher.overloaded:
            return Health.STUCK
        return Health.OK if self._is_connected else Health.DISCONNECTED

    def drain(self) -> None:
        self._dispatcher.draining = True
        if self._prefetcher:
            self._prefetcher.start_waiting()
        self._send_queue.wakeup.set()

    def set_queues(self, queues: list[str]) -> None:
        if queues != self._queues:
            self._queues = queues
            self._reopen.set()
            self._send_queue.wakeup.set()

    def _overload_changed(self) -> None:
        if not self._dispatcher.overloaded:
            self._reopen.set()
        self._send_queue.wakeup.set()

    @property
    def _wants_no_runs(self) -> bool:
        if self._budget.learned_bytes and self._budget.spent.is_set():
            return True
        paused = self._dispatcher.draining or self._dispatcher.overloaded
        return paused or not self._queues or self._reopen.is_set()

    async def flush(self) -> None:
        """Returns when every run sent before the drain has arrived and every result is stored."""
        await self._await_runs_in_transit()
        await self._send_queue.all_acknowledged.wait()

    async def _await_runs_in_transit(self) -> None:
        async with self._barrier_lock:
            # Runs leased in the same commit as the first barrier's answer can still follow it.
            for _ in range(2):
                if self._subscribed:
                    self._barrier_answered.clear()
                    self._barrier_due = True
                    self._send_queue.wakeup.set()
                    await self._barrier_answered.wait()

    async def _drain_for_reopening(self) -> None:
        """A stream cannot change its queues or undo a drain, so either takes a new stream."""
        await self._reopen.wait()
        await self._await_runs_in_transit()

    async def _retire_on_spent_budget(self) -> None:
        """Replaces the stream if a proxy is known to limit it, and otherwise lets it go on."""
        while True:
            await self._budget.spent.wait()
            # Either way no run is in transit afterwards, so a cut would strand none.
            await self._await_runs_in_transit()
            if self._budget.learned_bytes:
                return
            self._budget.lift()
            self._send_queue.wakeup.set()

    def _probe(self) -> None:
        self._probe_due = True
        self._send_queue.wakeup.set()

    def _send_count(self) -> None:
        """Tells the server which runs have started. Only those can time out; others are lost."""
        self._count_due = True
        self._send_queue.wakeup.set()

    async def _stream_from(self, address: str) -> DuelineError | None:
        """Serves one stream, on a connection of its own. Returns the error that ended it."""
        self._connected_at = None
        channel, stub = self._endpoint.open(grpc.aio, address)
        try:
            request = service_pb2.GetServerInfoRequest()
            reply = stub.GetServerInfo(request, timeout=self._reply_timeout_s)
            await check_server_version(address, reply)
            return await self._serve(stub.Subscribe(), address)
        except grpc.RpcError as failure:
            return translate(failure, address)
        except FailedPreconditionError as too_old:
            return too_old
        finally:
            await channel.close()

    async def _serve(self, call: Any, address: str) -> DuelineError | None:
        self._address, self._stream_key = address, secrets.token_hex(16)
        self._budget.start_stream()
        self._runs_received = 0
        self._reopen.clear()
        if self._queues:
            self._spec.queues[:] = self._queues
        self._subscribed = True
        parts = (
            self._read(call, address),
            self._keep_alive(address),
            self._write(call),
            self._send_heartbeats(),
        )
        retirements = (self._drain_for_reopening(), self._retire_on_spent_budget())
        tasks: list[asyncio.Task[DuelineError | None]] = [
            asyncio.create_task(part) for part in (*parts, *retirements)
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
        finally:
            self._subscribed = False
            self._barrier_answered.set()
            self._send_queue.steps.stream_ended()
            if self._prefetcher:
                # The next stream would not know that these runs are here.
                self._prefetcher.hand_back_all()
            for task in tasks:
                task.cancel()

    async def _read(self, call: Any, address: str) -> DuelineError:
        try:
            while (response := await call.read()) is not grpc.aio.EOF:
                self._last_reply_at = time.monotonic()
                if self._connected_at is None:
                    self._connected_at, self._is_connected = self._last_reply_at, True
                    self._has_ever_connected = self._send_queue.steps.is_connected = True
                    log.info("Worker %s is connected to %s", self._spec.worker_id, address)
                self._receive(response)
        except grpc.RpcError as error:
            # When a write is under way, grpc.aio reports any end as INTERNAL. Only proxies send
            # the header, which tells their resets from the death of a server.
            if (
                error.code() is grpc.StatusCode.INTERNAL
                and "server" in await call.initial_metadata()
            ):
                self._budget.learn_from_reset(self._send_queue.unacknowledged_bytes())
            return translate(error, address)
        return UnavailableError(f"{address}: the server ended the stream")

    def _receive(self, response: service_pb2.SubscribeResponse) -> None:
        runs, acks, leases = response.runs, response.acks, response.leases
        if runs:
            self._runs_received += len(runs)
            (self._prefetcher.add if self._prefetcher else self._dispatcher.start)(runs)
        if self._prefetcher:
            if response.recall:
                self._prefetcher.hand_back_all()
            self._prefetcher.drop_ended(leases)
        if response.reply_wanted:
            self._probe()
        if step_acks := response.step_acks:
            self._send_queue.steps.acknowledge(step_acks)
        if acks:
            self._send_queue.acknowledge(acks)
        if leases:
            self._dispatcher.update_leases(leases)
            ended = [lease.run_id for lease in leases if not lease.held]
            if _BARRIER.run_id in ended:
                self._barrier_answered.set()
            elif ended:
                # After a lease runs out, the server sends no runs until it hears from the worker.
                self._probe()
        for warning in response.warnings:
            log.warning("%s", warning)

    async def _write(self, call: Any) -> NoReturn:
        send_queue = self._send_queue
        send_queue.start_stream(self._dispatcher.needing_heartbeats())
        self._drain_sent = False
        first = self._next_request()
        first.worker.CopyFrom(self._spec)
        first.stream_key = self._stream_key
        # A write fails when the stream has ended, and the reader learns why.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            await self._send(call, first)
            while True:
                drain_due = self._wants_no_runs and not self._drain_sent
                if drain_due or self._count_due or send_queue.has_message(self._budget.room):
                    await self._send(call, self._next_request())
                elif self._barrier_due:
                    self._barrier_due = False
                    await self._send(call, service_pb2.SubscribeRequest(leases=[_BARRIER]))
                elif self._probe_due:
                    self._probe_due = False
                    await self._send(call, service_pb2.SubscribeRequest())
                else:
                    send_queue.wakeup.clear()
                    await send_queue.wakeup.wait()
        while True:
            await asyncio.Event().wait()

    async def _send(self, call: Any, request: service_pb2.SubscribeRequest) -> None:
        self._budget.spend(request)
        await call.write(request)

    def _next_request(self) -> service_pb2.SubscribeRequest:
        request = self._send_queue.take(self._budget.room)
        request.drain = self._drain_sent = self._wants_no_runs
        waiting = len(self._prefetcher.waiting) if self._prefetcher else 0
        request.runs_started, self._count_due = self._runs_received - waiting, False
        return request

    async def _send_heartbeats(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._heartbeat_interval_s)
            self._send_queue.renew(self._dispatcher.needing_heartbeats())

    def _heartbeat_from_thread(self) -> None:
        """Renews every lease while the event loop is blocked, so that the stream cannot."""
        leases = [(each.run.id, each.token) for each in self._dispatcher.needing_heartbeats()]
        leases += [each[:2] for each in list(self._send_queue.unacknowledged.values())]
        addresses = dict.fromkeys([self._address, *self._endpoint.addresses])
        renew_leases(self._endpoint, addresses, leases, self._stream_key, self._reply_timeout_s)
        self._probe_from_thread()

    def _probe_from_thread(self) -> None:
        """After a heartbeat that names the stream, it gets no runs until it next speaks."""
        with contextlib.suppress(RuntimeError):  # The loop has just closed.
            self._loop.call_soon_threadsafe(self._probe)

    def _hand_back_from_thread(self) -> None:
        """A blocked event loop must not keep the runs that were sent ahead from other workers."""
        if self._prefetcher and (results := self._prefetcher.overdue_results()):
            request = service_pb2.ReportResultRequest(results=results)
            call_any_server(
                self._endpoint,
                [self._address],
                lambda stub: stub.ReportResult(request, timeout=self._reply_timeout_s),
            )

    def _hand_back_unread_from_thread(self) -> None:
        """Does the same for the runs that are still on the stream, which only the server knows."""
        if not (prefetcher := self._prefetcher):
            return
        key, runs_read, timeout_s = self._stream_key, self._runs_received, self._reply_timeout_s

        def hand_back(stub: Any) -> None:
            asking = service_pb2.HeartbeatRequest(stream_key=key, runs_read=runs_read)
            unread = stub.Heartbeat(asking, timeout=timeout_s).unread
            prefetcher.unwanted.update([lease.lease_token for lease in unread])
            # If the loop has read more meanwhile, it may have started some of them.
            if unread and (self._stream_key, self._runs_received) == (key, runs_read):
                results = [not_started(lease.run_id, lease.lease_token) for lease in unread]
                request = service_pb2.ReportResultRequest(results=results)
                stub.ReportResult(request, timeout=timeout_s)

        call_any_server(self._endpoint, [self._address], hand_back)
        self._probe_from_thread()

    async def _keep_alive(self, address: str) -> DuelineError:
        """Probes a quiet stream, which keeps proxies from cutting it and shows up a dead one."""
        timeout_s = self._reply_timeout_s
        asked_at = time.monotonic()  # The first message is answered too.
        while True:
            now = time.monotonic()
            if self._last_reply_at < asked_at:
                if now - asked_at >= timeout_s:
                    return UnavailableError(f"{address}: no answer in {timeout_s:g} s")
                pause_s = min(self._keepalive_s, asked_at + timeout_s - now)
                await asyncio.sleep(pause_s)
                # Time in which the loop was blocked does not count, as no answer could be read.
                if (blocked_s := time.monotonic() - now - pause_s) > _LATE_WAKEUP_S:
                    await asyncio.sleep(min(blocked_s, timeout_s))
            elif now - self._last_reply_at >= self._keepalive_s:
                asked_at = now
                self._probe()
            else:
                await asyncio.sleep(self._last_reply_at + self._keepalive_s - now)
