"""Reads a run's steps, the runs that it waits for, and what holds it up."""

from typing import NamedTuple

from dueline_server.domain import steps, tries, waits
from dueline_server.domain.access import Principal, Role
from dueline_server.domain.errors import NotFound, PermissionDenied, quoted
from dueline_server.domain.ids import parse_lease_token
from dueline_server.domain.runs import CancelCause, Run, WaitReason
from dueline_server.domain.steps import Step, StepKey
from dueline_server.domain.wait_explanations import MOST_NAMED, Holdup
from dueline_server.engine.commands.runs import visible_run
from dueline_server.engine.commands.steps import stale_lease
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.events import listeners
from dueline_server.store.paging import within_budget
from dueline_server.store.runs import rows
from dueline_server.store.workflows import dependencies, signals
from dueline_server.store.workflows import steps as stored_steps
from dueline_server.store.workflows.dependencies import Link


class Reader(NamedTuple):
    principal: Principal
    run_id: str
    # Empty unless the caller claims to hold the run.
    lease_token: str = ""


class Dependency(NamedTuple):
    link_seq: int
    run_id: str
    # None if it has been pruned, or the caller may not see it.
    phase: int | None = None
    info: str = ""


def _readable_run(tx: Transaction, reader: Reader) -> Run:
    principal, run_id, lease_token = reader
    if principal.role == Role.WORKER and not lease_token:
        raise PermissionDenied(f"lease_token: {principal.label} is a worker, and must give one")
    run = visible_run(tx, principal, run_id).run
    if lease_token and not run.is_held_by(parse_lease_token(lease_token)):
        raise stale_lease(run_id)
    return run


def list_steps(tx: Transaction, reader: Reader, after: int, most: int) -> tuple[list[Step], bool]:
    """Also returns whether there are more."""
    run = _readable_run(tx, reader)
    positions, more = within_budget(stored_steps.sizes(tx, run, after, most + 1), most)
    return stored_steps.between(tx, run, after, max(positions, default=after)), more


def list_dependencies(
    tx: Transaction, reader: Reader, wait: StepKey | None, after: int, most: int
) -> tuple[list[Dependency], bool]:
    """Those in `after`, or the children of a wait. Also returns whether there are more."""
    run, position = _readable_run(tx, reader), waits.AFTER
    if wait is not None:
        if not (step := stored_steps.find(tx, run, wait)):
            raise NotFound(f"step_name: run {run.id} has no wait for children {quoted(wait.name)}")
        position = step.position
    links, more = within_budget(dependencies.page(tx, run, position, after, most + 1), most)
    found = {
        other.seq: other
        for other, lane, _ in rows.load(tx, {link.dependency_id for link in links}).values()
        if reader.lease_token or reader.principal.sees(lane.queue, other.tenant_id)
    }
    return [_dependency(link, found.get(link.dependency_seq)) for link in links], more


def _dependency(link: Link, run: Run | None) -> Dependency:
    if run is None:
        return Dependency(link.seq, link.dependency_id)
    phase = link.ended_as if link.is_fixed else run.phase
    ended = tries.ended_tries(run) if run.is_finished and run.phase == phase else []
    return Dependency(link.seq, run.id, phase, ended[-1].info if ended else "")


def holdup_of(tx: Transaction, principal: Principal, run: Run) -> Holdup | None:
    """None unless the run waits, or a dependency has cancelled it."""
    step = None
    if run.is_pending and run.waits_on is not None:
        step = stored_steps.at(tx, run, run.waits_on)
        if step and step.kind == steps.SIGNAL and run.run_at > tx.now:
            return Holdup(step, unconsumed=signals.unconsumed_names(tx, run, MOST_NAMED))
        if step and step.kind in steps.LISTENING_KINDS and run.run_at > tx.now:
            return Holdup(step, topics=listeners.topics_of(tx, run.seq, step.position))
        if step is None or step.kind != steps.CHILDREN:
            return Holdup(step) if step and run.run_at > tx.now else None
    elif run.cancel_cause != CancelCause.DEPENDENCY and run.wait_reason != WaitReason.DEPENDENCIES:
        return None
    position = step.position if step else waits.AFTER
    ids = dependencies.unmet_ids(tx, run, position, finished=run.is_finished)
    first = list(dict.fromkeys(ids))[:MOST_NAMED]
    found = rows.load(tx, first)
    named = [
        other
        for other, lane, _ in (found[run_id] for run_id in first if run_id in found)
        if principal.sees(lane.queue, other.tenant_id)
    ]
    return Holdup(step, len(ids), named)
