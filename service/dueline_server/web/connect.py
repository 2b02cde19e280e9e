"""Serves every unary route over HTTP, in the Connect protocol."""

import asyncio
import base64
import re
import zlib
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import status_pb2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from dueline_server.api.json_requests import decode_json
from dueline_server.api.routes import ROUTES, SERVICE
from dueline_server.api.serving import UnaryMethod
from dueline_server.api.statuses import CODES_BY_NUMBER, status_of
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid, Refusal, quoted
from dueline_server.web.origins import check_same_origin
from dueline_server.web.visit import Site

PATH = f"/{SERVICE.full_name}/{{method}}"

# A page of another origin cannot send either without asking first, and is never told yes.
_JSON, _PROTOBUF = "application/json", "application/proto"
# Protobuf's JSON is converted in Python, and more than this would hold up dispatch noticeably.
_CONVERT_ON_THREAD_BYTES = 16 * limits.KIB
# gzip expands at most about a thousandfold, so less than this takes a millisecond or so.
_INFLATE_ON_THREAD_BYTES = limits.KIB
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

_HTTP_STATUSES = {
    grpc.StatusCode.INVALID_ARGUMENT: 400,
    grpc.StatusCode.FAILED_PRECONDITION: 400,
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.ALREADY_EXISTS: 409,
    grpc.StatusCode.ABORTED: 409,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
    grpc.StatusCode.UNAVAILABLE: 503,
    grpc.StatusCode.DEADLINE_EXCEEDED: 504,
}


class _Unsupported(Refusal):
    """The request is not a call that this port serves."""

    code = "UNIMPLEMENTED"

    def __init__(self, http_status: int, message: str, headers: dict[str, str] | None = None):
        super().__init__(message)
        self.http_status = http_status
        self.headers = headers or {}


class _DeadlineExceeded(Refusal):
    code = "DEADLINE_EXCEEDED"


class ConnectApi:
    def __init__(self, site: Site, *, enabled: bool) -> None:
        self._site = site
        self._enabled = enabled
        self._methods = {name: UnaryMethod(site.engine, site.guard, name) for name in ROUTES}
        # A large request is many times larger once parsed, so they are parsed one at a time.
        self._parsing = asyncio.Lock()

    async def respond(self, request: Request) -> Response:
        try:
            self._site.hosts.check(request.headers)
            check_same_origin(request.headers)
            method, content_type = self._method_of(request), _content_type_of(request)
            if content_type == _PROTOBUF:
                reply = await _call(method, request, method.from_protobuf)
                return Response(reply.SerializeToString(), 200, _HEADERS, _PROTOBUF)
            reply = await _call(method, request, partial(self._from_json, method.request_kind))
            if reply.ByteSize() < _CONVERT_ON_THREAD_BYTES:
                return _json_response(reply)
            return await asyncio.to_thread(_json_response, reply)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            return _error_response(request.path_params["method"], error)

    def _method_of(self, request: Request) -> UnaryMethod:
        name = request.path_params["method"]
        if not self._enabled:
            raise _Unsupported(501, "the HTTP API is off; start the server with --http-api")
        if name in SERVICE.methods_by_name and name not in self._methods:
            raise _Unsupported(501, f"{name} is a stream, and is served only over gRPC")
        if name not in self._methods:
            raise _Unsupported(404, f"{SERVICE.name} has no method {quoted(name)}")
        if request.method != "POST":
            raise _Unsupported(405, f"{name} is called with POST", {"allow": "POST"})
        return self._methods[name]

    async def _from_json(self, kind: type[Message], data: bytes) -> Message:
        if len(data) < _CONVERT_ON_THREAD_BYTES:
            return decode_json(kind, data)
        async with self._parsing:
            return await asyncio.to_thread(decode_json, kind, data)


def _content_type_of(request: Request) -> str:
    headers = request.headers
    content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if content_type not in (_JSON, _PROTOBUF):
        cause = f"Content-Type: must be {_JSON} or {_PROTOBUF}; gRPC has a port of its own"
        raise _Unsupported(415, cause, {"accept-post": f"{_JSON}, {_PROTOBUF}"})
    if headers.get("connect-protocol-version", "1") != "1":
        raise Invalid("Connect-Protocol-Version", "must be 1")
    return content_type


def _is_gzipped(request: Request) -> bool:
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding not in ("gzip", "identity", ""):
        cause = "Content-Encoding: send the request uncompressed, or as gzip"
        raise _Unsupported(501, cause, {"accept-encoding": "gzip"})
    return encoding == "gzip"


def _gunzip(body: bytes) -> bytes:
    """Stops at the limit on a request, however much the body would expand to."""
    most, inflater = limits.MAX_REQUEST_BYTES, zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        data = inflater.decompress(body, most + 1)
    except zlib.error:
        raise Invalid("request", "is not the gzip that Content-Encoding says it is") from None
    if len(data) > most:
        limit = limits.size_in_words(most)
        raise Invalid("request", f"is too large once decompressed; the limit is {limit}")
    if not inflater.eof or inflater.unused_data:
        raise Invalid("request", "must be one whole gzip stream, with nothing after it")
    return data


def _timeout_s(request: Request) -> float | None:
    text = request.headers.get("connect-timeout-ms")
    if text is not None and not re.fullmatch("[0-9]{1,10}", text):
        raise Invalid("Connect-Timeout-Ms", "must be a whole number of at most 10 digits")
    return None if text is None else int(text) / 1_000


async def _call(
    method: UnaryMethod, request: Request, decode: Callable[[bytes], Awaitable[Message]]
) -> Message:
    watcher: asyncio.Task[None] | None = None
    is_gzipped = _is_gzipped(request)

    async def end_at_disconnect() -> None:
        await request.receive()
        if not deadline.expired():
            deadline.reschedule(0)

    async def receive() -> bytes:
        nonlocal watcher
        body = await _body_of(request)
        if method.route.waits:
            # Otherwise a ReserveRun whose caller has gone would take the next run.
            watcher = asyncio.create_task(end_at_disconnect())
        return body

    async def inflate_and_decode(body: bytes) -> Message:
        # In the Connect protocol, an empty body is an empty message whatever its encoding.
        if is_gzipped and body:
            is_small = len(body) < _INFLATE_ON_THREAD_BYTES
            body = _gunzip(body) if is_small else await asyncio.to_thread(_gunzip, body)
        return await decode(body)

    try:
        # Only the header counts, and never the dashboard's cookie.
        authorization = request.headers.get("authorization", "")
        async with asyncio.timeout(_timeout_s(request)) as deadline:
            principal, call = await method.admit(authorization, request.scope["client"])
            with closing(call):
                return await method.call(
                    authorization, principal, call, receive, inflate_and_decode
                )
    except TimeoutError:
        if not deadline.expired():
            raise
        cause = "Connect-Timeout-Ms has passed; the call may still take effect"
        raise _DeadlineExceeded(cause) from None
    finally:
        if watcher is not None:
            watcher.cancel()


async def _body_of(request: Request) -> bytes:
    most = limits.MAX_REQUEST_BYTES
    limit = f"the limit is {limits.size_in_words(most)}"
    if (announced := int(request.headers.get("content-length", 0))) > most:
        raise Invalid("request", f"is {announced:,} bytes; {limit}")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise Invalid("request", f"is {len(body):,} bytes or more; {limit}")
    return bytes(body)


def _json_response(reply: Message) -> Response:
    return JSONResponse(json_format.MessageToDict(reply), 200, _HEADERS)


def _error_response(method: str, error: Exception) -> Response:
    status = status_of(method, error)
    code = CODES_BY_NUMBER[status.code]
    http_status, headers = _HTTP_STATUSES.get(code, 500), _HEADERS
    if isinstance(error, _Unsupported):
        http_status, headers = error.http_status, headers | error.headers
    elif code == grpc.StatusCode.UNAUTHENTICATED:
        headers = headers | {"www-authenticate": "Bearer"}
    body: dict[str, Any] = {"code": code.name.lower(), "message": status.message}
    if status.details:
        body["details"] = _details_of(status)
    return JSONResponse(body, http_status, headers)


def _details_of(status: status_pb2.Status) -> list[dict[str, Any]]:
    """Clients decode `value`. `debug` is the same message, for people."""
    return [
        {
            "type": detail.TypeName(),
            "value": base64.b64encode(detail.value).decode().rstrip("="),
            "debug": {k: v for k, v in json_format.MessageToDict(detail).items() if k != "@type"},
        }
        for detail in status.details
    ]
