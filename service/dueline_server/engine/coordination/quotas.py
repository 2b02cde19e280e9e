"""Keeps each token's unfinished runs within its quota."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dueline_server.domain.access import Principal, Quota
from dueline_server.domain.errors import ResourceExhausted
from dueline_server.store import quotas
from dueline_server.store.db.transaction import Transaction


class QuotaRoom:
    """The room that is left to the tokens of some calls. Their quotas stay locked until commit."""

    def __init__(self, tx: Transaction, wanted: Iterable[tuple[Principal, int]]) -> None:
        """Takes each call's token, and the most runs that the call may add."""
        totals: Counter[Quota] = Counter()
        for principal, runs in wanted:
            if principal.quota is not None:
                totals[principal.quota] += runs
        self._pending = {
            quota: quotas.lock_and_count(tx, quota.id, runs)
            for quota, runs in sorted(totals.items())
        }

    def check(self, principal: Principal, runs: int) -> None:
        if (quota := principal.quota) and self._pending[quota] + runs > quota.max_pending:
            raise quota_passed(principal)

    def take(self, principal: Principal, runs: int) -> None:
        """Leaves less for later calls. `transitions.add` stores the count with the runs."""
        if principal.quota is not None:
            self._pending[principal.quota] += runs


def check_room(tx: Transaction, principal: Principal, runs: int = 1) -> None:
    QuotaRoom(tx, [(principal, runs)]).check(principal, runs)


def without_room(tx: Transaction, principal: Principal, finished_ids: Sequence[str]) -> list[str]:
    """Those of the token's own runs that a retry of them all would put past its quota."""
    if not (quota := principal.quota) or not (own := quotas.own_runs(tx, quota.id, finished_ids)):
        return []
    room = quota.max_pending - quotas.lock_and_count(tx, quota.id, len(own))
    return [run_id for run_id in finished_ids if run_id in own][max(room, 0) :]


def quota_passed(principal: Principal) -> ResourceExhausted:
    assert principal.quota is not None
    return ResourceExhausted(
        f"{principal.label} may have {principal.quota.max_pending:,} unfinished runs, and this "
        "would be one more; try again when some have finished, or cancel some"
    )
