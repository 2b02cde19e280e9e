"""The ticks of one job: its cron schedule within its dates, or its single time."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from dueline.v1.job_pb2 import Job
from dueline_server.domain.cron import Schedule, parse_schedule
from dueline_server.domain.errors import Invalid
from dueline_server.domain.exclusions import Exclusions, exclusions_in
from dueline_server.domain.jobs import CRON, RUN_ONCE, StoredJob
from dueline_server.domain.times import EARLIEST, LATEST, SECOND, from_timestamp

# How many unwanted ticks `newest` reads before it tries a narrower window.
_SPARE_TICKS = 64


class Timetable(NamedTuple):
    schedule: Schedule | None = None
    once_at: int | None = None
    start: int = EARLIEST
    end: int = LATEST
    exclusions: Exclusions | None = None

    @classmethod
    def of(cls, job: Job) -> "Timetable":
        """Raises Invalid if the schedule can no longer be evaluated."""
        if job.schedule_kind == RUN_ONCE:
            return cls(once_at=from_timestamp(job.run_once_at))
        if job.schedule_kind != CRON:
            return cls()
        anchor = from_timestamp(job.anchor_at) if job.HasField("anchor_at") else None
        schedule = parse_schedule(job.cron_expr, job.timezone, anchor)
        return cls(
            schedule,
            None,
            from_timestamp(job.start_at) if job.HasField("start_at") else EARLIEST,
            from_timestamp(job.end_at) if job.HasField("end_at") else LATEST,
            exclusions_in(tuple(job.excluded_dates), schedule.zone) if job.excluded_dates else None,
        )

    @property
    def warnings(self) -> list[str]:
        ambiguity = self.schedule and self.schedule.ambiguity
        return [f"cron_expr: {ambiguity}"] if ambiguity else []

    def describe(self) -> str:
        """A cron job's schedule in plain English."""
        assert self.schedule is not None
        words = self.schedule.describe()
        return f"{words}, except on {self.exclusions.describe()}" if self.exclusions else words

    def first_from(self, now: int) -> int | None:
        """Where a new schedule begins. A run-once time counts even when it has passed."""
        return self.next_after(now) if self.once_at is None else self.once_at

    def next_after(self, instant: int) -> int | None:
        """The next tick, even if it is excluded: that one too must be settled, as a skip."""
        if self.schedule is None:
            return self.once_at if self.once_at is not None and self.once_at > instant else None
        tick = self.schedule.next_after(max(instant, self.start - 1, EARLIEST))
        return tick if tick is not None and tick < self.end else None

    def between(self, first: int, last: int) -> Iterator[int]:
        """The ticks that are not excluded, from `first` up to and including `last`."""
        tick = self.next_after(first - 1) if first <= last else None
        while tick is not None and tick <= last:
            if self.exclusions and (end := self.exclusions.end_of(tick)) is not None:
                tick = self.next_after(end - 1)
            else:
                yield tick
                tick = self.next_after(tick)

    def split(self, first: int, last: int) -> Iterable[tuple[int, int, bool]]:
        """A range in parts: the first and last instant of each, and whether it is excluded."""
        if self.exclusions:
            return self.exclusions.split(first, last)
        return [(first, last, False)] if first <= last else []

    def without_exclusions(self) -> "Timetable":
        return self._replace(exclusions=None) if self.exclusions else self

    def newest(self, count: int, first: int, last: int) -> list[int]:
        """The last `count` ticks of `between`, at a cost that does not grow with the range."""
        found: list[int] = []
        window = 60 * SECOND
        while len(found) < count and last >= first:
            start = max(first, last - window)
            most = count - len(found) + _SPARE_TICKS
            ticks = list(islice(self.between(start, last), most + 1))
            if len(ticks) > most:
                window //= 4
            else:
                found, last, window = ticks + found, start - 1, window * 2
        return found[-count:]


def next_firing(stored: StoredJob, job: Job) -> int | None:
    """A job's next tick that is not excluded. The stored one may be, as it too must be settled."""
    if stored.next_run_at is None or not job.excluded_dates:
        return stored.next_run_at
    try:
        return next(Timetable.of(job).between(stored.next_run_at, LATEST), None)
    except Invalid:
        return stored.next_run_at
