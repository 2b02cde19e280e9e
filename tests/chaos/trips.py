"""The chaos run's workflows that undo: trips that fail, or are cancelled at any moment."""

import asyncio
import random
import time
import uuid
from collections import defaultdict

from dueline import NewRun, PermanentFailure, RetryPolicy, Step
from dueline.v1.status_pb2 import JOB_STATE_CANCELLED, JOB_STATE_FAILED
from dueline.v1.workflow_pb2 import STEP_KIND_FUNCTION, STEP_KIND_UNDO, STEP_STATE_SUCCEEDED

QUEUE = "trips"
_LEGS = ("flight", "hotel", "car")
_CALL_S = 0.03
_POLICY = RetryPolicy(max_retries=0, max_redeliveries=100)


def add_handler(worker, journal):
    @worker.handler
    async def trip(ctx, fails):
        async def request(event, leg):
            journal.write(event, [{"id": ctx.run_id, "leg": leg, "key": ctx.step_key}])
            await asyncio.sleep(_CALL_S)
            return leg

        for leg in _LEGS:
            step = Step("book", item=leg, undo=lambda booked: request("unbooked", booked))
            await ctx.step(step, request, "booked", leg)
            if leg == "hotel":
                await ctx.wait("pause", _CALL_S)
        if fails:
            raise PermanentFailure("no visa")
        await ctx.wait("travel", 86_400)


def drive(client, journal, until_acknowledged, seed):
    """The second cancel is meant to come while the run is undoing."""
    chance = random.Random(seed)
    run_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
    run = NewRun("trip", {"fails": chance.random() < 0.3}, id=run_id, queue=QUEUE)
    until_acknowledged(client.enqueue, run.with_options(retry_policy=_POLICY))
    journal.write("trip began", [{"id": run_id}])
    for most_calls in (10, 3):
        time.sleep(chance.uniform(0, most_calls * _CALL_S))
        until_acknowledged(client.cancel_run, run_id)


def stored_steps(client, runs):
    """By run id, the (kind, item) of the steps that succeeded."""
    return {
        run.id: [
            (s.kind, s.item) for s in client.list_steps(run.id) if s.state == STEP_STATE_SUCCEEDED
        ]
        for run in runs.values()
        if run.queue == QUEUE
    }


def count_undos(steps):
    return sum(kind == STEP_KIND_UNDO for of_run in steps.values() for kind, _ in of_run)


def violations(events, runs, steps):
    found = list(_wrongly_undone(events, runs, steps))
    return {"wrongly_undone": found} if found else {}


def _wrongly_undone(events, runs, steps):
    keys = defaultdict(lambda: defaultdict(set))
    for event in ("booked", "unbooked"):
        for item in events.get(event, []):
            keys[item["id"], event][item["leg"]].add(item["key"])
    for run_id in (item["id"] for item in events.get("trip began", [])):
        if run_id not in runs or runs[run_id].state not in (JOB_STATE_CANCELLED, JOB_STATE_FAILED):
            yield f"the trip {run_id} has not ended as cancelled or failed"
            continue
        booked, unbooked = keys[run_id, "booked"], keys[run_id, "unbooked"]
        done = [item for kind, item in steps[run_id] if kind == STEP_KIND_FUNCTION]
        undone = [item for kind, item in steps[run_id] if kind == STEP_KIND_UNDO]
        if undone != done[::-1] or not set(booked) == set(unbooked) == set(done):
            yield f"{run_id} booked {[*booked]}, stored {done}, and undid {undone}"
        if any(len(used) > 1 for used in (*booked.values(), *unbooked.values())):
            yield f"{run_id} made one request under two keys"
