"""Django's tasks, enqueued here and run by `dueline_work` in another process."""

import asyncio
import re
import uuid
from datetime import datetime, timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, transaction
from django.tasks import default_task_backend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued
from django.test import override_settings
from django.utils import timezone
from lab import elsewhere, tasks
from lab.tasks import mail
from psycopg.conninfo import conninfo_to_dict

from dueline import JobBuilder, RetryPolicy
from tests.sdk.statuses import WAIT_S
from tests.support.tools import eventually

pytestmark = pytest.mark.usefixtures("configure")


def finished(result):
    eventually(lambda: result.refresh() or result.is_finished, WAIT_S)
    return result


def signals(worker, result):
    return re.findall(rf"signal {result.id} (\w+)", worker.log())


@pytest.mark.parametrize("flags", [[], ["--processes"]], ids=["threads", "processes"])
def test_every_kind_of_task_is_run(flags, manage, client):
    result = tasks.echo.enqueue(1, "é", pair=(2, None))
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    worker = manage("dueline_work", "--worker-id", "w1", *flags)

    assert finished(result).return_value == [[1, "é"], {"pair": [2, None]}]
    assert (result.worker_ids, result.errors) == (["w1"], [])
    assert result.enqueued_at <= result.started_at <= result.finished_at
    assert signals(worker, result) == ["RUNNING", "SUCCESSFUL"]
    assert finished(asyncio.run(tasks.add.aenqueue(2, b=3))).return_value == 5
    assert finished(mail.send.enqueue()).return_value == "sent"
    assert finished(elsewhere.stray.enqueue()).return_value == "found"
    assert finished(tasks.double_later.enqueue(4)).return_value == 8

    model, power, pid = client.enqueue(tasks.describe.bind(3)).result(WAIT_S)
    assert (model, power) == ("ContentType", 8)
    assert (pid != worker.process.pid) == bool(flags)

    job = JobBuilder("lab.tasks.add", "sum").manual().params(args=[1, 2])
    client.upsert_job(job)
    assert finished(tasks.add.get_result(client.run_now("sum").id)).return_value == 3
    assert worker.stop() == 0


def test_every_kind_of_failure_is_a_result_and_a_signal(manage, client):
    worker = manage("dueline_work", "--capacity", "4")

    refused = finished(tasks.refuse.enqueue())
    [error] = refused.errors
    assert (refused.status, error.exception_class) == ("FAILED", tasks.OutOfStock)
    assert "no more" in error.traceback
    assert signals(worker, refused) == ["RUNNING", "FAILED"]

    retried = finished(tasks.succeed_at.enqueue(3))
    assert (retried.return_value, retried.attempts, len(retried.errors)) == (retried.id, 3, 2)
    assert signals(worker, retried) == ["RUNNING"] * 3 + ["SUCCESSFUL"]

    assert finished(tasks.return_a_set.enqueue()).errors[0].exception_class is TypeError

    late = finished(tasks.overrun.enqueue())
    assert late.errors[0].exception_class is TimeoutError
    eventually(lambda: signals(worker, late) == ["RUNNING", "FAILED"])

    hung = tasks.hang.enqueue()
    eventually(lambda: signals(worker, hung))
    assert tasks.hang.get_result(hung.id).status == "RUNNING"
    client.cancel_run(hung.id)
    assert finished(hung).errors[-1].exception_class.__name__ == "Cancelled"
    assert signals(worker, hung) == ["RUNNING", "FAILED"]


def test_a_run_that_fits_no_task_waits_for_a_deploy(manage, client):
    worker = manage("dueline_work")
    runs = {
        "unexpected keyword argument 'c'": ("lab.tasks.add", {"args": [1, 2], "kwargs": {"c": 3}}),
        "arguments go in args and kwargs": ("lab.tasks.add", {"a": 1, "b": 2}),
        "os.getpid is not a task": ("django.task", {"task": "os.getpid"}),
        "outside the project's packages": ("django.task", {"task": "this.s"}),
    }
    for cause, run in runs.items():
        run_id = client.enqueue(*run).id
        worker.wait_for(cause)
        assert re.search(f"{run_id} .* is snoozed.*{cause}", worker.log())


def test_priority_and_deferral_decide_the_order(manage):
    due = timezone.now() + timedelta(hours=1)
    deferred = tasks.echo.using(run_after=due, priority=100).enqueue()
    results = [tasks.echo.using(priority=each).enqueue() for each in (-100, 100, 0)]
    worker = manage("dueline_work")
    for result in results:
        finished(result)
    started = re.findall(r"signal (\S+) RUNNING", worker.log())
    assert started == [results[index].id for index in (1, 2, 0)]
    read = tasks.echo.get_result(deferred.id)
    assert (read.status, read.task.run_after, read.task.priority) == ("READY", due, 100)


@override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
def test_naive_times_are_local(client):
    result = tasks.echo.using(run_after=datetime.fromisoformat("2100-01-01T09:00")).enqueue()
    assert client.get_run(result.id).run_at.ToJsonString() == "2100-01-01T00:00:00Z"
    assert timezone.is_naive(tasks.echo.get_result(result.id).enqueued_at)


def test_enqueuing_sends_its_signal_unless_the_arguments_are_not_json(client):
    heard = []

    def listen(sender, task_result, **_):
        heard.append(task_result.id)

    task_enqueued.connect(listen)
    with pytest.raises(TypeError):
        tasks.echo.enqueue(timezone.now())
    assert heard == [tasks.echo.enqueue().id] == [run.id for run in client.list_runs()]


def test_only_a_tasks_own_results_are_found(client):
    for result_id in uuid.uuid4(), "", "not an id", client.enqueue("other").id:
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(result_id)
    with pytest.raises(TaskResultMismatch):
        tasks.add.get_result(tasks.echo.enqueue().id)


def test_options_are_defaults_and_unknown_ones_are_refused(configure, client):
    configure(retry_policy=RetryPolicy(max_retries=7))
    assert client.get_run(tasks.echo.enqueue().id).max_retries == 7
    assert client.get_run(tasks.succeed_at.enqueue(1).id).max_retries == 2
    configure(adress="x")
    with pytest.raises(ImproperlyConfigured, match="has no 'adress'"):
        tasks.echo.enqueue()


def test_with_a_shared_database_a_task_commits_with_the_data(configure, postgres_db, start_server):
    server, options = start_server(postgres_db), conninfo_to_dict(postgres_db)
    connections["shared"].settings_dict.update(NAME=options.pop("dbname"), OPTIONS=options)
    configure(address=server.address, database="shared")
    with pytest.raises(KeyError), transaction.atomic("shared"):
        tasks.echo.enqueue("rolled back")
        raise KeyError
    with transaction.atomic("shared"):
        result = tasks.echo.using(priority=5).enqueue("100%")
        with pytest.raises(TaskResultDoesNotExist):
            result.refresh()
    connections["shared"].close()
    assert tasks.echo.get_result(result.id).args == ["100%"]
    assert [(run.id, run.priority) for run in server.api.all_runs()] == [(result.id, 5)]

    configure(database="default")
    with pytest.raises(ImproperlyConfigured, match="PostgreSQL database that Dueline uses"):
        tasks.echo.enqueue()


def test_the_command_refuses_another_backend(manage):
    command = manage("dueline_work", "--backend", "immediate")
    assert command.process.wait(WAIT_S) == 1
    assert "is not 'dueline.django.Backend'" in command.log()


def test_with_no_queues_listed_only_those_that_the_worker_serves_are_taken(configure, client):
    configure(queues=[])
    with pytest.raises(InvalidTask, match=r"would not serve the queue 'urgent'.*QUEUES"):
        tasks.echo.using(queue_name="urgent").enqueue()
    for queue in "default", "mail":
        assert client.get_run(tasks.echo.using(queue_name=queue).enqueue().id).queue == queue
