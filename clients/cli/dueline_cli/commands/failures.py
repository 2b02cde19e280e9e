"""`dueline runs failures`."""

from typing import TYPE_CHECKING, Annotated

from dueline_cli import output, values, words
from dueline_cli.commands import run_settings
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, option

if TYPE_CHECKING:
    from dueline.v1.failure_pb2 import FailureGroup

_COLUMNS: "output.Columns[FailureGroup]" = {
    "GROUP": lambda group: group.id,
    "JOB OR TYPE": lambda group: group.job_name or group.job_type,
    "QUEUE": lambda group: group.queue,
    "FAILED": lambda group: group.failed,
    "RETRYING": lambda group: group.retrying,
    "LAST": lambda group: words.time(group, "last_at"),
    "ERROR": lambda group: words.excerpt(group.error),
}


def list_failures(
    server: Server,
    job: Annotated[str | None, option("job", "Only runs of this job.", "NAME")] = None,
    queue: Annotated[str | None, option("queue", "Only runs on this queue.", "NAME")] = None,
    job_type: Annotated[str | None, option("type", "Only runs of this type.", "TYPE")] = None,
    tenant: Annotated[int | None, option("tenant", "Only runs of this tenant.", "N")] = None,
    tag: run_settings.WithTags = None,
    limit: Annotated[int, option("limit", "Most groups to print.", "N", min=1, max=1_000)] = 50,
    as_json: AsJson = False,
) -> None:
    """Group failures by job or type and cause, latest first."""
    with server.connect() as client, output.progress("Reading failures"):
        found = client.list_failures(
            job_name=job,
            queue=queue,
            job_type=job_type,
            tenant_id=tenant,
            tags=values.labels(tag, "--tag"),
            limit=limit,
        )
    output.say_list(found.groups, _COLUMNS, "failures", as_json=as_json)
    if found.total_size > len(found.groups):
        output.note(f"these are {len(found.groups):,} of {found.total_size:,} groups; see --limit")
    if found.is_partial:
        output.note("only the newest failures were read, so the counts are lower bounds")
