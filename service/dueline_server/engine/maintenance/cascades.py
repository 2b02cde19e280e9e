"""Carries on the changes that were too large for the transaction that promised them."""

from dueline_server.domain.scoped_keys import job_of_slot
from dueline_server.engine.commands import cancel
from dueline_server.engine.coordination import listening, pausing, revival, waiting
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import cascades
from dueline_server.store.runs.cascades import Kind

_BUSY_LIMITS_PER_BATCH = 1_000


class Cascades:
    def __init__(self) -> None:
        self._last_scope = ""

    def __call__(self, tx: Transaction) -> bool:
        """One batch for one scope. Scopes take turns, so a large one holds up no other."""
        scope = cascades.next_scope(tx, self._last_scope) or cascades.next_scope(tx, "")
        if scope is None:
            return False
        self._last_scope = scope
        taken = cascades.take(tx, scope, _most_per_batch(scope))
        cancel.cancel_children(tx, [each for each in taken if each.kind == Kind.CANCEL_CHILDREN])
        waiting.carry_on(tx, [each for each in taken if each.kind == Kind.TELL_DEPENDENTS])
        listening.carry_on(tx, [each for each in taken if each.kind == Kind.WAKE_LISTENERS])
        pausing.carry_on(tx, {each.subject for each in taken if each.kind == Kind.PARK_PAUSED_RUNS})
        revival.carry_on(tx, [each for each in taken if each.kind == Kind.RESUME_CHILDREN])
        for each in taken:
            if each.kind in (Kind.CANCEL_JOB_RUNS, Kind.REROUTE_JOB_RUNS):
                cancel.continue_sweep(tx, each)
            elif each.kind == Kind.SETTLE_LIMIT:
                tx.changes.unsettled_limits.add(each.subject)
        # Limits that are still busy are recorded again, and a stuck one must not cause a spin.
        return scope != cascades.BUSY_LIMITS or len(taken) == _BUSY_LIMITS_PER_BATCH


def _most_per_batch(scope: str) -> int:
    if scope == cascades.BUSY_LIMITS:
        return _BUSY_LIMITS_PER_BATCH
    if job_of_slot(scope):
        return 1
    is_of_dependents = scope.startswith(waiting.SCOPE_PREFIX)
    return waiting.LINKS_PER_BATCH if is_of_dependents else cancel.PARENTS_PER_STEP
