"""Every RPC with its handler and the roles that may call it. One not listed here is not served."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import grpc
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message

from dueline.v1 import service_pb2
from dueline_server.api import audited
from dueline_server.api.auditing import Audit, address_of, auditing
from dueline_server.api.auth import Guard
from dueline_server.api.callers import OpenCall
from dueline_server.api.protobuf_requests import decode_protobuf
from dueline_server.api.queue_patterns import refusing_queue_patterns
from dueline_server.api.request_reader import RequestReader, turn_to_query
from dueline_server.api.rpcs import (
    apps,
    audit,
    bulk,
    clock,
    events,
    jobs,
    logs,
    pauses,
    queues,
    run_search,
    runs,
    server_info,
    workers,
    workflows,
)
from dueline_server.api.run_ids import resolving_run_ids
from dueline_server.api.statuses import Context, abort
from dueline_server.api.streams.subscription import Subscription
from dueline_server.domain.access import Principal, Role
from dueline_server.domain.audit import Effect
from dueline_server.domain.errors import Invalid, Unavailable
from dueline_server.domain.limits import MAX_WAIT_MS
from dueline_server.engine.engine import Engine

SERVICE = service_pb2.DESCRIPTOR.services_by_name["SchedulerService"]

# For a whole call, besides any wait that it asks for. Each of its steps has a shorter deadline, but
# a call may take several.
_DEADLINE_S = 9.25

# An admin may call everything.
ADMINS: Collection[Role] = ()
READERS = (Role.VIEWER, Role.PRODUCER)
PRODUCERS = (Role.PRODUCER,)
WORKERS = (Role.WORKER,)


class Route(NamedTuple):
    handle: Callable[[Engine, Principal, Any], Awaitable[Message]]
    roles: Collection[Role]
    # It may stay open for long, so revoking its token must end it.
    waits: bool = False
    # Its callers may send faster than the writer commits, and are then made to wait.
    floods: bool = False
    # Every method that changes something has one, except enqueuing and a worker's calls.
    audit: Audit | None = None


_OWN_ROUTES = {
    "UpsertJob": Route(jobs.upsert_job, ADMINS, audit=audited.UPSERTED_JOB),
    "SyncJobs": Route(jobs.sync_jobs, ADMINS, audit=audited.SYNCED_JOBS),
    "GetJob": Route(jobs.get_job, READERS),
    "ListJobs": Route(jobs.list_jobs, READERS),
    "DeleteJob": Route(jobs.delete_job, ADMINS, audit=audited.DELETED_JOB),
    "PauseJob": Route(jobs.pause_job, ADMINS, audit=audited.job(effect=Effect.PAUSED)),
    "ResumeJob": Route(jobs.resume_job, ADMINS, audit=audited.job()),
    "ListRevisions": Route(jobs.list_revisions, READERS),
    "ClaimDue": Route(jobs.claim_due, ADMINS),
    "RunNow": Route(jobs.run_now, ADMINS, audit=audited.RUN_OF_JOB),
    "Backfill": Route(jobs.backfill, ADMINS, audit=audited.BACKFILLED),
    "ListSkips": Route(jobs.list_skips, READERS),
    "PreviewSchedule": Route(jobs.preview_schedule, READERS),
    # A worker may enqueue only children, which `domain.enqueue` sees to.
    "Enqueue": Route(runs.enqueue, (*PRODUCERS, *WORKERS), floods=True),
    "GetRun": Route(runs.get_run, READERS, waits=True),
    "GetRunLog": Route(logs.get_run_log, READERS),
    "ListRuns": Route(run_search.list_runs, READERS),
    "ListFailures": Route(run_search.list_failures, READERS),
    "UpdateRun": Route(runs.update_run, ADMINS, audit=audited.UPDATED_RUN),
    "CancelRun": Route(runs.cancel_run, PRODUCERS, audit=audited.CANCELLED_RUN),
    "RetryRun": Route(runs.retry_run, PRODUCERS, audit=audited.run(effect=Effect.RETRIED)),
    "RepeatRun": Route(runs.repeat_run, PRODUCERS, audit=audited.REPEATED_RUN),
    "CancelRuns": Route(bulk.cancel_runs, PRODUCERS, waits=True, audit=audited.CANCELLED_RUNS),
    "RetryRuns": Route(bulk.retry_runs, PRODUCERS, waits=True, audit=audited.RETRIED_RUNS),
    "Explain": Route(runs.explain, READERS),
    "SignalRun": Route(workflows.signal_run, PRODUCERS, audit=audited.run("name")),
    "PublishEvent": Route(events.publish_event, PRODUCERS, floods=True, audit=audited.PUBLISHED),
    "ListEvents": Route(events.list_events, READERS),
    # A worker may read only a run that it holds.
    "ListSteps": Route(workflows.list_steps, (*READERS, *WORKERS)),
    "ListDependencies": Route(workflows.list_dependencies, (*READERS, *WORKERS)),
    "StoreStep": Route(workflows.store_step, WORKERS),
    "StartWait": Route(workflows.start_wait, WORKERS, floods=True),
    "AddChild": Route(workflows.add_child, WORKERS, floods=True),
    "UpdateQueue": Route(queues.update_queue, ADMINS, audit=audited.UPDATED_QUEUE),
    "Pause": Route(pauses.pause, ADMINS, audit=audited.PAUSED),
    "Resume": Route(pauses.resume, ADMINS, audit=audited.RESUMED),
    "ListPauses": Route(pauses.list_pauses, READERS),
    "ListQueues": Route(queues.list_queues, READERS),
    "ReserveRun": Route(workers.reserve_run, WORKERS, waits=True),
    "ReportResult": Route(workers.report_result, WORKERS),
    "Heartbeat": Route(workers.heartbeat, WORKERS),
    "ListWorkers": Route(workers.list_workers, READERS),
    "ApplyManifest": Route(apps.apply_manifest, ADMINS, audit=audited.APPLIED_APP),
    "ListApps": Route(apps.list_apps, READERS),
    "DeleteApp": Route(apps.delete_app, ADMINS, audit=audited.DELETED_APP),
    "InvokeCapability": Route(apps.invoke_capability, PRODUCERS, audit=audited.INVOKED),
    "AdvanceClock": Route(clock.advance_clock, ADMINS, waits=True, audit=audited.MOVED_CLOCK),
    "ListAuditEntries": Route(audit.list_audit_entries, (Role.VIEWER,)),
    "GetServerInfo": Route(server_info.get_server_info, (*READERS, *WORKERS)),
}


def _with_shared_checks(name: str, route: Route) -> Route:
    request_kind = SERVICE.methods_by_name[name].input_type
    handle = resolving_run_ids(route.handle, request_kind.fields_by_name)
    if route.audit is not None:
        handle = auditing(handle, name, route.audit)
    return route._replace(handle=refusing_queue_patterns(handle, request_kind))


ROUTES = {name: _with_shared_checks(name, route) for name, route in _OWN_ROUTES.items()}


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
