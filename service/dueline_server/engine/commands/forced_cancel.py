"""The part of a forced cancel that an ordinary one leaves to the run's worker."""

from dueline_server.domain import tries
from dueline_server.domain.tries import Report
from dueline_server.engine import transitions
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import overruns, rows

_FORCED = tries.server_info("cancelled by force, without waiting for the handler to stop")


def end_at_once(tx: Transaction, run_id: str) -> None:
    """Ends the try of a run that has just been cancelled, and frees what its earlier tries hold."""
    run = rows.lock_unfinished(tx, [run_id]).get(run_id)
    if run is not None and run.lease_token is not None:
        report = Report(run_id, run.lease_token, tries.CANCELLED, _FORCED)
        transitions.end_tries(tx, [(run, report)])
        tx.changes.expired_tries[run.lease_token] = report.outcome
    overruns.end_of_run(tx, run_id)
