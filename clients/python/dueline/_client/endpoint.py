"""Where the servers are, and how to open a channel to one."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from dueline._client import fork_support
from dueline._client.proxies import is_local, proxy_refusal
from dueline._errors import DuelineError, InvalidArgumentError, error_for
from dueline._fields import MAX_REQUEST_BYTES
from dueline.v1.service_pb2_grpc import SchedulerServiceStub

_DEFAULT_PORT = 7717
_HOST_AND_PORT = re.compile(r"(?P<host>\[[^\]\s]+\]|[^:/\s]+)(:(?P<port>\d{1,5}))?")
_RESOLVER_SCHEMES = ("dns:", "unix:", "unix-abstract:", "ipv4:", "ipv6:")
_ON = ("1", "true", "t", "yes", "y", "on")
_OFF = ("", "0", "false", "f", "no", "n", "off")

_CHANNEL_OPTIONS = (
    # A new channel must mean a new connection, or it would inherit a dead one.
    ("grpc.use_local_subchannel_pool", 1),
    # The answers to a full batch can pass gRPC's default of 4 MiB.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # A restarted server is found within a second; gRPC's default backs off to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # A name that has moved is looked up again within a second; gRPC's default is 30 s.
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    # Despite its name, this limits connecting. A silent host must leave time to try the next.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    # Pings during a call find a silently dead connection well inside the default timeout.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
)

Pem = str | os.PathLike[str] | bytes


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. Each of `ca`, `cert` and `key` is a path to a PEM file, or PEM bytes.

    Without `ca`, the usual public roots are trusted. `cert` and `key` are the client's own, for
    mutual TLS. `server_name` is the name to expect, if it is not the host in the address.
    """

    ca: Pem | None = None
    cert: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None


class Endpoint:
    """The addresses and credentials shared by clients and workers, checked when it is made."""

    def __init__(
        self, address: str | Sequence[str] | None, token: str | None, tls: Tls | bool | None
    ) -> None:
        self.addresses = _addresses(address or os.environ.get("DUELINE_ADDRESS") or "127.0.0.1")
        self._metadata = _metadata(os.environ.get("DUELINE_TOKEN", "") if token is None else token)
        self._options: list[tuple[str, Any]] = list(_CHANNEL_OPTIONS)
        self._credentials = None
        if tls is None:
            tls = _tls_from_environment()
        if tls:
            settings = tls if isinstance(tls, Tls) else Tls()
            self._credentials = _credentials(settings)
            if settings.server_name:
                self._options.append(("grpc.ssl_target_name_override", settings.server_name))

    def open(self, library: Any, address: str) -> tuple[Any, Any]:
        """A channel from `grpc` or `grpc.aio`, and a stub on it that sends the token."""
        fork_support.before_opening_channel()
        options = [*self._options, ("grpc.enable_http_proxy", int(not is_local(address)))]
        if self._credentials:
            channel = library.secure_channel(address, self._credentials, options)
        else:
            channel = library.insecure_channel(address, options)
        stub = SchedulerServiceStub(channel)
        if self._metadata:
            for name, method in vars(stub).items():
                setattr(stub, name, _WithMetadata(method, self._metadata))
        return channel, stub


class _WithMetadata:
    """Adds the token to a stub's method. gRPC's call credentials would work only over TLS."""

    def __init__(self, method: Any, metadata: tuple[tuple[str, str], ...]) -> None:
        self._method = method
        self._metadata = metadata

    def __call__(self, *args: Any, metadata: Any = None, **kwargs: Any) -> Any:
        return self._method(*args, metadata=(*self._metadata, *(metadata or ())), **kwargs)

    def __getattr__(self, name: str) -> "_WithMetadata":
        return _WithMetadata(getattr(self._method, name), self._metadata)


def translate(error: grpc.RpcError, address: str) -> DuelineError:
    """The SDK's exception for a failed call. Trouble in reaching a server names the server."""
    code, message = error.code(), error.details() or ""
    is_reset = code is grpc.StatusCode.INTERNAL and "RST_STREAM" in message
    if refusal := proxy_refusal(message):
        code, message = refusal
    elif code is grpc.StatusCode.CANCELLED or is_reset:
        # A call can end in these ways when its server or a proxy shuts down.
        code = grpc.StatusCode.UNAVAILABLE
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        message = f"{address}: {message}"
    return error_for(code.name, message)


def _addresses(given: str | Sequence[str]) -> list[str]:
    addresses = []
    for part in given.split(",") if isinstance(given, str) else given:
        if not isinstance(part, str):
            raise InvalidArgumentError(
                f"address: must be text, not {type(part).__name__}; "
                "give any other argument by name, as in Worker(tasks=[...])"
            )
        address = part.strip()
        found = _HOST_AND_PORT.fullmatch(address)
        if found and 0 < int(found["port"] or _DEFAULT_PORT) < 65_536:
            addresses.append(f"{found['host']}:{found['port'] or _DEFAULT_PORT}")
        elif address.startswith(_RESOLVER_SCHEMES):
            addresses.append(address)
        elif address:
            raise InvalidArgumentError(f"address: {address!r} is not of the form HOST:PORT")
    if not addresses:
        raise InvalidArgumentError(f"address: {given!r} names no server")
    return addresses


def _metadata(token: str) -> tuple[tuple[str, str], ...]:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgumentError("token: holds characters that no token has")
    return (("authorization", f"Bearer {token}"),) if token else ()


def _tls_from_environment() -> Tls | None:
    """Reads the variables as the `dueline` command does; it passes some on to hosted programs."""
    switch = os.environ.get("DUELINE_TLS", "").strip().lower()
    if switch not in _ON + _OFF:
        raise InvalidArgumentError(f"DUELINE_TLS: must be 1 or 0, not {switch!r}")
    tls = Tls(
        ca=os.environ.get("DUELINE_TLS_CA") or None,
        cert=os.environ.get("DUELINE_TLS_CLIENT_CERT") or None,
        key=os.environ.get("DUELINE_TLS_CLIENT_KEY") or None,
        server_name=os.environ.get("DUELINE_TLS_SERVER_NAME") or None,
    )
    return tls if switch in _ON or tls != Tls() else None


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.cert is None) != (tls.key is None):
        raise InvalidArgumentError("tls: give both cert and key, or neither")
    return grpc.ssl_channel_credentials(
        _read_pem(tls.ca, "ca"), _read_pem(tls.key, "key"), _read_pem(tls.cert, "cert")
    )


def _read_pem(source: Pem | None, name: str) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        # Taken for a path, a private key would be quoted in the error.
        return source.encode()
    try:
        pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(
            f"tls.{name}: cannot read {source!s}: {error.strerror}"
        ) from None
    if b"-----BEGIN" not in pem:
        raise InvalidArgumentError(f"tls.{name}: is not in PEM format")
    return pem
