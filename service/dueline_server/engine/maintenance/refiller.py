"""Gives limits the room that time brings: units come back, holds lapse and pauses end."""

from collections import defaultdict
from collections.abc import Sequence

from dueline_server.domain import keys
from dueline_server.domain.granting import BlockedRun
from dueline_server.domain.runs import Phase
from dueline_server.engine import limit_transitions
from dueline_server.engine.coordination import pausing
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import holds, standings, waiters

_ROWS_PER_BATCH = 2_000


def refill(tx: Transaction) -> bool:
    returned = holds.take_due_returns(tx, _ROWS_PER_BATCH)
    for name, units in returned:
        tx.changes.returned_units[name] += units
    ended = pausing.end_those_due(tx, _ROWS_PER_BATCH)
    lapsed = holds.lock_lapsed(tx, _ROWS_PER_BATCH)
    limit_transitions.revoke_limits(tx, [run for run, phase in lapsed if phase == Phase.BLOCKED])
    _free_untaken(tx, [run for run, phase in lapsed if phase == Phase.READY])
    return max(len(returned), ended, len(lapsed)) >= _ROWS_PER_BATCH


def _free_untaken(tx: Transaction, untaken: Sequence[BlockedRun]) -> None:
    """Ready runs that no worker is taking give their rates to runs that others might take."""
    rates_of = {run: {c.name for c in keys.claims_of(run) if c.is_rate} for run in untaken}
    lane_ids_by_rate = defaultdict(set)
    for run, names in rates_of.items():
        for name in names:
            lane_ids_by_rate[name].add(run.lane_id)
    # Under these locks, a waiter is either seen here or finds the holds idle when it is settled.
    _, busy = standings.lock_and_read(tx, list(lane_ids_by_rate))
    # A worker may serve one tenant of a lane and not another.
    hopeless = {n: set() if keys.is_shared(n) else ids for n, ids in lane_ids_by_rate.items()}
    wanted = waiters.awaited_outside(tx, hopeless)
    idle = [run.seq for run, names in rates_of.items() if not names & (wanted | busy)]
    holds.keep_until_wanted(tx, idle)

    in_the_way = [run for run, names in rates_of.items() if names & wanted]
    # No worker would take the next runs of their lanes either.
    of_wanted = {name: lane_ids_by_rate[name] for name in wanted}
    next_runs = waiters.lock_first_in_lanes(tx, of_wanted, _ROWS_PER_BATCH)
    limit_transitions.offer_without_limits(tx, [*in_the_way, *next_runs])
