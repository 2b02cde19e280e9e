"""What this server has done since it started, added up once per commit."""

from dataclasses import dataclass, field

from dueline.v1.job_pb2 import SkipReason
from dueline.v1.status_pb2 import Outcome
from dueline_server.domain.runs import Lane
from dueline_server.engine.writer.group import Committed
from dueline_server.store.changes import RunExpired, TickFired, TickSkipped, TryEnded, TryStarted
from dueline_server.telemetry.readings import OTHER, Durations, Histogram, Numbers, Reading

# Each pair of queue and type is 41 series in Prometheus.
MAX_KINDS_OF_WORK = 200

_OUTCOMES = {n: name.removeprefix("OUTCOME_").lower() for name, n in Outcome.items() if n}
_SKIP_REASONS = {
    n: name.removeprefix("SKIP_REASON_").lower() for name, n in SkipReason.items() if n
}
_KIND = ("queue", "job_type")


@dataclass(slots=True)
class _Work:
    waits: Histogram = field(default_factory=Histogram)
    durations: Histogram = field(default_factory=Histogram)
    # Zeros are reported too, or Prometheus would not see the first failure as an increase.
    outcomes: dict[int, int] = field(default_factory=lambda: dict.fromkeys(_OUTCOMES, 0))
    expired: int = 0


class Activity:
    """Use from the event loop only."""

    def __init__(self) -> None:
        self._by_kind: dict[tuple[str, ...], _Work] = {}
        self._tick_lateness = Histogram()
        self._skipped: dict[int, int] = dict.fromkeys(_SKIP_REASONS, 0)

    def note(self, committed: Committed) -> None:
        changes = committed.changes
        work_in = {lane_id: self._work_in(lane) for lane_id, lane in committed.lanes.items()}
        for (lane_id, waited), times in changes.of(TryStarted).items():
            work_in[lane_id].waits.add(waited, times)
        for (lane_id, outcome, took), times in changes.of(TryEnded).items():
            work = work_in[lane_id]
            work.durations.add(took, times)
            work.outcomes[outcome] += times
        for (lane_id,), runs in changes.of(RunExpired).items():
            work_in[lane_id].expired += runs
        for (lateness,), times in changes.of(TickFired).items():
            self._tick_lateness.add(lateness, times)
        for (reason,), ticks in changes.of(TickSkipped).items():
            self._skipped[reason] += ticks

    def _work_in(self, lane: Lane) -> _Work:
        kind = lane.queue, lane.job_type
        if kind not in self._by_kind and len(self._by_kind) >= MAX_KINDS_OF_WORK:
            kind = OTHER, OTHER
        if kind not in self._by_kind:
            self._by_kind[kind] = _Work()
        return self._by_kind[kind]

    def readings(self) -> list[Reading]:
        """Copies, which other threads may read."""
        kinds = self._by_kind.items()
        return [
            Numbers(
                "dueline.tries",
                "Tries that have ended. The outcome lost means that the lease ran out.",
                (*_KIND, "outcome"),
                {
                    (*kind, name): work.outcomes[outcome]
                    for kind, work in kinds
                    for outcome, name in _OUTCOMES.items()
                },
                is_counter=True,
            ),
            Numbers(
                "dueline.runs.expired",
                "Runs that were cancelled because they had not started by their deadline.",
                _KIND,
                {kind: work.expired for kind, work in kinds},
                is_counter=True,
            ),
            Durations(
                "dueline.try.wait",
                "Time from a run being due to its try starting.",
                _KIND,
                {kind: work.waits.copy() for kind, work in kinds},
            ),
            Durations(
                "dueline.try.duration",
                "Time from a try starting to its end being recorded.",
                _KIND,
                {kind: work.durations.copy() for kind, work in kinds},
            ),
            Durations(
                "dueline.tick.lateness",
                "Time from a tick to its run being stored.",
                (),
                {(): self._tick_lateness.copy()},
            ),
            Numbers(
                "dueline.ticks.skipped",
                "Ticks that made no run.",
                ("reason",),
                {(name,): self._skipped[reason] for reason, name in _SKIP_REASONS.items()},
                is_counter=True,
            ),
        ]
