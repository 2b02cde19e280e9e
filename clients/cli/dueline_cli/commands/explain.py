"""`dueline explain`."""

import re
from typing import TYPE_CHECKING, Annotated

from dueline import NotFoundError
from dueline_cli import output, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, argument

if TYPE_CHECKING:
    from dueline import Client
    from dueline.v1.status_pb2 import Reason

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def explain(
    server: Server,
    subject: Annotated[str, argument("JOB_OR_RUN", "A job's name, or a run's id.")],
    as_json: AsJson = False,
) -> None:
    """Say why a job or a run is not running, and what would let it."""
    with server.connect() as client:
        reasons = _reasons(client, subject)
    if as_json:
        return output.say_json(reasons)
    for reason in reasons:
        output.say(f"{words.enum(reason, 'code').upper()}: {reason.message}")


def _reasons(client: "Client", subject: str) -> "list[Reason]":
    if not _UUID.fullmatch(subject.strip()):
        try:
            return client.explain(job_name=subject)
        except NotFoundError as no_job:
            advice = "for a run, give its whole id, which `dueline runs list` shows"
            raise NotFoundError(f"{no_job}; {advice}") from None
    try:
        return client.explain(run_id=subject.strip())
    except NotFoundError as no_run:
        # A job's name may be a UUID too.
        try:
            return client.explain(job_name=subject)
        except NotFoundError:
            raise no_run from None
