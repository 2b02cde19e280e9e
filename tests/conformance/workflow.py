"""The Python worker's `workflow` handler, whose calls a test gives as data."""

import asyncio
import os
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

from dueline import (
    ChildrenFailed,
    Failure,
    NewRun,
    PermanentFailure,
    RetryPolicy,
    SignalTimeout,
    Snooze,
    Step,
    StepFailed,
    Suspended,
)
from dueline.v1.status_pb2 import JobState

tries_seen = Counter()


class Declined(PermanentFailure):
    pass


class Flow:
    def __init__(self, ctx, client, sleep):
        self.ctx, self.client, self.sleep = ctx, client, sleep
        self.earlier_tries = tries_seen[ctx.run_id]
        tries_seen[ctx.run_id] += 1

    async def in_turn(self, actions):
        return [await self.perform_and_catch(action) for action in actions]

    async def perform_and_catch(self, action):
        try:
            return await self.perform(action)
        except (Exception, Suspended) as error:
            if not action.get("catch"):
                raise
            if isinstance(error, StepFailed):
                caught = "declined" if error.raised(Declined) else "step"
                return {"caught": caught, "message": error.info["message"]}
            if isinstance(error, ChildrenFailed):
                return {"caught": "children", "children": describe(error.children)}
            return {"caught": "timeout" if isinstance(error, SignalTimeout) else "other"}

    async def perform(self, action):
        ctx, name = self.ctx, self.name_of(action)
        match action["do"]:
            case "step":
                return await ctx.step(name, self.step, action)
            case "wait":
                return await ctx.wait(name, deadline(action))
            case "signal":
                return await ctx.wait_for_signal(name, deadline(action))
            case "event":
                look_back = timedelta(milliseconds=action.get("look_back_ms", 0))
                return await ctx.wait_for_event(
                    name, key=action.get("key", ""), timeout=deadline(action), look_back=look_back
                )
            case "any":
                awaited = {each: action.get(each, []) for each in ("signals", "events")}
                arrival = await ctx.wait_for_any(name, **awaited, timeout=deadline(action))
                return [arrival.name, arrival.key, arrival.data]
            case "publish":
                reply = await self.client.publish(
                    name.name, action["value"], key=action["key"], event_id=action.get("event_id")
                )
                return [len(reply.run_ids), reply.duplicate]
            case "children":
                return await ctx.wait_for_children(name, new_runs(action["runs"]))
            case "dependencies":
                return describe(await ctx.dependencies())
            case "enqueue":
                job_type = action.get("job_type", "inspect")
                return (await ctx.enqueue(job_type, action.get("data"), key=action.get("key"))).id
            case "race":
                return await self.race(action["actions"])
            case "by_try":
                tries = action["tries"]
                return await self.in_turn(tries[min(self.earlier_tries, len(tries) - 1)])
            case "snooze":
                raise Snooze(0)
            case "fail":
                raise Failure("boom")
            case "checkpoint":
                if "value" in action:
                    await ctx.save_checkpoint(action["value"])
                return ctx.checkpoint.decode()
            case "together":
                return await asyncio.gather(*map(self.perform_and_catch, action["actions"]))
            case "group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self.perform(each)) for each in action["actions"]]
                return [task.result() for task in tasks]
            case "in_turn":
                return await self.in_turn(action["actions"])
            case "sleep":
                return await self.sleep(ctx, action["ms"])
            case "until":
                while not await asyncio.to_thread(os.path.exists, action["path"]):
                    await asyncio.sleep(0.02)
                return None
            case "send":
                return await self.client.signal(
                    action["run_id"], name.name, action["value"], signal_id=action.get("signal_id")
                )
            case "batch":
                return [run.id for run in await self.client.enqueue_many(new_runs(action["runs"]))]
        raise ValueError(f"there is no action {action['do']}")

    def name_of(self, action):
        policy = action.get("retry_policy")
        return Step(
            action.get("name"),
            item=action.get("item"),
            undo=partial(self.undo, action) if "undo" in action else None,
            retry_policy=policy and RetryPolicy(**policy),
            timeout_ms=action.get("timeout_ms"),
        )

    async def undo(self, action, value):
        say("undo", self.ctx.run_id, value["key"], self.ctx.step_key)
        await self.step({**action["undo"], "name": f"undo {action['name']}"})

    async def race(self, actions):
        names = {asyncio.ensure_future(self.perform(each)): each["name"] for each in actions}
        done, _ = await asyncio.wait(names, return_when=asyncio.FIRST_COMPLETED)
        winner = next(name for task, name in names.items() if task in done)
        await self.perform({"do": "step", "name": f"won by {winner}"})
        await asyncio.gather(*names)
        return winner

    async def step(self, action):
        say("step", self.ctx.run_id, action["name"])
        inner = await self.in_turn(action.get("actions", []))
        fail = action.get("fail")
        if fail == "permanent":
            raise PermanentFailure("boom")
        if fail == "declined":
            raise Declined("boom")
        if fail == "always" or (fail == "once" and not self.ctx.attempts):
            raise Failure("boom")
        if fail == "crash":
            raise RuntimeError("boom")
        return {"value": action.get("value"), "key": self.ctx.step_key, "inner": inner}


def say(*words):
    """Prints a line in one write, since several processes may share the output."""
    os.write(1, (" ".join(words) + "\n").encode())


def deadline(action):
    if "at" in action:
        return datetime.fromtimestamp(action["at"] / 1000, UTC)
    return timedelta(milliseconds=action["ms"])


def new_runs(items):
    runs = []
    for item in items:
        earlier = [runs[position] for position in item.get("after_items", [])]
        limits = {"max_children": item["max_children"]} if "max_children" in item else None
        run = NewRun(
            item["job_type"],
            item["data"],
            queue=item.get("queue"),
            unique_key=item.get("unique_key"),
            after=[*item.get("after", []), *earlier],
            on_dependency_failure="run" if item.get("run_anyway") else None,
            parent_limits=limits,
        )
        runs.append(run)
    return runs


def describe(dependencies):
    return [
        [JobState.Name(each.state).removeprefix("JOB_STATE_"), each.result] for each in dependencies
    ]
