"""Keeps every limit, by giving its room to its first blocked runs as `domain.granting` decides.

Each transaction that changes a limit's runs ends by settling it, under the limit's lock. So of two
such transactions, the later sees what both have done. A limit whose lock is busy is left to a
cascade, and so is whatever does not fit in one batch.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

from dueline_server.domain import keys
from dueline_server.domain.granting import BlockedRun, Grants, Hold, Supply
from dueline_server.domain.limits import MAX_BATCH_ITEMS
from dueline_server.domain.pauses import names_over
from dueline_server.domain.runs import LimitKind
from dueline_server.engine import limit_transitions, transitions
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import holds, pauses, standings, waiters
from dueline_server.store.runs import cascades, rows

# One transaction grants or revokes about this many runs. That is enough for any one enqueue.
RUNS_PER_BATCH = MAX_BATCH_ITEMS
_MAX_ROUNDS = 8
# A rate's room does not say how many runs it will admit. Each later round reads four times as many.
_FIRST_READ_OF_RATE = 32


def settle(tx: Transaction) -> None:
    changes = tx.changes
    if changes.unsettled_limits or changes.released_runs or changes.returned_units:
        _Settlement(tx).run()


class _Settlement:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._runs_left = RUNS_PER_BATCH
        # The limits that are left to a cascade, and those of them that are overfull or were busy.
        self._later: set[str] = set()
        self._overfull: set[str] = set()
        self._ever_busy: set[str] = set()
        # Of the current round: the limits that it has locked, and those that it could not lock.
        self._supplies: dict[str, Supply] = {}
        self._busy: set[str] = set()
        self._returned: dict[str, int] = {}

    def run(self) -> None:
        tx, changes = self._tx, self._tx.changes
        number = 0
        while changes.unsettled_limits or changes.released_runs or changes.returned_units:
            names = self._begin_round()
            if number < _MAX_ROUNDS and self._runs_left > 0:
                taken = self._grant(names - self._later - self._busy, number)
            else:
                taken = {}
                self._later |= names
            self._count(taken)
            idly_held = (s for s in self._supplies.values() if s.has_idle_holders)
            holds.lapse_idle(tx, [s.limit.name for s in idly_held if s.first_waiter])
            number += 1
        later = self._later - self._overfull
        cascades.settle_when_free(tx, later & self._ever_busy)
        cascades.settle_later(tx, later - self._ever_busy, holding_back=False)
        cascades.settle_later(tx, self._overfull, holding_back=True)

    def _begin_round(self) -> set[str]:
        """Takes back what runs have released. Returns the limits to settle, which it has read."""
        tx, changes = self._tx, self._tx.changes
        names, changes.unsettled_limits = changes.unsettled_limits, set()
        self._returned, changes.returned_units = changes.returned_units, defaultdict(int)
        if seqs := changes.released_runs:
            changes.released_runs = set()
            awaited = waiters.send_limits_of(tx, seqs)
            for name, units in holds.send_release(tx, seqs).rows:
                self._returned[name] += units
            names.update(name for row in awaited.rows for name in row if name)
        names.update(self._returned)
        standings.store(tx, list(changes.defined_limits.values()))
        self._supplies, self._busy = {}, set()
        self._lock(names)
        return names

    def _lock(self, names: Collection[str]) -> None:
        locked, busy = standings.lock_and_read(self._tx, names)
        for each in locked:
            self._supplies[each.name] = each.supply(self._returned.get(each.name, 0))
        self._busy |= busy
        self._later |= busy
        self._ever_busy |= busy

    def _count(self, taken: Mapping[str, int]) -> None:
        units = defaultdict(int, taken)
        for name, returned in self._returned.items():
            units[name] -= returned
        holds.return_later(self._tx, {name: -units.pop(name, 0) for name in self._busy})
        standings.count(self._tx, units)

    def _grant(self, names: set[str], number: int) -> Mapping[str, int]:
        """Returns, by limit, the units that runs have taken less those that they have dropped."""
        tx, supplies = self._tx, self._supplies
        if not names:
            return {}
        share = max(1, self._runs_left // len(names))
        # A pause that is over has no more use for its limit, and `START_OVER` never had one.
        open_gates = {
            name
            for name in names
            if not (supply := supplies.get(name))
            or (supply.limit.kind == LimitKind.PAUSE and not supply.is_paused)
        }
        limited = [supplies[name] for name in names - open_gates]
        lines = [supply for supply in limited if supply.limit.kind == LimitKind.ORDERED]
        standings.end_order_if_idle(tx, [s.limit.name for s in lines if s.front_seq is None])
        self._revoke([supply for supply in limited if supply.room < 0], share)
        wanted = dict.fromkeys(open_gates, share + 1)
        fronts = []
        for supply in limited:
            if supply.room <= 0 or supply.is_paused or supply.first_waiter is None:
                continue
            if supply.limit.kind == LimitKind.ORDERED:
                fronts.append(supply.front_seq or 0)
            else:
                is_rate = supply.limit.kind == LimitKind.RATE
                most = min(supply.room, _FIRST_READ_OF_RATE) if is_rate else supply.room
                wanted[supply.limit.name] = min(most * 4**number, share + 1)
        blocked, cut_short = self._lock_waiters(wanted, fronts)
        self._runs_left -= len(blocked)
        tx.changes.unsettled_limits |= cut_short & open_gates
        units = self._advance(blocked, open_gates).units if blocked else {}
        for name in cut_short - open_gates:
            if supplies[name].room > 0 and not supplies[name].is_stuck:
                tx.changes.unsettled_limits.add(name)
        return units

    def _revoke(self, overfull: Sequence[Supply], share: int) -> None:
        """A limit has been lowered, so runs that have not started give it back."""
        tx = self._tx
        replies = {
            s.limit.name: holds.send_lock_last_unstarted(tx, s.limit.name, min(-s.room, share + 1))
            for s in overfull
        }
        for name, reply in replies.items():
            limit_transitions.revoke_limits(tx, reply.rows)
            self._runs_left -= len(reply.rows)
            if len(reply.rows) > share:
                self._overfull.add(name)
                self._later.add(name)

    def _lock_waiters(
        self, wanted: Mapping[str, int], fronts: Collection[int]
    ) -> tuple[list[BlockedRun], set[str]]:
        """Returns runs in dispatch order, and the limits that may have more waiters."""
        tx, names_by_count = self._tx, defaultdict(list)
        for name, count in wanted.items():
            names_by_count[count].append(name)
        replies = [waiters.send_lock_first(tx, names, n) for n, names in names_by_count.items()]
        at_front = waiters.send_lock_blocked(tx, fronts).rows
        by_seq = {run.seq: run for run in at_front if run.blocked_by == run.concurrency_key}
        by_limit = defaultdict(list)
        for reply in replies:
            for run in reply.rows:
                by_seq[run.seq] = run
                by_limit[run.blocked_by].append(run.place)
        cut_short = {name for name, count in wanted.items() if len(by_limit[name]) == count}
        for name in wanted.keys() & self._supplies.keys():
            # Any run that was not read comes after those that were.
            self._supplies[name].first_waiter = max(by_limit[name]) if name in cut_short else None
        # A run that has just been revoked still has its holds, until the next round.
        blocked = [run for seq, run in by_seq.items() if seq not in tx.changes.released_runs]
        return sorted(blocked, key=attrgetter("place")), cut_short

    def _advance(self, blocked: Sequence[BlockedRun], open_gates: Collection[str]) -> Grants:
        tx, supplies = self._tx, self._supplies
        lane_of = lanes.load(tx, map(attrgetter("lane_id"), blocked))
        pause_names = [list(names_over(run, lane_of[run.lane_id].job_type)) for run in blocked]
        in_force = pauses.send_in_force(tx, {name for names in pause_names for name in names})
        reply = holds.send_held(tx, [run.seq for run in blocked if run.slot_key])
        needed = {claim.name: claim.limit for run in blocked for claim in keys.claims_of(run)}
        unread = needed.keys() - supplies.keys() - self._busy
        # A limit that was pruned while its runs were not due is defined again by the first of them.
        standings.add_missing(tx, [needed[name] for name in unread])
        self._lock(unread)
        # Such a limit was read with these very runs waiting at it, so it gets another round.
        tx.changes.unsettled_limits |= unread.intersection(open_gates)
        paused = {pause.name for pause in in_force.rows}
        held: dict[int, list[Hold]] = defaultdict(list)
        for hold in reply.rows:
            held[hold.seq].append(hold)

        grants = Grants(supplies, tx.now)
        for run, names in zip(blocked, pause_names, strict=True):
            if paused and (pause_name := next(filter(paused.__contains__, names), None)):
                grants.park(run, held[run.seq], pause_name)
            elif run.blocked_by in open_gates:
                grants.start_over(run, held[run.seq])
            else:
                grants.advance(run, held[run.seq])
        limit_transitions.grant_limits(tx, grants)
        if grants.failures:
            failed = list(rows.lock_unfinished(tx, grants.failures).values())
            transitions.fail_untried(tx, failed, grants.failures, "a run costs more than its rate")
        self._note_unsettled(grants)
        return grants

    def _note_unsettled(self, grants: Grants) -> None:
        unsettled = self._tx.changes.unsettled_limits
        # A run may have been parked at a pause that another server is ending.
        awaited = {move.blocked_by for move in grants.moves if move.blocked_by}
        unsettled |= awaited - self._supplies.keys() - self._busy
        unsettled.update(hold.limit_name for hold in grants.dropped)
