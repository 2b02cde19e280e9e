"""Finds the stored runs and jobs that some tasks could not run. It calls none of the tasks."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dueline._client.clients import Client
from dueline._errors import InvalidArgumentError
from dueline._handler import Task
from dueline._hosting import COMMAND_TYPE_PREFIX
from dueline.v1.job_pb2 import Job
from dueline.v1.payload_pb2 import JobPayload
from dueline.v1.status_pb2 import JobStatus

_PAGE_SIZE = 1_000
_NO_TASK = "there is no such task"
_OTHER_SIGNATURE = "its required arguments have changed since the job was written"


@dataclass
class Misfit:
    """The runs and jobs of one type that do not fit for one cause."""

    job_type: str
    cause: str
    runs: int = 0
    jobs: int = 0
    example_run_id: str = ""
    example_job_name: str = ""


@dataclass
class Findings:
    runs: int
    jobs: int
    # By type, and within a type the most common first.
    misfits: list[Misfit]


class Check:
    def __init__(self, tasks: Iterable[Task[..., Any]], ignored_types: Collection[str]) -> None:
        self._tasks = {task.name: task for task in tasks}
        self._ignored_types = ignored_types
        self._misfits: dict[tuple[str, str], Misfit] = {}
        self._runs = 0
        self._jobs = 0

    def findings(self) -> Findings:
        misfits = sorted(self._misfits.values(), key=lambda m: (m.job_type, -m.runs - m.jobs))
        return Findings(self._runs, self._jobs, misfits)

    def _ignores(self, job_type: str) -> bool:
        """A job's command is run by `dueline work --jobs`, and needs no task."""
        return job_type in self._ignored_types or job_type.startswith(COMMAND_TYPE_PREFIX)

    def add_run(self, run: JobStatus) -> None:
        if self._ignores(run.job_type):
            return
        self._runs += 1
        payload = JobPayload(job_type=run.job_type, queue=run.queue, data=run.payload)
        payload.from_event = run.from_event
        if run.binary_payload:
            payload.binary_data = run.binary_payload
        if misfit := self._misfit_of(payload):
            misfit.runs += 1
            misfit.example_run_id = run.id

    def add_job(self, job: Job) -> None:
        if self._ignores(job.script_name):
            return
        self._jobs += 1
        payload = JobPayload(job_type=job.script_name, queue=job.pool, data=job.params_json)
        if misfit := self._misfit_of(payload, job.script_sig_hash, is_partial=bool(job.on_event)):
            misfit.jobs += 1
            misfit.example_job_name = job.job_name

    def _misfit_of(
        self, payload: JobPayload, sig_hash: str = "", *, is_partial: bool = False
    ) -> Misfit | None:
        task = self._tasks.get(payload.job_type)
        if task is None:
            cause = _NO_TASK
        else:
            cause = (
                _params_misfit(task, payload.data) if is_partial else task._adapter.misfit(payload)
            )
        if task and not cause and sig_hash not in ("", task.sig_hash):
            cause = _OTHER_SIGNATURE
        key = payload.job_type, cause
        return self._misfits.setdefault(key, Misfit(*key)) if cause else None


def _params_misfit(task: Task[..., Any], params_json: str) -> str:
    """An event job's params need only be a part of the arguments, as each event brings the rest."""
    try:
        task._dump_arguments(params_json, is_partial=True)
    except InvalidArgumentError as error:
        return str(error)
    return ""


def unfinished_runs(client: Client, queue: str) -> Iterator[JobStatus]:
    """Running ones are listed before and after the others, as runs move between the two states."""
    seen = set()
    for state in ("running", "pending", "running"):
        for run in client.list_runs(queue=queue, state=state, page_size=_PAGE_SIZE):
            if run.id not in seen:
                seen.add(run.id)
                yield run


def jobs_that_can_fire(client: Client, queue: str) -> Iterator[Job]:
    """Includes paused jobs, and leaves out a one-off job that has had its run."""
    listed = client.list_jobs(pool=queue, page_size=_PAGE_SIZE)
    return (job for job in listed if not job.HasField("run_once_completed_at"))
