"""Tasks: binding, typed arguments and results, and the jobs that they define."""

import enum
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr

from dueline import (
    InvalidArgumentError,
    NewRun,
    PermanentFailure,
    RetryPolicy,
    RunFailedError,
    Worker,
    task,
)
from dueline.testing import call_handler
from tests.sdk.statuses import WAIT_S
from tests.support.tools import ROOT

if TYPE_CHECKING:
    from fractions import Fraction

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


class Colour(enum.Enum):
    RED = "red"


class Order(BaseModel, strict=True):
    id: UUID = Field(serialization_alias="orderId")
    total: Decimal
    due: date


ORDER = Order(id=UUID(int=7), total=Decimal("9.90"), due=date(2030, 1, 3))


@task(queue="mail", retry_policy=RetryPolicy(max_retries=5), timeout_ms=30_000)
def send_receipt(
    ctx, order: Order, at: datetime, copies: Annotated[int, Field(gt=0)] = 1
) -> "Receipt":
    return Receipt(order.total * copies, at)


@dataclass
class Receipt:
    total: Decimal
    at: datetime


def test_typed_values_reach_a_task_and_come_back(live_server, client, start):
    @task(name="outer")
    async def forward(ctx, order: Order) -> Receipt:
        child = await ctx.enqueue(send_receipt.bind(order, NOON, copies=2))
        return await child.result(WAIT_S)

    start(Worker(live_server.address, tasks=[forward, send_receipt, forward], capacity=2))
    run = client.enqueue(forward.bind(ORDER))
    assert run.result(WAIT_S) == Receipt(Decimal("19.80"), NOON)
    [child] = client.list_runs(parent_run_id=run.id)
    assert (child.queue, child.max_retries, child.timeout_ms) == ("mail", 5, 30_000)
    assert [list(each.queues) for each in client.list_workers()] == [["default", "mail"]]
    [batched] = client.enqueue_many([send_receipt.bind(ORDER, NOON)])
    assert batched.result(WAIT_S).total == ORDER.total


def test_result_raises_for_a_run_that_has_none(live_server, client, start):
    @task
    def refuse(ctx):
        raise PermanentFailure("out of stock")

    start(Worker(live_server.address, tasks=[refuse]))
    with pytest.raises(RunFailedError, match=r"failed: out of stock$") as raised:
        client.enqueue(refuse.bind()).result(WAIT_S)
    assert len(raised.value.status.run_info) == 1
    later = client.enqueue(refuse.bind(), delay_ms=60_000)
    with pytest.raises(TimeoutError):
        later.result(0)
    client.cancel_run(later.id)
    with pytest.raises(RunFailedError, match="was cancelled"):
        later.result(WAIT_S)


def test_a_bound_run_has_only_the_given_arguments_and_takes_other_options():
    run = send_receipt.bind(ORDER, at=NOON).with_options(run_at=NOON)
    assert run.data.keys() == {"order", "at"}
    changed = run.with_options(delay_ms=5, timeout_ms=1, queue=None)
    assert changed.options == {**send_receipt.options, "delay_ms": 5, "timeout_ms": 1}
    assert run.options == {**send_receipt.options, "run_at": NOON}
    assert task(lambda ctx: None).bind().options == {"queue": "default"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"order": ORDER}, "missing 'at'"),
        ({"order": ORDER, "at": NOON, "cc": 1}, "unexpected 'cc'"),
        ({"order": ORDER, "at": "soon"}, "at: Input should be a valid datetime"),
        ({"order": ORDER, "at": NOON, "copies": 0}, "copies: Input should be greater than 0"),
        ({"order": {"id": 1}, "at": NOON}, "order.id: "),
    ],
)
def test_arguments_that_do_not_fit_are_named_wherever_they_are_given(arguments, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        send_receipt.bind(**arguments)
    with pytest.raises(InvalidArgumentError, match=cause):
        NewRun(send_receipt, arguments)
    with pytest.raises(InvalidArgumentError, match=cause):
        send_receipt.job("j").manual().params(arguments).build()
    trial = call_handler(send_receipt, arguments)
    assert trial.outcome == "failed"
    assert cause in json.loads(trial.info)["message"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"secret": SecretStr("hunter2")}, "secret: .* masks secrets"),
        ({"ratio": float("nan")}, "ratio: cannot be encoded"),
        ({"counts": {1: 1, "1": 2}}, "counts: .* the same in JSON"),
        ({"untyped": object()}, "untyped: cannot be encoded"),
    ],
)
def test_a_value_that_would_arrive_changed_is_refused(arguments, cause):
    @task
    def lossy(ctx, secret: SecretStr, ratio: float | None, counts: dict[int | str, int], untyped):
        pass

    fitting = {"secret": "**********", "ratio": None, "counts": {}, "untyped": 1}
    with pytest.raises(InvalidArgumentError, match=cause):
        lossy.bind(**fitting | arguments)


def test_positional_arguments_are_counted():
    with pytest.raises(InvalidArgumentError, match="takes 3 positional"):
        send_receipt.bind(ORDER, NOON, 1, 2)
    with pytest.raises(InvalidArgumentError, match="'order' twice"):
        send_receipt.bind(ORDER, order=ORDER)


def test_a_result_that_does_not_fit_fails_for_good():
    @task
    def count(ctx) -> int:
        return "many"

    trial = call_handler(count)
    assert trial.outcome == "failed_permanently"
    assert "result: Input should be a valid integer" in trial.info


def test_only_the_annotations_of_arguments_need_to_be_imported():
    @task
    def partly(ctx: "Fraction", day: "date", **more: Colour) -> "Fraction":
        return [day, more["ink"]]

    data = partly.bind(NOON.date(), ink="red").data
    assert call_handler(partly, data).result == [NOON.date(), Colour.RED]


def test_a_job_takes_its_tasks_queue_and_policies(client):
    job = send_receipt.job("nightly").cron("@daily").params(order=ORDER, at=NOON)
    stored = client.upsert_job(job).job
    assert (stored.pool, stored.timeout_ms, stored.retry_policy.max_retries) == ("mail", 30_000, 5)
    assert stored.script_sig_hash == send_receipt.sig_hash
    assert call_handler(send_receipt, stored.params_json).result == Receipt(ORDER.total, NOON)


def test_mistakes_in_defining_tasks_are_caught_at_start(monkeypatch):
    def lock(ctx, lock: threading.Event):
        pass

    with pytest.raises(InvalidArgumentError, match=r"send_receipt and .*lock have one name"):
        Worker(tasks=[send_receipt, task(lock, name="send_receipt")])
    with pytest.raises(InvalidArgumentError, match="decorate it with @task"):
        Worker(tasks=[lock])
    with pytest.raises(InvalidArgumentError, match=r"'lock'.* has no JSON form"):
        Worker(tasks=[task(lock)]).run()
    with pytest.raises(InvalidArgumentError, match="timeout: "):
        task(lock, timeout=5)
    with pytest.raises(InvalidArgumentError, match="timeout_ms: "):
        task(lock, timeout_ms="soon")
    monkeypatch.setitem(sys.modules, "pydantic", None)
    assert task(lambda ctx, n: n).bind(1).data == {"n": 1}
    with pytest.raises(InvalidArgumentError, match=r"install dueline-client\[pydantic\]"):
        Worker(tasks=[task(lock)]).run()


def test_a_slip_in_an_option_is_answered_with_what_to_write(client):
    with pytest.raises(InvalidArgumentError, match=r"^retries: .*did you mean retry_policy\?"):
        task(retries=3)(lambda ctx: None)
    with pytest.raises(InvalidArgumentError, match=r"^delay: .*did you mean delay_ms\?"):
        client.enqueue("work", delay=5)
    with pytest.raises(InvalidArgumentError, match=r"^colour: a run has no such option$"):
        client.enqueue("work", colour=5)
    with pytest.raises(InvalidArgumentError, match="retry_policy: must be a RetryPolicy, not int"):
        client.enqueue("work", retry_policy=3)
    with pytest.raises(InvalidArgumentError, match="run_id: must be text, not RunHandle; pass its"):
        client.signal(client.enqueue("work"), "approved")


def test_data_from_a_file_saved_on_windows_fits():
    double = task(lambda ctx, n: 2 * n, name="double")
    assert call_handler(double, '\ufeff{"n": 21}\r\n').result == 42


def test_rich_values_need_no_task():
    rich = [NOON, NOON.date(), UUID(int=7), Decimal("1.10"), Colour.RED]
    texts = ["2030-01-02T12:00:00+00:00", "2030-01-02", str(UUID(int=7)), "1.10", "red"]
    echo = Worker().handler(lambda ctx, **data: [data, {Colour.RED: rich}], name="echo")
    data, returned = call_handler(echo, {"keys": dict.fromkeys(rich, 1), "order": ORDER}).result
    assert data["keys"] == dict.fromkeys(texts, 1)
    assert data["order"] == {"id": texts[2], "total": "9.90", "due": "2030-01-03"}
    assert returned == {"red": texts}


@pytest.mark.parametrize("key", [1, 1.5, True, None, Colour.RED, UUID(int=7)])
def test_keys_that_collide_as_json_are_refused(key):
    echo = Worker().handler(lambda ctx, value: value, name="echo")
    [spelled] = call_handler(echo, {"value": {key: 1}}).result
    with pytest.raises(InvalidArgumentError, match="the same in JSON"):
        call_handler(echo, {"value": [{key: 1, spelled: 2}]})


TYPED_PROGRAM = """
from typing import assert_type
from dueline import AsyncClient, AsyncContext, Client, Context, NewRun, RunHandle, Worker, task

@task(queue="q")
def plain(ctx: Context, n: int) -> str: return ""

@task
async def awaited(ctx: AsyncContext, *, n: int = 0) -> bytes: return b""

async def main(client: Client, other: AsyncClient, ctx: Context) -> None:
    assert_type(client.enqueue(plain.bind(1).with_options(priority=1)).result(), str)
    assert_type(await (await other.enqueue(awaited.bind(n=1))).result(), bytes)
    assert_type(plain(ctx, 1), str)
    runs: list[NewRun] = [plain.bind(1), awaited.bind(), NewRun("bare")]
    handles: list[RunHandle] = [*client.enqueue_many(runs), ctx.enqueue(plain.bind(1))]
    Worker(tasks=[plain, awaited])
    plain.bind(n="one")  # type: ignore[arg-type]
    awaited.bind(m=1)  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_mypy_checks_the_arguments_of_bind_and_knows_the_result(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED_PROGRAM)
    # In strict mode, an ignore comment on a line with no error is an error.
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
