"""The steps of a run and the runs around it, without their values, for drawing."""

from typing import NamedTuple

import sqlalchemy as sa

from dueline.v1 import workflow_pb2
from dueline_server.domain.access import Principal
from dueline_server.domain.runs import Run
from dueline_server.domain.waits import AFTER
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import dependencies, run_states, steps

# Of each relation; reading and folding them takes some tens of milliseconds.
MOST_RELATIVES = 20_000


class BriefStep(NamedTuple):
    kind: workflow_pb2.StepKind.ValueType
    name: str
    item: str
    number: int
    state: workflow_pb2.StepState.ValueType
    created_at: int
    started_at: int | None
    # None if its worker says nothing of how it was called, and so not how long it took.
    started_after: int | None
    finished_at: int | None


class Relative(NamedTuple):
    seq: int
    id: str
    job_type: str
    phase: int
    children: int
    added_at: int
    # Of its first step, or with no steps, of its last try.
    started_at: int | None
    finished_at: int | None


class Relatives(NamedTuple):
    # Oldest first.
    runs: list[Relative]
    is_partial: bool


class Outline(NamedTuple):
    steps: list[BriefStep]
    dependencies: Relatives
    children: Relatives
    dependents: Relatives


_link = dependencies.c
_NONE = Relatives([], False)


def read(tx: Transaction, principal: Principal, run: Run) -> Outline:
    before = sa.select(_link.dependency_seq).where(_link.run_seq == run.seq, _link.step == AFTER)
    after = sa.select(_link.run_seq).where(_link.dependency_seq == run.seq, _link.step == AFTER)
    return Outline(
        steps=_steps(tx, run) if run.step_count else [],
        dependencies=_relatives(tx, principal, before) if run.dependency_count else _NONE,
        children=_relatives(tx, principal, run) if run.children else _NONE,
        dependents=_relatives(tx, principal, after) if run.awaited else _NONE,
    )


def _steps(tx: Transaction, run: Run) -> list[BriefStep]:
    query = sa.select(*steps.c[BriefStep._fields]).where(steps.c.run_seq == run.seq)
    return list(map(BriefStep._make, tx.execute(query.order_by(steps.c.position))))


def _relatives(tx: Transaction, principal: Principal, which: Run | sa.Select[int]) -> Relatives:
    """Takes a parent, or a query of seqs."""
    run = run_states.c
    first_step = (
        sa.select(sa.func.coalesce(steps.c.started_at, steps.c.created_at))
        .where(steps.c.run_seq == run.seq)
        .order_by(steps.c.position)
        .limit(1)
    )
    query = sa.select(
        *run["seq", "id", "lane_id", "tenant_id", "phase", "children", "added_at"],
        sa.case((run.step_count > 0, first_step.scalar_subquery()), else_=run.started_at),
        run.finished_at,
    )
    if isinstance(which, Run):
        query = query.where(run.parent_id == which.id, run.seq > which.seq)
    else:
        query = query.where(run.seq.in_(which.limit(MOST_RELATIVES + 1)))
    rows = tx.execute(query.limit(MOST_RELATIVES + 1)).all()
    lane_of = lanes.load(tx, (lane_id for _, _, lane_id, *_ in rows))
    visible = [
        Relative(seq, run_id, lane_of[lane_id].job_type, *rest)
        for seq, run_id, lane_id, tenant_id, *rest in rows[:MOST_RELATIVES]
        if principal.sees(lane_of[lane_id].queue, tenant_id)
    ]
    return Relatives(sorted(visible), len(rows) > MOST_RELATIVES)
