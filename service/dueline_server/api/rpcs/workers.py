"""The unary RPCs of workers."""

import asyncio
from contextlib import suppress

from dueline.v1 import service_pb2 as pb
from dueline.v1.worker_pb2 import Lease
from dueline_server.api.convert import add_payloads, worker_message
from dueline_server.api.paging import Page
from dueline_server.api.rpcs.runs import wait_seconds
from dueline_server.api.streams.worker_batches import HeartbeatBatch, ResultBatch
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.workers import checked_declaration
from dueline_server.engine.dispatch.consumers import Consumer
from dueline_server.engine.engine import Engine
from dueline_server.store.cluster import presence

# One is enough, unless the worker's queues are too many to look through in one.
_MAX_TRANSACTIONS_PER_RESERVE = 20


async def reserve_run(
    engine: Engine, principal: Principal, request: pb.ReserveRunRequest
) -> pb.ReserveRunResponse:
    declaration = checked_declaration(request.worker, principal)._replace(modules=frozenset())
    consumer = Consumer(declaration, is_stream=False)
    deadline = asyncio.get_running_loop().time() + wait_seconds(request.wait_ms)
    response = pb.ReserveRunResponse()
    engine.connections.connect(consumer)
    try:
        engine.connections.review(consumer)
        for _ in range(_MAX_TRANSACTIONS_PER_RESERVE):
            await engine.storage.next_commit()
            if consumer.was_offered or consumer.has_news.is_set():
                break
        if request.wait_ms and not consumer.has_news.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await consumer.has_news.wait()
        if not consumer.deliveries:
            # The transaction in flight may be leasing runs to this call.
            consumer.draining = True
            await engine.writer.in_flight_ended()
        while consumer.deliveries:
            add_payloads(response, consumer.deliveries.pop(0))
    finally:
        engine.connections.disconnect(consumer)
    return response


async def report_result(
    engine: Engine, principal: Principal, request: pb.ReportResultRequest
) -> pb.ReportResultResponse:
    batch = ResultBatch(engine.writer, principal, request.results)
    await batch.committed
    response = pb.ReportResultResponse()
    batch.answer(response)
    return response


async def heartbeat(
    engine: Engine, principal: Principal, request: pb.HeartbeatRequest
) -> pb.HeartbeatResponse:
    batch = HeartbeatBatch(engine.writer, principal, request.leases)
    await batch.committed
    response = pb.HeartbeatResponse()
    if request.stream_key:
        await _renew_for_stream(engine, principal, request.stream_key)
        if request.HasField("runs_read"):
            runs_read = limits.check_range("runs_read", request.runs_read, 0)
            unread = engine.connections.unread(request.stream_key, runs_read)
            response.unread.extend(_leases_of(unread)[: limits.MAX_BATCH_ITEMS])
    batch.answer(response)
    return response


async def _renew_for_stream(engine: Engine, principal: Principal, stream_key: str) -> None:
    """Renews what was sent down a stream that its worker cannot read just now."""
    leases = _leases_of(engine.connections.stall(stream_key))
    for start in range(0, len(leases), limits.MAX_BATCH_ITEMS):
        some = leases[start : start + limits.MAX_BATCH_ITEMS]
        await HeartbeatBatch(engine.writer, principal, some).committed


def _leases_of(run_ids: dict[int, str]) -> list[Lease]:
    return [Lease(run_id=run_id, lease_token=str(token)) for token, run_id in run_ids.items()]


async def list_workers(
    engine: Engine, principal: Principal, request: pb.ListWorkersRequest
) -> pb.ListWorkersResponse:
    page, label = Page(request), limits.check_name("worker_id", request.worker_id)
    await engine.registry.publish()
    # What a confined caller sees is decided here, so its page is cut here too.
    most = None if principal.is_confined else page.size + 1
    found = await engine.storage.search(
        presence.worker_records, page.after, most, labels=[label] if label else None
    )
    items, token = page.fill(
        (seen.key, worker_message(seen))
        for seen in found
        if seen.declaration.profile.is_seen_by(principal)
    )
    return pb.ListWorkersResponse(workers=items, next_page_token=token)
