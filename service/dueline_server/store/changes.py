"""What one transaction has changed, for the parts of the server that must act on it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dueline_server.domain.pauses import Pause
from dueline_server.domain.queues import QueueSettings
from dueline_server.domain.runs import FinishedRun, Lane, Limit, Run
from dueline_server.domain.times import NEVER

Event = TypeVar("Event", bound=tuple[Any, ...])


class Due(StrEnum):
    """The names of the timed loops that commits wake. See `engine.maintenance.timed`."""

    REAP = "reaper"
    EXPIRE = "expirer"
    PROMOTE = "promoter"
    REFILL = "refiller"
    CASCADE = "cascades"
    OVERDUE = "overdue watch"
    TICK = "ticker"


class TryStarted(NamedTuple):
    lane_id: int
    # Since its run was due.
    waited_us: int


class TryEnded(NamedTuple):
    lane_id: int
    outcome: int
    took_us: int


class RunExpired(NamedTuple):
    """A run was cancelled because it had not started by its deadline."""

    lane_id: int


class RunWarning(NamedTuple):
    """A warning about one run, to be logged after the commit."""

    message: str
    run_id: str
    job_name: str | None
    lane_id: int


class Paused(NamedTuple):
    """A type or a tenant was paused, so workers may hold runs that they must not start."""

    name: str


class TickFired(NamedTuple):
    # From the tick to the storing of its run.
    late_us: int


class TickSkipped(NamedTuple):
    reason: int


@dataclass(slots=True)
class Changes:
    # Handled before the commit, by `engine.reactions`.
    finished_runs: list[FinishedRun] = field(default_factory=list)
    # By seq, the lane of each awaited run that has finished or been revived.
    changed_dependencies: dict[int, int] = field(default_factory=dict)
    dependents_told: int = 0
    # These have begun to undo their steps, and must wait for the children cancelled with them.
    undoing_parents: list[Run] = field(default_factory=list)
    # The seqs of locked runs whose wait may be over.
    unchecked_waits: set[int] = field(default_factory=set)
    # Limits that may have room, or too many holders.
    unsettled_limits: set[str] = field(default_factory=set)
    defined_limits: dict[str, Limit] = field(default_factory=dict)
    # The seqs of runs that give back what they hold, and by limit the units that time gives back.
    released_runs: set[int] = field(default_factory=set)
    returned_units: dict[str, int] = field(default_factory=partial(defaultdict, int))
    asked_pauses: list[Pause] = field(default_factory=list)

    # For the dispatcher. By lane id, about how many runs became ready.
    ready_lanes: dict[int, int] = field(default_factory=partial(defaultdict, int))
    # A ready run was cancelled or moved, so that others may no longer wait behind it.
    ready_runs_withdrawn: bool = False
    updated_queues: dict[str, QueueSettings] = field(default_factory=dict)

    # For the rest of the server, after the commit.
    used_lanes: dict[int, Lane] = field(default_factory=dict)
    # Run ids by lease token: of tries that ended, and of those whose worker should stop.
    ended_tries: dict[int, str] = field(default_factory=dict)
    cancelled_tries: dict[int, str] = field(default_factory=dict)
    # The outcome, by lease token, of the ended tries whose worker has not reported.
    expired_tries: dict[int, int] = field(default_factory=dict)
    finished_run_ids: list[str] = field(default_factory=list)
    # By the name of a timed loop, the earliest new instant at which it has something to do.
    due: dict[str, int] = field(default_factory=dict)
    # By their type, the events and how often each happened. A batch's runs mostly share one.
    _events: dict[type, dict[Any, int]] = field(default_factory=dict)

    def note_due(self, loop: str, at: int) -> None:
        if at < self.due.get(loop, NEVER):
            self.due[loop] = at

    def emit(self, event: tuple[Any, ...], times: int = 1) -> None:
        alike = self._events.setdefault(type(event), {})
        alike[event] = alike.get(event, 0) + times

    def of(self, kind: type[Event]) -> Mapping[Event, int]:
        return self._events.get(kind, {})

    def lanes_of_events(self) -> list[int]:
        of_lanes = (alike for kind, alike in self._events.items() if hasattr(kind, "lane_id"))
        return [event.lane_id for alike in of_lanes for event in alike]
