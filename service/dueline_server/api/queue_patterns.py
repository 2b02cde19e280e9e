"""Refuses a queue's name that looks like a pattern, since it would match nothing in silence.

No new queue can have a * in its name, but one that is stored can still be served and searched.
"""

from collections.abc import Iterable
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from dueline_server.api.run_ids import Handler
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid
from dueline_server.engine.engine import Engine
from dueline_server.store import queues


async def refuse_patterns(engine: Engine, field: str, names: Iterable[str]) -> None:
    if causes := {name: cause for name in names if (cause := limits.wildcard_in(name))}:
        stored = await engine.storage.search(queues.names)
        for name, cause in causes.items():
            if name not in stored:
                raise Invalid(field, cause)


def refusing_queue_patterns(handle: Handler, request_kind: Descriptor) -> Handler:
    """A request that names no queue needs nothing."""
    fields = ["name"] if request_kind.name == "UpdateQueueRequest" else ["queue", "pool", "worker"]
    field = next((name for name in fields if name in request_kind.fields_by_name), None)
    if field is None:
        return handle

    async def call(engine: Engine, principal: Principal, request: Any) -> Message:
        if field == "worker":
            await refuse_patterns(engine, "worker.queues", request.worker.queues)
        else:
            await refuse_patterns(engine, field, [getattr(request, field)])
        return await handle(engine, principal, request)

    return call
