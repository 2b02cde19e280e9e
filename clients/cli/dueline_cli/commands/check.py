"""`dueline check`."""

import dataclasses
import sys
import time
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from dueline_cli import application, output, words
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, argument, option

if TYPE_CHECKING:
    from dueline import Client
    from dueline._command.check_process import CheckProcess
    from dueline._command.checking import Misfit

_MOST_CAUSES_PER_TYPE = 10
# Without a terminal, as in CI, progress is a line this often.
_PROGRESS_LINE_EVERY_S = 5.0


def check(
    server: Server,
    modules: Annotated[list[str], argument("MODULE...", "The code to deploy: shop.tasks.")],
    queue: Annotated[
        list[str] | None,
        option("queue", "Check this queue; repeatable.  [default: the tasks' own]", "NAME"),
    ] = None,
    ignore_type: Annotated[
        list[str] | None,
        option("ignore-type", "Pass over a type that other workers run; repeatable.", "TYPE"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the unfinished runs and the jobs that would not fit these modules' tasks."""
    from dueline._command import check_process

    with check_process.started(application.find_python(needs_same_version=True)) as checker:
        task_queues = checker.load(modules, set(ignore_type or ()))
        queues = list(dict.fromkeys(queue or task_queues))
        with server.connect() as client:
            unfinished = {each.name: each.pending + each.running for each in client.list_queues()}
            _read(client, queues, checker, sum(unfinished.get(name, 0) for name in queues))
        found = checker.findings()
    if others := sorted(name for name, runs in unfinished.items() if runs and name not in queues):
        output.note(
            f"other queues have runs, and are not checked: {words.excerpt(', '.join(others))}"
        )
    misfits = found.misfits
    if as_json:
        listed = list(map(dataclasses.asdict, misfits))
        output.say_json({"runs": found.runs, "jobs": found.jobs, "misfits": listed})
    else:
        for line in _lines(misfits):
            output.say(line)
        checked = f"{words.count(found.runs, 'run')} and {words.count(found.jobs, 'job')}"
        failing = sum(each.runs + each.jobs for each in misfits)
        output.say(f"Checked {checked}: {f'{failing:,} would not run' if failing else 'all fit'}.")
    if misfits:
        raise typer.Exit(1)


def _read(client: "Client", queues: list[str], checker: "CheckProcess", expected_runs: int) -> None:
    from dueline._command.checking import jobs_that_can_fire, unfinished_runs

    said_at = time.monotonic()
    with output.progress("Checking jobs") as activity:
        for job in (job for queue in queues for job in jobs_that_can_fire(client, queue)):
            checker.add(job)
        runs = (run for queue in queues for run in unfinished_runs(client, queue))
        for done, run in enumerate(runs, 1):
            checker.add(run)
            total = max(done, expected_runs)
            activity.text, activity.fraction = f"Checked {done:,} of {total:,} runs", done / total
            if time.monotonic() - said_at > _PROGRESS_LINE_EVERY_S:
                said_at = time.monotonic()
                if not sys.stderr.isatty():
                    output.note(activity.text)


def _lines(misfits: list["Misfit"]) -> Iterator[str]:
    for job_type, of_type in groupby(misfits, lambda each: each.job_type):
        causes = list(of_type)
        for each in causes[:_MOST_CAUSES_PER_TYPE]:
            yield f"{job_type}: {each.cause}"
            if each.runs:
                yield f"    {words.count(each.runs, 'run')}, such as {each.example_run_id}"
            if each.jobs:
                yield f"    {words.count(each.jobs, 'job')}, such as {each.example_job_name}"
        if rest := causes[_MOST_CAUSES_PER_TYPE:]:
            yield f"{job_type}: {words.count(len(rest), 'other cause')}, which --json lists"
