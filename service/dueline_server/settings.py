"""What a server is told at start, and the checks on it."""

import errno
import ipaddress
import resource
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dueline_server.engine.maintenance.pruner import Retention
from dueline_server.store.db.database import Clock

# Well above what a server opens for its database, its logs and its event loops.
_OWN_FILES = 128


class CannotStart(Exception):
    """The message is one line for the operator."""


@dataclass(frozen=True)
class Settings:
    db: str = field(default="dueline.db", repr=False)
    listen: str = "127.0.0.1:7717"
    # None turns the dashboard and metrics off.
    http: str | None = "127.0.0.1:7718"
    # Serves the unary RPCs on the HTTP port too.
    http_api: bool = False
    # Further names that a request's Host header may have.
    http_hosts: tuple[str, ...] = ()
    # "text" or "json".
    log_format: str = "text"
    ticker: bool = True
    auth: bool = False
    insecure: bool = False
    # Allows `auth` beyond loopback without TLS.
    plaintext: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    retention: Retention = field(default_factory=Retention)
    # A direct PostgreSQL URL for LISTEN, when `db` goes through a pooler.
    wakeup_db: str | None = field(default=None, repr=False)
    # On each port.
    max_connections: int = 10_000
    # Calls and streams, on both ports together. One connection or token may have half of them.
    max_calls: int = 20_000
    # Allows AdvanceClock.
    test_clock: bool = False
    # Stops the process at the end of its standard input.
    stop_with_stdin: bool = False
    # Replaces the host's clock on SQLite and the database's on PostgreSQL.
    clock: Clock | None = None

    def connections_allowed(self) -> "ConnectionCaps":
        """Fewer than `max_connections` if they would leave the database no files to open."""
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        spare = sys.maxsize if files == resource.RLIM_INFINITY else max(4, files - _OWN_FILES)
        http = min(self.max_connections, spare // 4 if spare < 2 * self.max_connections else spare)
        return ConnectionCaps(min(self.max_connections, spare - http), http)


class ConnectionCaps(NamedTuple):
    grpc: int
    http: int


class Endpoint(NamedTuple):
    ip: str
    port: int

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if ":" in self.ip else f"{self.ip}:{self.port}"

    def bind(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.ip else socket.AF_INET
        try:
            return socket.create_server(self, family=family)
        except OSError as error:
            cause = {
                errno.EADDRINUSE: "the port is already in use",
                errno.EADDRNOTAVAIL: "this host does not have that address",
                errno.EACCES: "permission denied",
            }.get(error.errno or 0, error.strerror)
            raise CannotStart(f"cannot listen on {self}: {cause}") from None


def checked_endpoint(option: str, address: str, settings: Settings) -> Endpoint:
    host, colon, port = address.strip().rpartition(":")
    if not (
        colon and port.isascii() and port.isdigit() and int(port) <= 65_535 and "/" not in host
    ):
        raise CannotStart(f"{option} takes HOST:PORT, not {address!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise CannotStart(f"{option}: cannot resolve the host {host!r}") from None
    # IPv4 first, which is where clients look by default.
    ip = str(min(found, key=lambda entry: entry[0])[4][0])
    if not ipaddress.ip_address(ip).is_loopback:
        _check_safe_on_network(f"{option} {address}", settings)
    return Endpoint(ip, int(port))


def _check_safe_on_network(listener: str, settings: Settings) -> None:
    if not (settings.auth or settings.insecure):
        raise CannotStart(
            f"{listener} would let anyone on the network in; add --auth, or --insecure "
            "if the network is trusted"
        )
    if settings.auth and not (settings.tls_cert or settings.plaintext):
        raise CannotStart(
            f"{listener} would let anyone on the network read tokens; add --tls-cert and "
            "--tls-key, or --plaintext if a proxy or the network encrypts them"
        )
