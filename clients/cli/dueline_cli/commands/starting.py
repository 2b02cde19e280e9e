"""The commands that make a run: `enqueue`, `run` and `invoke`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

import dueline
from dueline_cli import output, values
from dueline_cli.commands.run_settings import RunSettings
from dueline_cli.commands.waiting import Waiting
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, JobName, Reason, argument, option

if TYPE_CHECKING:
    from dueline import Client
    from dueline.v1.status_pb2 import JobStatus


def enqueue(
    server: Server,
    waiting: Waiting,
    settings: RunSettings,
    job_type: Annotated[str, argument("TYPE", "Names the handler.")],
    data: Annotated[
        str | None, argument("DATA", "Its data, {} by default; - reads standard input.")
    ] = None,
    at: Annotated[str | None, option("at", "Not before this.", "TIME")] = None,
    delay: Annotated[str | None, option("delay", "Not for this long.", "SPAN")] = None,
    after: Annotated[
        list[str] | None, option("after", "Not until this run has finished; repeatable.", "RUN_ID")
    ] = None,
    on_dependency_failure: Annotated[
        str | None,
        option("on-dependency-failure", "cancel or run.  [default: cancel]", "CHOICE"),
    ] = None,
    run_id: Annotated[
        str | None, option("id", "Your own id, which makes repeating this safe.", "UUID")
    ] = None,
    unique_key: Annotated[
        str | None, option("unique-key", "Add nothing while a run with it is unfinished.", "KEY")
    ] = None,
    debounce_key: Annotated[
        str | None,
        option("debounce-key", "Replace the data of a run with it that has not started.", "KEY"),
    ] = None,
    debounce_wait: Annotated[
        str | None, option("debounce-wait", "That run is due this long from now.", "SPAN")
    ] = None,
    debounce_max_wait: Annotated[
        str | None, option("debounce-max-wait", "But at most this long after it was made.", "SPAN")
    ] = None,
    concurrency_key: Annotated[
        str | None, option("concurrency-key", "Runs with it share one limit.", "KEY")
    ] = None,
    concurrency_limit: Annotated[
        int | None, option("concurrency-limit", "That limit.  [default: 1]", "N", min=1)
    ] = None,
    ordered: Annotated[
        bool | None, option("ordered", "Runs with that key start in order, one at a time.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a run, and print its id once it is on disk."""
    with server.connect() as client:
        handle = client.enqueue(
            job_type,
            values.data("DATA", data),
            id=run_id,
            run_at=values.moment("--at", at),
            delay_ms=values.milliseconds("--delay", delay),
            after=after or None,
            on_dependency_failure=on_dependency_failure,
            unique_key=unique_key,
            debounce=_debounce(debounce_key, debounce_wait, debounce_max_wait),
            concurrency_key=concurrency_key,
            concurrency_limit=concurrency_limit,
            ordered=ordered,
            traceparent=_traceparent(),
            **settings.as_keywords(),
        )
        if handle.duplicate and debounce_key:
            output.note("a run with this id or debounce key exists, so none was added")
        elif handle.duplicate:
            output.note("a run with this id or unique key exists, so nothing was added")
        if waiting.is_asked:
            waiting.follow(client, handle.id, as_json)
        elif as_json:
            output.say_json({"id": handle.id, "duplicate": handle.duplicate})
        else:
            output.say(handle.id)


def _debounce(key: str | None, wait: str | None, max_wait: str | None) -> "dueline.Debounce | None":
    if key is None:
        if wait is not None or max_wait is not None:
            raise typer.BadParameter("is needed for a debounce", param_hint="--debounce-key")
        return None
    return dueline.Debounce(
        key,
        wait_ms=values.milliseconds("--debounce-wait", wait) or 0,
        max_wait_ms=values.milliseconds("--debounce-max-wait", max_wait) or 0,
    )


def _traceparent() -> str | None:
    """Joins the trace of whatever started this command, such as a run under `dueline work`."""
    return os.environ.get("TRACEPARENT")


def run(
    server: Server,
    waiting: Waiting,
    name: JobName,
    params: Annotated[
        str | None, option("params", "In place of the job's; - reads standard input.", "JSON")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Run a job now, even a paused one, and print the run's id."""
    with server.connect() as client:
        made = client.run_now(
            name, values.json_text("--params", params), traceparent=_traceparent(), reason=reason
        )
        _report(client, made, waiting, as_json)


def invoke(
    server: Server,
    waiting: Waiting,
    capability: Annotated[str, argument("CAPABILITY", "One that an app provides.")],
    payload: Annotated[
        str | None, argument("PAYLOAD", "A JSON object; - reads standard input.")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Call an app's capability once, and print the run's id."""
    with server.connect() as client:
        text = values.json_text("PAYLOAD", payload)
        made = client.invoke_capability(capability, text, traceparent=_traceparent(), reason=reason)
        _report(client, made, waiting, as_json)


def _report(client: "Client", made: "JobStatus", waiting: Waiting, as_json: bool) -> None:
    if waiting.is_asked:
        waiting.follow(client, made.id, as_json)
    elif as_json:
        output.say_json(made)
    else:
        output.say(made.id)
