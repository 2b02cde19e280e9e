"""The drain beside Graphile Worker, with each at its best settings."""

import json
from functools import partial

from benchmarks.cases.drain import RATE, RUNS, drain, fill, set_to_work, timed_drain
from benchmarks.contenders import GRAPHILE, POSTGRES, SQLITE
from benchmarks.lab import Lab
from benchmarks.model import Case, Entry, Figures, Target
from benchmarks.processes import ROOT, output_of
from benchmarks.trial import new_trial

_FOLDER = ROOT / "benchmarks/node"
_CONCURRENT_JOBS = 24
_CAPACITY = 100


def _command(lab: Lab) -> list[str]:
    if "Graphile Worker" not in lab.versions:
        output_of("npm", "install", "--loglevel=error", "--ignore-scripts", cwd=_FOLDER)
        pinned = json.loads((_FOLDER / "package.json").read_text())["dependencies"]
        lab.versions["Node.js"] = output_of("node", "--version")
        lab.versions["Graphile Worker"] = pinned["graphile-worker"]
    return ["node", str(_FOLDER / "with_graphile.mjs")]


def graphile_drain(lab: Lab, contender: str) -> Figures:
    """The drain, timed in the same way, with a local queue of 500 and batched completion.

    Graphile Worker deletes a job that succeeds, where Dueline keeps its history.
    """
    runs, command = lab.scaled(RUNS), _command(lab)
    with new_trial(lab, contender) as trial:
        producer, worker = trial.clients(2, program=command)
        fill(trial, producer, runs)
        return timed_drain(trial, [worker], runs, partial(set_to_work, [worker], _CONCURRENT_JOBS))


CASES = [
    Case(
        "drain-graphile",
        "Drain at the best settings of each",
        [
            *(Entry(ours, partial(drain, capacity=_CAPACITY)) for ours in (SQLITE, POSTGRES)),
            Entry(GRAPHILE, graphile_drain),
        ],
        [Target(SQLITE, RATE, [GRAPHILE]), Target(POSTGRES, RATE, [GRAPHILE], at_least=1)],
    )
]
