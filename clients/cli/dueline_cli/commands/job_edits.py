"""`dueline jobs upsert` and `update`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dueline import InvalidArgumentError, NotFoundError
from dueline_cli import output, setting_kinds, words
from dueline_cli.commands.job_definition import Definition
from dueline_cli.connection import Server
from dueline_cli.job_settings import key_of, with_unit
from dueline_cli.options import AsJson, JobName, Reason, argument, option
from dueline_cli.output import CommandError

if TYPE_CHECKING:
    from dueline import Client
    from dueline.v1.job_pb2 import Job

_BOUND_PASSED = re.compile(r"job\.([\w.]+): (is [^;]+; (?:the limit is|it must be) [^;]+)")

ExpectedRevision = Annotated[
    int | None,
    option("expected-revision", "Refuse unless it is at this one; 0 to only create.", "N"),
]


def upsert(
    server: Server,
    definition: Definition,
    name: Annotated[str | None, argument("NAME", "The job's name, unless --file has it.")] = None,
    file: Annotated[
        str | None,
        option("file", "Start from what `jobs get --json` printed; - is standard input.", "FILE"),
    ] = None,
    replace: Annotated[
        bool, option("replace", "Reset what the stored job has and these options leave out.")
    ] = False,
    expected_revision: ExpectedRevision = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Create a job, or replace its whole definition."""
    from dueline.v1.job_pb2 import SCHEDULE_KIND_MANUAL, Job

    job = definition.applied_to(Job() if file is None else _read_job(file, name))
    if name is not None:
        _set_name(job, name)
    for hint, value in ("NAME", job.job_name), ("--script", job.script_name):
        if not value:
            raise typer.BadParameter("is required", param_hint=hint)
    has_schedule = job.cron_expr or job.on_event or job.HasField("run_once_at")
    if replace and not (job.schedule_kind or has_schedule):
        job.schedule_kind = SCHEDULE_KIND_MANUAL
    with server.connect() as client:
        if stored := _stored(client, job.job_name):
            if file is not None:
                _check_pause_agrees(job, stored, definition)
            elif not replace:
                _check_nothing_is_lost(stored, definition)
        _save(client, job, expected_revision, as_json, reason=reason)


def update(
    server: Server,
    name: JobName,
    definition: Definition,
    expected_revision: ExpectedRevision = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Change some of a job's settings. What is not given stays."""
    with server.connect() as client:
        stored = client.get_job(name)
        # A pause adds no revision, so one made meanwhile would be undone unnoticed.
        stored.ClearField("enabled")
        revision = stored.current_revision if expected_revision is None else expected_revision
        _save(client, definition.applied_to(stored), revision, as_json, reason=reason)


def next_in_words(job: "Job") -> str:
    next_run_at = words.time(job, "next_run_at")
    return f"it next fires at {next_run_at}" if next_run_at else "no tick is ahead"


def _stored(client: "Client", name: str) -> "Job | None":
    try:
        return client.get_job(name)
    except NotFoundError:
        return None


def _check_nothing_is_lost(stored: "Job", definition: Definition) -> None:
    # The server refuses any edit of an app's job, with a better reason.
    if not stored.external_type and (lost := definition.left_out_of(stored)):
        raise CommandError(
            f"job {stored.job_name!r} has {', '.join(lost)}, which this would reset. To keep the "
            "rest as it is, use `dueline jobs update`; to reset it, add --replace"
        )


def _check_pause_agrees(job: "Job", stored: "Job", definition: Definition) -> None:
    """A file that was saved before a pause would otherwise undo it."""
    if definition.enabled is None and job.HasField("enabled") and job.enabled != stored.enabled:
        state = "enabled" if stored.enabled else "paused"
        raise CommandError(
            f"job {job.job_name!r} is {state}, and the file says otherwise; "
            "add --enabled or --paused"
        )


def _as_option(fault: re.Match[str]) -> str:
    field, cause = fault.groups()
    return f"--{key_of(field)}: {with_unit(field, cause)}"


def _save(
    client: "Client",
    job: "Job",
    expected_revision: int | None,
    as_json: bool,
    *,
    reason: str | None,
) -> None:
    try:
        with output.own_warnings():
            reply = client.upsert_job(job, expected_revision=expected_revision, reason=reason)
    except InvalidArgumentError as refusal:
        raise CommandError(_BOUND_PASSED.sub(_as_option, str(refusal))) from None
    for warning in reply.warnings:
        output.note(f"warning: {warning}")
    saved = reply.job
    if saved.owner and reply.changed:
        output.note(f"the next sync of {saved.owner!r} undoes this, unless its list says the same")
    if as_json:
        return output.say_json(reply)
    outcome = "saved as" if reply.changed else "unchanged at"
    ahead = next_in_words(saved) if saved.enabled else "it is paused"
    output.say(f"{saved.job_name}: {outcome} revision {saved.current_revision}; {ahead}")


def _set_name(job: "Job", name: str) -> None:
    try:
        setting_kinds.Text().store(job, "job_name", name)
    except ValueError as error:
        raise CommandError(f"NAME: {error}") from None


def _read_job(file: str, new_name: str | None) -> "Job":
    from google.protobuf.json_format import ParseDict, ParseError

    from dueline.v1.job_pb2 import Job

    members, job = _read_object(file), Job()
    for field in Job.DESCRIPTOR.fields:
        is_time = field.message_type and field.message_type.name == "Timestamp"
        for key in (field.name, field.json_name) if is_time else ():
            # Protobuf reads one spelling of a time, where options and files of jobs read many.
            if (time := members.pop(key, None)) is not None:
                try:
                    setting_kinds.Time().store(job, field.name, time)
                except ValueError as error:
                    raise CommandError(f"{file}: {key}: {error}") from None
    try:
        ParseDict(members, job)
    except ParseError as error:
        # Its later lines list every field there is.
        raise CommandError(f"{file}: {str(error).splitlines()[0]}") from None
    if new_name not in (None, job.job_name):
        # A copy under a new name cannot keep the id.
        job.ClearField("job_id")
    return job


def _read_object(file: str) -> dict[str, Any]:
    from dueline._json import decode_exactly

    try:
        found = decode_exactly(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes())
    except OSError as error:
        raise CommandError(f"{file}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise CommandError(f"{file}: is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise CommandError(f"{file}: must hold one job, as a JSON object")
    return found
