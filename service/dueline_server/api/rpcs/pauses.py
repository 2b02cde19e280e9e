"""The RPCs that pause and resume a type, a tenant or a key."""

from dueline.v1 import limit_pb2
from dueline.v1 import service_pb2 as pb
from dueline_server.api.paging import Page
from dueline_server.domain.access import Principal
from dueline_server.domain.pauses import Pause, checked_end, checked_target
from dueline_server.domain.times import NEVER, to_timestamp
from dueline_server.engine.coordination import pausing
from dueline_server.engine.engine import Engine
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import pauses


async def pause(engine: Engine, principal: Principal, request: pb.PauseRequest) -> pb.PauseResponse:
    target = checked_target(request, principal)

    def change(tx: Transaction) -> Pause:
        until_at = checked_end(request, tx.now)
        return pausing.pause(
            tx, Pause.of(target, until_at, request.reason, tx.now, principal.label)
        )

    return pb.PauseResponse(pause=_message(await engine.storage.change(change)))


async def resume(
    engine: Engine, principal: Principal, request: pb.ResumeRequest
) -> pb.ResumeResponse:
    target = checked_target(request, principal)
    resumed = await engine.storage.change(lambda tx: pausing.resume(tx, target))
    return pb.ResumeResponse(resumed=resumed)


async def list_pauses(
    engine: Engine, principal: Principal, request: pb.ListPausesRequest
) -> pb.ListPausesResponse:
    page = Page(request)
    if principal.queues is not None:
        return pb.ListPausesResponse()
    found = await engine.storage.read(pauses.page, principal.tenant_id, page.after, page.size + 1)
    items, token = page.fill((each.name, _message(each)) for each in found)
    return pb.ListPausesResponse(pauses=items, next_page_token=token)


def _message(stored: Pause) -> limit_pb2.Pause:
    return limit_pb2.Pause(
        **stored.target._asdict(),
        until_at=to_timestamp(None if stored.until_at == NEVER else stored.until_at),
        reason=stored.reason,
        paused_at=to_timestamp(stored.paused_at),
        paused_by=stored.paused_by,
    )
