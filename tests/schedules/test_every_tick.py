"""Under random edits, pauses, downtime and rival coordinators, no tick is lost or doubled.

Set DUELINE_TEST_SEEDS to try more seeds than usual.
"""

import os
import random
from bisect import bisect_left, bisect_right
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from dueline_server.domain.times import DAY
from dueline_server.engine.maintenance.pruner import Retention
from tests.schedules.history import claim_only, finish_claim, reason_of
from tests.support.clock import at

SEEDS = range(int(os.environ.get("DUELINE_TEST_SEEDS", "2")))
STEPS = 120
# Each fires at the multiples of its period in seconds, so the test needs no cron of its own.
PERIODS = {"*/2 * * * * *": 2, "@every 7s": 7, "*/20 * * * * *": 20, "* * * * *": 60, "": None}
HOUR_S, DAY_S = 3_600, 86_400
ANCHORED_PERIODS = {
    "@every 50m": 3_000,
    "@every 5h": 18_000,
    "@every 1d": DAY_S,
    "@every 2d": 2 * DAY_S,
}
# A zone, and a time some days before its clocks change. Santiago's change at midnight.
CLOCK_CHANGES = [
    ("Europe/Berlin", "2027-03-24 01:30"),
    ("America/Santiago", "2027-03-31 02:30"),
    ("Europe/Berlin", "2027-10-27 00:30"),
    ("America/Santiago", "2027-09-01 04:00"),
]


class Tick(NamedTuple):
    at: int
    paused: bool
    revision: int
    excluded: bool


class ExpectedJob:
    """A job's ticks, worked out from its edits alone."""

    def __init__(self, name):
        self.name, self.schedule, self.definition = name, None, None
        self.paused, self.revision, self.ticks = False, 0, []

    def live_through(self, start, end):
        zone = ZoneInfo(self.definition.get("timezone", "UTC"))
        for time in self.times(start, end, zone):
            day = str(datetime.fromtimestamp(time, zone).date())
            excluded = day in self.definition.get("excluded_dates", ())
            self.ticks.append(Tick(time, self.paused, self.revision, excluded))

    def times(self, start, end, zone):
        expression, anchor = self.definition["cron_expr"], self.definition.get("anchor_at")
        period = (PERIODS | ANCHORED_PERIODS)[expression]
        if anchor is None:
            return range((start // period + 1) * period, end + 1, period) if period else ()
        first = int(anchor.timestamp())
        if period % DAY_S:
            return [time for time in range(first, end + 1, period) if time > start]
        days = range(period, end - first + DAY_S, period)
        times = [first, *(when_shown(anchor.astimezone(zone) + timedelta(seconds=n)) for n in days)]
        return [time for time in times if start < time <= end]


def when_shown(local):
    """The first instant at which the zone's clock shows this time or a later one."""
    for time in count(int(local.timestamp()) - 2 * HOUR_S, 60):
        shown = datetime.fromtimestamp(time, local.tzinfo)
        if shown.replace(tzinfo=None) >= local.replace(tzinfo=None):
            return time


class Trial:
    def __init__(self, seed, servers, clock):
        self.random, self.servers, self.clock = random.Random(seed), servers, clock
        self.jobs = [ExpectedJob(f"job{number}") for number in range(3)]
        self.stalled_claims = []
        for job in self.jobs:
            self.edit(job)

    @property
    def server(self):
        return self.random.choice(self.servers)

    def edit(self, job=None):
        job, choose = job or self.random.choice(self.jobs), self.random.choice
        policy = choose(["BUFFER_ONE", "SKIP", "BUFFER_ALL", "REPLACE"])
        if not job.definition or choose([True, False]):
            job.schedule = self.new_schedule()
        definition = {
            **job.schedule,
            "overlap_policy": f"OVERLAP_POLICY_{policy}",
            "concurrency": choose([1, 3]),
            "jitter_ms": choose([0, 0, 2_000]),
            "misfire_policy": {
                "run_immediately": choose([True, False]),
                "max_misfire_window_secs": choose([0, 0, 45]),
                "max_catch_up": choose([1, 4]),
            },
        }
        job.revision += definition != job.definition
        job.definition = definition
        assert self.server.api.upsert(job.name, **definition).current_revision == job.revision

    def new_schedule(self):
        cron = self.random.choice(list(PERIODS))
        return {"cron_expr": cron, "schedule_kind": f"SCHEDULE_KIND_{'CRON' if cron else 'MANUAL'}"}

    def redeploy(self):
        job = self.random.choice(self.jobs)
        assert self.server.api.upsert(job.name, **job.definition).current_revision == job.revision

    def pause_or_resume(self):
        job, api = self.random.choice(self.jobs), self.server.api
        job.paused = self.random.random() < 0.4
        (api.PauseJob if job.paused else api.ResumeJob)(job_name=job.name)

    def pass_time(self, seconds=None):
        """Waits for nothing, so that a built-in ticker races whatever comes next."""
        start = int(self.clock.now.timestamp())
        end = start + (seconds or self.random.choice([1, 2, 5, 14, 16, 61]))
        self.clock.now = datetime.fromtimestamp(end, UTC)
        for job in self.jobs:
            job.live_through(start, end)

    def downtime(self):
        server = self.server
        server.stop()
        self.pass_time(self.random.choice([100, 2_500]))
        server.restart()

    def race(self):
        """Coordinators claim while a job is being changed."""
        calls = [
            (self.server.api, self.random.randint(1, 3), self.random.sample(range(64), 48))
            for _ in range(3)
        ]
        with ThreadPoolExecutor(len(calls)) as pool:
            replies = [pool.submit(a.ClaimDue, limit=n, partitions=p) for a, n, p in calls]
            self.random.choice([self.edit, self.pause_or_resume, self.redeploy, self.work])()
        for reply in replies:
            reply.result()

    def tick(self):
        self.server.advance()
        self.server.api.ClaimDue()

    def stall(self):
        self.stalled_claims.append(claim_only(self.server, "stalled"))

    def wake_stalled(self):
        if self.stalled_claims:
            finish_claim(self.server, self.random.choice(self.stalled_claims))

    def work(self):
        api = self.server.api
        for run in api.reserve(6):
            api.report(run)

    def step(self):
        weights = {self.pass_time: 30, self.tick: 12, self.race: 12, self.edit: 6, self.work: 10}
        weights |= {self.pause_or_resume: 6, self.stall: 6, self.wake_stalled: 6, self.downtime: 2}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def settle(self):
        self.pass_time(5)
        api = self.server.api
        for job in self.jobs:
            api.ResumeJob(job_name=job.name)
        # Pausing settles at once what a ticker may be in the middle of.
        for job in self.jobs:
            api.PauseJob(job_name=job.name)


class CalendarTrial(Trial):
    """Hours pass at a step, across a change of the clocks."""

    def __init__(self, seed, servers, clock):
        self.zone, start = CLOCK_CHANGES[seed % len(CLOCK_CHANGES)]
        clock.now = self.start = at(start)
        super().__init__(seed, servers, clock)

    def new_schedule(self):
        # An anchor at the start's time of day meets the hour that is skipped or repeated.
        shift = timedelta(days=self.random.randint(-2, 1), hours=self.random.choice([0, 0, 1, 7]))
        days = sorted(self.random.sample(range(12), self.random.choice([0, 3, 6])))
        return {
            "cron_expr": self.random.choice(list(ANCHORED_PERIODS)),
            "timezone": self.zone,
            "anchor_at": self.start + shift,
            "excluded_dates": [str(self.start.date() + timedelta(days=day)) for day in days],
        }

    def pass_time(self, seconds=None):
        if seconds is None:
            # Half the time it stops at some job's tick, which is then on time.
            now, job = int(self.clock.now.timestamp()), self.random.choice(self.jobs)
            ahead = job.times(now, now + DAY_S, ZoneInfo(self.zone))
            seconds = self.random.choice([ahead[0] - now if ahead else DAY_S, 9 * HOUR_S])
        super().pass_time(seconds)


def check_accounts(api, job):
    """Returns how many ticks became runs."""
    times = [tick.at for tick in job.ticks]
    fates = {time: [] for time in times}
    runs = api.all_runs(job_name=job.name)
    for run in runs:
        fates[run.scheduled_for.seconds].append(run.job_revision)

    previous = None
    for skip in reversed(api.ListSkips(job_name=job.name, page_size=1_000).skips):
        first = bisect_left(times, skip.first_at.seconds)
        end = bisect_right(times, skip.last_at.seconds)
        assert (times[first], times[end - 1]) == (skip.first_at.seconds, skip.last_at.seconds)
        assert skip.count == end - first if skip.HasField("count") else end - first > 1_000
        assert previous != (first, skip.reason), "consecutive skips share a row"
        previous = end, skip.reason
        for time in times[first:end]:
            fates[time].append(reason_of(skip))

    for tick in job.ticks:
        allowed = [[tick.revision], ["MISFIRE"], ["OVERLAP"]]
        if tick.paused or tick.excluded:
            allowed = [["PAUSED" if tick.paused else "EXCLUDED"]]
        assert fates[tick.at] in allowed, (job.name, tick)
    return len(runs)


@pytest.mark.parametrize("kind", [Trial, CalendarTrial])
@pytest.mark.parametrize("seed", SEEDS)
def test_each_tick_is_one_run_or_inside_one_skip(
    database, start_server, clock, seed, kind, record_property
):
    settings = {"clock": clock, "retention": Retention(365 * DAY, 365 * DAY)}
    servers = [start_server(database, **settings, ticker=seed % 2 == 1)]
    if database.startswith("postgres"):
        servers.append(start_server(database, **settings, ticker=False))
    trial = kind(seed, servers, clock)
    for _ in range(STEPS):
        trial.step()
    trial.settle()

    runs = sum(check_accounts(trial.server.api, job) for job in trial.jobs)
    ticks = sum(len(job.ticks) for job in trial.jobs)
    assert ticks > 0
    record_property("runs", runs)
    record_property("ticks", ticks)
