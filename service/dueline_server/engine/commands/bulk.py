"""One batch of a bulk cancel or retry. Each takes only the runs that are still in `phases`."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from dueline_server.domain.access import Principal
from dueline_server.domain.runs import CancelCause, Phase
from dueline_server.engine import reactions, transitions
from dueline_server.engine.commands.cancel import cancel_families
from dueline_server.engine.commands.runs import check_no_cancel_under_way
from dueline_server.engine.coordination import quotas, revival
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import finish, rows
from dueline_server.store.runs import waits as stored_waits
from dueline_server.store.runs.family import Reach
from dueline_server.store.runs.finish import Cancellable


class Retried(NamedTuple):
    revived: list[str]
    refused: int
    # The ids of the revived runs that a dependency has cancelled again.
    cancelled_again: list[str]


def cancel(
    tx: Transaction,
    run_ids: Sequence[str],
    phases: Collection[Phase],
    checked_reach: Callable[[Transaction, Sequence[Cancellable]], Reach],
) -> tuple[list[Cancellable], Reach]:
    """`checked_reach` is called before anything changes, and may refuse the batch."""
    matching = [run for run in finish.lock_for_cancel(tx, run_ids) if run.phase in phases]
    reach = checked_reach(tx, matching)
    cancel_families(tx, [run.id for run in matching])
    return matching, reach


def keep_cancelled(tx: Transaction, run_ids: Sequence[str]) -> list[str]:
    """Makes those that are cancelled stay so until they are themselves retried. Returns them."""
    locked = stored_waits.lock(tx, "id", run_ids)
    cancelled = [run for run in locked if run.phase == Phase.CANCELLED]
    transitions.cancel_finished(tx, cancelled, CancelCause.REQUESTED)
    return [run.id for run in cancelled]


def retry(
    tx: Transaction, principal: Principal, run_ids: Sequence[str], phases: Collection[Phase]
) -> Retried:
    locked = rows.lock_in_phases(tx, run_ids, phases)
    found = {run_id: run for run_id, run in locked.items() if not run.is_given_up}
    check_no_cancel_under_way(tx, found.values())
    wanted = [run_id for run_id in run_ids if run_id in found]
    over_quota = set(quotas.without_room(tx, principal, wanted))
    revived = revival.retry(tx, [found[run_id] for run_id in wanted if run_id not in over_quota])
    reactions.react_to_finished_runs(tx)
    again = cancelled_by_dependency(tx, [run.id for run in revived if run.dependency_count])
    return Retried([run.id for run in revived], len(found) - len(revived), again)


def cancelled_by_dependency(tx: Transaction, run_ids: Sequence[str]) -> list[str]:
    found = stored_waits.find(tx, run_ids)
    return [run.id for run in found if run.cancel_cause == CancelCause.DEPENDENCY]
