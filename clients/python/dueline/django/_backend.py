"""The backend: it enqueues Django's tasks as runs, and reads their results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections
from django.tasks import Task, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued

import dueline
import dueline.sql
from dueline import DuelineError, InvalidArgumentError, NotFoundError, RetryPolicy
from dueline._client.new_run import to_message
from dueline._django_transactions import is_in_transaction
from dueline._fields import check_name
from dueline._ids import new_id
from dueline.django import _memory, _results
from dueline.django._calls import Call, UnknownTaskError, note_declared
from dueline.django._discovery import served_queues
from dueline.django._sending import Outgoing, hold_until_commit

if TYPE_CHECKING:
    from dueline import Client, NewRun

_CLIENT_OPTIONS = ("address", "token", "tls", "timeout")
_TASK_OPTIONS = ("retry_policy", "timeout_ms", "on_commit")

# These are the server's limits. They are checked here too, as a task may be sent after a commit.
_MAX_DATA_BYTES = 1024 * 1024
_MAX_TIMEOUT_MS = 24 * 3_600_000
_MAX_RETRIES = 100

# Django makes a backend for each thread, and they share these. A forked process needs its own.
_clients: dict[tuple[int, str], "Client"] = {}


@dataclass(frozen=True, slots=True, kw_only=True)
class DuelineTask(Task):
    """From Django 6.1, `@task` takes these too."""

    retry_policy: RetryPolicy | None = None
    timeout_ms: int | None = None
    on_commit: bool | None = None


class Backend(BaseTaskBackend):
    task_class = DuelineTask
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        known = (*_CLIENT_OPTIONS, *_TASK_OPTIONS, "database", "server_in_tests")
        if unknown := sorted(self.options.keys() - known):
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}]['OPTIONS'] has no {unknown[0]!r}; it takes {', '.join(known)}"
            )

    def validate_task(self, task: Task) -> None:
        super().validate_task(task)
        if not isinstance(self._task_option(task, "retry_policy"), RetryPolicy | None):
            raise InvalidTask("retry_policy must be a dueline.RetryPolicy.")
        note_declared(task)

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        """Checks the task and gives it its id now. Inside `atomic()`, it is sent at the commit."""
        self.validate_task(task)
        self._check_queue_is_served(task.queue_name)
        call, run_id = Call.of(task, args, kwargs), new_id()
        result = _results.ready(call, run_id, self.alias, _results.time_in_id(run_id))
        outgoing = Outgoing(result, self._checked_run(call, run_id), self._send)
        connection = self._connection_to_wait_for(task)
        if connection is None or not hold_until_commit(connection, outgoing):
            self._store(outgoing)
            task_enqueued.send(type(self), task_result=result)
        return result

    def _check_queue_is_served(self, queue: str) -> None:
        """Django takes an empty QUEUES to allow any name, but a worker has to list its queues."""
        if not self.queues and queue != "default" and queue not in served_queues(self.alias):
            raise InvalidTask(
                f"dueline_work would not serve the queue {queue!r}. List every queue, and this "
                f"one, in TASKS[{self.alias!r}]['QUEUES']."
            )

    def _checked_run(self, call: Call, run_id: str) -> "NewRun[Any]":
        task = call.task
        # Django's other backends try a task once, so tasks are not written to expect more.
        policy = self._task_option(task, "retry_policy") or RetryPolicy(max_retries=0)
        options: dict[str, Any] = {
            "id": run_id,
            "queue": check_name("queue_name", task.queue_name),
            "priority": int(task.priority),
            "run_at": call.run_at,
            "retry_policy": policy,
            "timeout_ms": self._task_option(task, "timeout_ms"),
        }
        message = to_message(dueline.NewRun(call.job_type, call.data, **options))
        for field, value, most in (
            ("the arguments' size in bytes", len(message.data.encode()), _MAX_DATA_BYTES),
            ("timeout_ms", message.timeout_ms, _MAX_TIMEOUT_MS),
            ("retry_policy.max_retries", message.retry_policy.max_retries, _MAX_RETRIES),
        ):
            if not 0 <= value <= most:
                raise InvalidArgumentError(f"{field}: is {value:,}; it may be 0 to {most:,}")
        return dueline.NewRun(call.job_type, message.data, **options)

    def _connection_to_wait_for(self, task: Task) -> Any:
        """The connection whose commit should send the task, or None to send it now."""
        database = self.options.get("database")
        if database in connections and (
            database == DEFAULT_DB_ALIAS or is_in_transaction(connections[database])
        ):
            # The SQL that enqueues it is a part of that transaction, and memory has to mimic this.
            return connections[database] if self._is_in_memory() else None
        is_wanted = self._task_option(task, "on_commit") is not False
        return connections[DEFAULT_DB_ALIAS] if is_wanted else None

    def _send(self, batch: Sequence[Outgoing]) -> list[Exception | None]:
        """Sends tasks whose transaction has committed. Returns each one's error, or None."""
        if self._is_in_memory() or self.options.get("database"):
            errors = [self._try_to_store(outgoing) for outgoing in batch]
        else:
            errors = self._try_to_enqueue([outgoing.run for outgoing in batch])
        for outgoing, error in zip(batch, errors, strict=True):
            if not error:
                task_enqueued.send_robust(type(self), task_result=outgoing.result)
        return errors

    def _try_to_store(self, outgoing: Outgoing) -> Exception | None:
        try:
            self._store(outgoing)
        except (DatabaseError, DuelineError) as error:
            return error
        return None

    def _try_to_enqueue(self, runs: Sequence["NewRun[Any]"]) -> list[Exception | None]:
        try:
            return [each.error for each in self._client().enqueue_many(runs, independent=True)]
        except DuelineError as error:
            return [each.error for each in error.stored] + [error] * (len(runs) - len(error.stored))

    def _store(self, outgoing: Outgoing) -> None:
        if self._is_in_memory():
            _memory.keep(outgoing.result)
        elif (shared := self._shared_connection()) is not None:
            dueline.sql.enqueue(shared, outgoing.run)
        else:
            self._client().enqueue(outgoing.run)

    def _is_in_memory(self) -> bool:
        wants_server = self.options.get("server_in_tests", False)
        return bool(_memory.captures) or (_memory.is_under_test_runner() and not wants_server)

    def _shared_connection(self) -> Any:
        """The connection to the database that Dueline shares, or None if it shares none."""
        if (database := self.options.get("database")) is None:
            return None
        if database not in connections or connections[database].vendor != "postgresql":
            raise ImproperlyConfigured(
                f"TASKS[{self.alias!r}]['OPTIONS']['database'] must be the key in DATABASES of the "
                f"PostgreSQL database that Dueline uses, and {database!r} is not"
            )
        return connections[database]

    def get_result(self, result_id: str) -> TaskResult:
        if kept := _memory.results.get(str(result_id)):
            return kept
        if self._is_in_memory():
            raise TaskResultDoesNotExist(f"{result_id}: no test has sent a task with this id")
        client = self._client()
        try:
            status = client.get_run(str(result_id))
            call = Call.read(status.job_type, status.payload, status.queue, self.alias)
        except (NotFoundError, InvalidArgumentError, UnknownTaskError) as error:
            raise TaskResultDoesNotExist(f"{result_id}: {error}") from None
        return _results.from_status(call, status, self.alias)

    def _task_option(self, task: Task, name: str) -> Any:
        own = getattr(task, name, None)
        return self.options.get(name) if own is None else own

    def _client(self) -> "Client":
        settings = {name: self.options[name] for name in _CLIENT_OPTIONS if name in self.options}
        key = os.getpid(), repr(settings)
        return _clients.get(key) or _clients.setdefault(key, dueline.Client(**settings))
