"""`dueline jobs sync`, `export` and `schema`."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import dueline
from dueline_cli import output, words
from dueline_cli.connection import LONG_CALL_TIMEOUT_S, Server
from dueline_cli.job_file import commands, writing
from dueline_cli.job_file.schema import job_file_schema
from dueline_cli.options import AsJson, DryRun, Reason, argument, option

if TYPE_CHECKING:
    from dueline.v1.job_pb2 import Job
    from dueline.v1.service_pb2 import SyncJobsResponse

_FIRST_OWNER = "default"


def sync(
    server: Server,
    file: Annotated[str, argument("FILE", "A TOML file of jobs; - is standard input.")],
    dry_run: DryRun = False,
    allow_empty: Annotated[
        bool, option("allow-empty", "Let the file keep none of its owner's jobs.")
    ] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Make an owner's jobs exactly those of a file, all or nothing."""
    from dueline_cli.job_file.reading import faults_in, job_faults, read_job_file

    read = read_job_file(file)
    owner, jobs = read.owner, read.jobs
    if not (jobs or allow_empty):
        fault = f"has no jobs; to delete all those of {owner!r}, add --allow-empty"
        raise output.FileError(file, [fault])
    with (
        server.connect(LONG_CALL_TIMEOUT_S) as client,
        output.own_warnings(),
        output.progress(f"Syncing {file}"),
    ):
        try:
            reply = client.sync_jobs(
                jobs, owner=owner, dry_run=dry_run, allow_empty=allow_empty, reason=reason
            )
        except dueline.InvalidArgumentError as refusal:
            raise output.FileError(file, job_faults(read) or faults_in(str(refusal))) from None
        except (
            dueline.AlreadyExistsError,
            dueline.FailedPreconditionError,
            dueline.PermissionDeniedError,
            dueline.ResourceExhaustedError,
        ) as refusal:
            fault = str(refusal).replace("set allow_empty", "add --allow-empty")
            raise output.FileError(file, [fault]) from None
    for warning in reply.warnings:
        output.note(f"{file}: warning: {warning}")
    if not dry_run and read.commands.keys() & set(reply.created):
        output.note(f"the commands are run by `dueline work --jobs {shlex.quote(file)}`")
    if as_json:
        return output.say_json(reply)
    summary = f"{owner}: {_counts(reply)}{' (dry run)' if dry_run else ''}"
    output.say_block("\n".join([*_changes(jobs, reply), summary]))


def _counts(reply: "SyncJobsResponse") -> str:
    has_changes = reply.created or reply.updated or reply.retired
    return words.job_counts(reply) if has_changes else "no changes"


def _changes(jobs: list["Job"], reply: "SyncJobsResponse") -> Iterator[str]:
    by_name = {job.job_name: job for job in jobs}
    changes = {change.after.job_name: change for change in reply.changes}
    for name in reply.created:
        yield f"+ {name}"
        yield from (f"    {line}" for line in writing.settings_of(by_name[name]))
    for name in reply.updated:
        yield f"~ {name}"
        lines = writing.differences(changes[name]) if name in changes else ["(too much to show)"]
        yield from (f"    {line}" for line in lines)
    yield from (f"- {name}" for name in reply.retired)


def export(
    server: Server,
    owner: Annotated[
        str | None, option("owner", "Whose jobs; needed if there are several owners.", "NAME")
    ] = None,
    unowned: Annotated[
        bool, option("unowned", "Add the jobs with no owner, which a sync then adopts.")
    ] = False,
) -> None:
    """Print an owner's jobs as a file for `jobs sync`, without their pauses."""
    with server.connect() as client, output.progress("Listing jobs"):
        listed = client.list_jobs(owner=None if unowned else owner, page_size=1_000)
        jobs = [job for job in listed if not job.external_type]
        owners = sorted({job.owner for job in jobs} - {""})
        if owner and not owners and not unowned:
            # Nobody has that name yet, so this is the first export of jobs made by hand.
            jobs = [job for job in client.list_jobs(page_size=1_000) if not job.external_type]
    if not owner and len(owners) > 1:
        names = words.excerpt(", ".join(owners))
        raise output.CommandError(f"the jobs have several owners; give --owner one of {names}")
    owner = owner or (owners[0] if owners else _FIRST_OWNER)
    ownerless = sum(not job.owner for job in jobs)
    unowned = unowned or ownerless == len(jobs)
    chosen = [job for job in jobs if job.owner == owner or (unowned and not job.owner)]
    if ownerless:
        fate = f"a sync will give them to {owner!r}" if unowned else "--unowned would add them"
        output.note(f"{words.count(ownerless, 'job')} with no owner: {fate}")
    if any(job.script_name == commands.run_type_of(owner) for job in chosen):
        output.note("the server holds no commands, so they are missing from this file")
    if not chosen:
        output.note(f"{owner!r} has no jobs")
    output.say_block(writing.for_standard_output(writing.job_file(owner, chosen)))


def schema() -> None:
    """Print the JSON Schema of the file that `jobs sync` reads, for editors."""
    output.say_json(job_file_schema())
