"""Workflows that the last release left unfinished in its databases.

The release's SDK starts them and today's finishes them, so they use only what both have. After a
change here, write the databases anew with `make_databases.py`.
"""

import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from dueline import (
    Client,
    JobState,
    PermanentFailure,
    RetryPolicy,
    Snooze,
    StepFailed,
    Worker,
    task,
)
from tests.support.tools import eventually

QUEUE = "workflows"
# No worker serves it, so what `ctx.enqueue` adds stays there to be counted.
NOTES = "notes"
HOUR = timedelta(hours=1)
SLOW_RETRIES = RetryPolicy(max_retries=3, base_delay_ms=600_000)

# What each step's function did in this process: the run, what was done, and the step's key.
effects = []
# It is set while the release runs, and makes some handlers stop half way.
outage = threading.Event()


@dataclass
class Invoice:
    number: int
    total: Decimal
    due: datetime


def act(ctx, what: str) -> str:
    effects.append([ctx.run_id, what, ctx.step_key])
    return f"did {what}"


def note(ctx, text, key=None):
    ctx.enqueue("note", text, key=key, queue=NOTES)


def act_with_children(ctx, what: str) -> str:
    note(ctx, f"{what}: first")
    note(ctx, f"{what}: keyed", key=what)
    note(ctx, f"{what}: second")
    return act(ctx, what)


def act_and_fail_in_outage(ctx, what: str) -> str:
    done = act_with_children(ctx, what)
    if outage.is_set():
        raise ConnectionError("the bank is down")
    return done


def act_and_hang_in_outage(ctx, what: str) -> str:
    done = act_with_children(ctx, what)
    if outage.is_set():
        threading.Event().wait()
    return done


def price() -> Decimal:
    return Decimal("9.90")


def deadline() -> datetime:
    return datetime(2027, 2, 1, 9, 30, tzinfo=UTC)


def invoice() -> Invoice:
    return Invoice(7, price() * 3, deadline())


@task(name="timer", queue=QUEUE)
def timer(ctx) -> list[str]:
    note(ctx, "first")
    note(ctx, "keyed", key="once")
    paid = [ctx.step("pay", act, ctx, f"pay {user}") for user in ("ann", "bo", "cy")]
    paid.append(ctx.step("announce", act_with_children, ctx, "announce"))
    note(ctx, "second")
    values = [ctx.step("price", price), ctx.step("deadline", deadline)]
    bill = ctx.step("invoice", invoice)
    # With no annotation, the release gave this back as text.
    values.append(ctx.step("plain price", lambda: Decimal("1.50")))
    ctx.wait("settle", HOUR)
    note(ctx, "third")
    paid += [ctx.step("pay", act, ctx, f"pay {user}") for user in ("di", "ed")]
    paid.append(ctx.step("announce", act_with_children, ctx, "announce again"))
    values += [bill.number, bill.total, bill.due]
    return paid + [f"{type(value).__name__} {value}" for value in values]


@task(name="signal", queue=QUEUE)
async def signal(ctx) -> list[str]:
    async def ship() -> None:
        act(ctx, "ship")
        raise PermanentFailure("out of stock")

    async def refund() -> str:
        await ctx.enqueue("note", "refunded", queue=NOTES)
        return act(ctx, "refund")

    seen = [await ctx.wait_for_signal("decision", timeout=timedelta(days=30))]
    try:
        await ctx.step("ship", ship)
    except StepFailed as failure:
        seen += [str(failure), await ctx.step("refund", refund)]
    await ctx.enqueue("note", "asked again", queue=NOTES)
    seen.append(await ctx.wait_for_signal("decision", timeout=timedelta(days=30)))
    seen.append(await ctx.wait_for_signal("sent early", timeout=timedelta(days=30)))
    return [*seen, await ctx.step("close", act, ctx, "close")]


@task(name="share", queue=QUEUE)
def share(ctx, parts: int) -> Decimal:
    ctx.step("count", act, ctx, f"count {parts}")
    return price() * parts


@task(name="children", queue=QUEUE)
def children(ctx) -> str:
    ctx.step("open", act_with_children, ctx, "open")
    late = share.bind(2).with_options(delay_ms=3_600_000)
    total = sum(ctx.wait_for_children("shares", [share.bind(1), late]))
    return f"{ctx.step('close', act, ctx, 'close')} at {total!r}"


@task(name="after", queue=QUEUE)
def after(ctx) -> list[str]:
    return [ctx.step("add", act, ctx, f"add {each.result}") for each in ctx.dependencies()]


@task(name="retrying", queue=QUEUE, retry_policy=SLOW_RETRIES)
def retrying(ctx) -> list[str]:
    note(ctx, "first")
    steps = {"ann": act, "bo": act, "cy": act_and_fail_in_outage, "di": act}
    return [ctx.step("charge", step, ctx, f"charge {user}") for user, step in steps.items()]


@task(name="retrying its first step", queue=QUEUE, retry_policy=SLOW_RETRIES)
def retrying_first_step(ctx) -> str:
    note(ctx, "first")
    note(ctx, "second")
    return ctx.step("charge", act_and_fail_in_outage, ctx, "charge")


@task(name="snoozed", queue=QUEUE)
def snoozed(ctx) -> str:
    note(ctx, "first")
    if outage.is_set():
        raise Snooze(HOUR)
    note(ctx, "second")
    return "woke"


@task(name="failed", queue=QUEUE)
def failed(ctx) -> list[str]:
    note(ctx, "first")
    done = [ctx.step("pay", act_with_children, ctx, f"pay {user}") for user in ("ann", "bo")]
    if outage.is_set():
        raise PermanentFailure("a person must look")
    return [*done, ctx.step("pay", act, ctx, "pay cy")]


@task(name="running", queue=QUEUE)
def running(ctx) -> str:
    note(ctx, "first")
    return ctx.step("send", act_and_hang_in_outage, ctx, "send")


WORKFLOWS = [timer, signal, children, retrying, retrying_first_step, snoozed, failed, running]


def start_worker(server, token):
    tasks = [*WORKFLOWS, after, share]
    worker = Worker(server.address, token=token, tasks=tasks, worker_id="flows", capacity=20)
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    return worker, thread


def put_to_sleep(server, token):
    """Takes each workflow as far as it goes in an outage, and returns their ids by name."""
    outage.set()
    with Client(server.address, token=token) as client:
        ids = {each.name: client.enqueue(each.bind()).id for each in WORKFLOWS}
        shares = [client.enqueue(share.bind(3)), client.enqueue(share.bind(4), delay_ms=3_600_000)]
        ids["after"] = client.enqueue(after.bind(), after=shares).id
        client.signal(ids["signal"], "decision", "not yet")
        client.signal(ids["signal"], "sent early", "kept")
        start_worker(server, token)

        def is_settled():
            due = client.count_runs(queue=QUEUE, due=True)
            held = [run.id for run in client.list_runs(queue=QUEUE, state="running")]
            hangs = any(run_id == ids["running"] for run_id, *_ in effects)
            return not due and held == [ids["running"]] and hangs

        # Twice, since a handler may add children between the two questions.
        eventually(lambda: is_settled() and is_settled())
    return ids


def wake(server, token, ids):
    """Lets each workflow finish, and returns its state, result, effects and children by name."""
    effects.clear()
    # First the running one loses its lease, and then every timer and backoff ends.
    server.advance(60)
    server.advance(HOUR.total_seconds())
    with Client(server.address, token=token) as client:
        client.signal(ids["signal"], "decision", "yes")
        client.retry_run(ids["failed"])
        worker, thread = start_worker(server, token)
        try:
            return {name: _ending_of(client, run_id) for name, run_id in ids.items()}
        finally:
            worker.stop()
            thread.join()


def _ending_of(client, run_id):
    status = client.wait_for_run(run_id, timeout=60)
    added = client.list_runs(parent_run_id=run_id)
    return {
        "state": JobState.Name(status.state),
        "result": status.run_info[-1].info,
        "effects": [[what, key] for run, what, key in effects if run == run_id],
        "children": sorted(f"{child.job_type} {child.payload}" for child in added),
    }
