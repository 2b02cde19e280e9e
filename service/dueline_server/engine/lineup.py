"""Lines up the next ready runs of one queue, in dispatch order."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from operator import itemgetter
from typing import NamedTuple

from dueline_server.domain.runs import Lane
from dueline_server.domain.workers import Profile
from dueline_server.store import reserving
from dueline_server.store.reserving import Head
from dueline_server.store.transaction import Transaction

_FIRST_TENANT, _LAST_TENANT = -(2**63), 2**63 - 1
# System scope takes its turn before the first tenant.
SYSTEM_SCOPE = _FIRST_TENANT - 1
# Forgetting a place only starts its round again from the first tenant.
_MAX_PLACES = 10_000


class Lineup(NamedTuple):
    heads: list[Head]
    # The lanes that have no ready runs beyond these heads.
    emptied: set[int]
    # On a fair queue, whose turn each head is, by seq.
    turns: Mapping[int, int]


class Turns:
    """The tenant last served on each fair queue, for each kind of worker.

    With one place for a whole queue, workers of one kind would keep moving it past the tenants
    that wait for another.
    """

    def __init__(self) -> None:
        self._last_served: dict[int, int] = {}

    def last_served(self, queue: str, profile: Profile) -> int:
        return self._last_served.get(_place(queue, profile), SYSTEM_SCOPE)

    def note_served(self, queue: str, profile: Profile, tenant: int) -> None:
        place = _place(queue, profile)
        self._last_served.pop(place, None)
        self._last_served[place] = tenant
        if len(self._last_served) > _MAX_PLACES:
            del self._last_served[next(iter(self._last_served))]


def _place(queue: str, profile: Profile) -> int:
    # A hash, as a profile can be large.
    return hash((queue, profile.job_types, profile.region, profile.labels, profile.sig_hashes))


def by_priority(
    tx: Transaction, lane_ids: Sequence[int], wanted: int, per_lane: int, tenant_id: int | None
) -> Lineup:
    """Merges the first `per_lane` runs of each lane, as far as the merge is sure to be right."""
    if tenant_id is None:
        heads = reserving.heads(tx, lane_ids, per_lane)
    else:
        shares = [(lane_id, tenant_id) for lane_id in lane_ids]
        heads = [head for head, _ in reserving.tenant_heads(tx, shares, per_lane)]
    heads.sort()
    read = Counter(map(itemgetter(3), heads))
    sure = len(heads)
    if len(read) > 1:
        # A lane that was cut short may have more runs that belong right after its last one read.
        last_of_lane = {head[3]: position for position, head in enumerate(heads, 1)}
        sure = min((last_of_lane[i] for i in read if read[i] == per_lane), default=sure)
    taken = min(sure, wanted)
    unfinished = set(map(itemgetter(3), heads[taken:]))
    emptied = {i for i in lane_ids if read[i] < per_lane and i not in unfinished}
    return Lineup(heads[:taken], emptied, {})


def by_turns(tx: Transaction, lanes: Mapping[int, Lane], wanted: int, last_served: int) -> Lineup:
    """One run from each tenant after `last_served`, round and round; by priority within each."""
    lanes_of_tenant = defaultdict(list)
    emptied = set()
    for lane_id, lane in lanes.items():
        present = _tenants(tx, lane_id, last_served, wanted) if lane.tenanted else [SYSTEM_SCOPE]
        for tenant in present:
            lanes_of_tenant[tenant].append(lane_id)
        if not present:
            emptied.add(lane_id)
    tenants = sorted(lanes_of_tenant, key=lambda tenant: (tenant <= last_served, tenant))[:wanted]
    if not tenants:
        return Lineup([], emptied, {})

    rounds = -(-wanted // len(tenants))
    heads_of: dict[int, list[Head]] = {tenant: [] for tenant in tenants}
    shares = [(i, t) for t in tenants if t != SYSTEM_SCOPE for i in lanes_of_tenant[t]]
    for head, tenant in reserving.tenant_heads(tx, shares, rounds):
        heads_of[tenant].append(head)
    if SYSTEM_SCOPE in heads_of:
        heads = heads_of[SYSTEM_SCOPE] = reserving.heads(tx, lanes_of_tenant[SYSTEM_SCOPE], rounds)
        emptied |= set(lanes_of_tenant[SYSTEM_SCOPE]) - set(map(itemgetter(3), heads))

    in_turn = chain.from_iterable(zip_longest(*(sorted(h)[:rounds] for h in heads_of.values())))
    turns = {head[2]: tenant for tenant, heads in heads_of.items() for head in heads}
    return Lineup(list(filter(None, in_turn))[:wanted], emptied, turns)


def _tenants(tx: Transaction, lane_id: int, last_served: int, most: int) -> list[int]:
    later = []
    if last_served < _LAST_TENANT:
        later = reserving.next_tenants(tx, lane_id, last_served + 1, most)
    if len(later) == most or last_served == SYSTEM_SCOPE:
        return later
    wrapped = reserving.next_tenants(tx, lane_id, _FIRST_TENANT, most - len(later))
    return later + [tenant for tenant in wrapped if tenant <= last_served]
