"""A project's own tests, which `test_django_testing.py` runs under `manage.py test`."""

from datetime import timedelta

from django.db import transaction
from django.tasks.exceptions import TaskResultDoesNotExist
from django.test import TestCase, TransactionTestCase
from django.utils import timezone

from dueline.django.testing import capture_tasks, run_task
from dueline.testing import call_handler
from lab import tasks


class Enqueuing:
    def test_a_task_stays_in_memory_and_can_be_run(self):
        result = tasks.add.enqueue(1, 2)
        assert tasks.add.get_result(result.id).status == "READY"
        assert run_task(result) == 3
        result.refresh()
        assert (result.status, result.return_value, result.attempts) == ("SUCCESSFUL", 3, 1)

    def test_the_applications_transaction_counts(self):
        with capture_tasks() as sent:
            with self.assertRaises(KeyError), transaction.atomic():
                lost = tasks.echo.enqueue("rolled back")
                raise KeyError
            with transaction.atomic():
                with transaction.atomic():
                    tasks.echo.enqueue("kept")
                assert sent == []
            assert [result.args for result in sent] == [["kept"]]
        self.assertRaises(TaskResultDoesNotExist, lost.refresh)

    def test_running_takes_in_later_tasks_and_leaves_deferred_ones(self):
        with capture_tasks(run=True) as sent:
            tasks.echo.using(run_after=timezone.now() + timedelta(days=1)).enqueue()
            tasks.countdown.enqueue(2)
        assert [result.status for result in sent] == ["READY"] + ["SUCCESSFUL"] * 3

    def test_a_failure_is_raised_and_recorded(self):
        with self.assertRaises(tasks.OutOfStock), capture_tasks(run=True):
            result = tasks.refuse.enqueue()
        assert (result.status, result.errors[0].exception_class) == ("FAILED", tasks.OutOfStock)

    def test_only_the_applications_transaction_refuses_a_step(self):
        assert call_handler(tasks.invoice, {"atomic_around_step": False}).result == "inserted"
        refused = call_handler(tasks.invoice, {"atomic_around_step": True})
        assert refused.outcome == "failed_permanently"


class InsideTheTestsTransaction(Enqueuing, TestCase):
    pass


class WithRealCommits(Enqueuing, TransactionTestCase):
    pass
