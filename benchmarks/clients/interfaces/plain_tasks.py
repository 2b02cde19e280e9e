"""Typed tasks that run on threads, or in child processes."""

from typing import Any

from dueline import Context, task

Records = list[dict[str, Any]]


@task()
def echo(ctx: Context, records: Records) -> Records:
    return records


@task()
def workflow(ctx: Context, records: Records, steps: int, waits: bool) -> None:
    def load(number: int) -> Records:
        return records

    for number in range(steps):
        ctx.step("load", load, number)
        if waits:
            ctx.wait("rest", 0.001)
