"""Reads the unfinished runs of jobs, through each job's slot."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.overdue import ActiveRun
from dueline_server.domain.runs import Phase
from dueline_server.domain.scoped_keys import job_of_slot, job_slot_key
from dueline_server.store.db.statement import Param, Rows, Statement, any_row, columns_of, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import IN_SLOT_INDEX
from dueline_server.store.runs.ready import DISPATCH_ORDER
from dueline_server.store.tables import run_states

_run = run_states.c


class JobRun(NamedTuple):
    seq: int
    id: str
    phase: int
    lane_id: int
    from_tick: int
    cancel_requested: int
    slot_key: str


_job_runs = sa.select(*columns_of(JobRun, run_states))
_in_slot = sa.and_(_run.slot_key == Param("key", sa.Text), IN_SLOT_INDEX)
_in_slots = sa.and_(in_list(_run.slot_key, "keys"), IN_SLOT_INDEX)
_UNFINISHED = Statement(_job_runs.where(_in_slots), returns=JobRun)
_ACTIVE_PHASES = (Phase.SCHEDULED, Phase.READY, Phase.RUNNING)
_ACTIVE = Statement(
    sa.select(*columns_of(ActiveRun, run_states))
    .where(_in_slots)
    .where(in_list(_run.phase, "phases")),
    returns=ActiveRun,
)
# `seq + 0` keeps the planner on the slot's index, as the primary key has every other run too.
_PENDING_BETWEEN = Statement(
    _job_runs.where(_in_slot, _run.phase != Phase.RUNNING)
    .where(_run.seq + 0 > Param("after_seq"), _run.seq + 0 < Param("until_seq"))
    .order_by(_run.seq + 0)
    .limit(Param("most")),
    returns=JobRun,
)
_slots = Rows(slot_key=sa.Text)
_WITH_PENDING: Statement[tuple[str]] = Statement(
    sa.select(_slots.c.slot_key).where(
        any_row(
            sa.select(_run.seq).where(
                _run.slot_key == _slots.c.slot_key,
                _run.phase + 0 != Phase.RUNNING.value,
                IN_SLOT_INDEX,
            )
        )
    ),
    rows=_slots,
)
_NEWEST: Statement[tuple[int | None]] = Statement(sa.select(sa.func.max(_run.seq)))
_FIRST_IN_PHASE: Statement[tuple[str]] = Statement(
    sa.select(_run.id)
    .where(_in_slot, _run.phase == Param("phase"))
    .order_by(*DISPATCH_ORDER)
    .limit(1)
)


def unfinished(tx: Transaction, job_names: Collection[str]) -> dict[str | None, list[JobRun]]:
    """Returns each job's unfinished runs, oldest first."""
    by_job = defaultdict(list)
    found = tx.run(_UNFINISHED, keys=list(map(job_slot_key, job_names))) if job_names else []
    for run in sorted(found):
        by_job[job_of_slot(run.slot_key)].append(run)
    return dict(by_job)


def active(tx: Transaction, job_names: Collection[str]) -> dict[str | None, list[ActiveRun]]:
    """By job name. The runs that wait for a job's slot, which may be many, are not read."""
    by_job = defaultdict(list)
    keys, phases = list(map(job_slot_key, job_names)), [phase.value for phase in _ACTIVE_PHASES]
    for run in tx.run(_ACTIVE, keys=keys, phases=phases) if keys else ():
        by_job[job_of_slot(run.slot_key)].append(run)
    return dict(by_job)


def having_pending(tx: Transaction, job_names: Collection[str]) -> list[str]:
    name_of_slot = {job_slot_key(name): name for name in job_names}
    return [name_of_slot[key] for (key,) in tx.run(_WITH_PENDING, [(k,) for k in name_of_slot])]


def pending_between(
    tx: Transaction, job_name: str, after_seq: int, until_seq: int, most: int
) -> list[JobRun]:
    key = job_slot_key(job_name)
    return tx.run(_PENDING_BETWEEN, key=key, after_seq=after_seq, until_seq=until_seq, most=most)


def first_in_phase(tx: Transaction, job_name: str, phase: Phase) -> str | None:
    rows = tx.run(_FIRST_IN_PHASE, key=job_slot_key(job_name), phase=phase.value)
    return rows[0][0] if rows else None


def next_seq(tx: Transaction) -> int:
    """Returns a seq above that of every stored run, and no higher than that of any later run."""
    [(newest,)] = tx.run(_NEWEST)
    return 1 + (newest or 0)
