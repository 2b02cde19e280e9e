"""Decides which of a group's work can have its locks. Runs on the writer's thread."""

import time
from collections.abc import Sequence

from dueline_server.engine.commands.results import Reports
from dueline_server.engine.writer import work
from dueline_server.engine.writer.backlog import Waiting
from dueline_server.store import named_locks
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.named_locks import Kind, Lock

# Work that has been refused for this long queues for its locks. Otherwise a large batch might
# never find all of its keys free at once, nor a server get a key that another uses all the time.
_QUEUE_AFTER_S = 0.25
# A wait that times out has held up the whole group, so none is tried again for this long.
_REST_AFTER_TIMEOUT_S = 2.0
# To find and try the locks of workers' runs would slow every result. So it is done only for this
# long after some lock has been found busy.
_CAREFUL_FOR_S = 10.0


class Locking:
    def __init__(self) -> None:
        self._is_queueing = False
        self._may_queue_at = self._careful_until = 0.0

    def refusals(self, tx: Transaction, batch: Sequence[Waiting]) -> dict[Waiting, Lock]:
        """Tries every lock that the batch names. Returns a busy one for each work that waits."""
        self._is_queueing = False
        now = time.monotonic()
        wanted = {each: locks for each in batch if (locks := work.locks_of(each.work))}
        if now < self._careful_until:
            wanted |= _locks_of_workers(tx, batch)
        if not wanted:
            return {}
        if now >= self._may_queue_at:
            starved = [w for w in wanted if w.busy_lock and now - w.since_s > _QUEUE_AFTER_S]
            self._is_queueing = bool(starved)
            named_locks.wait_for(tx, {lock for each in starved for lock in wanted[each]})
        # Small work first, as only so many names get an advisory lock.
        in_order = [lock for locks in sorted(wanted.values(), key=len) for lock in locks]
        busy = named_locks.try_all(tx, dict.fromkeys(in_order))
        self._is_queueing = False

        if busy:
            self._careful_until = now + _CAREFUL_FOR_S
        refused: dict[Waiting, Lock] = {}
        by_answer: dict[object, Lock] = {}
        for each in batch if busy else ():
            own = min(busy.intersection(wanted.get(each, ())), default=None)
            if lock := by_answer.get(each.after) or own:
                refused[each] = by_answer[each.answer] = lock
        return refused

    def note_timeout(self) -> bool:
        """Returns whether another attempt may get past the lock that the group timed out on."""
        now = time.monotonic()
        was_careful, self._careful_until = now < self._careful_until, now + _CAREFUL_FOR_S
        was_queueing, self._is_queueing = self._is_queueing, False
        if was_queueing:
            self._may_queue_at = now + _REST_AFTER_TIMEOUT_S
        return was_queueing or not was_careful


def _locks_of_workers(tx: Transaction, batch: Sequence[Waiting]) -> dict[Waiting, list[Lock]]:
    run_ids = {each: ids for each in batch if (ids := work.runs_held_by(each.work))}
    ending = {each for each in run_ids if isinstance(each.work, Reports)}
    to_end = named_locks.to_end_runs(tx, [run_id for each in ending for run_id in run_ids[each]])
    wanted = {each: [Lock(Kind.RUN, run_id) for run_id in ids] for each, ids in run_ids.items()}
    for each in ending:
        wanted[each] += (lock for run_id in run_ids[each] for lock in to_end.get(run_id, ()))
    return wanted
