"""Ordinary handlers that are retried or resumed, on a real server."""

import asyncio
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from uuid import uuid4

import pytest

from dueline import (
    Failure,
    NewRun,
    PermanentFailure,
    RetryPolicy,
    RunFailedError,
    Snooze,
    Step,
    StepFailed,
    Worker,
    task,
)
from tests.sdk.statuses import WAIT_S, outcomes

AT_ONCE = RetryPolicy(max_retries=3, base_delay_ms=1)
UNSERVED = {"queue": "unserved"}


@pytest.fixture
def run(live_server, client, start):
    """`run(handler)` starts a worker for it, and returns the handle of its finished run."""

    def run_to_its_end(handler, retry_policy=AT_ONCE):
        as_task = task(name=handler.__name__)(handler)
        start(Worker(live_server.address, tasks=[as_task], capacity=5, grace=0))
        handle = client.enqueue(as_task.bind(), retry_policy=retry_policy)
        handle.wait(WAIT_S)
        return handle

    return run_to_its_end


@pytest.fixture
def children_of(live_server):
    def listed(handle):
        return [
            (run.job_type, run.payload) for run in live_server.api.all_runs(parent_run_id=handle.id)
        ]

    return listed


def fault_of(handle):
    assert outcomes(handle.wait())[-1] == "FAILED_PERMANENTLY"
    with pytest.raises(RunFailedError) as caught:
        handle.result()
    return str(caught.value)


class Payroll:
    def __init__(self, users, fails_once_at):
        self.users, self.paid, self.fails_at = users, [], {fails_once_at}

    def unpaid(self):
        return [user for user in self.users if user not in self.paid]

    def pay(self, user):
        if user in self.fails_at:
            self.fails_at.clear()
            raise ConnectionError("try again")
        self.paid.append(user)
        return user


class Record:
    def __init__(self, id):
        self.id, self.connection = id, object()


def test_a_shrinking_list_is_paid_once_with_items(run):
    payroll = Payroll("abcd", "c")

    def handler(ctx):
        return [ctx.step(Step("pay", item=user), payroll.pay, user) for user in payroll.unpaid()]

    assert (run(handler).result(), payroll.paid) == (["c", "d"], list("abcd"))


WAYS_TO_PASS_A_USER = {
    "argument": lambda pay, user: (pay, user),
    "closure": lambda pay, user: (lambda: pay(user),),
    "default": lambda pay, user: (lambda user=user: pay(user),),
    "record": lambda pay, user: (lambda record: pay(record.id), Record(user)),
}


@pytest.mark.parametrize(
    ("way", "users", "fails_at"),
    [*((way, "abcd", "c") for way in WAYS_TO_PASS_A_USER), ("argument", "ab", "b")],
)
def test_a_shrinking_list_without_items_fails_and_advises_one(run, way, users, fails_at):
    payroll = Payroll(users, fails_at)

    def handler(ctx):
        for user in payroll.unpaid():
            ctx.step("pay", *WAYS_TO_PASS_A_USER[way](payroll.pay, user))

    assert "Step('pay', item=user.id)" in fault_of(run(handler))
    assert payroll.paid == list(users[: users.index(fails_at)])


def test_a_token_a_connection_and_what_steps_change_are_not_checked(run):
    sent, failures, count = [], ["c"], 0

    def handler(ctx):
        token = str(uuid4())

        def send(user, connection):
            nonlocal count
            if user in failures:
                raise ConnectionError(failures.pop())
            count += 1
            sent.append(user)
            return bool(token)

        for user in "abcde":
            ctx.step("send", send, user, object())
        ctx.wait("pause", 0.01)

    run(handler).result()
    assert (sent, count) == (list("abcde"), 5)


def test_code_can_gain_items_between_tries(run):
    keys, deployed = [], []

    def pay(ctx, user):
        keys.append((user, ctx.step_key))
        if user == "b" and not deployed:
            deployed.append(True)
            raise Snooze(0)

    def handler(ctx):
        for user in "abc":
            ctx.step(Step("pay", item=user) if deployed else "pay", pay, ctx, user)

    run(handler).result()
    assert [user for user, _ in keys] == list("abbc") and len(set(keys)) == 3


def test_a_race_of_threads_has_one_winner(run):
    booked = []

    def handler(ctx):
        is_decided = threading.Event()
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(ctx.step, "slow", lambda: is_decided.wait(WAIT_S) and "slow")
            fast = pool.submit(ctx.step, "fast", lambda: "fast")
            wait([slow, fast], return_when=FIRST_COMPLETED)
            winner = (fast if fast.done() else slow).result()
            is_decided.set()
        ctx.step(f"book {winner}", booked.append, winner)
        ctx.wait("pause", 0.01)

    run(handler).result()
    assert booked == ["fast"]


async def out_of_stock():
    raise PermanentFailure("out of stock")


def test_a_task_group_that_refunds_takes_one_try(run):
    did = []

    async def pack():
        did.append("pack")
        await asyncio.Event().wait()

    async def handler(ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.step("pack", pack))
                group.create_task(ctx.step("ship", out_of_stock))
        except* StepFailed:
            await ctx.step("refund", did.append, "refund")
        await ctx.wait("pause", 0.05)

    assert "FAILED" not in outcomes(run(handler).wait())
    assert did == ["pack", "refund"]


def test_a_retry_runs_a_failed_step_again_though_a_slower_one_was_stored(run, client):
    did, stock = [], [True, False]

    async def handler(ctx):
        has_failed = asyncio.Event()

        async def ship():
            did.append("ship")
            if not stock.pop():
                await out_of_stock()

        async def bill():
            await has_failed.wait()
            did.append("bill")

        try:
            await asyncio.gather(ctx.step("ship", ship), ctx.step("bill", bill))
        finally:
            has_failed.set()

    handle = run(handler)
    assert "out of stock" in fault_of(handle)
    client.retry_run(handle.id)
    handle.result(WAIT_S)
    assert did == ["ship", "bill", "ship"]


def test_a_retry_keeps_a_failure_that_a_child_has_followed_from(run, client):
    shipments = []

    async def handler(ctx):
        try:
            await ctx.step("ship", lambda: shipments.append(1) or out_of_stock())
        except StepFailed:
            await ctx.enqueue("refund", **UNSERVED)
            raise

    handle = run(handler)
    client.retry_run(handle.id)
    handle.wait(WAIT_S)
    assert (outcomes(handle.wait()), shipments) == (["FAILED_PERMANENTLY"] * 2, [1])


def test_steps_that_the_next_try_does_not_claim_earn_no_retries(run):
    def handler(ctx):
        ctx.step(str(uuid4()), lambda: None)
        raise Failure("no")

    handle = run(handler, RetryPolicy(max_retries=1, base_delay_ms=1))
    assert outcomes(handle.wait()) == ["FAILED", "FAILED"]


def test_a_plain_step_of_an_async_handler_leaves_the_loop_free(run):
    async def handler(ctx):
        released = threading.Event()
        asyncio.get_running_loop().call_later(0.01, released.set)
        return await ctx.step("block", lambda: released.wait(WAIT_S) and bool(ctx.step_key))

    assert run(handler).result() is True


async def forgets_a_step(ctx, paid):
    ctx.step("pay", paid.append, 1)


async def keeps_an_enqueue(ctx, paid):
    return [ctx.enqueue("mail")]


async def forgets_a_wait(ctx, paid):
    ctx.wait_for_signal("approval", 60)
    await ctx.step("pay", paid.append, 1)


async def branches_on_a_wait(ctx, paid):
    if ctx.wait_for_signal("approval", 60):
        paid.append(1)


@pytest.mark.parametrize(
    ("body", "call"),
    [
        (forgets_a_step, "ctx.step('pay', ...)"),
        (keeps_an_enqueue, "ctx.enqueue('mail', ...)"),
        (forgets_a_wait, "ctx.wait_for_signal('approval', ...)"),
        (branches_on_a_wait, "ctx.wait_for_signal('approval', ...)"),
    ],
)
def test_a_forgotten_await_fails_the_run_and_names_the_call(run, body, call):
    paid, kept = [], []

    async def handler(ctx):
        kept.append(await body(ctx, paid))

    assert f"write `await {call}`" in fault_of(run(handler))
    assert not paid


def test_children_after_a_checkpoint_are_new(run, children_of):
    def handler(ctx):
        for n in range(int(ctx.checkpoint or 0), 6):
            ctx.enqueue("part", {"n": n}, **UNSERVED)
            if n == 3 and not ctx.attempts:
                raise Failure("lost")
            ctx.save_checkpoint(str(n + 1))

    assert children_of(run(handler)) == [("part", f'{{"n":{n}}}') for n in range(6)]


def test_identical_children_around_a_checkpoint_need_keys(run):
    def handler(ctx):
        for n in range(int(ctx.checkpoint or 0), 4):
            ctx.enqueue("ping", **UNSERVED)
            ctx.save_checkpoint(str(n + 1))
            if not ctx.attempts:
                raise Failure("lost")

    assert "give each a key" in fault_of(run(handler))


def test_a_deploy_may_add_a_child_above_another_and_change_its_data(run, children_of):
    def handler(ctx):
        if ctx.attempts:
            ctx.enqueue("audit", **UNSERVED)
        ctx.enqueue("welcome", {"try": ctx.attempts}, **UNSERVED)
        for job_type in ("mail", "text"):
            ctx.enqueue(job_type, key="ann", **UNSERVED)
        if not ctx.attempts:
            raise Failure("deploy")

    assert [name for name, _ in children_of(run(handler))] == ["welcome", "mail", "text", "audit"]


def test_children_from_a_steps_threads_displace_no_other(run, children_of):
    def handler(ctx):
        def fan_out():
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda n: ctx.enqueue("part", {"n": n}, **UNSERVED), range(3)))

        ctx.step("fan out", fan_out)
        if not ctx.attempts:
            raise Failure("lost")
        ctx.enqueue("part", {"n": 0}, **UNSERVED)

    assert len(children_of(run(handler))) == 4


def test_a_child_that_a_duplicate_absorbed_stays_absorbed(run, client, children_of):
    holder = client.enqueue("report", unique_key="daily", **UNSERVED)

    def handler(ctx):
        child = ctx.enqueue("report", unique_key="daily", **UNSERVED)
        if not ctx.attempts:
            client.cancel_run(holder.id)
            raise Failure("lost")
        return child.id

    handle = run(handler)
    assert (handle.result(), children_of(handle)) == (holder.id, [])


def test_waits_for_children_in_a_shrinking_loop_need_items(run):
    regions = ["eu", "us", "asia"]

    def shrinking(ctx, region: str = ""):
        if region:
            return regions.remove(region)
        for each in list(regions):
            ctx.wait_for_children("report", [NewRun("shrinking", {"region": each})])

    assert "Step('report', item=user.id)" in fault_of(run(shrinking))
