"""The kinds of work that the writer commits, and how one transaction applies them."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, Final, NamedTuple

from dueline_server.domain.enqueue import EnqueueBatch
from dueline_server.domain.errors import Refusal
from dueline_server.engine import reactions
from dueline_server.engine.commands import enqueue, results, step_writes
from dueline_server.engine.commands.results import Renewals, Reports
from dueline_server.engine.commands.step_writes import StepWrites
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.named_locks import Kind, Lock

# Tasks take round trips of their own. Past this, the rest wait for the next transaction.
_TASKS_BUDGET_S = 0.1

# The answer to a task that was not run.
POSTPONED: Final = object()


class Task(NamedTuple):
    """Any other change. It should raise a Refusal before it writes, which spares a rollback."""

    run: Callable[[Transaction], Any]
    locks: Collection[Lock] = ()


Work = EnqueueBatch | Reports | Renewals | StepWrites | Task

# Each of these kinds is applied as one set. Checkpoints go before the results that would end them.
_APPLIED_AS_SETS: dict[type, Callable[[Transaction, Any], Sequence[Any]]] = {
    Renewals: results.apply_renewals,
    StepWrites: step_writes.apply,
    EnqueueBatch: enqueue.admit,
    Reports: results.apply_reports,
}


def locks_of(work: Work) -> Collection[Lock]:
    """The locks that work is known to need before anything has been read."""
    if isinstance(work, Task):
        return work.locks
    if not isinstance(work, EnqueueBatch):
        return ()
    wanted = {Lock(Kind.QUOTA, work.principal.name)} if work.principal.quota else set()
    # The runs of a batch mostly share one object.
    for params, _ in groupby(work.params):
        if params.unique_key:
            wanted.add(Lock(Kind.UNIQUE_KEY, params.unique_key))
        if params.debounce:
            wanted.add(Lock(Kind.DEBOUNCE_KEY, params.debounce.key))
        wanted.update(Lock(Kind.LIMIT, limit.name) for limit in params.limits)
        if params.parent_id:
            wanted.add(Lock(Kind.RUN, params.parent_id))
    return wanted


def runs_held_by(work: Work) -> list[str]:
    """The ids of the runs that a worker's message is about."""
    if isinstance(work, Reports | Renewals):
        return [item.run_id for item in work.items]
    return [item.call.run_id for item in work.items] if isinstance(work, StepWrites) else []


def apply(tx: Transaction, works: Sequence[Work]) -> list[Any]:
    """For each work, its answer or its Refusal."""
    answers: dict[type, Iterator[Any]] = {}
    for kind, apply_set in _APPLIED_AS_SETS.items():
        if alike := [work for work in works if type(work) is kind]:
            answers[kind] = iter(apply_set(tx, alike))
    answers[Task] = _run_tasks(tx, [work for work in works if isinstance(work, Task)])
    return [next(answers[type(work)]) for work in works]


def _run_tasks(tx: Transaction, tasks: Sequence[Task]) -> Iterator[Any]:
    ends_at = time.monotonic() + _TASKS_BUDGET_S
    for number, task in enumerate(tasks):
        yield POSTPONED if number and time.monotonic() > ends_at else _run_task(tx, task)


def _run_task(tx: Transaction, task: Task) -> Any:
    # So that it never meets a finished run whose end has not yet had its effects.
    reactions.react_to_finished_runs(tx)
    writes_before = tx.writes
    try:
        return task.run(tx)
    except Refusal as refusal:
        if tx.writes != writes_before:
            raise
        return refusal
