"""Queries for the instant at which a timed loop next has something to do."""

from typing import Any

import sqlalchemy as sa

from dueline_server.domain.runs import Phase
from dueline_server.domain.times import EARLIEST, NEVER
from dueline_server.store.db.statement import Statement, any_row, least
from dueline_server.store.limits.holds import WILL_LAPSE
from dueline_server.store.tables import holds, overruns, pauses, returns, run_states

# It replies with one instant, which is NEVER if nothing is due.
NextDue = Statement[tuple[int]]


def _earliest(column: sa.Column[Any], *conditions: Any) -> sa.ColumnElement[int]:
    first = sa.select(column).where(column.is_not(None), *conditions).order_by(column).limit(1)
    return sa.func.coalesce(first.scalar_subquery(), NEVER)


def earliest(column: sa.Column[Any], *conditions: Any) -> NextDue:
    """It runs every second, so the column needs an index that serves these conditions."""
    return Statement(sa.select(_earliest(column, *conditions)))


def at_once_if_any(key: sa.Column[Any]) -> NextDue:
    """For a table in which every row is work to do."""
    return Statement(
        sa.select(sa.case((any_row(sa.select(key).order_by(key)), EARLIEST), else_=NEVER))
    )


END_OF_A_LEASE: NextDue = Statement(
    sa.select(
        least(
            _earliest(run_states.c.expires_at, run_states.c.phase == Phase.RUNNING),
            _earliest(overruns.c.expires_at),
        )
    )
)
ROOM_IN_A_LIMIT: NextDue = Statement(
    sa.select(
        least(
            _earliest(returns.c.returns_at),
            _earliest(holds.c.lapses_at, WILL_LAPSE),
            _earliest(pauses.c.until_at),
        )
    )
)
