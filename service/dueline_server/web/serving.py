"""Runs the HTTP server on the event loop that the engine uses."""

import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn

from dueline_server.api.auth import Guard
from dueline_server.engine.engine import Engine
from dueline_server.settings import Endpoint, Settings
from dueline_server.telemetry.metrics import Metrics
from dueline_server.tls import Tls
from dueline_server.web.app import application
from dueline_server.web.connections import HttpConnections
from dueline_server.web.history import History
from dueline_server.web.origins import Hosts
from dueline_server.web.visit import Site

# A page takes under a second, so a request still open after this has a stalled client.
_DRAIN_S = 2
# A call may be about to commit, and gets as long as it does over gRPC.
_API_DRAIN_S = 5
# A load balancer answers 502 if it reuses a connection as the server closes it, so the server waits
# longer than balancers do: 60 s for nginx and AWS, and 600 s for Google Cloud.
_KEEP_IDLE_S = 620


@asynccontextmanager
async def serving_http(
    engine: Engine,
    guard: Guard,
    metrics: Metrics,
    settings: Settings,
    listener: socket.socket,
    tls: Tls | None,
) -> AsyncIterator[str]:
    """Yields the dashboard's URL."""
    bound = Endpoint(*listener.getsockname()[:2])
    address = ipaddress.ip_address(bound.ip)
    hosts = Hosts([settings.http or "", *settings.http_hosts], only_loopback=address.is_loopback)
    history = History(engine.storage)
    engine.loops.start("backlog sampler", history.run)
    config = uvicorn.Config(
        application(Site(engine, guard, metrics, history, hosts), http_api=settings.http_api),
        http=HttpConnections(settings.connections_allowed().http).protocol_class(),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_IDLE_S,
        timeout_graceful_shutdown=_API_DRAIN_S if settings.http_api else _DRAIN_S,
        ssl_context_factory=(lambda *_: tls.http_context()) if tls else None,
    )
    config.load()
    # `Server.serve` would take over the signals, and wake ten times a second to look for one.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        if address.is_unspecified:
            bound = bound._replace(ip="127.0.0.1" if address.version == 4 else "::1")
        yield f"{'https' if tls else 'http'}://{bound}"
    finally:
        await server.shutdown()
