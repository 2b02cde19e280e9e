"""A workflow that is cancelled at any point, even while undoing, undoes each step once, in turn."""

import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from dueline import JobState, PermanentFailure, Snooze, Step, Worker, task
from dueline.v1.workflow_pb2 import STEP_KIND_UNDO, STEP_STATE_SUCCEEDED
from tests.sdk.statuses import WAIT_S
from tests.support.tools import ROOT


@dataclass
class Bank:
    """It carries out each request once for each key. At one of its points the run is disturbed."""

    disturb: object
    at: int
    points: int = 0
    effects: dict = field(default_factory=dict)

    def point(self):
        self.points += 1
        if self.points == self.at:
            self.disturb()

    def request(self, ctx, effect):
        self.point()
        self.effects.setdefault(ctx.step_key, effect)
        self.point()
        return effect


@pytest.mark.parametrize("fails", [False, True])
def test_each_completed_step_is_undone_once_and_last_first(live_server, client, start, fails):
    banks = {}

    @task
    def book(ctx, at: int, also_stops: bool):
        def disturb():
            client.cancel_run(ctx.run_id)
            if also_stops:
                raise Snooze(0)

        bank = banks.setdefault(ctx.run_id, Bank(disturb, at))

        def undo(effect):
            bank.request(ctx, f"undo {effect}")

        for leg in ("flight", "hotel", "car"):
            ctx.step(Step("book", item=leg, undo=undo), bank.request, ctx, leg)
            bank.point()
            if leg == "hotel":
                ctx.wait("pause", 0.01)
        if fails:
            raise PermanentFailure("no visa")

    start(Worker(live_server.address, tasks=[book], capacity=10, grace=0))
    whole = client.enqueue(book.bind(0, False))
    whole.wait(WAIT_S)
    points = range(1, banks[whole.id].points + 1)
    runs = client.enqueue_many(book.bind(at, stops) for at in points for stops in (False, True))
    for run in runs:
        status = run.wait(WAIT_S)
        effects = list(banks[run.id].effects.values())
        done = effects[: len(effects) // 2]
        assert status.state in (JobState.JOB_STATE_CANCELLED, JobState.JOB_STATE_FAILED)
        assert done and effects == done + [f"undo {leg}" for leg in reversed(done)], status
        undos = [step for step in client.list_steps(run.id) if step.kind == STEP_KIND_UNDO]
        assert [(step.item, step.state) for step in undos] == [
            (leg, STEP_STATE_SUCCEEDED) for leg in reversed(done)
        ]


def test_the_example_order_is_refunded(live_server, monkeypatch):
    monkeypatch.setenv("DUELINE_ADDRESS", live_server.address)
    command = [sys.executable, ROOT / "examples" / "orders.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    words = [line.split()[0] for line in done.stdout.splitlines()]
    assert sorted(words) == ["captured", "counted", "receipt", "refunded"]
