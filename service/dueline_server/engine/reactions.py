"""What follows from a transaction's changes, before it dispatches and commits.

Whatever depends on the end of a run is listed here, so that no way of ending can be missed. A
success reaches the reactions only if `store.runs.finish` sees that it has effects, so a reaction to
a new kind of run needs a condition there too.
"""

from collections.abc import Callable, Sequence

from dueline_server.domain.runs import FinishedRun
from dueline_server.engine import job_health
from dueline_server.engine.coordination import debouncing, limiting, pausing, waiting
from dueline_server.store.db.transaction import Transaction

_WHEN_RUNS_FINISH: list[Callable[[Transaction, Sequence[FinishedRun]], None]] = [
    job_health.note_finished_runs,
    debouncing.release_successors,
    limiting.release,
    waiting.note_finished,
]


def react(tx: Transaction) -> None:
    react_to_finished_runs(tx)
    pausing.begin_those_asked_for(tx)
    # Last, so that limits are locked after jobs, and all at once.
    limiting.settle(tx)
    # It fails a run that costs more than its rate.
    if tx.changes.finished_runs:
        react(tx)


def react_to_finished_runs(tx: Transaction) -> None:
    # A reaction may itself finish runs.
    while (finished := tx.changes.finished_runs) or waiting.is_unsettled(tx):
        tx.changes.finished_runs = []
        for reaction in _WHEN_RUNS_FINISH if finished else ():
            reaction(tx, finished)
        waiting.settle(tx)
