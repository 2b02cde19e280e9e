"""The unary RPCs of workers."""

import asyncio
from contextlib import suppress

from dueline.v1 import service_pb2 as pb
from dueline_server.api.exchanges import LeasesExchange, ResultsExchange
from dueline_server.api.messages import add_payloads, worker_message
from dueline_server.api.paging import Page
from dueline_server.api.run_rpcs import wait_seconds
from dueline_server.domain.access import Principal
from dueline_server.domain.workers import checked_declaration
from dueline_server.engine.engine import Engine
from dueline_server.engine.takers import Taker
from dueline_server.store import presence


async def reserve_run(
    engine: Engine, principal: Principal, request: pb.ReserveRunRequest
) -> pb.ReserveRunResponse:
    taker = Taker(checked_declaration(request.worker, principal), is_stream=False)
    deadline = asyncio.get_running_loop().time() + wait_seconds(request.wait_ms)
    response = pb.ReserveRunResponse()
    engine.connect(taker)
    try:
        engine.review(taker)
        await engine.storage.next_commit()
        if request.wait_ms and not taker.has_news.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await taker.has_news.wait()
        if not taker.deliveries:
            # The transaction in flight may be leasing runs to this call.
            taker.draining = True
            await engine.writer.in_flight_ended()
        while taker.deliveries:
            add_payloads(response, taker.deliveries.pop())
    finally:
        engine.disconnect(taker)
    return response


async def report_result(
    engine: Engine, principal: Principal, request: pb.ReportResultRequest
) -> pb.ReportResultResponse:
    exchange = ResultsExchange(engine.writer, principal, request.results)
    await exchange.committed
    response = pb.ReportResultResponse()
    exchange.answer(response)
    return response


async def heartbeat(
    engine: Engine, principal: Principal, request: pb.HeartbeatRequest
) -> pb.HeartbeatResponse:
    exchange = LeasesExchange(engine.writer, principal, request.leases)
    await exchange.committed
    response = pb.HeartbeatResponse()
    exchange.answer(response)
    return response


async def list_workers(
    engine: Engine, principal: Principal, request: pb.ListWorkersRequest
) -> pb.ListWorkersResponse:
    page = Page(request)
    await engine.roster.publish()
    # What a confined caller sees is decided here, so its page is cut here too.
    most = None if principal.is_confined else page.size + 1
    found = await engine.storage.read(presence.sightings, page.after, most)
    items, token = page.fill(
        (seen.key, worker_message(seen))
        for seen in found
        if all(
            principal.sees(queue, seen.declaration.profile.tenant_id)
            for queue in seen.declaration.profile.queues
        )
    )
    return pb.ListWorkersResponse(workers=items, next_page_token=token)
