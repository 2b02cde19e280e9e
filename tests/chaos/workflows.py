"""The workflows of a chaos run, which are made to race: on shared beats, and on different servers.

Each is a `flow` that has steps, children, signals, events and a timer; two halves with a `join`
after them; and a `join` after that and the flow. This module is also their worker.
"""

import asyncio
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from dueline import Client, NewRun, RetryPolicy, SignalTimeout, Step, Worker
from tests.chaos import trips, workload
from tests.chaos.journal import Journal

QUEUE = "workflows"
RUNS_PER_WORKFLOW = 50
SIGNALS = 3
# A flow's first event is published before it waits, and the others on the beats of its waits.
# After those, it lets a wait time out, and only then publishes one more itself.
EVENTS = 3
EVENT_NAME = "happened"
# The second is paused and resumed all along.
LISTENING_JOBS = ("hears-all", "hears-some")
# Each has a worker that uses only one server, and runs only its own half.
SIDES = ("left", "right")
_BEAT_S = 0.25
_MOST_BEATS_APART = 20
_MARK_WITHIN_S = 30
# Far longer than the run, so that a wake-up which is lost shows as a workflow left unfinished.
_SIGNAL_TIMEOUT_S = 86_400
_OPTIONS = {"queue": QUEUE, "retry_policy": RetryPolicy(max_retries=0, max_redeliveries=100)}


def until_beat_s():
    return _BEAT_S - time.monotonic() % _BEAT_S


def await_mark(folder, name):
    """Returns once a handler has made this file, or has taken too long to."""
    deadline = time.monotonic() + _MARK_WITHIN_S
    while not Path(folder, name).exists() and time.monotonic() < deadline:
        time.sleep(_BEAT_S / 5)


def new_workflow(chance):
    """Its runs, the flow first. Their own ids make it safe to repeat the call."""

    def run(job_type, *after, data=None):
        run_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        return NewRun(job_type, data, id=run_id, after=after, **_OPTIONS)

    flow, pair = run("flow"), {"pair": chance.getrandbits(60)}
    halves = [run(side, data=pair) for side in SIDES]
    join = run("join", *halves)
    return [flow, *halves, join, run("join", join, flow)]


def listening_jobs():
    settings = {"script_name": "hear", "pool": QUEUE, "on_event": EVENT_NAME}
    policy = {"max_redeliveries": 100}
    return [{"job_name": name, "retry_policy": policy, **settings} for name in LISTENING_JOBS]


def publish(client, journal, flow_id, number):
    data, began_at = {"flow": flow_id, "number": number}, time.monotonic()
    workload.until_acknowledged(client.publish, EVENT_NAME, data, key=flow_id, event_id=str(number))
    journal.write("event published", [{"id": flow_id, "number": number, "began_at": began_at}])


def main(folder, name, addresses):
    journal = Journal(folder, name)
    side, (server, *others) = SIDES[int(name[-1])], addresses.split(",")
    # What its handlers publish and cancel goes by way of the other servers.
    client = Client(others or server, timeout=10)
    worker = Worker(
        server,
        queues=[QUEUE, trips.QUEUE],
        capacity=workload.CAPACITY,
        lease_ms=workload.LEASE_MS,
        keepalive=1,
    )

    def note(event, ctx, **item):
        reserved_at = ctx.payload.reserved_at.timestamp()
        journal.write(event, [{"id": ctx.payload.id, "reserved_at": reserved_at, **item}])

    async def step(ctx, step_name):
        """Its value says which try stored it."""

        def function():
            note("step ran", ctx, name=step_name)
            return ctx.payload.reserved_at.timestamp()

        note("step returned", ctx, name=step_name, value=await ctx.step(step_name, function))

    async def before_wait(ctx, event="wait began", **item):
        await asyncio.sleep(until_beat_s())
        note(event, ctx, **item)

    async def receive(ctx, wait, timeout=_SIGNAL_TIMEOUT_S):
        data = await ctx.wait_for_event(EVENT_NAME, key=ctx.run_id, timeout=timeout)
        note("event received", ctx, wait=wait, number=data["number"])

    @worker.handler
    async def flow(ctx):
        await step(ctx, "begin")
        received = []
        for number in range(SIGNALS):
            await ctx.step("beat", before_wait, ctx)
            received.append(await ctx.wait_for_signal("go", timeout=_SIGNAL_TIMEOUT_S))
            note("signal received", ctx, number=number, data=received[-1])
        for number in range(EVENTS):
            Path(folder, f"{ctx.run_id}.{number}").touch()
            await ctx.step(
                Step("listen", item=number), before_wait, ctx, "event wait began", wait=number
            )
            await receive(ctx, number)
        with suppress(SignalTimeout):
            await receive(ctx, -1, timeout=0.05)
        await ctx.step("publish late", publish, client, journal, ctx.run_id, EVENTS)
        await receive(ctx, EVENTS)
        children = [NewRun(each, {"pair": ctx.payload.id}, **_OPTIONS) for each in SIDES]
        halves = await ctx.wait_for_children("halves", children)
        await step(ctx, "middle")
        await ctx.wait("pause", 0.05)
        await step(ctx, "end")
        return {"signals": received, "halves": halves}

    @worker.handler(name=side)
    async def half(ctx, pair):
        """Ends on the same beat as its other half, if that starts soon enough."""
        Path(folder, f"{pair}.{side}").touch()
        for _ in range(_MOST_BEATS_APART):
            await asyncio.sleep(until_beat_s())
            if all(Path(folder, f"{pair}.{each}").exists() for each in SIDES):
                break
        return side

    @worker.handler
    async def hear(ctx, number):
        return number

    @worker.handler
    async def join(ctx):
        note("joined", ctx, states=[each.state for each in await ctx.dependencies()])

    trips.add_handler(worker, journal, client)
    print("ready", flush=True)
    worker.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
