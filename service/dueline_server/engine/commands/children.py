"""Adds a running try's child, unless an earlier try made the same call."""

from dueline.v1 import service_pb2 as pb
from dueline_server.domain import children
from dueline_server.domain.children import ChildCall, ChildSeries
from dueline_server.domain.enqueue import EnqueueBatch
from dueline_server.domain.errors import Refusal
from dueline_server.domain.runs import Run
from dueline_server.engine.commands import enqueue
from dueline_server.engine.commands.steps import held_run
from dueline_server.engine.coordination import revival
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.workflows import children as stored_children


def add_child(
    tx: Transaction,
    run_id: str,
    lease_token: int,
    call: ChildCall | None,
    child: EnqueueBatch,
    *,
    is_in_step: bool,
) -> pb.AddChildResponse:
    """Takes a batch of one. `call` is None for a child that has an id of its own."""
    parent = held_run(tx, child.principal, run_id, lease_token)
    # A replay that only looks for undos adds no child of its own.
    may_add = is_in_step or not parent.undo_goal
    if call is None or parent.is_legacy:
        child_id = call.legacy_id if call else child.ids[0]
        if may_add:
            return _admit(tx, child, child_id)
        return pb.AddChildResponse(id=child_id, duplicate=True)
    found = stored_children.find(tx, parent, call)
    match = children.match_among(call, found.calls)
    series = ChildSeries.decode(found.series, lease_token)
    if call.series and (mismatch := series.note(call, match)):
        return pb.AddChildResponse(mismatch=mismatch)
    if match:
        reply = _added_again(tx, parent, match.child_id)
    elif not may_add:
        return pb.AddChildResponse()
    else:
        reply = _admit(tx, child, child.ids[0])
        stored_children.insert(tx, parent, call, reply.id)
    if call.series and (state := series.encode()) != found.series:
        stored_children.save_series(tx, parent, call.series, state, is_new=found.series is None)
    return reply


def _admit(tx: Transaction, child: EnqueueBatch, child_id: str) -> pb.AddChildResponse:
    child.ids[0] = child_id
    [admitted] = enqueue.admit(tx, [child])
    if isinstance(admitted, Refusal):
        raise admitted
    original = admitted.duplicates.get(0)
    return pb.AddChildResponse(id=original or child_id, duplicate=original is not None)


def _added_again(tx: Transaction, parent: Run, child_id: str) -> pb.AddChildResponse:
    if not parent.cancel_requested and not parent.undo_goal:
        revival.revive_children(tx, {child_id: parent.id})
    return pb.AddChildResponse(id=child_id, duplicate=True)
