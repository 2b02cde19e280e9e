"""The `ctx` that a batch task gets."""

from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from dueline._worker.attempt import Attempt
from dueline._worker.context import AsyncContext, Context, RunContext


class BatchContext:
    """The first argument of a batch task, plain or async. It has no steps, waits or children."""

    __slots__ = ("_whole", "runs", "state", "tenant_id")

    def __init__(self, whole: Context | AsyncContext, attempts: Iterable[Attempt]) -> None:
        self._whole = whole
        self.runs = [RunContext(attempt) for attempt in attempts]
        """The run of each item, in the same order."""
        self.state = whole.state
        """What the worker's `lifespan` yielded; None without one."""
        self.tenant_id = whole.tenant_id
        """The tenant of every run in the batch. None is system scope."""

    @property
    def cancelled(self) -> bool:
        """Whether every run of the batch should stop. For a single run, see `runs`."""
        return self._whole.cancelled

    def raise_if_cancelled(self) -> None:
        """Raises `Cancelled` if every run of the batch should stop."""
        self._whole.raise_if_cancelled()

    def log(self, text: str | bytes) -> None:
        """Adds a line to the log of every run in the batch."""
        self._whole.log(text)

    def sleep(self, seconds: float | timedelta) -> Any:
        """Sleeps until the time is up or the batch should stop. An async task awaits it."""
        return self._whole.sleep(seconds)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if hasattr(RunContext, name):
                advice = f"each run has its own, as ctx.runs[i].{name}"
            else:
                advice = "steps, waits, children and checkpoints need an ordinary task"
            raise AttributeError(f"a batch task's ctx has no {name!r}; {advice}")
