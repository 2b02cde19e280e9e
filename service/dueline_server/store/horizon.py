"""What the database says there is to do, and when."""

from typing import NamedTuple

from dueline_server.store.sql import Sql
from dueline_server.store.transaction import NEVER, Transaction

_HORIZON = Sql("""
    SELECT
        (SELECT run_at FROM live_runs WHERE phase = 0 ORDER BY run_at LIMIT 1),
        (SELECT expires_at FROM live_runs WHERE phase = 3 ORDER BY expires_at LIMIT 1),
        (SELECT next_run_at FROM jobs
            WHERE enabled AND schedule_error IS NULL AND next_run_at IS NOT NULL
                AND (claim_lease_until IS NULL OR claim_lease_until <= :now)
            ORDER BY next_run_at LIMIT 1)
""")
# Hops from lane to lane through the index, never reading the runs between.
_READY_LANES = Sql("""
    WITH RECURSIVE hop(lane_id) AS (
        SELECT (SELECT lane_id FROM live_runs WHERE phase = 2 ORDER BY lane_id LIMIT 1)
        UNION ALL
        SELECT (
            SELECT lane_id FROM live_runs WHERE phase = 2 AND lane_id > hop.lane_id
            ORDER BY lane_id LIMIT 1
        ) FROM hop WHERE hop.lane_id IS NOT NULL
    )
    SELECT lane_id FROM hop WHERE lane_id IS NOT NULL
""")


class Horizon(NamedTuple):
    """When the next run comes due, the next try expires and the next job ticks."""

    promote_at: int = NEVER
    reap_at: int = NEVER
    tick_at: int = NEVER


def read(tx: Transaction) -> Horizon:
    [row] = tx.run(_HORIZON, now=tx.now)
    return Horizon(*(NEVER if instant is None else instant for instant in row))


def ready_lanes(tx: Transaction) -> set[int]:
    return {lane_id for (lane_id,) in tx.run(_READY_LANES)}
