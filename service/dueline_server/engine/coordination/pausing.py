"""Begins and ends pauses.

No paused run is leased, since the dispatcher checks each run that it reads. The runs are also
parked at their pause, where they hold nothing and cost dispatch nothing.
"""

from collections.abc import Collection, Sequence
from operator import attrgetter

from dueline_server.domain.pauses import Pause, Target
from dueline_server.domain.runs import Limit, LimitKind
from dueline_server.engine import limit_transitions
from dueline_server.store.changes import Due, Paused
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import pauses, standings
from dueline_server.store.runs import cascades

RUNS_PER_BATCH = 5_000


def pause(tx: Transaction, new: Pause) -> Pause:
    """Replaces any pause of the same target."""
    pauses.wait_for_dispatchers(tx)
    _begin(tx, [new], may_shorten=True)
    # No run with a key is sent ahead, so only the other pauses have any to recall.
    if not new.key:
        tx.changes.emit(Paused(new.name))
    return new


def begin_those_asked_for(tx: Transaction) -> None:
    """The pauses that workers' results have asked for. Of two for one key, the longer stands."""
    if asked := tx.changes.asked_pauses:
        tx.changes.asked_pauses = []
        longest = {each.name: each for each in sorted(asked, key=attrgetter("until_at"))}
        _begin(tx, sorted(longest.values()), may_shorten=False)


def _begin(tx: Transaction, new: Sequence[Pause], *, may_shorten: bool) -> None:
    pauses.store(tx, new, may_shorten=may_shorten)
    standings.add_missing(tx, [Limit(each.name, LimitKind.PAUSE, 0, 0, each.name) for each in new])
    tx.changes.note_due(Due.REFILL, min(each.until_at for each in new))
    _park_runs(tx, [each.target for each in new])


def carry_on(tx: Transaction, names: Collection[str]) -> None:
    """Parks more runs of those of the pauses that are still in force."""
    if names:
        _park_runs(tx, [each.target for each in pauses.send_in_force(tx, names).rows])


def _park_runs(tx: Transaction, targets: Sequence[Target]) -> None:
    share = max(1, RUNS_PER_BATCH // max(1, len(targets)))
    for target, runs in zip(targets, pauses.lock_covered(tx, targets, share), strict=True):
        limit_transitions.park(tx, runs, target.name)
        if len(runs) >= share:
            cascades.park_later(tx, [target.name])


def resume(tx: Transaction, target: Target) -> bool:
    """Returns whether such a pause was in force."""
    deleted = pauses.delete(tx, target.name)
    _note_ended(tx, deleted)
    return any(each.until_at > tx.now for each in deleted)


def end_those_due(tx: Transaction, most: int) -> int:
    ended = pauses.delete_ended(tx, most)
    _note_ended(tx, ended)
    return len(ended)


def _note_ended(tx: Transaction, ended: Sequence[Pause]) -> None:
    for each in ended:
        tx.changes.unsettled_limits.update([each.name, *each.target.key_limits])
