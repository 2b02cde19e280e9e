"""Ends the tries that have run out of time. `domain.run_state.expiry_report` says how."""

from dueline_server.domain import run_state, tries
from dueline_server.engine import transitions
from dueline_server.engine.writer.writer import Writer
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import lease, overruns, rows


class Reaper:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def __call__(self, tx: Transaction) -> bool:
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
        return len(ids) == rows.RUNS_PER_READ

    def next_expiry(self, tx: Transaction) -> int:
        """Allows for the whole lease that every try gets after an outage."""
        since = self._writer.availability.since(tx)
        return min(lease.next_expiry(tx, since), overruns.next_expiry(tx, since))
