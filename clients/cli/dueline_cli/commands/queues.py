"""`dueline queues`."""

from typing import TYPE_CHECKING, Annotated

import typer

from dueline_cli import output, values, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, Reason, argument, command_group, option

if TYPE_CHECKING:
    from dueline.v1.queue_pb2 import Queue

QueueName = Annotated[str, argument("NAME", "The queue's name.")]


def _settings(queue: "Queue") -> str:
    rate = queue.rate_limit
    settings = {
        "paused": queue.paused,
        f"{queue.concurrency_limit} at once": queue.concurrency_limit,
        f"{rate.runs}/{words.span(rate.per_ms)}": rate.runs,
        "fair": queue.fair_tenants,
    }
    return ", ".join(setting for setting, applies in settings.items() if applies)


COLUMNS: "output.Columns[Queue]" = {
    "QUEUE": lambda queue: queue.name,
    "READY": lambda queue: queue.ready,
    "SCHEDULED": lambda queue: queue.scheduled,
    "BLOCKED": lambda queue: queue.blocked,
    "RUNNING": lambda queue: queue.running,
    "FAILED": lambda queue: queue.failed,
    "OLDEST DUE": lambda queue: words.age(queue.oldest_due_age_ms),
    "WORKERS": lambda queue: queue.workers,
    "SETTINGS": _settings,
}


def list_queues(server: Server, as_json: AsJson = False) -> None:
    """List queues, with their backlog and settings."""
    with server.connect() as client:
        output.say_list(client.list_queues(page_size=1_000), COLUMNS, "queues", as_json=as_json)


def update(
    context: typer.Context,
    server: Server,
    name: QueueName,
    concurrency_limit: Annotated[
        int | None, option("concurrency-limit", "Most runs at once; 0 lifts it.", "N")
    ] = None,
    rate_limit: Annotated[
        str | None, option("rate-limit", "Most starts, as 100/s or 5/10m; 0 lifts it.", "RATE")
    ] = None,
    fair_tenants: Annotated[
        bool | None, option("fair-tenants/--no-fair-tenants", "Whether tenants take turns.")
    ] = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Change a queue's limits, on all servers. What is not given stays."""
    if all(value is None for value in (concurrency_limit, rate_limit, fair_tenants)):
        context.fail("give --concurrency-limit, --rate-limit or --fair-tenants")
    with server.connect() as client:
        queue = client.update_queue(
            name,
            concurrency_limit=concurrency_limit,
            rate_limit=values.rate("--rate-limit", rate_limit),
            fair_tenants=fair_tenants,
            reason=reason,
        )
    _report(queue, _settings(queue) or "no limits", as_json)


def pause(server: Server, name: QueueName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Start no more runs from a queue. Enqueuing and ticks go on."""
    with server.connect() as client:
        _report(client.update_queue(name, paused=True, reason=reason), "paused", as_json)


def resume(server: Server, name: QueueName, reason: Reason = None, as_json: AsJson = False) -> None:
    """Let a paused queue's runs start."""
    with server.connect() as client:
        _report(client.update_queue(name, paused=False, reason=reason), "resumed", as_json)


def _report(queue: "Queue", state: str, as_json: bool) -> None:
    if as_json:
        return output.say_json(queue)
    # Any name makes a queue, so the counts are what shows a misspelt one.
    output.say(f"{queue.name}: {state}; {queue.pending:,} pending, {queue.running:,} running")


group = command_group(
    "queues",
    "Inspect, limit and pause queues.",
    list=list_queues,
    update=update,
    pause=pause,
    resume=resume,
)
