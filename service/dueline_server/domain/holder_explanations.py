"""Explains a run that another task, its own parent or a timed-out handler is holding up."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dueline.v1 import status_pb2 as codes
from dueline.v1.status_pb2 import Reason
from dueline_server.domain.runs import Lane, Run
from dueline_server.domain.scoped_keys import callers_key
from dueline_server.domain.task_conflicts import conflicts
from dueline_server.domain.workers import WorkerRecord

_MOST_NAMED = 3


class RunningParent(NamedTuple):
    run: Run
    lane: Lane


class Overrun(NamedTuple):
    """A try that has timed out, and whose handler still holds a slot."""

    # None if the asker may not see the run.
    run_id: str | None
    worker_id: str


def slot_in_words(run: Run) -> str:
    key = callers_key(run.blocked_by or run.slot_key)
    return f"concurrency key `{key}`" if key else f"job `{run.job_name}`"


def explain_parent(child: Run, parent: RunningParent, held: str) -> Reason:
    return Reason(
        code=codes.REASON_CODE_BLOCKED_BY_PARENT,
        message=f"Run {child.id} is due, but its parent {parent.run.id} (`{parent.lane.job_type}`) "
        f"is still running and holds {held}. If the parent is blocked on this run's result, they "
        "may wait for each other for ever. Have the parent call `wait_for_children`, which frees "
        "what it holds while it waits.",
    )


def explain_overruns(run: Run, overruns: Sequence[Overrun]) -> Iterator[Reason]:
    for run_id, worker_id in overruns[:_MOST_NAMED]:
        whose = f"run {run_id} on worker `{worker_id}`" if run_id else "another run"
        force = f", or when that run is cancelled by force (`dueline runs cancel --force {run_id}`)"
        yield Reason(
            code=codes.REASON_CODE_HANDLER_OVERRUN,
            message=f"The handler of {whose} has timed out but not stopped, so it still holds a "
            f"place of the {slot_in_words(run)}. The place is freed when the handler returns or "
            f"its worker goes away{force if run_id else ''}.",
        )


def explain_conflict(lane: Lane, workers: Iterable[WorkerRecord]) -> Iterator[Reason]:
    for conflict in conflicts(workers):
        queues = conflict.second.worker.declaration.profile.queues
        if conflict.job_type == lane.job_type and lane.queue in queues:
            yield Reason(code=codes.REASON_CODE_TASK_CONFLICT, message=conflict.in_words())
            return
