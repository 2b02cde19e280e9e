"""Working locally: an embedded server's start, a month on the test clock, and `dueline check`."""

import json
import logging
import subprocess
import sys
import threading
import time
from datetime import timedelta

import dueline
from benchmarks.contenders import SQLITE
from benchmarks.lab import PATIENCE_S, Lab, expect
from benchmarks.model import Case, Entry, Figures, Target
from dueline import AsyncContext, Context, NewRun, task

_READY = "s until ready"
_MONTH = "s for the test"
_CHECK = "s to check"
_WAITING_RUNS = 100_000
_DAY_MS = 86_400_000


@task()
def report(ctx: Context) -> None:
    pass


@task()
def charge(ctx: Context, week: int) -> int:
    if ctx.payload.attempts < 2:
        raise dueline.Failure("the bank is away")
    return week


@task()
async def subscription(ctx: AsyncContext) -> None:
    for week in range(4):
        await ctx.wait("week", timedelta(days=7))
        await ctx.wait_for_children(f"charge-{week}", [charge.bind(week) for _ in range(3)])
    await ctx.wait("rest", timedelta(days=1, hours=23))


def month(lab: Lab, contender: str) -> Figures:
    """From entering `embedded` on a new file until its first answer, and until it has been left.

    In between, 30 days pass for a daily job and for a workflow that waits for three children each
    week. Each child fails twice.
    """
    # The failures are meant, and would each be logged.
    logging.getLogger("dueline").setLevel(logging.ERROR)
    with lab.database("sqlite") as database:
        began = time.monotonic()
        with dueline.embedded(database.target, test_clock=True) as client:
            client.get_server_info()
            ready_s = time.monotonic() - began
            worker = dueline.Worker(client.address, tasks=[report, charge, subscription])
            thread = threading.Thread(target=worker.run)
            thread.start()
            try:
                client.upsert_job(report.job("daily").cron("@daily"))
                client.enqueue(subscription.bind())
                client.advance_clock(timedelta(days=30), min_workers=1)
            finally:
                worker.stop()
                thread.join()
            expect("successes", client.count_runs(state="succeeded"), 30 + 12 + 1)
        return {_READY: ready_s, _MONTH: time.monotonic() - began}


def check(lab: Lab, contender: str) -> Figures:
    """The whole command. Of the waiting runs, one has a renamed argument and one has no task."""
    count = lab.scaled(_WAITING_RUNS)
    with lab.database("sqlite") as database, dueline.embedded(database.target) as client:
        runs: list[NewRun] = [NewRun("charge", {"month": 1}), NewRun("removed")]
        runs += [charge.bind(week) for week in range(count)]
        client.enqueue_many([run.with_options(delay_ms=_DAY_MS) for run in runs])
        command = [sys.executable, "-m", "dueline_cli", "check", __name__, "--json"]
        began = time.monotonic()
        done = subprocess.run(
            [*command, "--address", client.address], capture_output=True, timeout=PATIENCE_S
        )
        seconds, found = time.monotonic() - began, json.loads(done.stdout)
    expect("runs checked", found["runs"], count + 2)
    expect("misfits", len(found["misfits"]), 2)
    return {_CHECK: seconds}


CASES = [
    Case(
        "test-clock",
        "An embedded server, and 30 days on its test clock",
        [Entry(SQLITE, month)],
        [Target(SQLITE, _READY, at_most=1.5), Target(SQLITE, _MONTH, at_most=5)],
    ),
    Case(
        "check",
        "`dueline check` over 100,000 waiting runs",
        [Entry(SQLITE, check)],
        [Target(SQLITE, _CHECK, at_most=30)],
    ),
]
