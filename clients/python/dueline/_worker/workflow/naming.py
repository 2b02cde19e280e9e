"""How a step or a wait is named, so that a later try finds what this one stored."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from dueline._errors import InvalidArgumentError
from dueline._fingerprint import fingerprint_text
from dueline._policies import RetryPolicy
from dueline._worker.results import PermanentFailure
from dueline.v1.workflow_pb2 import STEP_KIND_FUNCTION, STEP_KIND_UNDO, StepKind

_KINDS_IN_WORDS = {STEP_KIND_FUNCTION: "step", STEP_KIND_UNDO: "the undo of step"}
_MAX_ITEM_CHARACTERS = 200
# How much of an event's name is kept in front of a digest.
_KEPT_CHARACTERS = 100
_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Step:
    """A step's or a wait's name, with what that call works on. It stands wherever a name does."""

    name: str
    _: KW_ONLY
    item: Any = None
    """Tells the calls of one name apart in any order: an id, or any value with a JSON form."""
    undo: Callable[[Any], Any] | None = None
    """Is called with the step's value if the run is cancelled or fails for good."""
    retry_policy: RetryPolicy | None = None
    """The fields that it sets replace the run's, for this step and for its undo."""
    timeout_ms: int | None = None
    """Replaces the run's timeout while this step or its undo runs. 0 means none."""

    def __post_init__(self) -> None:
        if self.undo is not None and not callable(self.undo):
            raise InvalidArgumentError("undo: must be a function, not the result of a call")
        if not isinstance(self.retry_policy, RetryPolicy | None):
            raise InvalidArgumentError("retry_policy: must be a RetryPolicy")
        if not isinstance(self.timeout_ms, int | None) or (self.timeout_ms or 0) < 0:
            raise InvalidArgumentError("timeout_ms: must be a whole number that is at least 0")

    @property
    def has_options(self) -> bool:
        return (self.undo, self.retry_policy, self.timeout_ms) != (None, None, None)


class StepKey(NamedTuple):
    """What identifies a step or a wait within its run."""

    kind: StepKind.ValueType
    name: str
    number: int = 1
    item: str = ""

    def __str__(self) -> str:
        what = f"{_KINDS_IN_WORDS.get(self.kind, 'the wait')} {self.name!r}"
        if self.item:
            return f"{what} with the item {self.item!r}"
        return what if self.number == 1 else f"call {self.number} of {what}"

    @property
    def with_an_item(self) -> str:
        """The advice for calls that cannot be told apart. A new name would run them all again."""
        return f"give each call an item, as in Step({self.name!r}, item=user.id)"


def key_of(kind: StepKind.ValueType, step: str | Step) -> StepKey:
    name, item = (step.name, step.item) if isinstance(step, Step) else (step, None)
    if not isinstance(name, str) or not name:
        raise PermanentFailure(f"a step or a wait takes its name first, but got {name!r}")
    if item is None:
        return StepKey(kind, name)
    if (text := fingerprint_text(item)) is None:
        raise PermanentFailure(
            f"the item of {name!r} is a {type(item).__name__}, which has no JSON form; give its id"
        )
    return StepKey(kind, name, item=_item_text(json.loads(text) if text[0] == '"' else text))


def _item_text(text: str) -> str:
    """The server stores a short line of text. Every SDK writes any other item as this digest."""
    if 0 < len(text) <= _MAX_ITEM_CHARACTERS and not _UNSTORABLE.search(text):
        return text
    return _digest_text(text)


def event_wait_name(name: str, key: str) -> str:
    """The key is part of the wait's name, so waits for different keys match in any order."""
    whole = f"{name}[{key}]" if key else name
    if "[" in name or len(whole) > _MAX_ITEM_CHARACTERS:
        return name[:_KEPT_CHARACTERS] + _digest_text(f"{name}\x1f{key}")
    return whole


def _digest_text(text: str) -> str:
    return "#" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
