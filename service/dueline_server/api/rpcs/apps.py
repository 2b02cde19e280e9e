"""The RPCs on apps and their manifests."""

import asyncio

from dueline.v1 import service_pb2 as pb
from dueline.v1.manifest_pb2 import App
from dueline_server.api.convert import status_message
from dueline_server.api.paging import Page
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid
from dueline_server.domain.manifests import app_queue, check_manifest, stamped_payload
from dueline_server.domain.times import to_timestamp
from dueline_server.engine.commands import apps as commands
from dueline_server.engine.engine import Engine
from dueline_server.store import named_locks
from dueline_server.store.schedules import apps


async def apply_manifest(
    engine: Engine, principal: Principal, request: pb.ApplyManifestRequest
) -> pb.ApplyManifestResponse:
    principal.check_all_tenants("apply a manifest")
    if not request.HasField("manifest"):
        raise Invalid("manifest", "is required")
    principal.check_queue(app_queue(request.manifest.name))
    checked = await asyncio.to_thread(check_manifest, request.manifest)
    if request.dry_run:
        return await engine.storage.read(commands.plan, principal, checked)
    return await engine.storage.change(
        lambda tx: commands.apply(tx, principal, checked), size=request.ByteSize()
    )


async def list_apps(
    engine: Engine, principal: Principal, request: pb.ListAppsRequest
) -> pb.ListAppsResponse:
    page = Page(request)
    # Apps are in system scope, which a tenant does not see.
    queues, _ = principal.narrow("", None) if principal.tenant_id is None else ((), None)
    prefix, among = limits.APP_QUEUE_PREFIX, None
    if queues is not None:
        among = [queue.removeprefix(prefix) for queue in queues if queue.startswith(prefix)]
    found, more = await engine.storage.read(apps.page, among, page.after, page.size)
    items, token = page.fill(((app.manifest.name, _app_message(app)) for app in found), more=more)
    return pb.ListAppsResponse(apps=items, next_page_token=token)


def _app_message(stored: apps.StoredApp) -> App:
    manifest = stored.manifest
    return App(
        name=manifest.name,
        provides=manifest.provides,
        schedules=manifest.schedules,
        runs_own_worker=manifest.runs_own_worker,
        updated_at=to_timestamp(stored.updated_at),
    )


async def delete_app(
    engine: Engine, principal: Principal, request: pb.DeleteAppRequest
) -> pb.DeleteAppResponse:
    name = limits.check_name("name", request.name, required=True)
    retired = await engine.storage.change(lambda tx: commands.delete(tx, principal, name))
    return pb.DeleteAppResponse(retired=retired)


async def invoke_capability(
    engine: Engine, principal: Principal, request: pb.InvokeCapabilityRequest
) -> pb.InvokeCapabilityResponse:
    capability = limits.check_name("capability", request.capability, required=True)
    payload_json = stamped_payload(request.payload_json, principal.label)
    traceparent = limits.check_traceparent(request.traceparent)
    loaded = await engine.storage.change(
        lambda tx: commands.invoke(tx, principal, capability, payload_json, traceparent),
        size=len(payload_json),
        locks=named_locks.of_quota(principal),
    )
    return pb.InvokeCapabilityResponse(status=status_message(loaded))
