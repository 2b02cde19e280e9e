"""`dueline pause`, `resume` and `pauses`."""

from typing import TYPE_CHECKING, Annotated

from dueline_cli import output, values, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, Reason, option

if TYPE_CHECKING:
    from dueline.v1.limit_pb2 import Pause

JobType = Annotated[str | None, option("type", "The runs of this type.", "TYPE")]
Tenant = Annotated[int | None, option("tenant", "This tenant's runs, or its --key.", "N")]
Key = Annotated[str | None, option("key", "The runs of this concurrency or rate key.", "KEY")]

_COLUMNS: "output.Columns[Pause]" = {
    "TYPE": lambda pause: pause.job_type,
    "TENANT": lambda pause: words.optional(pause, "tenant_id"),
    "KEY": lambda pause: pause.key,
    "UNTIL": lambda pause: words.time(pause, "until_at"),
    "BY": lambda pause: pause.paused_by,
    "REASON": lambda pause: pause.reason,
}


def pause(
    server: Server,
    job_type: JobType = None,
    tenant: Tenant = None,
    key: Key = None,
    span: Annotated[str | None, option("for", "End it after this long.", "SPAN")] = None,
    until: Annotated[str | None, option("until", "End it at this time.", "TIME")] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Start no more runs of a type, a tenant or a key."""
    with server.connect() as client:
        made = client.pause(
            job_type=job_type,
            tenant_id=tenant,
            key=key,
            for_ms=values.milliseconds("--for", span),
            until_at=values.moment("--until", until),
            reason=reason,
        )
    if as_json:
        return output.say_json(made)
    output.say(f"paused until {words.time(made, 'until_at') or 'it is resumed'}")


def resume(
    server: Server,
    job_type: JobType = None,
    tenant: Tenant = None,
    key: Key = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """End the pause of a type, a tenant or a key."""
    with server.connect() as client:
        resumed = client.resume(job_type=job_type, tenant_id=tenant, key=key, reason=reason)
    if as_json:
        return output.say_json({"resumed": resumed})
    output.say("resumed" if resumed else "it was not paused; see `dueline pauses`")


def pauses(server: Server, as_json: AsJson = False) -> None:
    """List the types, tenants and keys that are paused."""
    with server.connect() as client:
        output.say_list(client.list_pauses(page_size=1_000), _COLUMNS, "pauses", as_json=as_json)
