"""When the database next has something for a maintenance loop to do."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Phase
from dueline_server.domain.times import NEVER
from dueline_server.store.db.statement import Statement, least
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.schedules.jobs import IS_TICKING, IS_UNCLAIMED
from dueline_server.store.tables import cascades, jobs, overruns, run_states


class NextDue(NamedTuple):
    promote_at: int
    reap_at: int
    expire_at: int
    tick_at: int
    overdue_at: int
    has_cascades: bool


def _earliest(column: sa.Column[Any], *conditions: Any) -> sa.ColumnElement[int]:
    first = sa.select(column).where(column.is_not(None), *conditions).order_by(column).limit(1)
    return sa.func.coalesce(first.scalar_subquery(), NEVER)


_NEXT_DUE = Statement(
    sa.select(
        _earliest(run_states.c.run_at, run_states.c.phase == Phase.SCHEDULED),
        least(
            _earliest(run_states.c.expires_at, run_states.c.phase == Phase.RUNNING),
            _earliest(overruns.c.expires_at),
        ),
        _earliest(run_states.c.start_deadline_at),
        _earliest(jobs.c.next_run_at, IS_TICKING, IS_UNCLAIMED),
        _earliest(jobs.c.overdue_at),
        _earliest(cascades.c.seq) < NEVER,
    ),
    returns=NextDue,
)


def read(tx: Transaction) -> NextDue:
    return tx.run(_NEXT_DUE)[0]
