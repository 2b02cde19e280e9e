"""What steps and waits return and raise."""

import json
from dataclasses import dataclass
from typing import Any

from dueline._client.handles import failure_message, json_or_text
from dueline._fields import enum_word
from dueline._worker.results import PermanentFailure, error_result
from dueline.v1.status_pb2 import JOB_STATE_SUCCEEDED, JobState

# Enough to see a pattern; `ChildrenFailed.children` has them all.
_MAX_CHILDREN_NAMED = 3
_CLASSES = "classes"


@dataclass(frozen=True)
class Dependency:
    """A run that this one waited for."""

    run_id: str
    state: JobState.ValueType
    info: str
    """The text that its last try stored; empty if it had none."""

    @property
    def succeeded(self) -> bool:
        return self.state == JOB_STATE_SUCCEEDED

    @property
    def result(self) -> Any:
        """What it returned, as a JSON value or a raw handler's text; None if it did not succeed."""
        return json_or_text(self.info) if self.succeeded and self.info else None


@dataclass(frozen=True)
class Arrival:
    """The signal or event that ended a `wait_for_any`."""

    name: str
    data: Any
    key: str | None = None
    """The event's key; None for a signal."""


class StoredFailure(PermanentFailure):
    """A failure that is raised again on every try, so that a handler may act on it."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message, info={"step": name})
        self.name = name
        """The name of the step or the wait."""


class StepFailed(StoredFailure):
    """A step raised `PermanentFailure`, or raised with no retry left.

    It is made from what was stored, on the first try too, and so has no `__cause__`.
    """

    def __init__(self, name: str, info: str, what: str = "step") -> None:
        super().__init__(name, f"{what} {name!r} failed: {failure_message(info)}")
        self.info: Any = json_or_text(info)
        """What was stored of the error: its "message", and its "type" or a Failure's `info`."""
        self._classes = self.info.pop(_CLASSES, []) if isinstance(self.info, dict) else []

    def raised(self, *classes: type[BaseException]) -> bool:
        """Whether the step's function raised one of these classes, or a subclass of one."""
        return any(_name_of(each) in self._classes for each in classes)


def encode_error(error: BaseException) -> str:
    """What is stored for a step that failed. A Failure's `info` may be text, but this is JSON."""
    info = json_or_text(text := error_result(error).info)
    details = info if isinstance(info, dict) else {"message": text}
    classes = [_name_of(each) for each in type(error).__mro__[:-1]]
    return json.dumps(details | {_CLASSES: classes})


def _name_of(kind: type) -> str:
    """A script's module has another name in a worker's child process."""
    return f"{kind.__module__.replace('__mp_main__', '__main__')}.{kind.__qualname__}"


class SignalTimeout(StoredFailure):
    """No signal or event came in time."""

    def __init__(self, name: str, awaited: str = "the signal") -> None:
        super().__init__(name, f"{awaited} {name!r} did not come in time")


class ChildrenFailed(StoredFailure):
    """All the children of a wait have ended, and some did not succeed."""

    def __init__(self, name: str, children: list[Dependency]) -> None:
        failed = [child for child in children if not child.succeeded]
        named = "; ".join(map(_in_words, failed[:_MAX_CHILDREN_NAMED]))
        counts = f"{len(failed):,} of the {len(children):,} children"
        super().__init__(name, f"{counts} of {name!r} did not succeed: {named}")
        self.children = children
        """Every child, in the order given."""


def _in_words(child: Dependency) -> str:
    cause = f" ({failure_message(child.info)[:200]})" if child.info else ""
    return f"{child.run_id} {enum_word(JobState.DESCRIPTOR, child.state)}{cause}"
