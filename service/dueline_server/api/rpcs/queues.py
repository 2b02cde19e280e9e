"""The RPCs on queues."""

from collections import Counter
from collections.abc import Collection

from dueline.v1 import service_pb2 as pb
from dueline.v1.queue_pb2 import Queue, RateLimit
from dueline_server.api.paging import Page
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.times import MILLISECOND
from dueline_server.engine.commands import queues as commands
from dueline_server.engine.engine import Engine
from dueline_server.store import queues
from dueline_server.store.cluster import presence
from dueline_server.store.db.transaction import Transaction


async def update_queue(
    engine: Engine, principal: Principal, request: pb.UpdateQueueRequest
) -> pb.UpdateQueueResponse:
    name = limits.check_name("name", request.name, required=True)
    principal.check_all_tenants("change a queue")
    principal.check_queue(name)

    def read(tx: Transaction) -> Queue:
        return _describe(
            tx, [name], queues.counts(tx, queue=name), _workers_by_queue(tx, principal)
        )[0]

    await engine.storage.change(lambda tx: commands.update(tx, name, request))
    return pb.UpdateQueueResponse(queue=await engine.storage.search(read))


async def list_queues(
    engine: Engine, principal: Principal, request: pb.ListQueuesRequest
) -> pb.ListQueuesResponse:
    page = Page(request)

    def read(tx: Transaction) -> list[Queue]:
        counts, workers = queues.counts(tx, principal.tenant_id), _workers_by_queue(tx, principal)
        # One tenant is shown only the queues where it has runs or workers.
        names = {*counts, *workers, *(queues.names(tx) if principal.tenant_id is None else ())}
        visible = sorted(name for name in names if name > page.after and principal.sees_queue(name))
        return _describe(tx, visible[: page.size + 1], counts, workers)

    await engine.registry.publish_news()
    items, token = page.fill((queue.name, queue) for queue in await engine.storage.search(read))
    return pb.ListQueuesResponse(queues=items, next_page_token=token)


def _workers_by_queue(tx: Transaction, principal: Principal) -> Counter[str]:
    profiles = (
        seen.declaration.profile for seen in presence.worker_records(tx, only_connected=True)
    )
    return Counter(
        queue
        for profile in profiles
        for queue in profile.queues
        if principal.sees(queue, profile.tenant_id)
    )


def _describe(
    tx: Transaction, names: Collection[str], counts: dict[str, queues.Counts], workers: Counter[str]
) -> list[Queue]:
    described = []
    for name, settings in queues.settings_of(tx, names).items():
        tally = counts.get(name, queues.Counts())
        waited = 0 if tally.oldest_due_at is None else max(0, tx.now - tally.oldest_due_at)
        rate = RateLimit(runs=settings.rate_runs, per_ms=settings.rate_per_ms)
        described.append(
            Queue(
                name=name,
                paused=settings.paused,
                concurrency_limit=settings.concurrency_limit,
                rate_limit=rate if rate.runs else None,
                fair_tenants=settings.fair_tenants,
                pending=tally.ready + tally.scheduled + tally.blocked,
                ready=tally.ready,
                scheduled=tally.scheduled,
                blocked=tally.blocked,
                running=tally.running,
                failed=tally.failed,
                oldest_due_age_ms=waited // MILLISECOND,
                workers=workers[name],
            )
        )
    return described
