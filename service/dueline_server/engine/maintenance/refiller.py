"""Gives limits the room that time brings: units come back, holds lapse and pauses end."""

from collections import defaultdict
from collections.abc import Sequence

from dueline_server.domain import keys
from dueline_server.domain.granting import BlockedRun
from dueline_server.domain.runs import LimitKind, Phase
from dueline_server.engine import transitions
from dueline_server.engine.coordination import pausing
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import holds, waiters

_ROWS_PER_BATCH = 2_000


def refill(tx: Transaction) -> bool:
    returned = holds.take_due_returns(tx, _ROWS_PER_BATCH)
    for name, units in returned:
        tx.changes.returned_units[name] += units
    ended = pausing.end_those_due(tx, _ROWS_PER_BATCH)
    lapsed = holds.lock_lapsed(tx, _ROWS_PER_BATCH)
    transitions.revoke_limits(tx, [run for run, phase in lapsed if phase == Phase.BLOCKED])
    untaken = [run for run, phase in lapsed if phase == Phase.READY]
    transitions.offer_without_limits(tx, [*untaken, *_next_in_their_lanes(tx, untaken)])
    return max(len(returned), ended, len(lapsed)) >= _ROWS_PER_BATCH


def _next_in_their_lanes(tx: Transaction, untaken: Sequence[BlockedRun]) -> list[BlockedRun]:
    """No worker would take these either, and each would hold up the runs of other lanes in turn."""
    lane_ids_by_rate = defaultdict(set)
    for run in untaken:
        for claim in keys.claims_of(run):
            if claim.limit.kind == LimitKind.RATE:
                lane_ids_by_rate[claim.name].add(run.lane_id)
    return waiters.lock_those_in_the_way(tx, lane_ids_by_rate, _ROWS_PER_BATCH)
