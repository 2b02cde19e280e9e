"""Turns a refusal into a gRPC status that every client can read."""

import logging
from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2

from dueline_server.domain.errors import Fault, Invalid, Refusal

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

# A client turns trailers that are too large into RESOURCE_EXHAUSTED. Each fault is sent three
# times over (the message, and the details' own message and violation), some of it escaped.
_MAX_TEXT_BYTES = 900
_ESCAPE_BYTES = 3


def code_of(refusal: Refusal) -> grpc.StatusCode:
    return grpc.StatusCode[refusal.code]


def clipped(text: str, most_bytes: int) -> str:
    data = text.encode(errors="replace")
    return text if len(data) <= most_bytes else data[:most_bytes].decode(errors="ignore") + "..."


def _wire_bytes(text: str) -> int:
    data = text.encode(errors="replace")
    return len(data) + (_ESCAPE_BYTES - 1) * sum(byte > 126 or byte == ord("%") for byte in data)


def _fitting(faults: list[Fault]) -> list[Fault]:
    shown: list[Fault] = []
    bytes_left = _MAX_TEXT_BYTES
    for field, cause in faults:
        bytes_left -= _wire_bytes(f"{field}: {cause}; ")
        if bytes_left < 0:
            return shown or [Fault(clipped(field, 120), clipped(cause, 360))]
        shown.append(Fault(field, cause))
    return shown


async def abort(context: Context, method: str, error: Exception) -> NoReturn:
    if not isinstance(error, Refusal):
        log.error("%s failed", method, exc_info=error)
        await context.abort(grpc.StatusCode.INTERNAL, "the server failed; see its log")
    # gRPC keeps an aborted call's exceptions in a cycle, and their frames would keep its request.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    code = code_of(error)
    if not isinstance(error, Invalid):
        await context.abort(code, clipped(str(error), _MAX_TEXT_BYTES))

    shown = _fitting(error.faults)
    message = str(Invalid.of(shown))
    if left_out := len(error.faults) - len(shown):
        message += f"; and {left_out} more"
    status = status_pb2.Status(code=code.value[0], message=message)
    violations = [{"field": field, "description": cause} for field, cause in shown]
    status.details.add().Pack(error_details_pb2.BadRequest(field_violations=violations))
    await context.abort(code, message, (("grpc-status-details-bin", status.SerializeToString()),))
