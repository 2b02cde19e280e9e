"""Random publishes, waits, signals and pauses, compared with a model that only keeps lists.

On PostgreSQL each call goes to either of two servers.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from tests.runs.test_against_model import SEEDS
from tests.workflows import moves

LEAST_STEPS = 250
# A trial goes on until it has an event that was published at each of these times of a wait.
MOMENTS = {"before", "during", "after"}
NAMES, KEYS, TENANTS = ("placed", "paid"), ("", "7"), (None, None, None, 1)
JOB_TENANTS = {"for all": None, "for one": 1}


@dataclass(eq=False)
class Message:
    """An event, or with no key a signal."""

    name: str
    key: str | None
    tenant: int | None
    at: int
    number: int
    # By job name, its run's id or None.
    ticks: dict = field(default_factory=dict)
    received_by: set = field(default_factory=set)


@dataclass
class Wait:
    kind: str
    signals: list
    events: list
    began: int
    deadline: int
    look_back: int


@dataclass(eq=False)
class Run:
    id: str
    tenant: int | None
    # When it was made or, if an event started it, when that was published.
    made_at: int
    started_by: Message | None = None
    signals: list = field(default_factory=list)
    # By name and key, the number of the last event that it received.
    last: dict = field(default_factory=dict)
    waits: int = 0
    wait: Wait | None = None
    is_asleep: bool = False
    # Its try, while it is running.
    payload: object = None


class Trial:
    def __init__(self, seed, servers):
        self.random, self.servers = random.Random(seed), servers
        self.choose = self.random.choice
        self.start, self.now, self.sent = servers[0].clock.now, 0, 0
        self.events, self.runs, self.paused, self.skips = [], {}, set(), Counter()
        # When the events that matter to each wait were published, as against that wait.
        self.seen = Counter()
        for name, tenant in JOB_TENANTS.items():
            self.api.upsert(name, on_event="placed", tenant_id=tenant)

    @property
    def api(self):
        return self.choose(self.servers).api

    def of_topics(self, run):
        topics = run.wait.events
        return [e for e in self.events if (e.name, e.key) in topics and e.tenant == run.tenant]

    def first_for(self, run):
        wait = run.wait
        signals = [
            each
            for each in run.signals
            if each.name in wait.signals and (each.at < wait.deadline or each.at <= wait.began)
        ]
        events = [
            each
            for each in self.of_topics(run)
            if each is not run.started_by
            and each.number > run.last.get((each.name, each.key), 0)
            and run.made_at - wait.look_back <= each.at < max(wait.deadline, wait.began + 1)
        ]
        return min(signals + events, key=lambda each: each.at, default=None)

    def enqueue(self):
        run_id = self.api.enqueue(tenant_id=(tenant := self.choose(TENANTS)))
        self.runs[run_id] = Run(run_id, tenant, self.now)

    def publish(self, *name_key_and_tenant):
        self.sent += 1
        chosen = name_key_and_tenant or map(self.choose, (NAMES, KEYS, TENANTS))
        event = Message(*chosen, self.now, self.sent)
        fields = {"name": event.name, "key": event.key, "tenant_id": event.tenant}
        fields |= {"event_id": str(event.number), "data_json": str(event.number)}
        reply = self.api.PublishEvent(**fields)
        heard = self.jobs_hearing(event)
        assert reply.skipped_jobs == [job for job in heard if job in self.paused]
        self.skips.update(reply.skipped_jobs)
        event.ticks = dict.fromkeys(heard)
        running = [job for job in heard if job not in self.paused]
        for job, run_id in zip(running, reply.run_ids, strict=True):
            self.start_run(job, event, run_id)
        self.events.append(event)
        if self.random.random() < 0.2:
            again = self.api.PublishEvent(**fields)
            assert (again.duplicate, again.run_ids) == (True, reply.run_ids)

    def publish_too_late(self):
        """A wait's deadline passes, and its event comes before the run has seen the timeout."""
        waiting = [run for run in self.runs.values() if run.wait and not self.first_for(run)]
        if run := min(waiting, key=lambda run: run.wait.deadline, default=None):
            self.advance(max(1, run.wait.deadline + 1 - self.now))
            self.publish(*self.choose(run.wait.events), run.tenant)

    def jobs_hearing(self, event):
        own = [job for job, tenant in JOB_TENANTS.items() if tenant in (None, event.tenant)]
        return own if event.name == "placed" else []

    def start_run(self, job, event, run_id):
        event.ticks[job] = run_id
        self.runs[run_id] = Run(run_id, event.tenant, event.at, event)

    def pause_or_resume(self):
        self.paused ^= {job := self.choose(list(JOB_TENANTS))}
        (self.api.PauseJob if job in self.paused else self.api.ResumeJob)(job_name=job)

    def backfill(self):
        job, since = self.choose(list(JOB_TENANTS)), self.random.randint(0, self.now)
        start, end = (self.start + timedelta(seconds=at) for at in (since, self.now + 1))
        made = self.api.Backfill(job_name=job, start=start, end=end).run_ids
        skipped = [e for e in self.events if e.at >= since and e.ticks.get(job, "") is None]
        for event, run_id in zip(skipped, made, strict=True):
            self.start_run(job, event, run_id)

    def signal(self):
        if waiting := [run for run in self.runs.values() if run.wait]:
            self.sent += 1
            run, name = self.choose(waiting), self.choose(NAMES)
            self.api.SignalRun(run_id=run.id, name=name, data_json=str(self.sent))
            run.signals.append(Message(name, None, None, self.now, self.sent))

    def advance(self, seconds=None):
        self.now += (seconds := seconds or self.choose([1, 1, 5]))
        self.servers[0].advance(seconds)

    def reserve(self):
        """Exactly the runs whose waits are over must be due."""
        server = self.choose(self.servers)
        server.advance()
        taken = {each.id: each for each in server.api.reserve(999, lease_ms=3_600_000)}
        idle = [run for run in self.runs.values() if not run.payload]
        due = [r for r in idle if not r.is_asleep or self.first_for(r) or self.is_late(r)]
        assert taken.keys() == {run.id for run in due}
        for run in due:
            run.payload = taken[run.id]
            if run.is_asleep:
                self.ask(run, {})

    def is_late(self, run):
        return self.now >= run.wait.deadline

    def act(self):
        """A try begins a wait or is suspended. These are two moves, so events can come between."""
        if not (running := [run for run in self.runs.values() if run.payload]):
            return self.reserve()
        run = self.choose(running[:4])
        if run.wait:
            assert self.api.report(run.payload, "SUSPENDED").accepted
            run.payload, run.is_asleep = None, True
        elif run.waits == 4:
            assert self.api.report(self.runs.pop(run.id).payload).accepted
        else:
            self.begin_wait(run)

    def begin_wait(self, run):
        kind, delay = self.choose(["EVENT", "ANY"]), self.choose([0, 3, 99, 99])
        topics = [(name, key) for name in NAMES for key in KEYS]
        events = self.random.sample(topics, 1 if kind == "EVENT" else 2)
        signals = self.random.sample(NAMES, 0 if kind == "EVENT" else self.choose([1, 2]))
        look_back = self.choose([0, 0, 4])
        run.wait = Wait(kind, signals, events, self.now, self.now + delay, look_back)
        run.waits += 1
        awaited = [{"name": name, "key": key} for name, key in events]
        spans = {"delay_ms": delay * 1_000, "look_back_ms": look_back * 1_000}
        self.ask(run, {"events": awaited, "signals": signals, **spans})

    def ask(self, run, fields):
        wait, first = run.wait, self.first_for(run)
        step = moves.wait(self.api, run.payload, wait.kind, number=run.waits, **fields)
        state = "SUCCEEDED" if first else "FAILED" if self.is_late(run) else "WAITING"
        value = first and first.number
        if first and wait.kind == "ANY":
            key = {} if first.key is None else {"key": first.key}
            value = {"name": first.name, **key, "data": value}
        assert (moves.state_of(step), json.loads(step.value_json)) == (state, value)
        if first in run.signals:
            run.signals.remove(first)
        elif first:
            run.last[first.name, first.key] = first.number
            first.received_by.add(run.id)
            self.seen["before" if fields else "during"] += 1
        elif any(event.at > wait.deadline for event in self.of_topics(run)):
            self.seen["after"] += 1
        if state != "WAITING":
            run.wait, run.is_asleep = None, False

    def step(self):
        weights = {self.act: 45, self.publish: 14, self.reserve: 10, self.advance: 8}
        weights |= {self.enqueue: 4, self.signal: 3, self.pause_or_resume: 4, self.backfill: 1}
        weights[self.publish_too_late] = 2
        self.random.choices(list(weights), list(weights.values()))[0]()

    def compare(self):
        stored = self.api.ListEvents(page_size=1_000).events[::-1]
        for listed, event in zip(stored, self.events, strict=True):
            assert {tick.job_name: tick.run_id or None for tick in listed.ticks} == event.ticks
            assert listed.woken_count == len(event.received_by)
            assert event.received_by.issuperset(listed.woken_run_ids)
        for job in JOB_TENANTS:
            made = {event.ticks.get(job) for event in self.events} - {None}
            assert {run.id for run in self.api.all_runs(job_name=job)} == made
            skips = self.api.ListSkips(job_name=job).skips
            assert sum(skip.count for skip in skips) == self.skips[job]


@pytest.mark.parametrize("seed", SEEDS)
def test_events_agree_with_the_model(server, start_server, seed, record_property):
    db = server.settings.db
    others = [start_server(db, clock=server.clock)] if db.startswith("postgres") else []
    trial = Trial(seed, [server, *others])
    for _ in range(LEAST_STEPS):
        trial.step()
    while trial.seen.keys() != MOMENTS:
        trial.step()
    trial.compare()
    for moment, count in trial.seen.items():
        record_property(f"events published {moment} their wait", count)
