"""Dueline's Go worker beside River."""

from functools import partial

from benchmarks.cases.drain import (
    RUNS,
    fill,
    prefetch_targets,
    set_to_work,
    timed_drain,
    with_and_without_prefetch,
)
from benchmarks.contenders import RIVER
from benchmarks.lab import Lab
from benchmarks.model import Case, Entry, Figures
from benchmarks.processes import ROOT, output_of
from benchmarks.trial import new_trial

_CAPACITY = 2_000
_go = partial(output_of, "go", cwd=ROOT / "benchmarks/go")


def _program(lab: Lab) -> list[str]:
    path = lab.folder / "go-client"
    if not path.exists():
        _go("build", "-buildvcs=false", "-o", str(path), ".")
        lab.versions["Go"] = _go("env", "GOVERSION")
        lab.versions["River"] = _go(
            "list", "-m", "-f", "{{.Version}}", "github.com/riverqueue/river"
        )
    return [str(path)]


def go_drain(lab: Lab, contender: str, prefetch: int | None = None) -> Figures:
    """The drain, timed in the same way, with workers in Go that run 2,000 handlers at once.

    River fetches as often as it allows, through a pgx pool. It frees a handler's place before the
    result is stored, so it may have more runs in hand than Dueline's worker.
    """
    runs, program = lab.scaled(RUNS), _program(lab)
    with new_trial(lab, contender) as trial:
        (producer,) = trial.clients(1, program=program if contender == RIVER else None)
        workers = trial.clients(1, program=program)
        workers[0].ask("configure", prefetch=prefetch)
        fill(trial, producer, runs)
        return timed_drain(trial, workers, runs, partial(set_to_work, workers, _CAPACITY))


CASES = [
    Case(
        "drain-go",
        "Drain with a Go worker",
        [*with_and_without_prefetch(go_drain), Entry(RIVER, go_drain)],
        prefetch_targets(RIVER, 2, 1.75),
    )
]
