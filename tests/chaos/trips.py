"""The chaos run's workflows that undo: trips that fail, or are cancelled at any point.

Some are cancelled from within one of their own steps or undos, so that each such point is met for
certain. The others are cancelled by their producer, at any moment.
"""

import asyncio
import random
import time
import uuid

from dueline import NewRun, PermanentFailure, RetryPolicy, Step
from tests.chaos.workload import until_acknowledged

QUEUE = "trips"
_LEGS = ("flight", "hotel", "car")
_POINTS = [f"{event} {leg}" for event in ("unbooked", "booked") for leg in _LEGS]
_CALL_S = 0.03
_POLICY = RetryPolicy(max_retries=0, max_redeliveries=100)


def add_handler(worker, journal, client):
    @worker.handler
    async def trip(ctx, fails, cancel_at):
        async def request(event, leg):
            journal.write(event, [{"id": ctx.run_id, "leg": leg, "key": ctx.step_key}])
            if (point := f"{event} {leg}") in cancel_at:
                await asyncio.to_thread(_cancel, client, journal, ctx.run_id, point)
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


def drive(client, journal, number, seed):
    """The trips of a producer take the points in turn, by their numbers."""
    chance = random.Random(seed)
    run_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
    fails, cancel_at = chance.random() < 0.3, _POINTS[number % (2 * len(_POINTS)) :][:1]
    if cancel_at and not fails:
        # Something must begin the undoing.
        cancel_at.append(_POINTS[-1])
    run = NewRun("trip", {"fails": fails, "cancel_at": cancel_at}, id=run_id, queue=QUEUE)
    until_acknowledged(client.enqueue, run.with_options(retry_policy=_POLICY))
    journal.write("trip began", [{"id": run_id}])
    # The second cancel is meant to come while the run is undoing.
    for most_calls in () if cancel_at else (10, 3):
        time.sleep(chance.uniform(0, most_calls * _CALL_S))
        _cancel(client, journal, run_id, "any moment")


def _cancel(client, journal, run_id, point):
    until_acknowledged(client.cancel_run, run_id)
    journal.write("trip cancelled", [{"id": run_id, "point": point}])
