"""Turns due ticks into runs and skips, for the ticker, ClaimDue and edits alike."""

import copy
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dueline.v1.job_pb2 import OVERLAP_POLICY_BUFFER_ALL, Job
from dueline_server.domain import events, firing, health, overdue
from dueline_server.domain.errors import Invalid
from dueline_server.domain.events import Event
from dueline_server.domain.firing import Settlement, UnfinishedRun
from dueline_server.domain.ids import event_run_id, new_id, tick_run_id
from dueline_server.domain.jobs import RUN_ONCE, StoredJob, insert_params
from dueline_server.domain.limits import MIB
from dueline_server.domain.runs import InsertParams
from dueline_server.domain.scoped_keys import job_slot_key
from dueline_server.domain.times import LATEST, SECOND
from dueline_server.engine import job_health, tracing, transitions
from dueline_server.engine.commands.cancel import cancel_families
from dueline_server.store.changes import TickFired
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import of_jobs, overruns, rows
from dueline_server.store.runs.of_jobs import JobRun
from dueline_server.store.schedules import jobs, skips
from dueline_server.store.schedules.skips import NewSkip

log = logging.getLogger(__name__)

CLAIM_LEASE_US = 5 * SECOND
# One round ends at whichever of these comes first, and the jobs left over stay due. With names
# at their longest, this many claims and their jobs' skips still fit one reply.
MAX_JOBS_PER_ROUND = 1_000
_MAX_RUNS_PER_ROUND = 2_000
_MAX_PARAMS_BYTES_PER_ROUND = 16 * MIB
_MAX_ROUND_S = 0.25


class Claim(NamedTuple):
    lease_id: str
    # By job name.
    revisions: dict[str, int]


class TickRun(NamedTuple):
    job_name: str
    tick: int
    run_id: str


@dataclass
class Firing:
    """Gathers the runs and skips of some jobs, to store them as sets."""

    tx: Transaction
    # The quota that the runs of events count towards.
    quota_id: int | None = None
    made: list[TickRun] = field(default_factory=list)
    skipped: list[NewSkip] = field(default_factory=list)
    params_bytes: int = 0
    jobs_settled: int = 0
    _datas: list[bytes] = field(default_factory=list)
    _params: list[InsertParams] = field(default_factory=list)
    _free_slots: set[str] = field(default_factory=set)
    _replaced: list[str] = field(default_factory=list)

    def settle(
        self, stored: StoredJob, job: Job, unfinished: Sequence[JobRun], most_runs: int | None
    ) -> StoredJob:
        """Returns the job advanced past its due ticks, or set aside if it cannot be evaluated."""
        self.jobs_settled += 1
        counted = [
            UnfinishedRun(run.id, bool(run.cancel_requested))
            for run in unfinished
            if run.from_tick and run.seq >= stored.first_seq
        ]
        try:
            settlement = firing.settle(stored, job, self.tx.now, counted, most_runs)
        except Invalid as error:
            log.warning("a job is set aside: %s", error, extra={"job_name": stored.job_name})
            return stored._replace(schedule_error=str(error))
        self._note_skips(stored, settlement)
        self._replaced += settlement.replaced_run_ids
        if settlement.fired:
            self.add_runs(stored, job, settlement.fired, from_tick=True)
            is_counted = job.overlap_policy != OVERLAP_POLICY_BUFFER_ALL
            if is_counted and len(unfinished) + len(settlement.fired) <= job.concurrency:
                self._free_slots.add(job_slot_key(stored.job_name))
            if job.schedule_kind == RUN_ONCE:
                stored = stored._replace(run_once_completed_at=self.tx.now)
        return stored._replace(
            next_run_at=settlement.next_run_at, last_tick_at=settlement.last_tick_at
        )

    def _note_skips(self, stored: StoredJob, settlement: Settlement) -> None:
        for skipped in settlement.skipped:
            # A run-once job can be re-armed to an earlier time.
            is_next = stored.next_run_at == skipped.first_at > (stored.last_tick_at or LATEST)
            follows = stored.last_tick_at if is_next else None
            self.skipped.append(NewSkip(stored.job_name, skipped, follows))

    def add_runs(
        self, stored: StoredJob, job: Job, ticks: Sequence[int], *, from_tick: bool
    ) -> None:
        data, span_name = (
            job.params_json.encode(),
            "dueline.tick" if from_tick else "dueline.backfill",
        )
        traceparent = (
            tracing.mark(span_name, job.script_name, job_name=job.job_name) if ticks else ""
        )
        params = insert_params(job, stored.revision, traceparent)
        for tick in ticks:
            run_at = firing.jittered(stored.job_id, job.jitter_ms, tick)
            self.made.append(TickRun(stored.job_name, tick, tick_run_id(stored.job_id, tick)))
            self._params.append(
                params._replace(run_at=run_at, scheduled_for=tick, from_tick=from_tick)
            )
            self._datas.append(data)
        self.params_bytes += len(ticks) * (len(data) + len(params.spec))

    def add_event_run(
        self, stored: StoredJob, job: Job, event: Event, traceparent: str, *, from_tick: bool
    ) -> str:
        """Returns the run's id."""
        span_name = "dueline.event" if from_tick else "dueline.backfill"
        traceparent = tracing.mark(span_name, job.script_name, traceparent, job.job_name)
        job = copy.copy(job)
        job.tags.update({"event": event.name} | ({"key": event.key} if event.key else {}))
        if event.tenant_id is not None:
            # The run's keys are those of its tenant, also if the job has none.
            job.tenant_id = event.tenant_id
        params = insert_params(job, stored.revision, traceparent, event.seq)
        tick = event.published_at
        run_id = event_run_id(stored.job_id, event.seq, tick)
        self.made.append(TickRun(stored.job_name, tick, run_id))
        self._datas.append(events.run_data(event.data, job.params_json))
        self._params.append(
            params._replace(
                run_at=firing.jittered(stored.job_id, job.jitter_ms, tick),
                scheduled_for=tick,
                from_tick=from_tick,
                quota_id=self.quota_id,
            )
        )
        if not job.concurrency:
            self._free_slots.add(job_slot_key(stored.job_name))
        return run_id

    def store(self) -> None:
        """Leaves in `made` only the ticks that did not have a run already."""
        tx = self.tx
        overrun = overruns.send_held_slots(tx, self._free_slots)
        taken = rows.scopes(tx, [run.run_id for run in self.made])
        new = [at for at, run in enumerate(self.made) if run.run_id not in taken]
        self.made = [self.made[at] for at in new]
        params = [self._params[at] for at in new]
        ids, datas = [run.run_id for run in self.made], [self._datas[at] for at in new]
        free_slots = self._free_slots.difference(key for (key,) in overrun.rows)
        transitions.add(tx, ids, datas, params, free_slots)
        cancel_families(tx, self._replaced)
        skips.record(tx, self.skipped)
        now = tx.now
        for run, each in zip(self.made, params, strict=True):
            if each.from_tick:
                tx.changes.emit(TickFired(max(0, now - run.tick)))


def claim(tx: Transaction, coordinator_id: str, limit: int, partitions: Collection[int]) -> Claim:
    lease_id, until = new_id(), tx.now + CLAIM_LEASE_US
    revisions = jobs.claim_due(
        tx, partitions, limit, lease_id=lease_id, until=until, coordinator_id=coordinator_id
    )
    return Claim(lease_id, revisions)


def fire(tx: Transaction, claimed: Claim) -> Firing:
    """Advances the jobs that are still held by this claim, at the revision that it saw."""
    found = jobs.lock(tx, claimed.revisions)
    held = [
        stored
        for name, revision in claimed.revisions.items()
        if (stored := found.get(name))
        and (stored.claim_lease_id, stored.revision) == (claimed.lease_id, revision)
    ]
    return _settle_round(tx, held)


def is_due(stored: StoredJob, now: int) -> bool:
    return stored.next_run_at is not None and stored.next_run_at <= now


def settle_some(tx: Transaction, names: Sequence[str]) -> list[str]:
    """Settles one round of these jobs, claimed or not. Returns the names that are left."""
    found = jobs.lock(tx, names[:MAX_JOBS_PER_ROUND])
    due = [stored for stored in found.values() if is_due(stored, tx.now)]
    left = due[_settle_round(tx, due).jobs_settled :]
    return [*(stored.job_name for stored in left), *names[MAX_JOBS_PER_ROUND:]]


def _settle_round(tx: Transaction, due: Sequence[StoredJob]) -> Firing:
    parsed = [stored.parsed() for stored in due]
    unfinished = _unfinished_runs(tx, parsed)
    round_ = Firing(tx)
    advanced: list[StoredJob] = []
    ends_at = time.monotonic() + _MAX_ROUND_S
    for stored, job in zip(due, parsed, strict=True):
        runs_left = _MAX_RUNS_PER_ROUND - len(round_.made)
        has_room = runs_left > 0 and round_.params_bytes < _MAX_PARAMS_BYTES_PER_ROUND
        if has_room and (not advanced or time.monotonic() < ends_at):
            stored = round_.settle(stored, job, unfinished.get(stored.job_name, ()), runs_left)
        advanced.append(stored)
    round_.store()
    jobs.advance(tx, advanced)
    job_health.reassess(
        tx,
        [
            stored
            for stored, job in zip(advanced, parsed, strict=True)
            if stored.schedule_error or _may_have_stalled(stored, job, job.job_name in unfinished)
        ],
    )
    return round_


def _may_have_stalled(stored: StoredJob, job: Job, has_earlier_runs: bool) -> bool:
    """Whether the job's health must be assessed, as an earlier run may be overdue at this tick.

    The unfinished runs of a BUFFER_ALL job were not read, so it is assumed to have some.
    """
    return (
        (has_earlier_runs or job.overlap_policy == OVERLAP_POLICY_BUFFER_ALL)
        and (stored.health, stored.overdue_at) == (health.OK, None)
        and overdue.is_judged_by_runs(job)
    )


def settle_before_edit(tx: Transaction, locked: Sequence[StoredJob]) -> list[StoredJob]:
    """Settles the ticks already due, under the old definitions, and voids any claims."""
    due = {stored.job_name: stored.parsed() for stored in locked if is_due(stored, tx.now)}
    unfinished = _unfinished_runs(tx, list(due.values()))
    round_, settled = Firing(tx), []
    for stored in locked:
        if job := due.get(stored.job_name):
            stored = round_.settle(stored, job, unfinished.get(stored.job_name, ()), None)
        if stored.claim_lease_id is not None:
            stored = stored._replace(
                claim_lease_id=None,
                claim_lease_until=None,
                run_once_claimed_at=None,
                run_once_claimed_by=None,
            )
        settled.append(stored)
    if due:
        round_.store()
    return settled


def _unfinished_runs(tx: Transaction, due: Sequence[Job]) -> dict[str | None, list[JobRun]]:
    # A BUFFER_ALL job may have a long backlog, and nothing depends on it.
    names = [job.job_name for job in due if job.overlap_policy != OVERLAP_POLICY_BUFFER_ALL]
    return of_jobs.unfinished(tx, names)
