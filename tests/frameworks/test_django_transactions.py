"""A Django task goes with the transaction that enqueued it."""

from contextlib import suppress

import pytest
from django.db import transaction
from django.tasks import task
from django.tasks.signals import task_enqueued
from lab import tasks

from dueline import InvalidArgumentError, RetryPolicy, RunFailedError, UnavailableError
from dueline.django import TasksNotSent
from tests.sdk.statuses import WAIT_S, outcomes

pytestmark = pytest.mark.usefixtures("configure")


@pytest.fixture
def stored(client):
    return lambda: [run.id for run in client.list_runs()][::-1]


def test_a_task_is_sent_at_the_commit_and_dropped_by_a_rollback(stored):
    heard = []

    def listen(sender, task_result, **_):
        heard.append(task_result.id)

    task_enqueued.connect(listen)
    with suppress(KeyError), transaction.atomic():
        tasks.echo.enqueue("rolled back")
        raise KeyError
    with transaction.atomic():
        first = tasks.echo.enqueue(items := ["as at the call"])
        items.append("changed later")
        with suppress(KeyError), transaction.atomic():
            tasks.echo.enqueue("rolled back to the savepoint")
            raise KeyError
        with transaction.atomic():
            second = tasks.echo.enqueue()
        assert stored() == heard == []
    assert stored() == heard == [first.id, second.id]
    read = tasks.echo.get_result(first.id)
    assert (read.args, read.enqueued_at) == ([["as at the call"]], first.enqueued_at)


def test_on_commit_can_be_turned_off_for_a_task_or_for_all(configure, stored):
    with transaction.atomic():
        own = tasks.audit.enqueue()
        assert stored() == [own.id]
        configure(on_commit=False)
        assert [own.id, tasks.echo.enqueue().id] == stored()


def test_a_task_is_checked_at_the_call(stored):
    slow = task(timeout_ms=2**40)(tasks.double)
    with transaction.atomic():
        with pytest.raises(TypeError):
            tasks.echo.enqueue({1})
        with pytest.raises(InvalidArgumentError, match="size in bytes"):
            tasks.echo.enqueue("x" * 2**20)
        with pytest.raises(InvalidArgumentError, match="timeout_ms"):
            slow.enqueue(1)
    assert stored() == []


def test_a_failed_send_names_its_task_after_the_others_have_gone(stored):
    unsendable = task(retry_policy=RetryPolicy(backoff_multiplier=0.5))(tasks.double)
    hooks = []
    with pytest.raises(TasksNotSent, match="backoff_multiplier") as failure, transaction.atomic():
        first, refused, last = tasks.echo.enqueue(), unsendable.enqueue(1), tasks.echo.enqueue()
        transaction.on_commit(lambda: hooks.append("ran"))
    assert failure.value.results == [refused]
    assert refused.id in str(failure.value)
    assert (stored(), hooks) == ([first.id, last.id], ["ran"])


def test_an_outage_names_every_task(configure, tmp_path):
    configure(address=f"unix:{tmp_path}/none", timeout=1)
    with pytest.raises(TasksNotSent) as failure, transaction.atomic():
        results = [tasks.echo.enqueue(number) for number in range(200)]
    assert failure.value.results == results
    assert isinstance(failure.value.__cause__, UnavailableError | TimeoutError)


def test_another_hook_that_raises_drops_no_task(stored):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        result = tasks.echo.enqueue()
    assert stored() == [result.id]


def test_with_autocommit_off_an_enqueue_is_refused(stored):
    transaction.set_autocommit(False)
    try:
        with pytest.raises(transaction.TransactionManagementError, match="on_commit"):
            tasks.echo.enqueue()
        with transaction.atomic(), pytest.raises(transaction.TransactionManagementError):
            tasks.echo.enqueue()
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)
    assert stored() == []


def test_a_step_inside_atomic_is_refused(manage, client):
    manage("dueline_work")
    assert client.enqueue(tasks.invoice.bind(False)).result(WAIT_S) == "inserted"
    run = client.enqueue(tasks.invoice.bind(True))
    with pytest.raises(RunFailedError, match=r"'insert'.* inside Django's atomic\(\)") as failure:
        run.result(WAIT_S)
    assert outcomes(failure.value.status) == ["FAILED_PERMANENTLY"]
    assert not list(client.list_steps(run.id))
