"""One server: its database, its engine and its ports, started and stopped in order."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import grpc

from dueline.v1.payload_pb2 import NewRun
from dueline_server.api.auth import Guard
from dueline_server.api.callers import Callers
from dueline_server.api.health import HealthService
from dueline_server.api.json_requests import decode_json
from dueline_server.api.reflection import reflection_services
from dueline_server.api.serving import scheduler_service
from dueline_server.domain.errors import Unavailable
from dueline_server.domain.limits import MAX_REQUEST_BYTES, MIB
from dueline_server.engine.engine import Engine
from dueline_server.settings import CannotStart, Endpoint, Settings, checked_endpoint
from dueline_server.store.db.database import CannotOpen
from dueline_server.store.moved_clock import MovableClock
from dueline_server.store.opening import open_database
from dueline_server.telemetry.environment import exporters_for
from dueline_server.telemetry.metrics import Metrics
from dueline_server.tls import Tls

# Waits and streams end at once, so this is only for calls that are about to commit.
_DRAIN_S = 5.0

_GRPC_OPTIONS = [
    # Otherwise a second server would quietly share the port.
    ("grpc.so_reuseport", 0),
    # A little over the limit, so that a request just past it is told which limit it broke.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES + 4 * MIB),
    # A fixed, small window keeps requests at their senders until `RequestReader` is ready.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 256 * 1024),
    # A connection that says nothing would otherwise keep its place for two minutes.
    ("grpc.server_handshake_timeout_ms", 20_000),
    # Pings end the streams of workers that vanished without a word.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    # This is what ends a ping that gets no answer. Its default is a minute.
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # No client's own pings earn it a GOAWAY.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_ping_strikes", 0),
    # By default gRPC starts to cancel calls once a thousand wait for the event loop.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
]


@dataclass(frozen=True)
class Running:
    engine: Engine
    address: str
    # Where it stores, without any password.
    location: str
    # The dashboard's, such as "http://127.0.0.1:7718"; None if it is off.
    http_url: str | None


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Running]:
    """Raises CannotStart. Leaving drains the server."""
    endpoint = checked_endpoint("--listen", settings.listen, settings)
    tls = Tls.of(settings)
    # gRPC would log its own failure and not say why.
    try:
        endpoint.bind().close()
    except CannotStart as error:
        raise CannotStart(f"{error}; give --listen another address") from None
    async with AsyncExitStack() as stack:
        http_socket = _http_socket(stack, settings, endpoint)
        of_traces, of_metrics = exporters_for("TRACES"), exporters_for("METRICS")
        try:
            test_clock = MovableClock() if settings.test_clock else None
            clock = test_clock or settings.clock
            database = await asyncio.to_thread(
                open_database, settings.db, clock, settings.wakeup_db, serving=True
            )
            stack.callback(database.close)
            engine = Engine(
                database,
                settings.retention,
                partial(decode_json, NewRun),
                ticking=settings.ticker,
                real_time=not settings.clock,
                test_clock=test_clock,
            )
            stack.push_async_callback(engine.stop)
            metrics = Metrics(engine, counting=bool(http_socket or of_metrics))
            if of_traces or of_metrics:
                # Imported only when wanted, as is the dashboard, since both are slow to load.
                from dueline_server.telemetry.exporting import exporting

                await stack.enter_async_context(exporting(metrics, of_traces, of_metrics))
            await engine.start()
        except (CannotOpen, Unavailable) as error:
            raise CannotStart(str(error)) from None
        guard = Guard(engine.storage, Callers(settings.max_calls), enabled=settings.auth)
        if guard.enabled:
            engine.loops.start("token watch", guard.run)
        if tls is not None:
            engine.loops.start("TLS file watch", tls.follow_renewals)
        http_url = None
        if http_socket is not None:
            from dueline_server.web.serving import serving_http

            serving = serving_http(engine, guard, metrics, settings, http_socket, tls)
            http_url = await stack.enter_async_context(serving)
        serving_grpc = _serving_grpc(engine, guard, settings, endpoint, tls)
        bound = await stack.enter_async_context(serving_grpc)
        yield Running(engine, str(bound), database.location, http_url)


def _http_socket(
    stack: AsyncExitStack, settings: Settings, taken: Endpoint
) -> socket.socket | None:
    if settings.http is None:
        if settings.http_api:
            raise CannotStart("--http-api is served on the port of --http, which is off")
        return None
    endpoint = checked_endpoint("--http", settings.http, settings)
    if endpoint.port and endpoint == taken:
        raise CannotStart(f"--listen and --http are both {endpoint}; each needs its own port")
    try:
        return stack.enter_context(endpoint.bind())
    except CannotStart as error:
        raise CannotStart(f"{error}; give --http another address, or 'off'") from None


@asynccontextmanager
async def _serving_grpc(
    engine: Engine, guard: Guard, settings: Settings, endpoint: Endpoint, tls: Tls | None
) -> AsyncIterator[Endpoint]:
    handlers = [scheduler_service(engine, guard), *reflection_services(guard)]
    cap = "grpc.max_allowed_incoming_connections", settings.connections_allowed().grpc
    server = grpc.aio.server(handlers=handlers, options=[*_GRPC_OPTIONS, cap])
    health_service = HealthService(engine)
    await health_service.add_to(server)
    try:
        if tls is None:
            port = server.add_insecure_port(str(endpoint))
        else:
            port = server.add_secure_port(str(endpoint), tls.grpc_credentials())
    except RuntimeError:
        raise CannotStart(f"cannot listen on {endpoint}") from None
    await server.start()
    try:
        yield endpoint._replace(port=port)
    finally:
        await health_service.enter_graceful_shutdown()
        engine.begin_stopping()
        await server.stop(_DRAIN_S)
