"""Sets off a chaos run's faults. They overlap, but no process has two at once."""

import random
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from tests.chaos.faults import Missed
from tests.chaos.journal import Journal

# A fault whose victims are all busy lets at most this many later ones go first.
_MOST_OVERTAKING = 24
_DATABASE = "database"


class Striker:
    """Use as a context manager. Leaving waits for the faults that are under way."""

    def __init__(self, fleet, planned, chance):
        self.struck = Counter()
        # How many of them began while another was under way.
        self.overlapping = 0
        self._fleet, self._chance, self._later = fleet, chance, planned
        self._planned = deque()
        # No rule reads it. It is for whoever looks into a violation.
        self._journal = Journal(fleet.folder, "faults")
        self._threads = ThreadPoolExecutor(len(fleet.supervised) + 1)
        # By its future, each fault's kind, what it has to itself, and whether it overlaps.
        self._under_way = {}
        # By worker, how much it had logged when its last fault ended.
        self._logged = Counter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._threads.shutdown()

    def has_more(self):
        """Waits for the faults under way if no other is left, since one may turn out to miss."""
        self._planned += islice(self._later, max(0, _MOST_OVERTAKING - len(self._planned)))
        self._collect(wait=not self._planned)
        return bool(self._planned)

    def strike(self):
        """Begins the first fault that has a victim ready, and returns whether there was one."""
        self._collect()
        busy = {held for _, holds, _ in self._under_way.values() for held in holds}
        for kind in self._planned:
            victims = [v for v in kind.victims(self._fleet) if v is None or self._is_ready(v, busy)]
            if victims and not (kind.needs_database and _DATABASE in busy):
                self._planned.remove(kind)
                self._begin(kind, self._chance.choice(victims))
                return True
        return False

    def _is_ready(self, process, busy):
        """It must be back at work after its last fault, or the next would hit nothing."""
        if process in busy or not process.is_up.is_set():
            return False
        if process.relay:
            return process.relay.is_in_use
        return self._fleet.logged_bytes([process.name]) > self._logged[process]

    def _begin(self, kind, victim):
        holds = {victim, _DATABASE} if kind.needs_database else {victim}
        chance = random.Random(self._chance.random())
        future = self._threads.submit(self._strike_and_log, kind, victim, chance)
        self._under_way[future] = kind, holds, bool(self._under_way)

    def _strike_and_log(self, kind, victim, chance):
        began_at = time.monotonic()
        kind.strike(self._fleet, victim, chance)
        item = {"name": kind.name, "victim": victim and victim.name, "began_at": began_at}
        self._journal.write("fault", [item])

    def _collect(self, *, wait=False):
        for future in [each for each in self._under_way if wait or each.done()]:
            kind, holds, is_overlapping = self._under_way.pop(future)
            try:
                future.result()
            except Missed:
                self._planned.insert(_MOST_OVERTAKING // 2, kind)
                continue
            self.struck[kind.name] += 1
            self.overlapping += is_overlapping
            for worker in holds.intersection(self._fleet.workers):
                self._logged[worker] = self._fleet.logged_bytes([worker.name])
