"""Applies `domain.waits`: links runs, tells dependents of each change, and checks their waits.

No dependency's end is missed between servers. A new link is stored under its dependency's lock, so
the dependency either has ended already or will find the link. A link is updated under the waiting
run's lock, so when two dependencies end at once, the later transaction sees that both have ended.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from dueline_server.domain import undoing, waits
from dueline_server.domain.cancels import Reviver
from dueline_server.domain.runs import CancelCause, FinishedRun, Phase
from dueline_server.domain.waits import Move
from dueline_server.engine import transitions
from dueline_server.engine.coordination import listening, revival
from dueline_server.store.db.transaction import Conflict, Transaction
from dueline_server.store.runs import cascades, finish, rows
from dueline_server.store.runs import waits as stored_waits
from dueline_server.store.runs.cascades import Cascade, Kind
from dueline_server.store.workflows import dependencies
from dueline_server.store.workflows.dependencies import UNFINISHED, Dependent, NewLink

# One transaction tells this many dependents, and records the rest as cascades.
LINKS_PER_BATCH = 2_000
# Each run down a cancelled chain takes round trips of its own, so a few use up a batch too.
_LEAST_LINKS_PER_ROUND = 50
# With a lane's id, the scope of the cascades for the dependents of that lane's runs.
SCOPE_PREFIX = "dependents of lane "


def link(tx: Transaction, ids_by_run: Mapping[str, Sequence[str]], step: int) -> None:
    """Makes each run wait for those that are listed for it, in its `after` or in that step."""
    wanted = {run_id for ids in ids_by_run.values() for run_id in ids}
    found = {run.id: run for run in stored_waits.lock(tx, "id", wanted.union(ids_by_run))}
    if not wanted.issubset(found):
        raise Conflict("a dependency was pruned just before it was locked")
    stored_waits.mark_awaited(tx, [found[run_id] for run_id in wanted])
    ends = {i: run.phase if run.phase > Phase.RUNNING else UNFINISHED for i, run in found.items()}
    dependencies.insert(
        tx,
        [
            NewLink(found[run_id].seq, step, found[other].seq, other, ends[other])
            for run_id, others in ids_by_run.items()
            for other in others
        ],
    )
    tx.changes.unchecked_waits.update(found[run_id].seq for run_id in ids_by_run)


def note_finished(tx: Transaction, finished: Sequence[FinishedRun]) -> None:
    awaited = filter(attrgetter("awaited"), finished)
    tx.changes.changed_dependencies.update((run.seq, run.lane_id) for run in awaited)


def is_unsettled(tx: Transaction) -> bool:
    changes = tx.changes
    return bool(changes.unchecked_waits or changes.changed_dependencies or changes.undoing_parents)


def settle(tx: Transaction) -> None:
    """One round. The runs that it cancels or revives call for another."""
    changes = tx.changes
    while changes.undoing_parents:
        parent = changes.undoing_parents.pop()
        children = rows.unfinished_children(tx, parent)
        link(tx, {parent.id: children}, undoing.CANCELLED_CHILDREN)
    # First, so that a retried run that must be cancelled again revives none of its dependents.
    if changes.unchecked_waits:
        seqs, changes.unchecked_waits = changes.unchecked_waits, set()
        _check(tx, seqs)
    elif changes.changed_dependencies:
        lane_ids, changes.changed_dependencies = changes.changed_dependencies, {}
        _tell_dependents(tx, {seq: f"{SCOPE_PREFIX}{lane_id}" for seq, lane_id in lane_ids.items()})


def carry_on(tx: Transaction, recorded: Sequence[Cascade]) -> None:
    """Tells the dependents that earlier transactions had no room for."""
    if not recorded:
        return
    tx.changes.dependents_told = 0
    _tell_dependents(tx, {int(each.subject): each.scope for each in recorded if not each.after_seq})
    for each in filter(attrgetter("after_seq"), recorded):
        most = max(0, LINKS_PER_BATCH - tx.changes.dependents_told)
        links = dependencies.more_dependents_of(tx, int(each.subject), each.after_seq, most)
        _tell(tx, links)
        if len(links) == most:
            cascades.record(tx, [each._replace(after_seq=links[-1].seq) if links else each])


def _tell_dependents(tx: Transaction, scope_by_seq: Mapping[int, str]) -> None:
    most = max(0, LINKS_PER_BATCH - tx.changes.dependents_told)
    links = dependencies.dependents_of(tx, scope_by_seq, most) if most and scope_by_seq else []
    _tell(tx, links)
    if len(links) < most:
        return
    # The batch ended among one run's links. Those of the later runs have not been reached.
    last_run, last_link, _ = links[-1] if links else Dependent(0, 0, 0)
    left = [
        Cascade(Kind.TELL_DEPENDENTS.value, scope, str(seq), last_link if seq == last_run else 0)
        for seq, scope in scope_by_seq.items()
        if seq >= last_run
    ]
    cascades.record(tx, left)


def _tell(tx: Transaction, links: Sequence[Dependent]) -> None:
    if not links:
        return
    tx.changes.dependents_told += max(len(links), _LEAST_LINKS_PER_ROUND)
    locked = stored_waits.lock(tx, "seq", {each.run_seq for each in links})
    dependencies.refresh(tx, [each.seq for each in links])
    tx.changes.unchecked_waits.update(
        run.seq for run in locked if run.phase in waits.MOVABLE_PHASES
    )


def _check(tx: Transaction, seqs: set[int]) -> None:
    """Takes runs that are locked."""
    by_move = defaultdict(list)
    for wait in listening.standings(tx, seqs):
        by_move[waits.next_move(wait, tx.now)].append(wait)
    for move in (Move.RELEASE, Move.SLEEP):
        transitions.leave_waits(tx, by_move[move], move)
    doomed = finish.lock_for_cancel(tx, [wait.id for wait in by_move[Move.CANCEL]])
    transitions.cancel(tx, doomed, CancelCause.DEPENDENCY)
    if cleared := [wait.id for wait in by_move[Move.REVIVE]]:
        cancelled = rows.lock_in_phases(tx, cleared, [Phase.CANCELLED])
        revival.revive(tx, sorted(cancelled.values()), Reviver.DEPENDENCY)
