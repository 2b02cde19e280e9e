"""Finds the tasks that a project's worker runs, and the queues that it serves."""

import functools
import importlib
import importlib.util
import pkgutil
from types import ModuleType
from typing import Any

from django.apps import apps
from django.tasks import Task, task_backends

import dueline
from dueline._command import importing


def task_modules() -> tuple[str, ...]:
    """Where a worker looks for tasks. These modules need not exist."""
    return tuple(f"{app.name}.tasks" for app in apps.get_app_configs())


def find_tasks(kind: type) -> list[Any]:
    """The tasks of this class, Django's or the SDK's own, that those modules define or import."""
    values = (value for module in _import_all(task_modules()) for value in vars(module).values())
    # isinstance would wake a lazy object, such as the current user.
    return [value for value in values if issubclass(type(value), kind)]


def served_queues(alias: str) -> list[str]:
    """The backend's QUEUES, and those that its tasks name."""
    queues = [
        *(task_backends.settings[alias].get("QUEUES") or ["default"]),
        *(each.queue_name for each in find_tasks(Task) if each.backend == alias),
        *(each.queue for each in find_tasks(dueline.Task)),
    ]
    return list(dict.fromkeys(queues))


@functools.cache
def _import_all(packages: tuple[str, ...]) -> list[ModuleType]:
    names, modules = [name for name in packages if _exists(name)], []
    while names:
        name = names.pop(0)
        with importing.reporting(f"cannot import {name}"):
            modules.append(importlib.import_module(name))
        inside = pkgutil.iter_modules(getattr(modules[-1], "__path__", []), f"{name}.")
        names += [each.name for each in inside]
    return modules


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # The app is a module, and not a package.
        return False
