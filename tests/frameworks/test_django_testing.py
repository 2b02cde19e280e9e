"""A project's tests reach no server unless they ask, and can run and inspect its tasks."""

import re
from unittest import mock

import pytest
from django.db import transaction
from django.tasks import task
from django.test.utils import setup_test_environment, teardown_test_environment
from lab import tasks

from dueline import RetryPolicy
from dueline.django.testing import capture_tasks
from tests.sdk.statuses import WAIT_S
from tests.support.tools import ROOT


@pytest.fixture
def under_test_runner():
    setup_test_environment()
    yield
    teardown_test_environment()


def test_manage_py_test_reaches_no_server(manage, client):
    runner = manage("test", "lab.tests")
    assert runner.process.wait(WAIT_S) == 0, runner.log()
    assert "Ran 10 tests" in runner.log()
    assert not list(client.list_runs())


def test_a_test_may_ask_for_the_server(configure, client, under_test_runner):
    tasks.echo.enqueue()
    configure(server_in_tests=True)
    with capture_tasks():
        tasks.echo.enqueue()
    sent = tasks.echo.enqueue()
    assert [run.id for run in client.list_runs()] == [sent.id]


def test_a_shared_database_needs_no_schema_in_tests(configure, under_test_runner):
    configure(database="default")
    with capture_tasks() as sent:
        with pytest.raises(KeyError), transaction.atomic():
            tasks.audit.enqueue()
            raise KeyError
        with transaction.atomic():
            kept = tasks.echo.enqueue()
    assert sent == [kept]


def test_djangos_immediate_backend_takes_a_task_with_our_options():
    declared = task(backend="immediate", retry_policy=RetryPolicy(max_retries=1), timeout_ms=5)
    assert declared(tasks.double).enqueue(2).return_value == 4


def test_the_example_in_the_manual():
    [example] = re.findall(r"```py\n(.*?)```", (ROOT / "docs/applications.md").read_text(), re.S)
    with mock.patch.dict("sys.modules", {"shop.tasks": tasks}):
        exec(example, {})
