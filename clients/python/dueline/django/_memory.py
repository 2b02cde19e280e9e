"""Where tasks are kept during tests, so that they reach no server."""

import sys

from django.tasks import TaskResult

results: dict[str, TaskResult] = {}
# The lists of the `capture_tasks` blocks that are open.
captures: list[list[TaskResult]] = []


def is_under_test_runner() -> bool:
    """Django's runner and pytest-django both call `setup_test_environment`, which leaves this."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def keep(result: TaskResult) -> None:
    results[result.id] = result
    for captured in captures:
        captured.append(result)
