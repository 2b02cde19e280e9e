"""The order in which one kind of worker gets the ready runs of one queue."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from dueline_server.domain.runs import Lane
from dueline_server.domain.workers import Profile
from dueline_server.engine.dispatch.heads import Heads, Source
from dueline_server.store.db.statement import record_maker
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import ready
from dueline_server.store.runs.ready import Front, Head, TenantWalk

_FIRST_TENANT, _LAST_TENANT = -(2**63), 2**63 - 1
# In a round robin, system scope comes before the first tenant.
_SYSTEM_SCOPE = _FIRST_TENANT - 1
# Forgetting a position only starts its round robin again from the first tenant.
_MAX_POSITIONS = 10_000

_make_source = record_maker(Source)


class NextRuns(NamedTuple):
    heads: list[Head]
    # The queue has no other ready runs for this kind of worker.
    is_all: bool


class ByPriority(NamedTuple):
    """Merges the first runs of some lanes, as far as the merge is sure to be right."""

    queue: str
    sources: list[Source]
    # The front of the first lane that is not among the sources.
    next_front: Front | None

    def next_runs(self, heads: Heads, most: int) -> NextRuns:
        merged = sorted(chain.from_iterable(map(heads.left_in, self.sources)))
        bounds = [
            bound for bound in (self.next_front, *map(heads.last_read, self.sources)) if bound
        ]
        sure = bisect_right(merged, min(bounds)) if bounds else len(merged)
        return NextRuns(merged[: min(sure, most)], not bounds and sure <= most)


class RoundRobinPositions:
    """The tenant last served on each fair queue, for each kind of worker.

    With one position for a whole queue, workers of one kind would keep moving it past the tenants
    that wait for another.
    """

    def __init__(self) -> None:
        self._last_served: dict[int, int] = {}

    def last_served(self, queue: str, profile: Profile) -> int:
        return self._last_served.get(_position_key(queue, profile), _SYSTEM_SCOPE)

    def note_served(self, queue: str, profile: Profile, head: Head) -> None:
        key = _position_key(queue, profile)
        self._last_served.pop(key, None)
        self._last_served[key] = _SYSTEM_SCOPE if head.tenant_id is None else head.tenant_id
        if len(self._last_served) > _MAX_POSITIONS:
            del self._last_served[next(iter(self._last_served))]


def _position_key(queue: str, profile: Profile) -> int:
    # A hash, as a profile can be large.
    return hash((queue, profile.job_types, profile.region, profile.labels, profile.sig_hashes))


class RoundRobin:
    """One run from each tenant after the last served, round and round; by priority within each."""

    def __init__(self, queue: str, lanes: Mapping[int, Lane], last_served: int, most: int) -> None:
        self.queue = queue
        self.lanes = lanes
        self._last_served = last_served
        self._most = most
        self._sources: dict[int, list[Source]] = defaultdict(list)
        self._tenants: list[int] = []
        self._runs_each = 0

    def tenant_walks(self) -> list[tuple[int, int, int]]:
        """(lane id, the tenant to start from, most)"""
        start = _FIRST_TENANT if self._last_served == _LAST_TENANT else self._last_served + 1
        return [(i, start, self._most) for i, lane in self.lanes.items() if lane.tenanted]

    def note_tenant(self, lane_id: int, tenant_id: int) -> None:
        self._sources[tenant_id].append(_make_source((lane_id, tenant_id)))

    def sources_in_turn(self) -> list[list[Source]]:
        """Those of each tenant whose turn is near. Call it once all tenants have been noted."""
        if system := [Source(i) for i, lane in self.lanes.items() if not lane.tenanted]:
            self._sources[_SYSTEM_SCOPE] = system
        by_id = sorted(self._sources)
        turn = bisect_right(by_id, self._last_served)
        self._tenants = (by_id[turn:] + by_id[:turn])[: self._most]
        return list(map(self._sources.__getitem__, self._tenants))

    def ask(self, heads: Heads) -> None:
        by_tenant = self.sources_in_turn()
        self._runs_each = -(-self._most // max(1, len(by_tenant)))
        heads.ask(chain.from_iterable(by_tenant), self._runs_each)

    def next_runs(self, heads: Heads, most: int) -> NextRuns:
        each, is_all = [], len(self._tenants) < self._most
        for sources in map(self._sources.__getitem__, self._tenants):
            if len(sources) == 1:
                # With one lane there is nothing to merge, and there may be thousands of tenants.
                left = heads.left_in(sources[0])
                each.append(left[: self._runs_each])
                is_all = is_all and len(left) <= self._runs_each and not heads.last_read(sources[0])
            else:
                merged = ByPriority(self.queue, sources, None).next_runs(heads, self._runs_each)
                each.append(merged.heads)
                is_all = is_all and merged.is_all
        in_turn = list(filter(None, chain.from_iterable(zip_longest(*each))))
        is_all = is_all and len(in_turn) <= most
        # These tenants have ready runs, so if none could be read, other servers have locked them.
        is_locked = _SYSTEM_SCOPE not in self._tenants and not any(
            heads.count_read(source) for tenant in self._tenants for source in self._sources[tenant]
        )
        return NextRuns(in_turn[:most], is_all or is_locked)


def find_tenants(tx: Transaction, orders: Sequence[RoundRobin]) -> None:
    """One statement for all of them."""
    owners, walks = [], list[TenantWalk]()
    for order in orders:
        for walk in order.tenant_walks():
            walks.append(TenantWalk(len(walks), *walk))
            owners.append(order)
    for number, tenant_id in ready.tenants(tx, walks):
        owners[number].note_tenant(walks[number].lane_id, tenant_id)
