"""Serves the routes: admits each call, reads its request, and bounds how long it takes."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message

from dueline.v1 import service_pb2
from dueline_server.api.auditing import address_of
from dueline_server.api.auth import Guard
from dueline_server.api.callers import OpenCall
from dueline_server.api.protobuf_requests import decode_protobuf
from dueline_server.api.request_reader import RequestReader, turn_to_query
from dueline_server.api.routes import ROUTES, SERVICE, WORKERS
from dueline_server.api.statuses import Context, abort
from dueline_server.api.streams.subscription import Subscription
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid, Unavailable
from dueline_server.domain.limits import MAX_WAIT_MS
from dueline_server.engine.engine import Engine

# For a whole call, besides any wait that it asks for. Each of its steps has a shorter deadline, but
# a call may take several.
_DEADLINE_S = 9.25


class UnaryMethod:
    """A route on a running server, whichever protocol its calls come by."""

    def __init__(self, engine: Engine, guard: Guard, name: str) -> None:
        self.name = name
        self.route = ROUTES[name]
        self.request_kind: type[Message] = getattr(service_pb2, f"{name}Request")
        level = SERVICE.methods_by_name[name].GetOptions().idempotency_level
        self.is_query = level == MethodOptions.NO_SIDE_EFFECTS
        # A search has its caller's time limit, and a change to many runs goes on until it is done.
        fields = self.request_kind.DESCRIPTOR.fields_by_name
        is_bulk = self.route.waits and "wait_ms" not in fields
        self._has_deadline = not (is_bulk or "time_limit_ms" in fields)
        self._engine = engine
        self._guard = guard
        until_ready = engine.writer.until_uncrowded if self.route.floods else None
        self._reader = RequestReader(name, until_ready)

    async def admit(
        self, authorization: str, peer: str | tuple[str, int]
    ) -> tuple[Principal, OpenCall]:
        """`peer` is the other end of the connection, as gRPC or the HTTP server gives it."""
        principal = await self._guard.admit(authorization, self.route.roles, f"call {self.name}")
        call = self._guard.callers.open(principal, peer)
        if self.route.audit is not None:
            principal = principal._replace(address=address_of(peer))
        return principal, call

    async def call(
        self,
        authorization: str,
        principal: Principal,
        call: OpenCall,
        receive: Callable[[], Awaitable[bytes]],
        decode: Callable[[bytes], Awaitable[Message]],
    ) -> Message:
        """Receives the request of a call that has been admitted, and handles it."""
        request = await self._reader.read(call, receive, decode)
        wait_ms: int = getattr(request, "wait_ms", 0)
        # A query keeps its turn until its reply is read, so that unread replies do not pile up.
        keeps_turn = self.is_query and not wait_ms
        if not keeps_turn:
            call.end_turn()
        allowed_s = _DEADLINE_S + min(max(wait_ms, 0), MAX_WAIT_MS) / 1_000
        try:
            async with asyncio.timeout(allowed_s if self._has_deadline else None) as deadline:
                if keeps_turn and call.token is not None:
                    async with turn_to_query(call, self.name):
                        return await self.route.handle(self._engine, principal, request)
                if self.route.waits and self._guard.enabled:
                    async with self._guard.until_revoked(authorization):
                        return await self.route.handle(self._engine, principal, request)
                return await self.route.handle(self._engine, principal, request)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise Unavailable("storage is unavailable: it is too slow; try again shortly") from None

    async def from_protobuf(self, data: bytes) -> Message:
        return decode_protobuf(self.request_kind, data)


def scheduler_service(engine: Engine, guard: Guard) -> grpc.GenericRpcHandler:
    """Unary calls are served as streams, which are the same on the wire and can be read late."""
    handlers: dict[str, Any] = {
        name: grpc.stream_unary_rpc_method_handler(_unary(UnaryMethod(engine, guard, name), guard))
        for name in ROUTES
    }
    handlers["Subscribe"] = grpc.stream_stream_rpc_method_handler(_subscribe(engine, guard))
    return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)


def authorization_of(context: Context) -> str:
    metadata = context.invocation_metadata() or ()
    return next((str(value) for key, value in metadata if key == "authorization"), "")


async def _receive_request(context: Context) -> bytes:
    data = await context.read()
    if not isinstance(data, bytes):
        raise Invalid("request", "is missing")
    return data


def _unary(method: UnaryMethod, guard: Guard) -> Callable[[object, Context], Awaitable[bytes]]:
    async def call(_: object, context: Context) -> bytes:
        try:
            authorization = authorization_of(context) if guard.enabled else ""
            principal, opened = await method.admit(authorization, context.peer())
            # The call is done once the caller has taken the reply, which is after this returns.
            context.add_done_callback(opened.close)  # type: ignore[arg-type]
            receive, decode = partial(_receive_request, context), method.from_protobuf
            answering = method.call(authorization, principal, opened, receive, decode)
            # No variable may keep the reply here, since a refusal leaves this frame in a cycle.
            return opened.hold_reply(await answering, may_refuse=method.is_query)
        except Exception as error:
            await abort(context, method.name, error)

    return call


def _subscribe(engine: Engine, guard: Guard) -> Callable[[object, Context], Awaitable[None]]:
    reader = RequestReader("Subscribe")

    async def decode(data: bytes) -> service_pb2.SubscribeRequest:
        return decode_protobuf(service_pb2.SubscribeRequest, data)

    async def call(_: object, context: Context) -> None:
        # The first message is read as any request is, so that it has the same deadline.
        unread: list[service_pb2.SubscribeRequest] = []

        async def receive_first() -> bytes:
            data = await context.read()
            return data if isinstance(data, bytes) else b""

        async def write(response: service_pb2.SubscribeResponse) -> None:
            try:
                await context.write(response.SerializeToString())
            except grpc.aio.BaseError as error:
                raise ConnectionResetError from error

        async def read() -> service_pb2.SubscribeRequest | None:
            if unread:
                return unread.pop()
            data = await context.read()
            if not isinstance(data, bytes):
                return None  # The worker has half-closed the stream.
            return await decode(data)

        try:
            authorization = authorization_of(context)
            principal = await guard.admit(authorization, WORKERS, "call Subscribe")
            opened = guard.callers.open(principal, context.peer())
            context.add_done_callback(opened.close)  # type: ignore[arg-type]
            async with guard.until_revoked(authorization):
                unread.append(await reader.read(opened, receive_first, decode))
                opened.end_turn()
                await Subscription.serve(engine, principal, read, write)
        except ConnectionResetError:
            return  # The worker has gone, so there is nobody to tell.
        except Exception as error:
            await abort(context, "Subscribe", error)

    return call
