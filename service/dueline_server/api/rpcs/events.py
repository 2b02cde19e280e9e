"""The RPCs on events."""

from dueline.v1 import event_pb2
from dueline.v1 import service_pb2 as pb
from dueline_server.api.paging import Page
from dueline_server.domain import events, limits
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.times import to_timestamp
from dueline_server.engine.commands import events as commands
from dueline_server.engine.engine import Engine
from dueline_server.store.events.published import EventFilter
from dueline_server.store.named_locks import Kind, Lock, of_quota
from dueline_server.store.schedules import jobs

_MOST_TICKS_LISTED = 1_000


async def publish_event(
    engine: Engine, principal: Principal, request: pb.PublishEventRequest
) -> pb.PublishEventResponse:
    event = events.checked_event(request, principal)
    locks = [Lock(Kind.EVENT_TOPIC, event.topic), *of_quota(principal)]
    if engine.shares_database:
        # A run that was enqueued in SQL before this call must count as older than the event.
        await engine.inbox.admit_committed()
        names = await engine.storage.read(jobs.names_listening, [(event.name, event.tenant_id)])
        locks += (Lock(Kind.JOB, name) for name in names)
    ticks, duplicate = await engine.storage.change(
        lambda tx: commands.publish_one(tx, principal, event),
        size=len(event.data),
        locks=locks,
    )
    return pb.PublishEventResponse(
        run_ids=[tick.run_id for tick in ticks if tick.run_id],
        duplicate=duplicate,
        event_id=event.event_id,
        skipped_jobs=[tick.job_name for tick in ticks if not tick.run_id],
    )


async def list_events(
    engine: Engine, principal: Principal, request: pb.ListEventsRequest
) -> pb.ListEventsResponse:
    events.check_not_confined_to_queues(principal, "list events")
    page = Page(request)
    queues, tenant_id = principal.narrow("", tenant_of(request))
    wanted = EventFilter(
        limits.check_name("name", request.name),
        limits.check_name("key", request.key),
        limits.check_name("event_id", request.event_id),
        tenant_id,
    )
    # `narrow` leaves no queues if the caller has asked for another tenant's events.
    if queues is not None:
        return pb.ListEventsResponse()
    found, more = await engine.storage.search(
        commands.list_events, principal, wanted, page.before, page.size
    )
    items, token = page.fill(((each.event.seq, _event_message(each)) for each in found), more=more)
    return pb.ListEventsResponse(events=items, next_page_token=token)


def _event_message(listed: commands.Listed) -> event_pb2.Event:
    event = listed.event
    return event_pb2.Event(
        event_id=event.event_id,
        name=event.name,
        key=event.key,
        data_json=event.data.decode(),
        tenant_id=event.tenant_id,
        published_at=to_timestamp(event.published_at),
        ticks=[
            event_pb2.EventTick(job_name=tick.job_name, run_id=tick.run_id or "")
            for tick in listed.ticks[:_MOST_TICKS_LISTED]
        ],
        woken_run_ids=listed.woken_run_ids,
        woken_count=listed.woken_count,
    )
