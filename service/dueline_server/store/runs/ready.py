"""Reads the first ready runs of lanes, in the order in which they are dispatched."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import cache, partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.keys import START_OVER
from dueline_server.domain.runs import Phase
from dueline_server.store.db.statement import Param, Rows, Statement, first_per_row
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.limits import pauses
from dueline_server.store.limits.holds import is_held_back, shortest_window_ms
from dueline_server.store.tables import run_states

# Where a walk through the lanes starts.
BEFORE_ANY_LANE = -1

_run = run_states.c
_is_ready = _run.phase == Phase.READY
DISPATCH_ORDER = (_run.priority.desc(), _run.run_at, _run.seq)


class Front(NamedTuple):
    """The place of a lane's first ready run. Sorting these gives the dispatch order."""

    # Its priority, negated.
    rank: int
    run_at: int
    seq: int
    lane_id: int


class WithSpec(Enum):
    """Which heads are read with their specs. Most dispatching has no use for them."""

    NONE = auto()
    ALL = auto()
    # Only runs that may be prefetched, unless their spec rules that out.
    UNRESTRICTED = auto()


class Head(NamedTuple):
    """A ready run that this transaction may lease. It sorts as a `Front` does."""

    rank: int
    run_at: int
    seq: int
    lane_id: int
    tenant_id: int | None
    # About how many bytes it takes to deliver.
    size: int
    start_deadline_at: int | None
    # If it may not start: the name of its pause, or else `START_OVER`.
    held_back_by: str | None
    # The shortest window of its rates. It is 0 if it has only other limits, and None with none.
    window_ms: int | None
    # None unless `WithSpec` asked for it.
    spec: bytes | None

    @property
    def has_limits(self) -> bool:
        return self.window_ms is not None

    @property
    def front(self) -> Front:
        return Front(self.rank, self.run_at, self.seq, self.lane_id)


class TenantWalk(NamedTuple):
    """Asks for up to `most` of a lane's tenants with ready runs: from `start` up, then the rest."""

    # Comes back with each tenant, to tell the walks apart.
    number: int
    lane_id: int
    start: int
    most: int


def front_columns(run: sa.FromClause) -> list[Any]:
    return [-sa.cast(run.c.priority, sa.BigInteger), run.c.run_at, run.c.seq, run.c.lane_id]


def _is_unrestricted(run: sa.FromClause) -> sa.ColumnElement[bool]:
    restrictions = run.c.slot_key, run.c.start_deadline_at, run.c.debounce_key
    # `extra_ms` is left by a try that was sent ahead, and then lost or handed back.
    was_never_risked = sa.and_(run.c.redeliveries == 0, sa.func.coalesce(run.c.extra_ms, 0) == 0)
    return sa.and_(was_never_risked, *(column.is_(None) for column in restrictions))


def _head_columns(run: sa.FromClause, *, with_spec: WithSpec) -> list[Any]:
    def length(column: Any) -> Any:
        return sa.func.coalesce(sa.func.length(column), 0)

    size = run.c.data_bytes + length(run.c.spec) + sa.func.coalesce(run.c.checkpoint_bytes, 0)
    # A character takes at most four bytes.
    size += 4 * length(run.c.job_name)
    spec = {
        WithSpec.NONE: sa.null(),
        WithSpec.ALL: run.c.spec,
        WithSpec.UNRESTRICTED: sa.case((_is_unrestricted(run), run.c.spec)),
    }[with_spec]
    must_start_over = sa.case(
        (run.c.slot_key.is_(None), sa.null()),
        (run.c.blocked_by.is_not(None) | is_held_back(run.c.seq), START_OVER),
    )
    held_back_by = sa.func.coalesce(pauses.pause_over(run), must_start_over)
    shortest_ms = sa.func.coalesce(shortest_window_ms(run.c.seq), 0)
    window_ms = sa.case((run.c.slot_key.is_not(None), shortest_ms))
    return [
        *front_columns(run),
        run.c.tenant_id,
        size,
        run.c.start_deadline_at,
        held_back_by,
        window_ms,
        spec,
    ]


def first_ready(*conditions: Any) -> sa.Select[Any]:
    return sa.select(_run.seq).where(_is_ready, *conditions).order_by(*DISPATCH_ORDER)


_lanes = Rows(lane_id=sa.BigInteger)
_lanes_and_tenants = Rows(lane_id=sa.BigInteger, tenant_id=sa.BigInteger)


@cache
def heads_statement(*, by_tenant: bool, with_spec: WithSpec, only_one: bool) -> Statement[Head]:
    rows = _lanes_and_tenants if by_tenant else _lanes
    first = first_ready(*(_run[column.name] == column for column in rows.c))
    locking = first.limit(1 if only_one else Param("most")).with_for_update(skip_locked=True)
    columns = partial(_head_columns, with_spec=with_spec)
    forms = first_per_row(rows, locking, _run.seq, columns, only_one=only_one)
    return Statement(**forms, returns=Head)


_first_of_lane = first_ready(_run.lane_id == _lanes.c.lane_id).limit(1)
FRONTS = Statement(
    **first_per_row(_lanes, _first_of_lane, _run.seq, front_columns, only_one=True), returns=Front
)


def lanes_in_phase(phase: Phase) -> sa.CTE:
    """Up to :most lanes above :after. Hops through the index, never reading the runs between."""

    def next_lane(after: Any) -> sa.ScalarSelect[Any]:
        query = sa.select(_run.lane_id).where(_run.phase == phase, _run.lane_id > after)
        return query.order_by(_run.lane_id).limit(1).scalar_subquery()

    first = sa.select(next_lane(Param("after")).label("lane_id"), sa.literal(1).label("hops"))
    hop = first.cte("hop", recursive=True)
    following = sa.select(next_lane(hop.c.lane_id), hop.c.hops + 1)
    return hop.union_all(following.where(hop.c.lane_id.is_not(None), hop.c.hops < Param("most")))


_hop = lanes_in_phase(Phase.READY)
_READY_LANES: Statement[tuple[int]] = Statement(
    sa.select(_hop.c.lane_id).where(_hop.c.lane_id.is_not(None))
)


def _walk_tenants() -> Statement[tuple[int, int]]:
    walks = Rows(**dict.fromkeys(TenantWalk._fields, sa.BigInteger))

    def next_tenant(source: sa.FromClause, is_further_on: Any) -> sa.ColumnElement[int]:
        in_lane = sa.select(_run.tenant_id).where(_is_ready, _run.lane_id == source.c.lane_id)
        lowest = in_lane.order_by(_run.tenant_id).limit(1).correlate(source)
        return sa.func.coalesce(
            lowest.where(is_further_on).scalar_subquery(),
            lowest.where(_run.tenant_id.is_not(None)).scalar_subquery(),
        )

    first = next_tenant(walks, _run.tenant_id >= walks.c.start)
    hop = sa.select(
        *walks.c["number", "lane_id", "most"], first.label("first_id"), first.label("tenant_id")
    ).cte("hop", recursive=True)
    # The walk ends when it has come full circle.
    following = sa.func.nullif(next_tenant(hop, _run.tenant_id > hop.c.tenant_id), hop.c.first_id)
    step = sa.select(hop.c.number, hop.c.lane_id, hop.c.most - 1, hop.c.first_id, following)
    hop = hop.union_all(step.where(hop.c.tenant_id.is_not(None), hop.c.most > 1))
    found = sa.select(hop.c.number, hop.c.tenant_id).where(hop.c.tenant_id.is_not(None))
    return Statement(found, rows=walks)


TENANTS = _walk_tenants()


def send_heads(
    tx: Transaction, lane_ids: Collection[int], most: int, *, with_spec: WithSpec
) -> Reply[Head]:
    """Up to `most` runs of each lane, locked against other servers until the commit."""
    statement = heads_statement(by_tenant=False, with_spec=with_spec, only_one=most == 1)
    return tx.send(statement, [(lane_id,) for lane_id in lane_ids], most=most)


def send_tenant_heads(
    tx: Transaction,
    lanes_and_tenants: Sequence[tuple[int, int | None]],
    most: int,
    *,
    with_spec: WithSpec,
) -> Reply[Head]:
    """As `send_heads`, for one tenant's share of each lane."""
    statement = heads_statement(by_tenant=True, with_spec=with_spec, only_one=most == 1)
    return tx.send(statement, lanes_and_tenants, most=most)


def send_fronts(tx: Transaction, lane_ids: Collection[int]) -> Reply[Front]:
    """For those of the lanes that have a ready run, even one that another server has locked."""
    return tx.send(FRONTS, [(lane_id,) for lane_id in lane_ids])


def tenants(tx: Transaction, walks: Sequence[TenantWalk]) -> list[tuple[int, int]]:
    """(number of the walk, tenant id)"""
    return tx.run(TENANTS, walks)


def lanes_after(tx: Transaction, after: int, most: int) -> list[int]:
    """The next lanes, by id, that have a ready run."""
    return sorted(lane_id for (lane_id,) in tx.run(_READY_LANES, after=after, most=most))
