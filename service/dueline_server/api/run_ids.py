"""Lets a request name a run that is still in the inbox, or by an id that another run absorbed."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message

from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid, NotFound
from dueline_server.domain.ids import checked_uuid
from dueline_server.engine.commands.inbox import runs_named_by
from dueline_server.engine.engine import Engine

Handler = Callable[[Engine, Principal, Any], Awaitable[Message]]


def resolving_run_ids(handle: Handler, field_names: Collection[str]) -> Handler:
    """Takes the fields of the handler's request. One that names no run needs nothing."""
    if filters := [name for name in field_names if name.endswith("_run_id")]:
        handle = _resolving_filters(handle, filters)
    return _resolving_if_not_found(handle) if "run_id" in field_names else handle


def _resolving_if_not_found(handle: Handler) -> Handler:
    """A call that finds its run pays nothing."""

    async def call(engine: Engine, principal: Principal, request: Any) -> Message:
        try:
            return await handle(engine, principal, request)
        except NotFound:
            # A worker has the run's own id from its lease, so there is nothing to resolve. Nor
            # could StartWait be called twice, as its handler changes the request.
            lease_token: str = getattr(request, "lease_token", "")
            if not request.run_id or lease_token:
                raise
        request.run_id = await _resolved(engine, principal, request.run_id)
        # It is tried again even if the id did not resolve, as the run may just have left the inbox.
        return await handle(engine, principal, request)

    return call


def _resolving_filters(handle: Handler, names: Collection[str]) -> Handler:
    async def call(engine: Engine, principal: Principal, request: Any) -> Message:
        for name in names:
            # A malformed id is left for the handler to refuse.
            with suppress(Invalid):
                setattr(request, name, await _resolved(engine, principal, getattr(request, name)))
        return await handle(engine, principal, request)

    return call


async def _resolved(engine: Engine, principal: Principal, text: str) -> str:
    run_id = checked_uuid("run_id", text)
    await engine.inbox.admit_named([run_id])
    return (await engine.storage.read(runs_named_by, principal, [run_id])).get(run_id, run_id)
