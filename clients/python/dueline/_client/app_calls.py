"""Calls about apps and their manifests."""

from collections.abc import AsyncIterator
from typing import Any

from dueline._client.calls import Calls
from dueline._client.job_calls import json_text, log_warnings
from dueline._client.styles import dual, dual_iterator
from dueline._fields import build
from dueline._manifest import AppManifest
from dueline._tracing import current_traceparent
from dueline.v1 import manifest_pb2, status_pb2
from dueline.v1 import service_pb2 as pb


class AppCalls(Calls):
    @dual
    async def apply_manifest(
        self,
        manifest: AppManifest | manifest_pb2.AppManifest,
        *,
        dry_run: bool = False,
        reason: str | None = None,
    ) -> pb.ApplyManifestResponse:
        """Makes an app's jobs match its manifest, all or nothing."""
        request = build(pb.ApplyManifestRequest, manifest=manifest, dry_run=dry_run, reason=reason)
        reply = await self._connection.call(lambda stub: stub.ApplyManifest, request)
        log_warnings(f"app {request.manifest.name!r}", reply.warnings)
        return reply

    @dual_iterator
    def list_apps(self, *, page_size: int | None = None) -> AsyncIterator[manifest_pb2.App]:
        """Iterates over the apps by name."""
        request = build(pb.ListAppsRequest, page_size=page_size)
        return self._pages(lambda stub: stub.ListApps, request, lambda page: page.apps)

    @dual
    async def delete_app(self, name: str, *, reason: str | None = None) -> list[str]:
        """Retires an app's jobs and frees its capabilities. Returns the retired schedule ids."""
        request = build(pb.DeleteAppRequest, name=name, reason=reason)
        reply = await self._connection.call(lambda stub: stub.DeleteApp, request)
        return list(reply.retired)

    @dual
    async def invoke_capability(
        self,
        capability: str,
        payload: Any = None,
        *,
        traceparent: str | None = None,
        reason: str | None = None,
    ) -> status_pb2.JobStatus:
        """Makes a run for the app that provides it. `payload` is a JSON object, or its text."""
        request = build(
            pb.InvokeCapabilityRequest,
            capability=capability,
            payload_json=json_text(payload, "payload"),
            traceparent=traceparent or current_traceparent(),
            reason=reason,
        )
        reply = await self._connection.call(lambda stub: stub.InvokeCapability, request)
        return reply.status
