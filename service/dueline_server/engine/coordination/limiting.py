"""Keeps every limit, by giving its room to its first blocked runs as `domain.granting` decides.

Each transaction that changes a limit's runs ends by settling it, under the limit's lock. So of two
such transactions, the later sees what both have done. A limit whose lock is busy is left to a
cascade, and so is whatever does not fit in one batch.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import filterfalse
from operator import attrgetter

from dueline_server.domain import keys
from dueline_server.domain.granting import BlockedRun, Grants, Hold, Supply
from dueline_server.domain.keys import Claim
from dueline_server.domain.limits import MAX_BATCH_ITEMS
from dueline_server.domain.pauses import names_over
from dueline_server.domain.runs import FinishedRun, LimitKind, Phase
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
_PAUSE = LimitKind.PAUSE.value


def release(tx: Transaction, finished: Sequence[FinishedRun]) -> None:
    """These runs give back what they hold, and leave the lines in which they were waiting."""
    limited = [run for run in finished if run.slot_key]
    tx.changes.released_runs.update(run.seq for run in limited)
    # Their first limits would be found as they come back. Naming them now saves a round trip.
    first_limits = {run.slot_key for run in limited if run.slot_key}
    tx.changes.unsettled_limits.update(filterfalse(keys.is_rate, first_limits))
    # A run that has succeeded held all its limits, and so was in no line.
    succeeded = Phase.SUCCEEDED.value
    waiting = [run.seq for run in limited if run.phase != succeeded]
    tx.changes.unsettled_limits |= waiters.limits_of(tx, waiting)


def settle(tx: Transaction) -> None:
    changes = tx.changes
    if changes.unsettled_limits or changes.released_runs or changes.returned_units:
        _Settlement(tx).run()


class _Wanted:
    """The waiters that one round reads. No limit is asked for more than one above its share."""

    def __init__(self, share: int, round_number: int) -> None:
        self._most = share + 1
        self._growth = 4**round_number
        # By limit, how many of its first waiters to read; or, if one will do, the seq of that one.
        self.counts: dict[str, int] = {}
        self.next_runs: dict[str, int] = {}
        # Names at which runs wait, though nothing there holds them any longer.
        self.open_gates: set[str] = set()
        # The ordered keys that have no run in line.
        self.empty_lines: list[str] = []

    def open(self, name: str) -> None:
        self.open_gates.add(name)
        self.counts[name] = self._most

    def fill(self, supply: Supply) -> None:
        limit, room = supply.standing, supply.room
        if limit.kind == _PAUSE and not limit.is_paused:
            self.open(limit.name)
        elif limit.next_seq is None:
            if limit.is_ordered:
                self.empty_lines.append(limit.name)
        elif room > 0 and not limit.is_paused:
            count = self._growth * (min(room, _FIRST_READ_OF_RATE) if limit.per_ms else room)
            if count == 1 or limit.is_ordered:
                self.next_runs[limit.name] = limit.next_seq
            else:
                self.counts[limit.name] = min(count, self._most)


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
            holds.start_lapsing(tx, self._awaited_rates())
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
        seqs, changes.released_runs = changes.released_runs, set()
        released = holds.send_release(tx, seqs)
        standings.store(tx, list(changes.defined_limits.values()))
        self._supplies, self._busy = {}, set()
        self._lock(names)
        for name, units in released.rows:
            self._returned[name] += units
        self._lock(self._returned.keys() - names)
        for name in self._returned.keys() & self._supplies.keys():
            self._supplies[name].room += self._returned[name]
        return names.union(self._returned)

    def _lock(self, names: Collection[str]) -> None:
        locked, busy = standings.lock_and_read(self._tx, names)
        for each in locked:
            self._supplies[each.name] = Supply(each)
        self._busy |= busy
        self._later |= busy
        self._ever_busy |= busy

    def _awaited_rates(self) -> list[str]:
        return [name for name, s in self._supplies.items() if s.standing.per_ms and s.first_waiter]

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
        limited = [supplies[name] for name in names & supplies.keys()]
        if self._revoke([supply for supply in limited if supply.room < 0], share):
            # The next round takes back what those runs hold, and sees where they now wait.
            tx.changes.unsettled_limits |= names
            return {}
        wanted = _Wanted(share, number)
        for supply in limited:
            wanted.fill(supply)
        # These are `START_OVER`, and limits that have been pruned.
        for name in names.difference(supplies):
            wanted.open(name)
        standings.end_order_if_idle(tx, wanted.empty_lines)
        if not (wanted.counts or wanted.next_runs):
            return {}
        any_pause = pauses.send_any(tx)
        blocked, cut_short = self._lock_waiters(wanted)
        self._runs_left -= len(blocked)
        units = self._advance(blocked, wanted.open_gates, bool(any_pause.rows)) if blocked else {}
        tx.changes.unsettled_limits |= cut_short & wanted.open_gates
        for name in cut_short - wanted.open_gates:
            if supplies[name].room > 0 and not supplies[name].is_stuck:
                tx.changes.unsettled_limits.add(name)
        return units

    def _revoke(self, overfull: Sequence[Supply], share: int) -> bool:
        """A limit has been lowered, so runs that have not started give it back. Says if any did."""
        tx, replies = self._tx, {}
        for supply in overfull:
            name, most = supply.standing.name, min(-supply.room, share + 1)
            replies[name] = holds.send_lock_last_unstarted(tx, name, most)
        for name, reply in replies.items():
            limit_transitions.revoke_limits(tx, reply.rows)
            self._runs_left -= len(reply.rows)
            if len(reply.rows) > share:
                self._overfull.add(name)
                self._later.add(name)
        return any(reply.rows for reply in replies.values())

    def _lock_waiters(self, wanted: _Wanted) -> tuple[list[BlockedRun], set[str]]:
        """Returns runs in dispatch order, and the limits that may have more waiters."""
        tx, names_by_count = self._tx, defaultdict(list)
        for name, count in wanted.counts.items():
            names_by_count[count].append(name)
        replies = [waiters.send_lock_first(tx, names, n) for n, names in names_by_count.items()]
        found = waiters.send_lock_blocked(tx, wanted.next_runs.values()).rows
        blocked = [run for run in found if wanted.next_runs.get(run.blocked_by or "") == run.seq]
        places = defaultdict(list)
        for reply in replies:
            blocked += reply.rows
            for run in reply.rows:
                places[run.blocked_by].append(run.place)
        cut_short = {name for name, count in wanted.counts.items() if len(places[name]) == count}
        for name in wanted.counts.keys() & self._supplies.keys():
            # Any run that was not read comes after those that were.
            self._supplies[name].first_waiter = max(places[name]) if name in cut_short else None
        cut_short.update(n for n in wanted.next_runs if not self._supplies[n].standing.is_ordered)
        # Two sorts by plain fields are quicker than one by `place`.
        blocked.sort(key=attrgetter("run_at", "seq"))
        blocked.sort(key=attrgetter("priority"), reverse=True)
        return blocked, cut_short

    def _advance(
        self, blocked: Sequence[BlockedRun], open_gates: Collection[str], is_any_paused: bool
    ) -> Mapping[str, int]:
        tx = self._tx
        # A run that waits at its concurrency key, and has no job's slot, holds nothing yet.
        holding = [r.seq for r in blocked if not r.blocked_by == r.slot_key == r.concurrency_key]
        reply = holds.send_held(tx, holding)
        claims = list(map(keys.claims_of, blocked))
        self._lock_claimed(claims, open_gates)
        pause_of = self._pauses_over(blocked) if is_any_paused else {}
        held: dict[int, list[Hold]] = {}
        for hold in reply.rows:
            held.setdefault(hold.seq, []).append(hold)

        grants = Grants(self._supplies, tx.now)
        for run, its_claims in zip(blocked, claims, strict=True):
            its_holds = held.get(run.seq, ())
            if run.seq in pause_of:
                grants.park(run, its_holds, pause_of[run.seq])
            elif run.blocked_by in open_gates:
                grants.start_over(run, its_claims, its_holds)
            else:
                grants.advance(run, its_claims, its_holds)
        limit_transitions.grant_limits(tx, grants)
        if grants.failures:
            failed = list(rows.lock_unfinished(tx, grants.failures).values())
            transitions.fail_untried(tx, failed, grants.failures, "a run costs more than its rate")
        # A run may have been parked at a pause that another server is ending.
        awaited = set(grants.awaited.values())
        tx.changes.unsettled_limits |= awaited.difference(self._supplies, self._busy)
        tx.changes.unsettled_limits.update(hold.limit_name for hold in grants.dropped)
        return grants.units

    def _lock_claimed(self, claims: Iterable[Iterable[Claim]], open_gates: Collection[str]) -> None:
        """Locks and reads the limits that runs need next, unless this round has done so."""
        supplies, busy = self._supplies, self._busy
        unread = {c.name: c.limit for each in claims for c in each if c.name not in supplies}
        self._lock(unread.keys() - busy)
        # A limit that was pruned while its runs were not due is defined again by the first of them.
        if pruned := set(unread).difference(supplies, busy):
            standings.add_missing(self._tx, [unread[name] for name in pruned])
            self._lock(pruned)
        # Such a limit was read with these very runs waiting at it, so it gets another round.
        self._tx.changes.unsettled_limits |= unread.keys() & open_gates

    def _pauses_over(self, runs: Sequence[BlockedRun]) -> dict[int, str]:
        """By the seq of each run that is paused, the name of its pause."""
        lane_of = lanes.load(self._tx, map(attrgetter("lane_id"), runs))
        covered = defaultdict(list)
        for run in runs:
            for name in names_over(run, lane_of[run.lane_id].job_type):
                covered[name].append(run.seq)
        in_force = sorted(pauses.send_in_force(self._tx, list(covered)).rows, reverse=True)
        return {seq: pause.name for pause in in_force for seq in covered[pause.name]}
