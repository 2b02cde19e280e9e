"""Ends the tries that have run out of time. `domain.run_state.expiry_report` says how."""

from dueline_server.domain import run_state, tries
from dueline_server.engine import transitions
from dueline_server.engine.alarm import Alarm
from dueline_server.engine.maintenance.loops import not_at_once
from dueline_server.engine.storage import Storage
from dueline_server.engine.writer.writer import Writer
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import lease, overruns, rows


class Reaper:
    def __init__(self, storage: Storage, writer: Writer) -> None:
        self._storage = storage
        self._writer = writer
        self.alarm = Alarm()

    async def run_once(self) -> None:
        await self._storage.change_in_batches(self._reap)

    def _reap(self, tx: Transaction) -> bool:
        available_since = self._writer.availability.since(tx)
        # A heartbeat that is waiting for the writer may renew a lease that has ended since.
        cutoff = tx.now - self._writer.worker_lag_us()
        ids = lease.lock_expired(tx, cutoff, available_since, rows.RUNS_PER_READ)
        expired = [
            (run, run_state.expiry_report(run, available_since))
            for run in rows.lock_unfinished(tx, ids).values()
        ]
        timed_out = [run for run, report in expired if report.outcome == tries.TIMED_OUT]
        overruns.add(tx, [run for run in timed_out if run.slot_key])
        transitions.end_tries(tx, expired)
        overruns.end_expired(tx, cutoff, available_since)
        tx.changes.expired_tries |= {report.lease_token: report.outcome for _, report in expired}
        if len(ids) == rows.RUNS_PER_READ:
            return True
        next_at = min(
            lease.next_expiry(tx, available_since), overruns.next_expiry(tx, available_since)
        )
        tx.changes.reap_at = min(tx.changes.reap_at, not_at_once(next_at, tx.now))
        return False
