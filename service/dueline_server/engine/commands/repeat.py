"""Makes a new run from a finished one, which may take over the steps before a chosen one."""

from collections.abc import Sequence

from dueline_server.domain import keys, steps
from dueline_server.domain.access import Principal
from dueline_server.domain.children import step_digest
from dueline_server.domain.errors import AlreadyExists, FailedPrecondition, Invalid, quoted
from dueline_server.domain.runs import InsertParams, Lane, LimitKind, Run
from dueline_server.domain.spec import Spec
from dueline_server.engine import transitions
from dueline_server.engine.commands.runs import (
    key_is_held,
    lock_visible_run,
    script_changed,
    state_in_words,
    visible_run,
)
from dueline_server.engine.coordination import listening, quotas
from dueline_server.engine.routing import Routes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows
from dueline_server.store.runs.rows import Loaded
from dueline_server.store.workflows import copies
from dueline_server.store.workflows.copies import Outline


def repeat(
    tx: Transaction, principal: Principal, run_id: str, new_run_id: str, name: str, item: str
) -> Loaded:
    """`name` and `item` choose the first step that runs again. With no name, all of them do."""
    run, lane = lock_visible_run(tx, principal, run_id)
    if made := rows.load(tx, [new_run_id], with_data=True).get(new_run_id):
        is_visible = principal.sees(made.lane.queue, made.run.tenant_id)
        if not is_visible or Spec.decode(made.run.spec).repeat_of != run_id:
            raise AlreadyExists(f"id: {new_run_id} is the id of another run")
        return made
    params = _params_of(tx, run, lane)._replace(quota_id=principal.quota_id)
    quotas.check_room(tx, principal)
    stored = copies.outline(tx, run) if name else []
    first = _step_named(run, stored, name, item) if name else None
    kept = _kept_before(tx, run, stored, first) if first else []

    data = visible_run(tx, principal, run_id, with_data=True).data or b""
    transitions.add(tx, [new_run_id], [data], [params])
    if first:
        new = rows.lock_unfinished(tx, [new_run_id])[new_run_id]
        copies.copy_steps(tx, run, new, [step.position for step in kept])
        functions = [step_digest(s.name, s.number, s.item) for s in kept]
        copies.copy_child_calls(tx, run, new, first.started_after, functions)
        owed = sum(bool(step.has_undo) and step.state != steps.FAILED for step in kept)
        size = sum(step.size for step in kept)
        counted = new._replace(step_count=len(kept), step_bytes=size, undos_owed=owed)
        transitions.save_progress(tx, [counted])
    return visible_run(tx, principal, new_run_id, with_data=True)


def _params_of(tx: Transaction, run: Run, lane: Lane) -> InsertParams:
    spec = Spec.decode(run.spec)
    if not run.is_finished:
        state = state_in_words(run)
        raise FailedPrecondition(
            f"run_id: only a finished run can be repeated; {run.id} is {state}"
        )
    if spec.is_refused or spec.is_damaged:
        raise FailedPrecondition(f"run_id: the settings of {run.id} were refused or are damaged")
    routes = Routes(tx, [run])
    if not (route := routes.lane_for(run._replace(undo_goal=None), lane)):
        raise script_changed(lane)
    if run.unique_key and rows.send_key_holders(tx, [run.unique_key]).rows:
        raise key_is_held(run)
    # The repeat is the root of a family of its own, and belongs to no job that has been deleted.
    root = rows.load(tx, [root_id := spec.root_run_id or run.id]).get(root_id)
    spec = spec._replace(
        repeat_of=run.id,
        hears_since=listening.hears_since(root.run if root else None),
        event_seq=spec.event_seq if spec.is_from_event else 0,
        root_run_id="",
        depth=0,
        start_within_ms=0,
        is_below_ordered=False,
    )
    is_orphan = bool(run.job_name) and routes.is_orphan(run)
    of_keys = keys.limits_defined_by(run.concurrency_key, run.tenant_id, spec)
    first_key = of_keys[0].name if of_keys else None
    return InsertParams(
        lane=route._replace(suspect=False),
        spec=spec.encode(),
        priority=run.priority,
        timeout_ms=run.timeout_ms,
        tenant_id=run.tenant_id,
        tags=spec.tags,
        unique_key=run.unique_key,
        slot_key=first_key if is_orphan else run.slot_key,
        concurrency_key=run.concurrency_key,
        # It does not bring back a limit that has been changed since.
        limits=tuple(limit for limit in of_keys if limit.kind == LimitKind.ORDERED),
        job_name=None if is_orphan else run.job_name,
        scheduled_for=run.scheduled_for,
    )


def _step_named(run: Run, stored: Sequence[Outline], name: str, item: str) -> Outline:
    """The first call of that name, or the one with that item."""
    for step in stored:
        if step.kind != steps.UNDO and step.name == name and item in ("", step.item):
            return step
    with_item = f" with the item {quoted(item)}" if item else ""
    raise Invalid("from_step", f"run {run.id} has stored no step {quoted(name)}{with_item}")


def _kept_before(
    tx: Transaction, run: Run, stored: Sequence[Outline], first: Outline
) -> list[Outline]:
    kept = [
        step
        for step in stored
        if step.position < first.position and step.kind != steps.UNDO and step.finished_at
    ]
    # An undo that has only started may have taken effect.
    undone = {(s.name, s.number, s.item) for s in stored if s.kind == steps.UNDO}
    for step in kept:
        if step.kind == steps.FUNCTION and (step.name, step.number, step.item) in undone:
            raise FailedPrecondition(
                f"from_step: step {quoted(step.name)} comes before it and has been undone; repeat "
                "from that step or an earlier one"
            )
    if run.is_legacy and run.children:
        raise FailedPrecondition(
            f"from_step: version 0.1 kept no record of which steps added the children of {run.id}"
        )
    if copies.has_pruned_children(tx, run, [step.position for step in kept if step.child_count]):
        raise FailedPrecondition(
            "from_step: the children of an earlier wait have been pruned, and their results with "
            "them; repeat from that wait or an earlier step"
        )
    return kept
