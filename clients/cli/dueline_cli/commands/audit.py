"""`dueline audit`."""

from typing import TYPE_CHECKING, Annotated

from dueline_cli import output, values, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, Limit, option

if TYPE_CHECKING:
    from dueline.v1.audit_pb2 import AuditEntry

_COLUMNS: "output.Columns[AuditEntry]" = {
    "TIME": lambda entry: words.time(entry, "at"),
    "ACTOR": lambda entry: entry.actor,
    "ADDRESS": lambda entry: entry.address,
    "METHOD": lambda entry: entry.method,
    "TARGET": lambda entry: entry.target,
    "COUNT": lambda entry: entry.count,
    "DETAILS": lambda entry: entry.details,
    "REASON": lambda entry: entry.reason,
}


def audit(
    server: Server,
    actor: Annotated[str | None, option("actor", "Only this token's changes.", "NAME")] = None,
    method: Annotated[str | None, option("method", "Such as CancelRun.", "NAME")] = None,
    target: Annotated[
        str | None, option("target", "Only changes to this run, job, queue or app.", "ID_OR_NAME")
    ] = None,
    reason: Annotated[str | None, option("reason", "Any part of the reason.", "TEXT")] = None,
    # Not --address, which names the server.
    from_address: Annotated[
        str | None, option("from-address", "Only calls from this address.", "IP")
    ] = None,
    start: Annotated[str | None, option("start", "Only changes from then on.", "TIME")] = None,
    end: Annotated[str | None, option("end", "Only changes before then.", "TIME")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List who changed what, newest first."""
    with server.connect() as client:
        found = client.list_audit_entries(
            actor=actor,
            address=from_address,
            method=method,
            target=target,
            reason=reason,
            start=values.moment("--start", start),
            end=values.moment("--end", end),
            page_size=min(limit + 1, 1_000) if limit else 1_000,
        )
        output.say_list(found, _COLUMNS, "entries", as_json=as_json, limit=limit)
