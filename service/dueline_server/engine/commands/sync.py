"""Makes an owner's jobs match a list, all or nothing."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

from dueline_server.domain import job_sync
from dueline_server.domain.access import Principal
from dueline_server.domain.job_sync import Plan, WantedJob
from dueline_server.domain.jobs import StoredJob
from dueline_server.engine.commands import job_changes, ticks
from dueline_server.engine.storage import Storage
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.schedules import jobs

_Loader = Callable[[Transaction, Collection[str]], dict[str, StoredJob]]


class Sync:
    def __init__(
        self, principal: Principal, owner: str, wanted: Mapping[str, WantedJob], allow_empty: bool
    ) -> None:
        self._principal = principal
        self._owner = owner
        self._wanted = wanted
        self._allow_empty = allow_empty

    async def run(self, storage: Storage, *, dry_run: bool, size: int) -> Plan:
        # Most replicas find nothing to change, and so never hold up the writer.
        planned, now = await storage.search(lambda tx: (self._plan(tx, jobs.load), tx.now))
        if dry_run or not planned.changes_anything:
            return planned
        # A paused job may have many ticks to settle, so that is done first, in bounded rounds.
        changing = [*planned.retired, *(stored for stored, _ in planned.updated)]
        due = [stored.job_name for stored in changing if ticks.is_due(stored, now)]
        while due:
            due = await storage.change(partial(ticks.settle_some, names=due))
        return await storage.change(self._apply, size=size)

    def _apply(self, tx: Transaction) -> Plan:
        jobs.lock_owner(tx, self._owner)
        planned = self._plan(tx, jobs.lock)
        job_changes.apply(tx, self._principal, planned)
        return planned

    def _plan(self, tx: Transaction, load: _Loader) -> Plan:
        sizes = jobs.sizes_of_touched(tx, self._owner, self._wanted)
        job_sync.check_touched_bytes(sum(sizes.values()))
        touched = load(tx, sizes)
        job_sync.check_may_sync(self._owner, touched.values(), self._principal)
        planned = job_sync.plan(self._wanted, touched, self._owner)
        if not self._allow_empty:
            job_sync.check_keeps_some(planned)
        planned = job_changes.with_returning(tx, self._principal, planned)
        job_sync.check_slips(self._wanted, planned, tx.now)
        given_ids = [job.job_id for job in self._wanted.values() if job.job_id]
        job_sync.check_ids(self._wanted, jobs.names_holding(tx, given_ids), planned)
        return planned
