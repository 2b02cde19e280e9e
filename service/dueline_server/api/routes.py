"""Every RPC with its handler and the roles that may call it. One not listed here is not served."""

from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message

from dueline.v1 import service_pb2
from dueline_server.api.auth import Guard
from dueline_server.api.protobuf_requests import decode_protobuf
from dueline_server.api.queue_patterns import refusing_queue_patterns
from dueline_server.api.request_reader import RequestReader
from dueline_server.api.rpcs import (
    apps,
    bulk,
    jobs,
    logs,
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
from dueline_server.domain.errors import Invalid
from dueline_server.engine.engine import Engine

SERVICE = service_pb2.DESCRIPTOR.services_by_name["SchedulerService"]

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


_OWN_ROUTES = {
    "UpsertJob": Route(jobs.upsert_job, ADMINS),
    "SyncJobs": Route(jobs.sync_jobs, ADMINS),
    "GetJob": Route(jobs.get_job, READERS),
    "ListJobs": Route(jobs.list_jobs, READERS),
    "DeleteJob": Route(jobs.delete_job, ADMINS),
    "PauseJob": Route(jobs.pause_job, ADMINS),
    "ResumeJob": Route(jobs.resume_job, ADMINS),
    "ListRevisions": Route(jobs.list_revisions, READERS),
    "ClaimDue": Route(jobs.claim_due, ADMINS),
    "RunNow": Route(jobs.run_now, ADMINS),
    "Backfill": Route(jobs.backfill, ADMINS),
    "ListSkips": Route(jobs.list_skips, READERS),
    "PreviewSchedule": Route(jobs.preview_schedule, READERS),
    # A worker may enqueue only children, which `domain.enqueue` sees to.
    "Enqueue": Route(runs.enqueue, (*PRODUCERS, *WORKERS), floods=True),
    "GetRun": Route(runs.get_run, READERS, waits=True),
    "GetRunLog": Route(logs.get_run_log, READERS),
    "ListRuns": Route(run_search.list_runs, READERS),
    "ListFailures": Route(run_search.list_failures, READERS),
    "UpdateRun": Route(runs.update_run, ADMINS),
    "CancelRun": Route(runs.cancel_run, PRODUCERS),
    "RetryRun": Route(runs.retry_run, PRODUCERS),
    "CancelRuns": Route(bulk.cancel_runs, PRODUCERS, waits=True),
    "RetryRuns": Route(bulk.retry_runs, PRODUCERS, waits=True),
    "Explain": Route(runs.explain, READERS),
    "SignalRun": Route(workflows.signal_run, PRODUCERS),
    # A worker may read only a run that it holds.
    "ListSteps": Route(workflows.list_steps, (*READERS, *WORKERS)),
    "ListDependencies": Route(workflows.list_dependencies, (*READERS, *WORKERS)),
    "StoreStep": Route(workflows.store_step, WORKERS),
    "StartWait": Route(workflows.start_wait, WORKERS, floods=True),
    "AddChild": Route(workflows.add_child, WORKERS, floods=True),
    "UpdateQueue": Route(queues.update_queue, ADMINS),
    "ListQueues": Route(queues.list_queues, READERS),
    "ReserveRun": Route(workers.reserve_run, WORKERS, waits=True),
    "ReportResult": Route(workers.report_result, WORKERS),
    "Heartbeat": Route(workers.heartbeat, WORKERS),
    "ListWorkers": Route(workers.list_workers, READERS),
    "ApplyManifest": Route(apps.apply_manifest, ADMINS),
    "ListApps": Route(apps.list_apps, READERS),
    "DeleteApp": Route(apps.delete_app, ADMINS),
    "InvokeCapability": Route(apps.invoke_capability, PRODUCERS),
    "GetServerInfo": Route(server_info.get_server_info, (*READERS, *WORKERS)),
}


def _with_shared_checks(name: str, route: Route) -> Route:
    request_kind = SERVICE.methods_by_name[name].input_type
    handle = resolving_run_ids(route.handle, request_kind.fields_by_name)
    return route._replace(handle=refusing_queue_patterns(handle, request_kind))


ROUTES = {name: _with_shared_checks(name, route) for name, route in _OWN_ROUTES.items()}


class UnaryMethod:
    """A route on a running server, whichever protocol its calls come by."""

    def __init__(self, engine: Engine, guard: Guard, name: str) -> None:
        self.name = name
        self.route = ROUTES[name]
        self.request_kind: type[Message] = getattr(service_pb2, f"{name}Request")
        self._engine = engine
        self._guard = guard
        self._reader = RequestReader(engine.writer.until_uncrowded if self.route.floods else None)

    async def call(
        self,
        authorization: str,
        receive: Callable[[], Awaitable[bytes]],
        decode: Callable[[bytes], Awaitable[Message]],
    ) -> Message:
        """Receives the request only once the caller has been admitted."""
        guard, route = self._guard, self.route
        principal = await guard.admit(authorization, route.roles, f"call {self.name}")
        request = await self._reader.read(receive, decode)
        if not (route.waits and guard.enabled):
            return await route.handle(self._engine, principal, request)
        async with guard.until_revoked(authorization):
            return await route.handle(self._engine, principal, request)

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
            receive = partial(_receive_request, context)
            response = await method.call(authorization, receive, method.from_protobuf)
            return response.SerializeToString()
        except Exception as error:
            await abort(context, method.name, error)

    return call


def _subscribe(engine: Engine, guard: Guard) -> Callable[[object, Context], Awaitable[None]]:
    async def call(_: object, context: Context) -> None:
        async def write(response: service_pb2.SubscribeResponse) -> None:
            try:
                await context.write(response.SerializeToString())
            except grpc.aio.BaseError as error:
                raise ConnectionResetError from error

        async def read() -> service_pb2.SubscribeRequest | None:
            data = await context.read()
            if not isinstance(data, bytes):
                return None  # The worker has half-closed the stream.
            return decode_protobuf(service_pb2.SubscribeRequest, data)

        try:
            authorization = authorization_of(context)
            principal = await guard.admit(authorization, WORKERS, "call Subscribe")
            async with guard.until_revoked(authorization):
                await Subscription.serve(engine, principal, read, write)
        except ConnectionResetError:
            return  # The worker has gone, so there is nobody to tell.
        except Exception as error:
            await abort(context, "Subscribe", error)

    return call
