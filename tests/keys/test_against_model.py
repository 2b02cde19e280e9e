"""Random histories of keyed runs, judged by a model that knows only the promises."""

import random
from collections import defaultdict
from dataclasses import dataclass

import pytest

from dueline_server.store.tables import holds, limits
from tests.keys.moves import rate, take
from tests.runs.steps import count_rows, prune

LIMITS = {"wide": 2, "line": 1, "queue": 1}
ORDERED_KEYS = ("line", "queue")
RATES = {"fast": (6, 500), "slow": (4, 1_500), "even": (4, 1_500)}


@dataclass
class ModelRun:
    job_type: str
    tenant: int
    key: str | None
    costs: dict
    due_ms: int
    state: str = "pending"


class Model:
    def __init__(self):
        self.now_ms = 0
        self.runs = {}
        # By (tenant, key): the ids of unfinished runs in order, and (time, cost) of each start.
        self.lines = defaultdict(list)
        self.starts = defaultdict(list)
        # By (type, tenant, key), when it ends.
        self.pauses = {}

    def add(self, run_id, run):
        self.runs[run_id] = run
        self.lines[run.tenant, run.key].append(run_id)

    def end(self, run_id):
        run = self.runs[run_id]
        run.state = "ended"
        self.lines[run.tenant, run.key].remove(run_id)

    def obstacle(self, run_id):
        """Why the run may not start now, if it may not."""
        run = self.runs[run_id]
        line = self.lines[run.tenant, run.key]
        targets = [(run.job_type, None, ""), ("", run.tenant, "")]
        targets += [("", run.tenant, key) for key in (run.key, *run.costs)]
        if run.state != "pending" or run.due_ms > self.now_ms:
            return "not due"
        if any(self.pauses.get(target, 0) > self.now_ms for target in targets):
            return "paused"
        if run.key in ORDERED_KEYS and line[0] != run_id:
            return "not its turn"
        if run.key and sum(self.runs[i].state == "running" for i in line) >= LIMITS[run.key]:
            return "key is full"
        for key, cost in run.costs.items():
            limit, per_ms = RATES[key]
            spent = sum(c for at, c in self.starts[run.tenant, key] if at > self.now_ms - per_ms)
            if spent + cost > limit:
                return "rate is spent"
        return None

    def start(self, run_id):
        assert self.obstacle(run_id) is None
        run = self.runs[run_id]
        run.state = "running"
        for key, cost in run.costs.items():
            self.starts[run.tenant, key].append((self.now_ms, cost))

    def check_nothing_is_left_idle(self):
        """A run may wait behind one that is saving up a rate, or that holds its key meanwhile."""
        rated = [run for run in self.runs.values() if run.state == "pending" and run.costs]
        for run_id, run in self.runs.items():
            others = [o for o in rated if o is not run and o.tenant == run.tenant]
            if not any(o.costs.keys() & run.costs or (o.key == run.key == "wide") for o in others):
                assert self.obstacle(run_id), run


class History:
    def __init__(self, server, seed):
        self.server, self.api, self.chance = server, server.api, random.Random(seed)
        self.model, self.held, self.retriable = Model(), [], []

    def enqueue(self):
        chance = self.chance
        costs = {k: chance.randint(1, 4) for k in chance.sample(list(RATES), chance.randrange(4))}
        key, delay_ms = chance.choice([None, *LIMITS]), chance.choice([0, 0, 0, 700])
        due_ms = self.model.now_ms + delay_ms
        run = ModelRun(chance.choice("ab"), chance.randrange(2), key, costs, due_ms)
        run_id = self.api.enqueue(
            run.job_type,
            tenant_id=run.tenant,
            priority=chance.randrange(3),
            delay_ms=delay_ms,
            concurrency_key=key,
            concurrency_limit=LIMITS.get(key),
            ordered=key in ORDERED_KEYS,
            rate_limits=[rate(*RATES[name], key=name, cost=cost) for name, cost in costs.items()],
            retry_policy={"max_retries": 100},
        )
        self.model.add(run_id, run)

    def work(self):
        while taken := take(self.server, lease_ms=3_600_000):
            for payload in taken:
                self.model.start(payload.id)
            self.held += taken
        self.model.check_nothing_is_left_idle()

    def report(self):
        if not self.held:
            return
        payload = self.held.pop(self.chance.randrange(len(self.held)))
        outcome = self.chance.choice(["SUCCEEDED", "FAILED", "RELEASED", "FAILED_PERMANENTLY"])
        delay_ms, pauses_key = self.chance.choice([100, 900]), self.chance.random() < 0.3
        assert self.api.report(payload, outcome, delay_ms=delay_ms, pause_key=pauses_key).accepted
        model, run = self.model, self.model.runs[payload.id]
        if outcome in ("FAILED", "RELEASED"):
            run.state, run.due_ms = "pending", model.now_ms + delay_ms
            for key in ([run.key] if run.key else run.costs) if pauses_key else ():
                target = "", run.tenant, key
                model.pauses[target] = max(model.pauses.get(target, 0), run.due_ms)
        else:
            model.end(payload.id)
            self.retriable += [payload.id] * (outcome != "SUCCEEDED")

    def cancel(self):
        if pending := [i for i, run in self.model.runs.items() if run.state == "pending"]:
            self.api.CancelRun(run_id=(run_id := self.chance.choice(pending)))
            self.model.end(run_id)
            self.retriable.append(run_id)

    def retry(self):
        if self.retriable:
            self.api.RetryRun(run_id=(run_id := self.retriable.pop()))
            run = self.model.runs[run_id]
            run.state, run.due_ms = "pending", 0
            self.model.add(run_id, run)

    def pause(self):
        chance, tenant = self.chance, self.chance.randrange(2)
        key = chance.choice([*LIMITS, *RATES])
        target = chance.choice(
            [(chance.choice("ab"), None, ""), ("", tenant, ""), ("", tenant, key)]
        )
        for_ms = chance.choice([300, 2_000])
        self.api.Pause(**self._fields(target), for_ms=for_ms)
        self.model.pauses[target] = self.model.now_ms + for_ms

    def resume(self):
        if self.model.pauses:
            target, until_ms = self.model.pauses.popitem()
            assert self.api.Resume(**self._fields(target)).resumed == (until_ms > self.model.now_ms)

    @staticmethod
    def _fields(target):
        return dict(zip(("job_type", "tenant_id", "key"), target, strict=True))

    def wait(self, ms=None):
        ms = ms or self.chance.choice([100, 400, 2_100])
        self.model.now_ms += ms
        self.server.advance(ms / 1_000)

    def drain(self):
        """Some run must start in each few windows, or they are waiting for each other."""
        idle = 0
        while any(run.state != "ended" for run in self.model.runs.values()):
            self.wait(1_500)
            self.work()
            idle = 0 if self.held else idle + 1
            assert idle < 3
            while self.held:
                self.api.report(payload := self.held.pop())
                self.model.end(payload.id)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
)
def test_order_rates_keys_and_pauses_hold_together(server, seed):
    history = History(server, seed)
    weights = {"enqueue": 6, "work": 3, "report": 5, "wait": 2}
    weights |= dict.fromkeys(["cancel", "retry", "pause", "resume"], 1)
    for move in history.chance.choices(list(weights), list(weights.values()), k=150):
        getattr(history, move)()
    history.drain()
    for _ in range(2):
        server.advance(2 * 86_400)
    prune(server)
    assert count_rows(server, holds) == count_rows(server, limits) == 0
