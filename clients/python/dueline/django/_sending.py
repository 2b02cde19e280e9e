"""Holds a task back until the transaction that enqueued it has committed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.transaction import TransactionManagementError
from django.tasks import TaskResult

from dueline import DuelineError, NewRun
from dueline._django_transactions import is_in_test_transaction, is_in_transaction

# It sends the runs, and returns for each its error, or None if it was stored.
Send = Callable[[Sequence["Outgoing"]], Sequence[Exception | None]]


class TasksNotSent(DuelineError):
    """A transaction has committed, but some of the tasks that it enqueued could not be sent.

    `results` has them, with their ids and arguments. After an outage, one may have been stored.
    """

    def __init__(self, message: str, results: Sequence[TaskResult] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


@dataclass(frozen=True)
class Outgoing:
    """A task that has been checked and given its id, and is ready to be sent."""

    result: TaskResult
    run: NewRun[Any]
    send: Send

    def __call__(self) -> None:
        """Django keeps it among the commit hooks, which have to be callable."""
        _send_committed([self])


def hold_until_commit(connection: Any, outgoing: Outgoing) -> bool:
    """Returns False, and holds nothing, if the application has no transaction open."""
    if _is_autocommit_off(connection):
        raise TransactionManagementError(
            "With autocommit off, Django does not report the commit on which a task should be "
            "sent. Set on_commit to False in the backend's OPTIONS, and enqueue after the commit."
        )
    if not is_in_transaction(connection):
        return False
    _watch_commits(connection)
    # Django drops the hook if its transaction or savepoint is rolled back.
    connection.on_commit(outgoing)
    return True


def _is_autocommit_off(connection: Any) -> bool:
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    return connection.connection is not None and not connection.autocommit


def _watch_commits(connection: Any) -> None:
    """Wraps two methods of this connection, so that the held tasks go together at a commit.

    Left to Django, each would wait out an outage by itself, the first hook to raise would drop
    all later ones, and under a test's own transaction none would ever be sent.
    """
    if "run_and_clear_commit_hooks" in vars(connection):
        return
    run_hooks = connection.run_and_clear_commit_hooks
    release_savepoint = connection.savepoint_commit

    def run_and_clear_commit_hooks() -> None:
        try:
            _send_committed(_take_held(connection))
        finally:
            run_hooks()

    def savepoint_commit(savepoint_id: str) -> None:
        release_savepoint(savepoint_id)
        if is_in_test_transaction(connection) and not is_in_transaction(connection):
            _send_committed(_take_held(connection))

    connection.run_and_clear_commit_hooks = run_and_clear_commit_hooks
    connection.savepoint_commit = savepoint_commit


def _take_held(connection: Any) -> list[Outgoing]:
    entries = connection.run_on_commit
    connection.run_on_commit = [entry for entry in entries if not isinstance(entry[1], Outgoing)]
    return [hook for _, hook, _ in entries if isinstance(hook, Outgoing)]


def _send_committed(held: Sequence[Outgoing]) -> None:
    """Raises TasksNotSent, but only after every task has been tried."""
    batches: dict[Send, list[Outgoing]] = {}
    for outgoing in held:
        batches.setdefault(outgoing.send, []).append(outgoing)
    failures = [
        (outgoing.result, error)
        for send, batch in batches.items()
        for outgoing, error in zip(batch, send(batch), strict=True)
        if error
    ]
    if failures:
        listed = ", ".join(f"{result.id} ({result.task.module_path})" for result, _ in failures)
        cause = failures[0][1]
        raise TasksNotSent(
            f"the transaction has committed, but these tasks were not sent: {listed}: {cause}",
            [result for result, _ in failures],
        ) from cause
