"""Moves scheduled runs on when their time has come."""

from dueline_server.engine import transitions
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import pending
from dueline_server.store.runs.pending import DueRun
from dueline_server.store.runs.ready import BEFORE_ANY_LANE

_RUNS_PER_BATCH = 1_000
_LANES_PER_BATCH = 1_000


class Promoter:
    def __init__(self) -> None:
        self._last_lane_id = BEFORE_ANY_LANE

    def __call__(self, tx: Transaction) -> bool:
        oldest = pending.lock_oldest_due(tx, _RUNS_PER_BATCH)
        transitions.promote(tx, oldest)
        if len(oldest) == _RUNS_PER_BATCH:
            transitions.promote(tx, self._due_in_other_queues(tx, oldest))
            return True
        return False

    def _due_in_other_queues(self, tx: Transaction, oldest: list[DueRun]) -> list[DueRun]:
        """Finds due runs in other queues, so that one queue's backlog makes no other late."""
        is_due = pending.scheduled_lanes(tx, self._last_lane_id, _LANES_PER_BATCH)
        self._last_lane_id = max(is_due) if len(is_due) == _LANES_PER_BATCH else BEFORE_ANY_LANE
        served = {lane.queue for lane in lanes.load(tx, (run.lane_id for run in oldest)).values()}
        due = lanes.load(tx, filter(is_due.get, is_due))
        others = [lane_id for lane_id, lane in due.items() if lane.queue not in served]
        return pending.lock_due_in_lanes(tx, others, _RUNS_PER_BATCH // max(1, len(others)))
