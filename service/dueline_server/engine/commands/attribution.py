"""Adds to an explanation who cancelled a run, or paused a job or a queue."""

from collections.abc import Sequence

from dueline.v1 import status_pb2 as codes
from dueline.v1.status_pb2 import Reason
from dueline_server.domain.access import Principal
from dueline_server.domain.audit import Effect, Entry, Kind
from dueline_server.domain.runs import CancelCause, Phase, Run
from dueline_server.domain.times import NEVER
from dueline_server.store import audit
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows

# Each generation takes a read. Below this depth, a run's explanation names nobody.
_MOST_ANCESTORS = 32


def name_pausers(
    tx: Transaction, asker: Principal, reasons: Sequence[Reason], queue: str, job_name: str = ""
) -> None:
    paused = {
        codes.REASON_CODE_QUEUE_PAUSED: (Kind.QUEUE, queue),
        codes.REASON_CODE_JOB_PAUSED: (Kind.JOB, job_name),
    }
    for reason in reasons:
        if reason.code in paused:
            kind, name = paused[reason.code]
            if found := audit.latest(tx, asker, kind, [name], [Effect.PAUSED]):
                reason.message += f" {found[0].in_words('pause')}"


def name_canceller(tx: Transaction, asker: Principal, reasons: Sequence[Reason], run: Run) -> None:
    """The first reason is the one that says where the run stands."""
    if reasons and run.phase != Phase.SUCCEEDED and (entry := _cancel_of(tx, asker, run)):
        reasons[0].message += f" {entry.in_words('cancel')}"


def _cancel_of(tx: Transaction, asker: Principal, run: Run) -> Entry | None:
    lifetime = run.added_at, run.finished_at or NEVER
    found = None
    if run.cancel_cause == CancelCause.REQUESTED:
        # A finished run can be cancelled too. After a retry, an earlier cancel is not the cause.
        effects = Effect.CANCELLED, Effect.RETRIED
        found = audit.latest(tx, asker, Kind.RUN, [run.id], effects, (run.added_at, NEVER))
        if run.job_name and not (found and found[1] == Effect.CANCELLED):
            found = audit.latest(tx, asker, Kind.JOB, [run.job_name], [Effect.CANCELLED], lifetime)
    elif run.cancel_cause == CancelCause.PARENT:
        found = audit.latest(tx, asker, Kind.RUN, _ancestors(tx, run), [Effect.CANCELLED], lifetime)
    return found[0] if found and found[1] == Effect.CANCELLED else None


def _ancestors(tx: Transaction, run: Run) -> list[str]:
    ids: list[str] = []
    parent_id = run.parent_id
    while parent_id and len(ids) < _MOST_ANCESTORS:
        ids.append(parent_id)
        parent = rows.load(tx, [parent_id]).get(parent_id)
        parent_id = parent.run.parent_id if parent else None
    return ids
