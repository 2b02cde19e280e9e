"""Keeps each job's health up to date, by the rules of `domain.health`.

Health changes only under its job's lock, and the alert is stored in the same transaction. So
however many servers there are, each change raises one alert.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from dueline.v1.job_pb2 import Job
from dueline_server.domain import health, overdue, try_output
from dueline_server.domain.errors import Invalid
from dueline_server.domain.ids import new_id
from dueline_server.domain.jobs import StoredJob
from dueline_server.domain.runs import FinishedRun, Phase
from dueline_server.domain.scoped_keys import job_of_slot
from dueline_server.domain.timetable import Timetable
from dueline_server.engine import transitions
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import of_jobs, rows
from dueline_server.store.runs.try_output import chunks_of
from dueline_server.store.schedules import job_health, jobs

JOBS_PER_BATCH = 1_000


class _Alert(NamedTuple):
    stored: StoredJob
    job: Job
    # The run that changed the job's health, if one did.
    run: FinishedRun | None


class _Output(NamedTuple):
    """A finished run that has a log, of a job that alerts on output."""

    stored: StoredJob
    job: Job
    run_id: str


class Assessment:
    """Gathers the alerts of some locked jobs, to store them as a set."""

    def __init__(self, tx: Transaction, definitions: Iterable[Job]) -> None:
        self._tx = tx
        names = [job.job_name for job in definitions if overdue.is_judged_by_runs(job)]
        self._active_runs = of_jobs.active(tx, names)
        self._alerts: list[_Alert] = []

    def assess(self, stored: StoredJob, job: Job, run: FinishedRun | None = None) -> StoredJob:
        """Takes a job that has changed in all but its health. The caller saves what it returns."""
        assessed = health.assessed(
            stored, job, self._tx.now, self._active_runs.get(job.job_name, ())
        )
        if health.raises_alert(stored, assessed, job):
            self._alerts.append(_Alert(assessed, job, run))
        return assessed

    def store_alerts(self) -> None:
        tx, alerts = self._tx, self._alerts
        failed = rows.load(tx, [a.run.id for a in alerts if a.run and a.run.phase == Phase.FAILED])
        datas = []
        for stored, job, run in alerts:
            ending = run and health.ending_of(run, failed[run.id].run if run.id in failed else None)
            datas.append(health.alert_data(stored, job, tx.now, ending))
        params = [health.alert_params(alert.job) for alert in alerts]
        transitions.add(tx, [new_id() for _ in alerts], datas, params)


def note_finished_runs(tx: Transaction, finished: Sequence[FinishedRun]) -> None:
    runs_by_job = defaultdict(list)
    job_runs = sorted(filter(attrgetter("job_name"), finished), key=attrgetter("seq"))
    for run in job_runs:
        if name := job_of_slot(run.slot_key or ""):
            runs_by_job[name].append(run)
    if not runs_by_job:
        return
    unsuccessful = {run.job_name for run in job_runs if run.phase != Phase.SUCCEEDED}
    succeeded = runs_by_job.keys() - unsuccessful
    logged_ids = job_health.ask_which_logged(tx, [run.id for run in job_runs])
    noted = job_health.lock_and_note_successes(tx, runs_by_job, succeeded, job_runs[0].seq)
    logged = logged_ids()
    noted -= {run.job_name for run in job_runs if run.id in logged}

    loaded = jobs.load(tx, runs_by_job.keys() - noted).values()
    definitions = [stored.parsed() for stored in loaded]
    assessment, assessed, outputs = Assessment(tx, definitions), [], []
    for stored, job in zip(loaded, definitions, strict=True):
        for run in runs_by_job[stored.job_name]:
            if run.seq < stored.first_seq:
                continue  # It is the run of a deleted job of this name.
            if health.bears_on_health(run):
                stored = assessment.assess(health.after_run(stored, run, tx.now), job, run)
            elif stored.health == health.OVERDUE:
                # The run that was cancelled may be the one that had stalled.
                stored = assessment.assess(stored, job)
            if job.alert.on_output and run.id in logged:
                outputs.append(_Output(stored, job, run.id))
        assessed.append(stored)
    job_health.save(tx, assessed)
    assessment.store_alerts()
    for some in rows.in_reads(outputs):
        _store_output_alerts(tx, some)


def _store_output_alerts(tx: Transaction, outputs: Sequence[_Output]) -> None:
    runs = rows.load(tx, [output.run_id for output in outputs])
    tries = {
        run_id: [
            try_output.TryId(run_id, each.lease_token) for each in try_output.known_tries(found.run)
        ]
        for run_id, found in runs.items()
    }
    chunks = chunks_of(tx, chain.from_iterable(tries.values()), whole=True)
    datas, params = [], []
    for stored, job, run_id in outputs:
        if logs := [chunks[each] for each in tries[run_id] if each in chunks]:
            log = try_output.kept_log(logs[-1])
            datas.append(health.output_alert_data(stored, tx.now, run_id, log))
            params.append(health.alert_params(job))
    transitions.add(tx, [new_id() for _ in datas], datas, params)


def reassess(tx: Transaction, locked: Collection[StoredJob]) -> None:
    definitions = [stored.parsed() for stored in locked]
    assessment = Assessment(tx, definitions)
    job_health.save(tx, list(map(assessment.assess, locked, definitions)))
    assessment.store_alerts()


def mark_overdue(tx: Transaction) -> bool:
    """Does one batch, and returns whether there were any jobs in it."""
    found = jobs.load(tx, job_health.lock_overdue(tx, JOBS_PER_BATCH))
    reassess(tx, found.values())
    return bool(found)


def reconsider_broken(tx: Transaction, after: str) -> str | None:
    """Lets those jobs tick again whose schedule this server can evaluate.

    Returns the name to go on from, or None at the end.
    """
    names = job_health.lock_broken(tx, after, JOBS_PER_BATCH)
    mended = filter(_can_be_evaluated, jobs.load(tx, names).values())
    reassess(tx, [stored._replace(schedule_error=None) for stored in mended])
    return names[-1] if names else None


def _can_be_evaluated(stored: StoredJob) -> bool:
    try:
        Timetable.of(stored.parsed())
    except Invalid:
        return False
    return True
