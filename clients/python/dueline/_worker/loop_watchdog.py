"""Keeps a worker's leases while a handler blocks its event loop, and logs where it blocks."""

import asyncio
import contextlib
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import grpc

from dueline._client.endpoint import Endpoint
from dueline._fields import MAX_BATCH_ITEMS
from dueline._worker.prefetch import MAX_WAIT_S
from dueline.v1 import service_pb2

log = logging.getLogger("dueline.worker")

_LONGEST_CHECK_INTERVAL_S = 0.5
# A block is noticed within two checks, which is well before a lease's next heartbeat is overdue.
_CHECKS_PER_HEARTBEAT = 4
_LOG_AFTER_S = 1.0
_LOG_AGAIN_AFTER_S = 60.0


class LoopWatchdog:
    """A thread that stands in for the event loop's heartbeats while the loop cannot send them.

    It needs the GIL, so it is no help against a C call that holds that.
    """

    def __init__(
        self,
        heartbeat_interval_s: float,
        send_heartbeat: Callable[[], None],
        hand_back_overdue: Callable[[], None],
        hand_back_unread: Callable[[], None],
    ) -> None:
        """Call it on the loop. The functions are called on the thread, and never raise."""
        self._heartbeat_interval_s = heartbeat_interval_s
        self._check_interval_s = min(
            heartbeat_interval_s / _CHECKS_PER_HEARTBEAT, _LONGEST_CHECK_INTERVAL_S
        )
        self._send_heartbeat = send_heartbeat
        self._hand_back_overdue = hand_back_overdue
        self._hand_back_unread = hand_back_unread
        self._loop = asyncio.get_running_loop()
        self._loop_thread_id = threading.get_ident()
        self._loop_has_run = threading.Event()
        self._stopped = threading.Event()
        self._next_heartbeat_at = 0.0
        self._next_log_at = 0.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        threading.Thread(target=self._watch, name="dueline-watchdog", daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()

    def _watch(self) -> None:
        while True:
            self._loop_has_run.clear()
            try:
                self._loop.call_soon_threadsafe(self._loop_has_run.set)
            except RuntimeError:  # The loop has just closed.
                return
            # Counting checks, and not time, leaves out a pause of the whole process.
            blocked_s = 0.0
            while not self._stopped.wait(self._check_interval_s):
                if self._loop_has_run.is_set():
                    break
                blocked_s += self._check_interval_s
                self._stand_in(blocked_s)
            else:
                return

    def _stand_in(self, blocked_s: float) -> None:
        now = time.monotonic()
        if now >= self._next_heartbeat_at:
            self._next_heartbeat_at = now + self._heartbeat_interval_s
            self._send_heartbeat()
        self._hand_back_overdue()
        if blocked_s - self._check_interval_s < MAX_WAIT_S <= blocked_s:
            self._hand_back_unread()
        frame = sys._current_frames().get(self._loop_thread_id)
        is_due = blocked_s >= _LOG_AFTER_S and now >= self._next_log_at
        if is_due and frame and not self._loop_has_run.is_set():
            self._next_log_at = now + _LOG_AGAIN_AFTER_S
            log.warning(
                "The event loop has been blocked for %.0f s, which holds up every run of this "
                "worker. Await this call, or move it to asyncio.to_thread or a plain handler:\n%s",
                blocked_s,
                "".join(traceback.format_stack(frame, limit=20)).rstrip(),
            )


def renew_leases(
    endpoint: Endpoint,
    addresses: Iterable[str],
    leases: Sequence[tuple[str, str]],
    stream_key: str,
    timeout_s: float,
) -> None:
    """Blocks until one of the servers has renewed these leases, each a run's id and its token.

    The stream's own server also renews those of the runs that the worker has yet to read.
    """

    def renew(stub: Any) -> None:
        for start in range(0, len(leases) or 1, MAX_BATCH_ITEMS):
            request = service_pb2.HeartbeatRequest(stream_key="" if start else stream_key)
            for run_id, token in leases[start : start + MAX_BATCH_ITEMS]:
                request.leases.add(run_id=run_id, lease_token=token)
            stub.Heartbeat(request, timeout=timeout_s)

    call_any_server(endpoint, addresses, renew)


def call_any_server(
    endpoint: Endpoint, addresses: Iterable[str], call: Callable[[Any], object]
) -> None:
    """Passes `call` a blocking stub for each server in turn, until it succeeds with one."""
    for address in addresses:
        channel, stub = endpoint.open(grpc, address)
        try:
            with channel:
                call(stub)
        except grpc.RpcError as error:
            log.debug("%s took no call while the event loop was blocked: %s", address, error)
        else:
            return
