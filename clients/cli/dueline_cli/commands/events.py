"""`dueline events`."""

from typing import TYPE_CHECKING, Annotated

from dueline_cli import output, values, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, Limit, Reason, argument, command_group, option

if TYPE_CHECKING:
    from dueline.v1.event_pb2 import Event

Tenant = Annotated[int | None, option("tenant", "The event's tenant.", "ID")]


def publish(
    server: Server,
    name: Annotated[str, argument("NAME", "What happened, such as order.paid.")],
    data: Annotated[
        str | None, argument("DATA", "JSON, null by default; - reads standard input.")
    ] = None,
    key: Annotated[str, option("key", "What it happened to, which waits match.", "TEXT")] = "",
    event_id: Annotated[
        str | None, option("event-id", "Your own id, which makes repeating this safe.", "TEXT")
    ] = None,
    tenant: Tenant = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Publish an event, for the jobs that listen for it and for waits now or later."""
    data_json = values.json_text("DATA", data)
    with server.connect() as client:
        reply = client.publish_event(
            name, data_json, key=key, event_id=event_id, tenant_id=tenant, reason=reason
        )
    if as_json:
        return output.say_json(reply)
    verb = "had been published already" if reply.duplicate else "published"
    started = words.count(len(reply.run_ids), "run") if reply.run_ids else "no run"
    output.say(f"{reply.event_id}: {verb}, and started {started}")
    for run_id in reply.run_ids:
        output.say(run_id)
    for job_name in reply.skipped_jobs:
        output.say(f"{job_name}: skipped, as the job is paused")


def _started(event: "Event") -> str:
    return ", ".join(tick.job_name + ("" if tick.run_id else " (skipped)") for tick in event.ticks)


_COLUMNS: "output.Columns[Event]" = {
    "NAME": lambda event: event.name,
    "KEY": lambda event: event.key,
    "TENANT": lambda event: str(event.tenant_id) if event.HasField("tenant_id") else "",
    "PUBLISHED": lambda event: words.time(event, "published_at"),
    "STARTED": _started,
    "WOKE": lambda event: words.count(event.woken_count, "run") if event.woken_count else "",
    "DATA": lambda event: words.excerpt(event.data_json),
}


def list_events(
    server: Server,
    name: Annotated[str | None, option("name", "Only events of this name.", "NAME")] = None,
    key: Annotated[str, option("key", "Only events with this key.", "TEXT")] = "",
    event_id: Annotated[str | None, option("event-id", "Only events with this id.", "TEXT")] = None,
    tenant: Annotated[int | None, option("tenant", "Only this tenant's events.", "ID")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List events, newest first, with what each started and woke."""
    with server.connect() as client:
        found = client.list_events(name=name, key=key, event_id=event_id, tenant_id=tenant)
        output.say_list(found, _COLUMNS, "events", as_json=as_json, limit=limit)


group = command_group("events", "Publish and list events.", list=list_events, publish=publish)
