"""Under random edits, pauses, downtime and rival coordinators, no tick is lost or doubled.

Set DUELINE_TEST_SEEDS to try more seeds than usual.
"""

import os
import random
from bisect import bisect_left, bisect_right
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from tests.schedules.history import claim_only, finish_claim, reason_of

SEEDS = range(int(os.environ.get("DUELINE_TEST_SEEDS", "2")))
STEPS = 120
# Each fires at the multiples of its period in seconds, so the test needs no cron of its own.
PERIODS = {"*/2 * * * * *": 2, "@every 7s": 7, "*/20 * * * * *": 20, "* * * * *": 60, "": None}


class Tick(NamedTuple):
    at: int
    paused: bool
    revision: int


class ExpectedJob:
    """A job's ticks, worked out from its edits alone."""

    def __init__(self, name):
        self.name, self.definition = name, None
        self.paused, self.revision, self.ticks = False, 0, []

    def live_through(self, start, end):
        if period := PERIODS[self.definition["cron_expr"]]:
            times = range((start // period + 1) * period, end + 1, period)
            self.ticks += [Tick(time, self.paused, self.revision) for time in times]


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
        same_schedule = job.definition and choose([True, False])
        definition = {
            "cron_expr": job.definition["cron_expr"] if same_schedule else choose(list(PERIODS)),
            "overlap_policy": f"OVERLAP_POLICY_{policy}",
            "concurrency": choose([1, 3]),
            "jitter_ms": choose([0, 0, 5_000]),
            "misfire_policy": {
                "run_immediately": choose([True, False]),
                "max_misfire_window_secs": choose([0, 0, 45]),
                "max_catch_up": choose([1, 4]),
            },
        }
        job.revision += definition != job.definition
        job.definition = definition
        assert self.server.api.upsert(job.name, **definition).current_revision == job.revision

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
        allowed = [["PAUSED"]] if tick.paused else [[tick.revision], ["MISFIRE"], ["OVERLAP"]]
        assert fates[tick.at] in allowed, (job.name, tick)
    return len(runs)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_tick_is_one_run_or_inside_one_skip(
    database, start_server, clock, seed, record_property
):
    servers = [start_server(database, clock=clock, ticker=seed % 2 == 1)]
    if database.startswith("postgres"):
        servers.append(start_server(database, clock=clock, ticker=False))
    trial = Trial(seed, servers, clock)
    for _ in range(STEPS):
        trial.step()
    trial.settle()

    runs = sum(check_accounts(trial.server.api, job) for job in trial.jobs)
    ticks = sum(len(job.ticks) for job in trial.jobs)
    assert ticks > 0
    record_property("runs", runs)
    record_property("ticks", ticks)
