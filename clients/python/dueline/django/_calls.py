"""A call of a Django task, and its form as a run's type and data."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from django.apps import apps
from django.conf import settings
from django.tasks import Task
from django.tasks.exceptions import InvalidTask
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from dueline.django._discovery import task_modules

# A worker must name the types that it takes, and cannot know of a task outside the apps' `tasks`
# modules. Those share this type, and their data names them.
OTHER_TASKS_TYPE = "django.task"

# Tasks by their function's path. After `other = task(func)`, that path leads only to the function.
_declared: dict[str, Task] = {}


class UnknownTaskError(Exception):
    """A run is not a call of any task that this code has."""


def note_declared(task: Task) -> None:
    _declared.setdefault(task.module_path, task)


def job_type_of(task: Task) -> str:
    path: str = task.module_path
    module, _, name = path.rpartition(".")
    is_searched = path.startswith(tuple(f"{each}." for each in task_modules()))
    is_found = is_searched and isinstance(getattr(sys.modules.get(module), name, None), Task)
    return path if is_found else OTHER_TASKS_TYPE


def as_aware(time: datetime) -> datetime:
    """Without USE_TZ, Django's times are naive and local."""
    aware: datetime = timezone.make_aware(time) if timezone.is_naive(time) else time
    return aware


def _task_at(path: str) -> Task:
    found = _import_from_project(path)
    if isinstance(found, Task):
        return found
    if path not in _declared:
        raise TypeError(f"{path} is not a task")
    return _declared[path]


def _import_from_project(path: str) -> Any:
    """The path comes from a run, and importing just any module could run a program."""
    module = path.rpartition(".")[0]
    names = [settings.SETTINGS_MODULE or "", *(app.name for app in apps.get_app_configs())]
    is_own = module.partition(".")[0] in {name.partition(".")[0] for name in names}
    if module not in sys.modules and (not is_own or module.endswith(".__main__")):
        raise ImportError(f"{path} is outside the project's packages, and has not been imported")
    return import_string(path)


@dataclass(frozen=True)
class Call:
    task: Task
    args: list[Any]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Self:
        """Raises TypeError for an argument that is not JSON, as Django's own backends do."""
        return cls(task, normalize_json(args), normalize_json(kwargs))

    @property
    def job_type(self) -> str:
        return job_type_of(self.task)

    @property
    def run_at(self) -> datetime | None:
        return as_aware(self.task.run_after) if self.task.run_after else None

    @property
    def data(self) -> dict[str, Any]:
        task = self.task
        return {
            "task": task.module_path,
            "args": self.args,
            "kwargs": self.kwargs,
            "priority": task.priority,
            "run_after": task.run_after and task.run_after.isoformat(),
        }

    @classmethod
    def read(cls, job_type: str, text: str, queue: str, backend: str) -> Self:
        """Every key of the data is optional, so that a job's params can be short."""
        try:
            data = json.loads(text or "{}")
            if not isinstance(data, dict):
                raise TypeError("its data is not a JSON object")
            if unknown := data.keys() - {"task", "args", "kwargs", "priority", "run_after"}:
                raise TypeError(f"its data has {min(unknown)!r}; arguments go in args and kwargs")
            args, kwargs = data.get("args", []), data.get("kwargs", {})
            if not (isinstance(args, list) and isinstance(kwargs, dict)):
                raise TypeError("args must be a list, and kwargs an object")
            path = str(data.get("task")) if job_type == OTHER_TASKS_TYPE else job_type
            run_after = data.get("run_after") and datetime.fromisoformat(data["run_after"])
            task = _task_at(path).using(
                priority=data.get("priority"),
                queue_name=queue,
                run_after=run_after,
                backend=backend,
            )
        except (ImportError, InvalidTask, TypeError, ValueError) as error:
            raise UnknownTaskError(f"the run is not a call of a Django task: {error}") from None
        return cls(task, args, kwargs)
