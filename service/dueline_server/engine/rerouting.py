"""Lets an edit of a job reach a run that was running or finished then, and is pending again.

Otherwise the run could wait for a worker that is gone, holding its job's only slot for ever.
"""

from collections.abc import Iterable

from dueline.v1.job_pb2 import Job
from dueline_server.domain.jobs import rerouted, tenant_of
from dueline_server.domain.runs import Lane, Run
from dueline_server.store import jobs
from dueline_server.store.transaction import Transaction


class Routes:
    def __init__(self, tx: Transaction, runs: Iterable[Run]) -> None:
        found = jobs.load(tx, {run.job_name for run in runs if run.job_name})
        self._jobs: dict[str | None, Job] = {name: job.parsed() for name, job in found.items()}

    def lane_for(self, run: Run, lane: Lane) -> Lane | None:
        """None if the job now has another script, which cancels its pending runs."""
        job = self._jobs.get(run.job_name)
        if job is None or tenant_of(job) != run.tenant_id:
            return lane
        # An app's queue takes no run that was made for an ordinary job of the same name.
        if job.external_type and lane.queue != job.pool:
            return lane
        return rerouted(lane, job) if job.script_name == lane.job_type else None
