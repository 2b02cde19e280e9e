"""AdvanceClock, which only a server with --test-clock obeys."""

from dueline.v1 import service_pb2 as pb
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import FailedPrecondition, PermissionDenied
from dueline_server.domain.times import MILLISECOND, to_timestamp
from dueline_server.engine.engine import Engine

_DEFAULT_SETTLE_TIMEOUT_MS = 20_000
_MAX_SETTLE_TIMEOUT_MS = 3_600_000


async def advance_clock(
    engine: Engine, principal: Principal, request: pb.AdvanceClockRequest
) -> pb.AdvanceClockResponse:
    if principal.is_confined:
        raise PermissionDenied(f"{principal.label} is confined, and the clock is everyone's")
    by_ms = limits.check_range("by_ms", request.by_ms, 0)
    workers = limits.check_range("min_workers", request.min_workers, 0)
    timeout_ms = limits.check_range(
        "settle_timeout_ms", request.settle_timeout_ms, 0, _MAX_SETTLE_TIMEOUT_MS
    )
    if engine.advancer is None:
        raise FailedPrecondition("this server is on the real clock; start one with --test-clock")
    timeout_s = (timeout_ms or _DEFAULT_SETTLE_TIMEOUT_MS) / 1_000
    await engine.advancer.advance(by_ms * MILLISECOND, workers, timeout_s, engine.storage)
    return pb.AdvanceClockResponse(now=to_timestamp(engine.advancer.clock()))
