"""What an operator should know without asking: work that no worker takes, and who holds what."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline.v1.job_pb2 import Job
from dueline_server.domain import jobs as job_rules
from dueline_server.domain.access import Principal
from dueline_server.domain.runs import Lane, Phase
from dueline_server.domain.workers import Profile, WorkerRecord
from dueline_server.store import lanes
from dueline_server.store.db.statement import Rows, Statement, first_per_row
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import ready
from dueline_server.store.schedules.jobs import IS_TICKING
from dueline_server.store.tables import jobs, run_states

# How many cases of one kind of trouble the overview names.
MOST_NAMED = 4
_MOST_LANES = 2_000
_MOST_KINDS_OF_JOB = 2_000
# Placement is known only from a job's definition. Those of the jobs that fire next are read.
_MOST_DEFINITIONS = 1_000
_MOST_DEFINITION_BYTES = 16 * 1024


class UnservedRuns(NamedTuple):
    due_at: int
    run_id: str
    lane: Lane
    # Whether workers are connected to the queue, though none takes these runs.
    queue_is_served: bool


class UnservedJobs(NamedTuple):
    queue: str
    job_type: str
    first_name: str
    jobs: int
    # If workers do take the type, what else the jobs ask of one, such as "region eu".
    needs: tuple[str, ...] = ()


class Unserved(NamedTuple):
    # The longest due first.
    runs: list[UnservedRuns]
    jobs: list[UnservedJobs]


_run = run_states.c


def _firsts(rows: Rows) -> Statement[tuple[int, str, int]]:
    def columns(run: sa.FromClause) -> list[Any]:
        return [run.c.run_at, run.c.id, run.c.lane_id]

    first = ready.first_ready(*(_run[column.name] == column for column in rows.c)).limit(1)
    return Statement(**first_per_row(rows, first, _run.seq, columns))


_FIRSTS = _firsts(Rows(lane_id=sa.BigInteger))
_TENANTS_FIRSTS = _firsts(Rows(lane_id=sa.BigInteger, tenant_id=sa.BigInteger))
_HELD: Statement[tuple[str, int, int | None, int]] = Statement(
    sa.select(_run.worker_id, _run.lane_id, _run.tenant_id, sa.func.count())
    .where(_run.phase == Phase.RUNNING)
    .group_by(_run.worker_id, _run.lane_id, _run.tenant_id)
)


def unserved(tx: Transaction, principal: Principal, workers: Sequence[WorkerRecord]) -> Unserved:
    by_queue: dict[str, set[Profile]] = defaultdict(set)
    for worker in workers:
        profile = worker.declaration.profile
        may_serve = principal.tenant_id is None or profile.tenant_id in (None, principal.tenant_id)
        if worker.connected and may_serve:
            for queue in profile.queues:
                by_queue[queue].add(profile)
    runs = _unserved_runs(tx, principal, by_queue)
    named = {(each.lane.queue, each.lane.job_type) for each in runs}
    others = [
        each
        for each in _unserved_jobs(tx, principal, by_queue)
        if (each.queue, each.job_type) not in named
    ]
    return Unserved(runs, others)


def _unserved_runs(
    tx: Transaction, principal: Principal, workers: Mapping[str, set[Profile]]
) -> list[UnservedRuns]:
    """One for each queue that has no worker, and one for each type that a queue's workers lack."""
    lane_of = {
        lane_id: lane
        for lane_id, lane in lanes.load(tx, ready.lanes_after(tx, -1, _MOST_LANES)).items()
        if principal.sees_queue(lane.queue)
        and not any(profile.serves(lane) for profile in workers.get(lane.queue, ()))
    }
    if principal.tenant_id is None:
        firsts = tx.run(_FIRSTS, [(lane_id,) for lane_id in lane_of])
    else:
        firsts = tx.run(_TENANTS_FIRSTS, [(lane_id, principal.tenant_id) for lane_id in lane_of])
    found: dict[tuple[str, str], UnservedRuns] = {}
    for due_at, run_id, lane_id in sorted(firsts):
        lane = lane_of[lane_id]
        is_served = lane.queue in workers
        key = lane.queue, lane.job_type if is_served else ""
        found.setdefault(key, UnservedRuns(due_at, run_id, lane, is_served))
    return list(found.values())


def _unserved_jobs(
    tx: Transaction, principal: Principal, workers: Mapping[str, set[Profile]]
) -> list[UnservedJobs]:
    job = jobs.c
    firing: list[Any] = [IS_TICKING, job.next_run_at.is_not(None)]
    if principal.queues is not None:
        firing.append(job.pool.in_(principal.queues))
    if principal.tenant_id is not None:
        firing.append(job.tenant_id == principal.tenant_id)
    query = sa.select(job.pool, job.script_name, sa.func.min(job.job_name), sa.func.count())
    query = query.where(*firing).group_by(job.pool, job.script_name).limit(_MOST_KINDS_OF_JOB)
    untaken = {
        (queue, job_type): UnservedJobs(queue, job_type, *rest)
        for queue, job_type, *rest in tx.execute(query)
        if not any(
            not profile.job_types or job_type in profile.job_types
            for profile in workers.get(queue, ())
        )
    }
    misplaced = [
        UnservedJobs(lane.queue, lane.job_type, min(names), len(names), tuple(_needs(lane)))
        for lane, names in _names_by_lane(tx, firing).items()
        if (lane.queue, lane.job_type) not in untaken
        and not any(profile.serves(lane) for profile in workers.get(lane.queue, ()))
    ]
    return sorted([*untaken.values(), *misplaced])


def _names_by_lane(tx: Transaction, conditions: Sequence[Any]) -> dict[Lane, list[str]]:
    job, names = jobs.c, defaultdict(list)
    query = sa.select(job.job_name, job.definition).order_by(job.next_run_at)
    query = query.where(*conditions, sa.func.length(job.definition) <= _MOST_DEFINITION_BYTES)
    for name, definition in tx.execute(query.limit(_MOST_DEFINITIONS)):
        names[job_rules.lane_of(Job.FromString(definition))].append(name)
    return names


def _needs(lane: Lane) -> Iterator[str]:
    if lane.region:
        yield f"region {lane.region}"
    yield from map("=".join, lane.labels)
    if lane.weight > 1:
        yield f"weight {lane.weight:,}"
    if lane.sig_hash:
        yield f"signature {lane.sig_hash[:8]}"


def runs_held(tx: Transaction, principal: Principal) -> Counter[str]:
    """How many runs the workers of each label hold."""
    rows = tx.run(_HELD)
    lane_of = lanes.load(tx, (lane_id for _, lane_id, _, _ in rows))
    held: Counter[str] = Counter()
    for label, lane_id, tenant_id, count in rows:
        if principal.sees(lane_of[lane_id].queue, tenant_id):
            held[label] += count
    return held
