"""Lets an edit of a job reach a run that was running or finished then, and is pending again.

Otherwise the run could wait for a worker that is gone, holding its job's only slot for ever.
"""

from collections.abc import Iterable

from dueline.v1.job_pb2 import Job
from dueline_server.domain.jobs import rerouted
from dueline_server.domain.runs import Lane, Run
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.schedules import jobs


class Routes:
    def __init__(self, tx: Transaction, runs: Iterable[Run]) -> None:
        found = jobs.lock(tx, {run.job_name for run in runs if run.job_name})
        self._jobs = {name: (stored.first_seq, stored.parsed()) for name, stored in found.items()}

    def _job_of(self, run: Run) -> Job | None:
        """A later job of the same name is another job, and may be another tenant's."""
        first_seq, job = self._jobs.get(run.job_name or "", (0, None))
        return job if run.seq >= first_seq else None

    def lane_for(self, run: Run, lane: Lane) -> Lane | None:
        """None if the job now has another script, which cancels its pending runs.

        One that has stored steps is under way, and is left to finish with the old script.
        """
        job = self._job_of(run)
        if job is None:
            return lane
        if job.script_name == lane.job_type:
            return rerouted(lane, job)
        return lane if run.undo_goal or (run.step_count and not run.is_finished) else None

    def is_orphan(self, run: Run) -> bool:
        """Whether the job that made the run has been deleted."""
        return self._job_of(run) is None
