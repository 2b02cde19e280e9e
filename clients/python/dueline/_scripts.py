"""What a job or a run needs to know of the function that will handle it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from dueline._keys import RateLimit
from dueline._policies import RetryPolicy

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    # Only type checkers need the default, which lets a bare `NewRun` or `RunHandle` be written.
    from typing_extensions import TypeVar

    Result = TypeVar("Result", default=Any)
else:
    from typing import TypeVar

    Result = TypeVar("Result")


class Script(Protocol):
    """A handler's name and signature hash."""

    @property
    def name(self) -> str: ...
    @property
    def sig_hash(self) -> str: ...


class TaskOptions(TypedDict, total=False):
    """The keywords of `@task`: options that each of its runs and jobs starts with."""

    queue: str
    retry_policy: RetryPolicy
    timeout_ms: int
    start_within_ms: int
    priority: int
    weight: int
    region: str
    placement: "Mapping[str, str]"
    concurrency_key: str
    """A format string over the task's arguments, as are the keys of rates and values of tags."""
    concurrency_limit: int
    ordered: bool
    rate_limits: "Sequence[RateLimit]"
    tags: "Mapping[str, str]"


class TypedScript(ABC):
    """A task, which also has default options and checks its arguments and its result."""

    options: TaskOptions

    @abstractmethod
    def _dump_arguments(self, arguments: Any, *, is_partial: bool = False) -> dict[str, Any]:
        """Checks the arguments, and returns them as JSON values. Raises InvalidArgumentError."""

    @abstractmethod
    def _options_for(self, arguments: Any) -> "Mapping[str, Any]":
        """Its options, with the keys and tags that these arguments give."""

    @abstractmethod
    def _load_result(self, info: str) -> Any:
        """Converts a stored result to the task's return type."""
