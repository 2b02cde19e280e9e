"""How fast one producer process stores runs."""

from functools import partial

from benchmarks.cases.drain import RATE
from benchmarks.contenders import DUELINES, PGQUEUER, POSTGRES, PROCRASTINATE, SQLITE
from benchmarks.lab import Lab, expect
from benchmarks.model import Case, Entry, Figures, Target
from benchmarks.trial import new_trial

# It is slower, and no target rests on it.
_PROCRASTINATE_SHARE = 0.25
# Enough for every connection of a pool to have prepared its statement.
_WARM_UP_CALLS_PER_TASK = 2


def enqueue(lab: Lab, contender: str, runs: int, batch: int = 1, tasks: int = 1) -> Figures:
    """Each task makes one call after another, and each call returns after its commit.

    The clock includes building the payloads, and starts after connecting and two calls by each
    task. No worker runs. The stored runs are then counted in the database.
    """
    runs = lab.scaled(round(runs * (_PROCRASTINATE_SHARE if contender == PROCRASTINATE else 1)))
    warm_up = _WARM_UP_CALLS_PER_TASK * tasks * batch
    with new_trial(lab, contender) as trial:
        (producer,) = trial.clients(1)
        producer.ask("enqueue", runs=warm_up, batch=batch, tasks=tasks)
        trial.settle()
        meter = trial.cpu_meter([producer])
        seconds = producer.ask("enqueue", runs=runs, batch=batch, tasks=tasks)
        figures = {RATE: runs / seconds, **meter.per_run(runs)}
        expect("stored runs", trial.database.number(trial.ledger.count_waiting), warm_up + runs)
        return figures


def _case(
    name: str,
    title: str,
    targets: tuple[float | None, float | None],
    runs: int,
    batch: int = 1,
    tasks: int = 1,
) -> Case:
    measure = partial(enqueue, runs=runs, batch=batch, tasks=tasks)
    return Case(
        name,
        title,
        [
            *(Entry(contender, measure) for contender in (*DUELINES, PGQUEUER)),
            Entry(PROCRASTINATE, measure, once=True),
        ],
        [
            Target(SQLITE, RATE, [PGQUEUER], at_least=targets[0]),
            Target(POSTGRES, RATE, [PGQUEUER], at_least=targets[1]),
        ],
    )


CASES = [
    _case("enqueue-batch", "Enqueue in batches of 1,000", (2, 1.25), runs=50_000, batch=1_000),
    _case("enqueue-concurrent", "Single enqueues from 64 tasks", (2, 1.5), runs=6_400, tasks=64),
    _case("enqueue-single", "Enqueue one at a time", (None, None), runs=1_000),
]
