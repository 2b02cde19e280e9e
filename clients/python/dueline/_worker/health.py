"""A worker's health, and the HTTP endpoint that tells it to probes."""

import contextlib
import logging
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from enum import StrEnum
from http.server import BaseHTTPRequestHandler
from typing import Any

from dueline._errors import DuelineError, InvalidArgumentError

log = logging.getLogger("dueline.worker")

_ADDRESS = re.compile(r"(?:(?P<host>[\w.-]+|\[[\da-fA-F:.]+\]):)?(?P<port>[0-9]{1,5})")
# Each connection has a thread, so callers that send nothing must not pile up.
_MAX_CONNECTIONS = 64
_READ_TIMEOUT_S = 5.0
_STOP_CHECK_S = 0.25


class Health(StrEnum):
    OK = "ok"
    # It is starting, or no server answers.
    DISCONNECTED = "disconnected"
    DRAINING = "draining"
    # So many handlers have outlived their tries that it takes no runs. A restart mends that.
    STUCK = "stuck"


class HealthEndpoint:
    """Answers on threads of its own, so that a busy event loop fails no probe."""

    def __init__(self, address: str | int, read: Callable[[], Health]) -> None:
        found = _ADDRESS.fullmatch(str(address).strip())
        if not found or int(found["port"]) > 65_535:
            raise InvalidArgumentError(
                f"health_address: {address!r} is not PORT or HOST:PORT; write 7719 for this host "
                "alone, or 0.0.0.0:7719 for the network"
            )
        self._host, self._port = found["host"] or "127.0.0.1", int(found["port"])
        self._read = read
        self._is_serving = False

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Listens for the length of the block. Inside another such block it does nothing."""
        if self._is_serving:
            yield
            return
        try:
            server = _Server(self._host.strip("[]"), self._port, self._read)
        except OSError as error:
            where = f"{self._host}:{self._port}"
            raise DuelineError(f"health_address: cannot listen on {where}: {error}") from None
        with server:
            threading.Thread(
                target=server.serve_forever,
                args=[_STOP_CHECK_S],
                name="dueline-health",
                daemon=True,
            ).start()
            log.info("Health is at http://%s:%d/healthz", self._host, server.server_address[1])
            self._is_serving = True
            try:
                yield
            finally:
                self._is_serving = False
                server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    # On Windows this option would let two workers have one port.
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = _MAX_CONNECTIONS

    def __init__(self, host: str, port: int, read_health: Callable[[], Health]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.read_health = read_health
        self._places = threading.Semaphore(_MAX_CONNECTIONS)
        super().__init__((host, port), _Probe)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # The caller has gone.
                super().finish_request(request, client_address)
        finally:
            self._places.release()


class _Probe(BaseHTTPRequestHandler):
    server: _Server
    timeout = _READ_TIMEOUT_S

    def do_GET(self) -> None:
        health = self.server.read_health()
        passes = {"/healthz": health is Health.OK, "/livez": health is not Health.STUCK}
        path = self.path.partition("?")[0]
        if path in passes:
            self._answer(200 if passes[path] else 503, health)
        else:
            self._answer(404, "try /healthz or /livez")

    def do_HEAD(self) -> None:
        self.do_GET()

    def _answer(self, status: int, text: str) -> None:
        body = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("content-type", "text/plain; charset=utf-8")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "dueline"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would fill the log."""
