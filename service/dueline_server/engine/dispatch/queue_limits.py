"""What each queue's pause, concurrency limit and rate limit allow a transaction to start."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from dueline_server.domain.queues import QueueSettings
from dueline_server.domain.times import MILLISECOND, NEVER
from dueline_server.store import queue_places, queues
from dueline_server.store.db.transaction import Transaction

# Each takes a place in PostgreSQL's table of locks, which by default has 64 for each connection.
_MAX_SPECIAL_QUEUES = 250
# About how long another server's transaction keeps a lock.
RETRY_WHEN_BUSY_US = 25 * MILLISECOND


class QueueMemory:
    """What earlier transactions learned, so that a queue that can start nothing costs nothing."""

    def __init__(self) -> None:
        # The special queues (paused, limited or fair), as last seen. Never relied on unchecked.
        self.settings: dict[str, QueueSettings] = {}
        # The queues that can start nothing, and when time alone may change that.
        self.parked: dict[str, int] = {}

    def note(self, settings: QueueSettings) -> None:
        if settings.is_plain:
            self.settings.pop(settings.name, None)
        else:
            self.settings[settings.name] = settings

    def unpark(self, names: Iterable[str]) -> list[str]:
        """Returns those that were parked."""
        return [name for name in names if self.parked.pop(name, None) is not None]


class QueueLimits:
    """A queue is locked before its settings are read, and its running runs counted."""

    def __init__(self, tx: Transaction, memory: QueueMemory) -> None:
        self._tx = tx
        self._memory = memory
        self._locked: set[str] = set()
        self._checked: dict[str, QueueSettings] = {}
        # What all of a queue's limits allow, and what its concurrency limit alone does.
        self._starts_left: dict[str, int] = {}
        self._room_left: dict[str, int] = {}
        self._rate_spent: set[str] = set()
        # The seqs of the runs started on each queue that has a concurrency limit, until `save`.
        self._started: dict[str, list[int]] = defaultdict(list)

    @property
    def knows_special_queues(self) -> bool:
        return bool(self._memory.settings)

    def is_parked(self, queue: str) -> bool:
        return queue in self._memory.parked

    def is_checked(self, queue: str) -> bool:
        return queue in self._checked

    def needs_check_first(self, queue: str) -> bool:
        """The runs of a queue that is believed to be plain are read along with its settings."""
        return queue in self._memory.settings and queue not in self._checked

    def reserve_lock(self, queue: str) -> bool:
        """For a special queue. False if this transaction has as many as it may."""
        if len(self._locked) < _MAX_SPECIAL_QUEUES:
            self._locked.add(queue)
        return queue in self._locked

    def is_fair(self, queue: str) -> bool:
        return queue in self._checked and self._checked[queue].fair_tenants

    def is_limited(self, queue: str) -> bool:
        return queue in self._starts_left

    def allowance(self, queue: str, wanted: int) -> int:
        return min(wanted, self._starts_left.get(queue, wanted))

    def send_check(self, names: Collection[str]) -> Callable[[], None]:
        """Call the result to wait for the replies. A queue may then still be unchecked."""
        if not names:
            return lambda: None
        tx, believed = self._tx, self._memory.settings
        alone = {name: name in believed and believed[name].is_limited for name in names}
        refused = queues.try_locks(tx, alone)
        settings = queues.send_settings(tx, names)
        counted = {name for name in names if name in believed and believed[name].concurrency_limit}
        running = queue_places.send_count(tx, counted)

        def receive() -> None:
            busy, counts = {name for (name,) in refused.rows}, dict(running.rows)
            for name, found in queues.settings_in(settings, names).items():
                self._memory.note(found)
                if name in busy or queues.EVERY_QUEUE in busy:
                    self._memory.parked[name] = tx.now + RETRY_WHEN_BUSY_US
                elif found.paused:
                    self._memory.parked[name] = NEVER
                else:
                    # A limit that was not expected has not had its lock or its count.
                    lacks_lock = found.is_limited and not alone[name]
                    lacks_count = found.concurrency_limit and name not in counted
                    if not (lacks_lock or lacks_count):
                        self._accept(found, counts.get(name, 0))

        return receive

    def _accept(self, settings: QueueSettings, running: int) -> None:
        name, allowances = settings.name, []
        self._checked[name] = settings
        if settings.concurrency_limit:
            self._room_left[name] = settings.concurrency_limit - running
            allowances.append(self._room_left[name])
        if settings.rate_runs:
            allowances.append(settings.starts_allowed(self._tx.now))
        if allowances:
            self._starts_left[name] = min(allowances)
            self._park_if_spent(settings, self._tx.now)

    def spend(self, queue: str, seqs: Collection[int], started_at: int) -> None:
        if not (starts := len(seqs)) or queue not in self._starts_left:
            return
        self._starts_left[queue] -= starts
        if queue in self._room_left:
            self._room_left[queue] -= starts
            self._started[queue] += seqs
        if self._checked[queue].rate_runs:
            self._checked[queue] = self._checked[queue].after_starting(starts, started_at)
            self._rate_spent.add(queue)
        self._park_if_spent(self._checked[queue], started_at)

    def _park_if_spent(self, settings: QueueSettings, now: int) -> None:
        name = settings.name
        if self._room_left.get(name, 1) <= 0:
            self._memory.parked[name] = NEVER
        elif self._starts_left[name] <= 0:
            # The rate was counted when the transaction began, and its window has moved on since.
            has_rate = settings.starts_allowed(now)
            self._memory.parked[name] = now if has_rate else settings.next_start_at(now)

    def save(self) -> None:
        for queue in self._rate_spent:
            queues.save(self._tx, self._checked[queue])
        self._rate_spent.clear()
        while self._started:
            queue_places.take(self._tx, *self._started.popitem())
