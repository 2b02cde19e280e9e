"""Folds the enqueues of a debounce key into one run, and lets that key's runs go in turn."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from dueline_server.domain.debounce import spec_after
from dueline_server.domain.runs import FinishedRun, InsertParams, Run, WaitReason
from dueline_server.engine import transitions
from dueline_server.engine.journal import Journal
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import aliases, debounces


class Debouncer:
    """The debounced items of one admission. It notes what it decides in `journal`."""

    def __init__(
        self, tx: Transaction, journal: Journal, keys: Collection[str], item_ids: Collection[str]
    ) -> None:
        """Locks the keys. Read ids only after this, so that a repeated call sees the first one."""
        self._tx = tx
        self._put = journal.put
        self._keys = keys
        debounces.add_and_lock(tx, keys)
        # A run that has started is locked too: when it finishes, it must see its successor.
        unfinished = debounces.send_lock_runs(tx, keys)
        self._stored_aliases = aliases.resolve(tx, item_ids)
        self._started = {run.debounce_key for run in unfinished.rows if run.has_started}
        self._unstarted = {run.debounce_key: run for run in unfinished.rows if not run.has_started}
        # The id of each key's new run, and of the run that has absorbed each item.
        self._new_runs: dict[str, str] = {}
        self._new_aliases: dict[str, str] = {}
        # By run id, the last item that it absorbed.
        self._last_items: dict[str, tuple[bytes, InsertParams]] = {}

    @property
    def stored_run_ids(self) -> list[str]:
        """The stored runs that a reply may name."""
        return [*self._stored_aliases.values(), *(run.id for run in self._unstarted.values())]

    def run_named(self, item_id: str) -> str:
        """The run that has absorbed an item of this id; otherwise the id itself."""
        return self._new_aliases.get(item_id) or self._stored_aliases.get(item_id, item_id)

    def absorb(self, key: str, item_id: str, data: bytes, params: InsertParams) -> str | None:
        """Returns the id of the run that takes the item, if its key has one that is unstarted."""
        stored = self._unstarted.get(key)
        if run_id := stored.id if stored else self._new_runs.get(key):
            self._put(self._new_aliases, item_id, run_id)
            self._put(self._last_items, run_id, (data, params))
        return run_id

    def begin_run(self, key: str, run_id: str, params: InsertParams) -> InsertParams:
        self._put(self._new_runs, key, run_id)
        return params._replace(wait_reason=WaitReason.DEBOUNCE if key in self._started else None)

    def store(self, new_runs: dict[str, tuple[bytes, InsertParams]]) -> None:
        """Changes `new_runs`, which are about to be added, to hold what they have absorbed."""
        tx, replaced = self._tx, []
        for run_id, (data, last) in self._last_items.items():
            assert last.debounce is not None
            if run_id in new_runs:
                _, first = new_runs[run_id]
                spec = spec_after(first.spec, last.spec)
                new_runs[run_id] = data, first._replace(spec=spec, delay_us=last.delay_us)
            else:
                run = self._unstarted[last.debounce.key]
                run_at = last.debounce.due_at(tx.now, run.added_at)
                spec = spec_after(run.spec, last.spec)
                replaced.append((run._replace(run_at=run_at, spec=spec), data))
        transitions.update(tx, replaced)
        aliases.add(tx, self._new_aliases)
        debounces.note_latest(tx, self._keys, self._new_runs)


def release_successors(tx: Transaction, finished: Sequence[FinishedRun]) -> None:
    if keys := set(filter(None, map(attrgetter("debounce_key"), finished))):
        unstarted = debounces.send_lock_unstarted(tx, keys)
        started = debounces.started_runs(tx, keys)
        waiting = [run for run in unstarted.rows if run.wait_reason == WaitReason.DEBOUNCE]
        transitions.release(tx, [run for run in waiting if run.debounce_key not in started])


def successors(tx: Transaction, finished: Iterable[Run]) -> dict[str, str | None]:
    """By the id of each run that has a successor, its key's latest run; None if that is pruned.

    The keys stay locked, so the other runs can be revived.
    """
    key_of = {run.id: run.debounce_key for run in finished if run.debounce_key}
    latest = debounces.lock_latest(tx, set(key_of.values()))
    return {run_id: latest.get(key) for run_id, key in key_of.items() if latest.get(key) != run_id}


def having_to_wait(tx: Transaction, revived: Sequence[Run]) -> set[str]:
    """The ids of those whose predecessor is still unfinished."""
    keys = {run.debounce_key for run in revived if run.debounce_key}
    busy = {run.debounce_key for run in debounces.send_lock_runs(tx, keys).rows}
    return {run.id for run in revived if run.debounce_key in busy}
