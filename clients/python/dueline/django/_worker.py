"""Builds the worker for a Django project."""

import os
import socket
from typing import Any

from django.tasks import Task, task_backends

import dueline
from dueline.django._calls import OTHER_TASKS_TYPE, job_type_of
from dueline.django._discovery import find_tasks, served_queues
from dueline.django._handler import TaskHandler

_CONNECTION_OPTIONS = ("address", "token", "tls")


def build_worker(alias: str, **given: Any) -> "dueline.Worker":
    """For Django's tasks on that backend, and for the SDK's own in the same modules."""
    options = task_backends[alias].options
    arguments = {
        "queues": served_queues(alias),
        "worker_id": f"{socket.gethostname()}-{os.getpid()}",
        **{name: options[name] for name in _CONNECTION_OPTIONS if name in options},
        **given,
    }
    worker = dueline.Worker(tasks=find_tasks(dueline.Task), **arguments)
    job_types = [OTHER_TASKS_TYPE, *map(job_type_of, find_tasks(Task))]
    worker.raw_handler(*job_types)(TaskHandler(alias, arguments["worker_id"]))
    return worker
