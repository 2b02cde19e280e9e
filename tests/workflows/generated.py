"""Generates handlers out of the ways in which people use steps, waits and children."""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass, field

from dueline import NewRun, PermanentFailure, Snooze, Step, StepFailed

USERS = ["ann", "bo", "cy", "di"]


class Declined(PermanentFailure):
    pass


@dataclass
class World:
    """What one run has done to the outside, and the point at which it is interrupted."""

    seed: int
    interrupt_at: int | None = None
    points: int = 0
    tries: int = 0
    is_interrupted: bool = False
    # As a payment service would, it carries out only the first request with each key.
    effects: dict[str, str] = field(default_factory=dict)
    paid: defaultdict[str, set] = field(default_factory=lambda: defaultdict(set))

    def begin_try(self):
        self.tries += 1
        self.is_interrupted = False

    def point(self):
        """Once a try is interrupted nothing more of it happens, as if its worker had died."""
        self.points += 1
        if self.is_interrupted or self.points == self.interrupt_at:
            self.is_interrupted = True
            raise Snooze(0)

    def shuffled(self, items):
        return random.Random(f"{self.seed} {self.tries}").sample(items, len(items))


class Program:
    """The blocks of a handler. Each takes its name, which its steps and children share."""

    def __init__(self, ctx, world):
        self.ctx, self.world = ctx, world

    async def act(self, effect):
        self.world.point()
        self.world.effects.setdefault(self.ctx.step_key, effect)
        self.world.point()
        return effect

    async def step(self, name, effect):
        value = await self.ctx.step(name, self.act, effect)
        self.world.point()
        return value

    async def add(self, job_type, data, **options):
        await self.ctx.enqueue(job_type, data, queue="unserved", **options)
        self.world.point()

    async def loop(self, name):
        token = f"refreshed {self.world.tries}"

        async def pay(user, token):
            return await self.act(f"{name} {user}")

        return [await self.ctx.step(name, pay, user, token) for user in USERS[:3]]

    async def shuffled_items(self, name):
        users = self.world.shuffled(USERS[:3])
        return {user: await self.step(Step(name, item=user), f"{name} {user}") for user in users}

    async def shuffled(self, name):
        return {
            user: await self.step(name, f"{name} {user}") for user in self.world.shuffled(USERS)
        }

    async def shrinking(self, name, with_items=False):
        paid = self.world.paid[name]
        for user in [user for user in USERS[:3] if user not in paid]:

            async def pay():
                await self.act(f"{name} {user}")  # noqa: B023
                paid.add(user)  # noqa: B023

            await self.ctx.step(Step(name, item=user if with_items else None), pay)
            self.world.point()

    async def shrinking_items(self, name):
        await self.shrinking(name, with_items=True)

    async def branch_on_value(self, name):
        value = await self.ctx.step(name, lambda: {self.world.seed % 2: ("a", 1)})
        return await self.step(f"{name} {0 in value}", f"{name} {0 in value}")

    async def branch_on_error(self, name):
        async def charge():
            await self.act(name)
            raise Declined("no")

        try:
            await self.ctx.step(name, charge)
        except StepFailed as failure:
            self.world.point()
            branch = f"{name} {failure.raised(Declined)} {failure.__cause__ is None}"
            return await self.step(branch, branch)

    async def side_by_side(self, name):
        steps = [self.step(Step(name, item=user), f"{name} {user}") for user in USERS[:2]]
        return await asyncio.gather(self.ctx.wait(name, 0.001), *steps)

    async def race(self, name, cancels=False):
        is_decided = asyncio.Event()

        async def slow():
            await is_decided.wait()
            self.world.point()
            return "slow"

        rivals = [self.ctx.step(f"{name} slow", slow), self.step(f"{name} fast", f"{name} fast")]
        tasks = [asyncio.ensure_future(each) for each in rivals]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            first = next(each for each in tasks if each.done())
            if cancels:
                for each in tasks:
                    each.cancel()
            winner = first.result()
            await self.step(f"book {winner}", f"book {winner}")
        finally:
            is_decided.set()
            await asyncio.gather(*tasks, return_exceptions=True)
        return winner

    async def race_and_cancel(self, name):
        return await self.race(name, cancels=True)

    async def children(self, name):
        for user in USERS[:3]:
            await self.add(name, {"user": user, "token": self.world.tries})

    async def shuffled_children(self, name):
        for user in self.world.shuffled(USERS[:3]):
            await self.add(name, {"user": user})

    async def keyed_children(self, name):
        for user in self.world.shuffled(USERS[:3]):
            await self.add(name, {"user": user}, key=user)

    async def children_in_a_step(self, name):
        await self.ctx.step(name, self.children, name)
        await self.add(name, {"user": "di"})

    async def checkpointed_children(self, name):
        done = self.ctx.checkpoint.decode().split(",")
        for user in USERS[:3]:
            if f"{name} {user}" not in done:
                await self.add(name, {"user": user})
                done.append(f"{name} {user}")
                await self.ctx.save_checkpoint(",".join(done))
                self.world.point()

    async def awaited_children(self, name):
        users = self.world.shuffled(USERS[:3])
        runs = [NewRun("greet", {"user": f"{user} of {name}"}) for user in users]
        return dict(zip(users, await self.ctx.wait_for_children(name, runs), strict=True))


# The law lets a run of these fail, since their calls cannot be told apart.
AMBIGUOUS = ["shuffled", "shrinking", "shuffled_children"]
EXACT = [
    "loop",
    "shuffled_items",
    "shrinking_items",
    "branch_on_value",
    "branch_on_error",
    "side_by_side",
    "race",
    "race_and_cancel",
    "children",
    "keyed_children",
    "children_in_a_step",
    "checkpointed_children",
    "awaited_children",
]


def blocks_for(seed):
    """Each kind of block comes first in some program, and is followed by two random ones."""
    kinds = EXACT + AMBIGUOUS
    return [kinds[seed % len(kinds)], *random.Random(seed).choices(EXACT, k=2)]


async def perform(ctx, world):
    world.begin_try()
    program, values = Program(ctx, world), []
    for position, block in enumerate(blocks_for(world.seed)):
        values.append(await getattr(program, block)(f"{block} {position}"))
        world.point()
    return values
