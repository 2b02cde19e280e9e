"""Durable workflows, beside DBOS."""

import time

from benchmarks.cases.drain import last_commit
from benchmarks.contenders import DBOS, DUELINES
from benchmarks.lab import Lab, expect
from benchmarks.model import Case, Entry, Figures, Target
from benchmarks.trial import new_trial

_RATE = "workflows/s"
_WORKFLOWS = 1_000
_STEPS = 10
_AT_ONCE = 100


def workflows(lab: Lab, contender: str) -> Figures:
    """From asking for the workflows until the last one's result is committed.

    Each step is async and returns a number, which is committed before the next step begins. One
    process both asks and works. DBOS starts each workflow directly, which spares it the polling of
    its queues; Dueline enqueues them in one batch and starts a worker.
    """
    count = lab.scaled(_WORKFLOWS)
    with new_trial(lab, contender) as trial:
        (worker,) = trial.clients(1)
        trial.settle()
        meter, began = trial.cpu_meter([worker]), time.time()
        worker.ask("run_workflows", count=count, steps=_STEPS, at_once=_AT_ONCE)
        worker.ask("first_and_last_start", runs=count)
        figures = {_RATE: count / (last_commit(trial) - began), **meter.per_run(count)}
        expect("successes", trial.database.number(trial.ledger.count_succeeded), count)
        return figures


CASES = [
    Case(
        "workflows",
        "1,000 workflows of 10 steps, 100 at once",
        [Entry(contender, workflows, once=contender == DBOS) for contender in (*DUELINES, DBOS)],
        [Target(contender, _RATE, [DBOS], at_least=10) for contender in DUELINES],
    )
]
