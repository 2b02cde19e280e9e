"""Matches one try's calls with the steps and waits that earlier tries stored."""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dueline._series import Arguments, Series
from dueline._worker.results import PermanentFailure
from dueline._worker.workflow.naming import StepKey
from dueline.v1.workflow_pb2 import (
    STEP_KIND_UNDO,
    STEP_STATE_FAILED,
    STEP_STATE_STARTED,
    STEP_STATE_SUCCEEDED,
    Step,
)

# The fields of a StepKey, as a plain tuple, which equals it and is quicker to make.
Key = tuple[Any, ...]


def notes_of(step: Step | None) -> dict[str, Any]:
    """What `History.check` and its callers stored as the step's `arguments_json`."""
    notes = json.loads(step.arguments_json) if step and step.arguments_json else None
    return notes if isinstance(notes, dict) else {}


def _notes_by_key(steps: Mapping[Key, Step]) -> dict[Key, dict[str, Any]]:
    """As `notes_of` for each step, but parsed in one call, which takes a third of the time."""
    texts = {key: text for key, step in steps.items() if (text := step.arguments_json)}
    parsed = zip(texts, json.loads(f"[{','.join(texts.values())}]"), strict=True)
    return {key: notes for key, notes in parsed if isinstance(notes, dict)}


class History:
    """Its caller holds a lock."""

    def __init__(self, steps: Sequence[Step], is_legacy: bool = False) -> None:
        self._steps: dict[Key, Step] = {(s.kind, s.name, s.number, s.item): s for s in steps}
        self._notes = _notes_by_key(self._steps)
        self.last_finish_order = max((step.finish_order for step in steps), default=0)
        self._claims: Counter[tuple[int, str]] = Counter()
        self._series: defaultdict[tuple[int, str], Series] = defaultdict(Series)
        for (kind, name, number, _), notes in self._notes.items():
            if number > 1:
                self._series[kind, name].varying.update(notes.get("varying", ()))
        made = (key for key, s in reversed(self._steps.items()) if s.state != STEP_STATE_STARTED)
        self._unclaimed_last = next(made, None)
        self._is_as_upgraded = is_legacy and all(step.is_legacy for step in steps)

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def has_caught_up(self) -> bool:
        """Whether this try has called the last stored step, so that a new one is progress."""
        return self._unclaimed_last is None

    @functools.cached_property
    def to_be_undone(self) -> dict[Key, Step]:
        """By key, the steps that have an undo, may have taken effect, and are not undone."""
        return {
            key: step
            for key, step in self._steps.items()
            if step.has_undo
            and step.state != STEP_STATE_FAILED
            and self._steps.get((STEP_KIND_UNDO, *key[1:]), Step()).state != STEP_STATE_SUCCEEDED
        }

    def match(self, key: StepKey) -> tuple[StepKey, StepKey, Step | None]:
        """Returns the key to store the call by, the key that its ids derive from, and its step.

        A call with an item claims by order the steps that were stored without one, so that code
        can gain items while its runs sleep.
        """
        ids_key = key
        if key.item and key not in self._steps:
            self._claims[key.kind, key.name] += 1
            numbered = StepKey(key.kind, key.name, self._claims[key.kind, key.name])
            if numbered in self._steps:
                key = ids_key = numbered
            elif self._is_as_upgraded:
                # Version 0.1 may have had this call in flight, and given out its ids.
                ids_key, self._is_as_upgraded = numbered, False
        if key == self._unclaimed_last:
            self._unclaimed_last = None
        return key, ids_key, self._steps.get(key)

    def check(self, key: StepKey, arguments: Arguments) -> dict[str, Any]:
        """Checks a call that is matched by its order. Returns the notes to store with it."""
        series = self._series[key.kind, key.name]
        if names := series.note(arguments, self._notes.get(key, {}).get("digests")):
            raise PermanentFailure(
                f"{key} cannot be matched with what an earlier try stored: these calls differ "
                f"from that try's in {', '.join(names)}; {key.with_an_item}"
            )
        return {"digests": arguments, "varying": sorted(series.varying)}
