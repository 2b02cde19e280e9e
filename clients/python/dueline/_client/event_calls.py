"""Calls that publish and list events."""

from collections.abc import AsyncIterator
from typing import Any

from dueline._client.calls import Calls
from dueline._client.styles import dual, dual_iterator
from dueline._events import EventKey, encode_data, key_text, publish_request
from dueline._fields import build
from dueline.v1 import event_pb2
from dueline.v1 import service_pb2 as pb


class EventCalls(Calls):
    @dual
    async def publish(
        self,
        name: str,
        data: Any = None,
        *,
        key: EventKey = "",
        event_id: str | None = None,
        tenant_id: int | None = None,
        reason: str | None = None,
    ) -> pb.PublishEventResponse:
        """Publishes an event with any JSON value, for the jobs and the waits that listen for it.

        The reply has the `run_ids` that it started. It is a `duplicate`, and changes nothing, if an
        event of this name and key had this `event_id`.
        """
        return await self._publish(name, encode_data(data), key, event_id, tenant_id, reason)

    @dual
    async def publish_event(
        self,
        name: str,
        data_json: str | None = None,
        *,
        key: EventKey = "",
        event_id: str | None = None,
        tenant_id: int | None = None,
        reason: str | None = None,
    ) -> pb.PublishEventResponse:
        """As `publish`, for data that is JSON text already."""
        return await self._publish(name, data_json, key, event_id, tenant_id, reason)

    async def _publish(
        self,
        name: str,
        data_json: str | None,
        key: EventKey,
        event_id: str | None,
        tenant_id: int | None,
        reason: str | None,
    ) -> pb.PublishEventResponse:
        request = publish_request(name, data_json, key, event_id, tenant_id, reason)
        reply = await self._connection.call(lambda stub: stub.PublishEvent, request)
        # An id of our own can only have been used by this call, repeated after an outage.
        reply.duplicate = reply.duplicate and bool(event_id)
        return reply

    @dual_iterator
    def list_events(
        self,
        *,
        name: str | None = None,
        key: EventKey = "",
        event_id: str | None = None,
        tenant_id: int | None = None,
        page_size: int | None = None,
    ) -> AsyncIterator[event_pb2.Event]:
        """Iterates over events, newest first, with what each started and woke."""
        request = build(
            pb.ListEventsRequest,
            name=name,
            key=key_text(key),
            event_id=event_id,
            tenant_id=tenant_id,
            page_size=page_size,
        )
        return self._pages(lambda stub: stub.ListEvents, request, lambda page: page.events)
