"""Where due runs take and give back their limits, which moves them between BLOCKED and READY."""

from collections.abc import Iterable, Mapping, Sequence

from dueline_server.domain import keys
from dueline_server.domain.granting import BlockedRun, Grants
from dueline_server.domain.runs import Phase, Run
from dueline_server.domain.scoped_keys import orphans_slot_key
from dueline_server.domain.times import MILLISECOND
from dueline_server.engine.routing import Routes
from dueline_server.store.changes import Due
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import holds, standings
from dueline_server.store.runs import cascades, pending


def grant_limits(tx: Transaction, grants: Grants) -> None:
    """Takes what has been decided for some blocked runs, which are locked."""
    holds.drop(tx, grants.dropped)
    holds.add(tx, grants.taken)
    first_in_line = grants.first_in_line
    pending.make_ready(tx, {run.seq for run in grants.ready}, first_in_line)
    for run in grants.ready:
        tx.changes.ready_lanes[run.lane_id] += 1
    blocked = Phase.BLOCKED.value
    moves = [(seq, blocked, name, seq in first_in_line) for seq, name in grants.awaited.items()]
    pending.move_to_limits(tx, moves)
    if lapses := [hold.lapses_at for hold in grants.taken if hold.lapses_at]:
        tx.changes.note_due(Due.REFILL, min(lapses))


def revoke_limits(tx: Transaction, runs: Sequence[BlockedRun]) -> None:
    """Takes due runs, locked, that have not started. They must take their limits again."""
    _take_back(tx, runs, Phase.BLOCKED, [keys.first_limit(run) or keys.START_OVER for run in runs])


def park(tx: Transaction, runs: Sequence[BlockedRun], pause_name: str) -> None:
    """Takes due runs, locked, that have not started."""
    _take_back(tx, runs, Phase.BLOCKED, [pause_name] * len(runs))


def offer_without_limits(tx: Transaction, runs: Sequence[BlockedRun]) -> None:
    """Takes due runs, locked, that no worker is taking, so that others may have their rates.

    They are ready but hold nothing. When a worker does want one, the dispatcher holds it back.
    """
    _take_back(tx, runs, Phase.READY, [keys.START_OVER] * len(runs))
    for run in runs:
        if run.blocked_by:
            tx.changes.ready_lanes[run.lane_id] += 1


def _take_back(
    tx: Transaction, runs: Sequence[BlockedRun], phase: Phase, blockers: Sequence[str]
) -> None:
    pairs = zip(runs, blockers, strict=True)
    pending.move_to_limits(tx, [(run.seq, phase.value, name, False) for run, name in pairs])
    tx.changes.released_runs.update(run.seq for run in runs if run.slot_key)
    tx.changes.unsettled_limits.update(blockers, filter(None, (run.blocked_by for run in runs)))
    tx.changes.ready_runs_withdrawn |= bool(runs)


def spend_rates(tx: Transaction, window_ms_by_seq: Mapping[int, int], started_at: int) -> None:
    """Takes runs that have just started, each with the shortest window of its rates."""
    if window_ms_by_seq:
        holds.spend(tx, list(window_ms_by_seq), started_at)
        returns_at = started_at + min(window_ms_by_seq.values()) * MILLISECOND
        tx.changes.note_due(Due.REFILL, returns_at)


def hold_back(tx: Transaction, cause_by_seq: Mapping[int, str]) -> None:
    """Takes ready runs, locked, that the dispatcher has met and may not lease.

    The transaction has already settled its limits by then, so cascades do the rest.
    """
    if cause_by_seq:
        blocked = Phase.BLOCKED.value
        pending.move_to_limits(tx, [(seq, blocked, keys.START_OVER, False) for seq in cause_by_seq])
        cascades.settle_later(tx, [keys.START_OVER], holding_back=False)
        cascades.park_later(tx, set(cause_by_seq.values()) - {keys.START_OVER})


def set_orphans_apart(tx: Transaction, runs: Iterable[Run], routes: Routes) -> None:
    """The runs of a deleted job get a slot of their own, so as not to hold up its namesake."""
    moves = [
        (run.seq, run.slot_key or "", name)
        for run in runs
        if run.job_name and routes.is_orphan(run)
        if (name := orphans_slot_key(run.job_name)) != run.slot_key
    ]
    if not moves:
        return
    pending.change_slots(tx, {seq: new for seq, _, new in moves})
    standings.add_missing(tx, {keys.job_slot(new, 1) for _, _, new in moves})
    moved = holds.move(tx, moves)
    for seq, old, new in moves:
        tx.changes.returned_units[old] += seq in moved
        tx.changes.returned_units[new] -= seq in moved
