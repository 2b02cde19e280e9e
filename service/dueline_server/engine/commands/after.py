"""Finds the runs that the `after` of new runs name."""

from collections.abc import Iterable, Mapping, Sequence

from dueline_server.domain.access import Principal
from dueline_server.domain.dependencies import Candidate, may_depend_on
from dueline_server.domain.enqueue import EnqueueBatch
from dueline_server.domain.errors import NotFound
from dueline_server.domain.runs import InsertParams
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import aliases, waits


class Dependencies:
    """It takes no lock, so naming a run that is out of reach cannot hold that run up."""

    def __init__(
        self, tx: Transaction, calls: Iterable[EnqueueBatch], originals: Iterable[str]
    ) -> None:
        """`originals` are the stored runs that an item of these calls may turn out to duplicate."""
        named = {run_id for call in calls for ids in call.after.values() for run_id in ids}
        self._aliases = aliases.resolve(tx, named)
        found = waits.find(tx, named.union(originals, self._aliases.values())) if named else []
        lane_of = lanes.load(tx, (run.lane_id for run in found))
        self._stored = {
            run.id: Candidate(lane_of[run.lane_id].queue, run.tenant_id, run.parent_id)
            for run in found
        }

    def resolve(
        self,
        principal: Principal,
        params: InsertParams,
        given: Sequence[str],
        originals: Mapping[str, str],
        added: Mapping[str, tuple[bytes, InsertParams]],
    ) -> list[str]:
        """The ids of the runs that `given` stands for. `added` holds the earlier items."""
        ids = [originals.get(each) or self._aliases.get(each, each) for each in given]
        for index, run_id in enumerate(ids):
            other = self._stored.get(run_id)
            if other is None and run_id in added:
                _, earlier = added[run_id]
                other = Candidate(earlier.lane.queue, earlier.tenant_id, earlier.parent_id)
            # One answer for all causes, so that it tells nothing of runs out of reach.
            if other is None or not may_depend_on(principal, params, run_id, other):
                raise NotFound(
                    f"after[{index}]: there is no run {given[index]} that this one may come after; "
                    "it must be stored already or come earlier in the batch, and have this tenant"
                )
        return ids
