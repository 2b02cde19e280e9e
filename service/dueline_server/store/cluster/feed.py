"""How each server on PostgreSQL learns of the lanes in which the others have made runs ready.

Commits arrive in no order, so a reader's place is the snapshot of its last read: what is new is
whatever that snapshot could not see.
"""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.times import NEVER, SECOND
from dueline_server.store.db.statement import NOW, Param, Row, Rows, Statement, in_list
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs.ready import Front, first_ready, front_columns
from dueline_server.store.tables import ready_feed, run_states

# A server that has been away for more than a few seconds surveys every lane instead.
KEPT_US = 60 * SECOND

_entry = ready_feed.c
_server_id = Param("server_id", sa.Text)


class Cursor(NamedTuple):
    """The transactions that a read did not see. At first there are none to look for."""

    from_xid: int = NEVER
    running_xids: tuple[int, ...] = ()


_lanes = Rows(lane_id=sa.BigInteger)
_own_xid = sa.cast(sa.cast(sa.func.pg_current_xact_id(), sa.Text), sa.BigInteger)
_APPEND: Statement[Row] = Statement(
    postgresql=ready_feed.insert().from_select(
        _entry.keys(), sa.select(_own_xid, _lanes.c.lane_id, _server_id, NOW)
    ),
    rows=_lanes,
)


def _read() -> Statement[Row]:
    by_others = sa.select(_entry.lane_id).where(_entry.server_id != _server_id)
    news = sa.union(
        by_others.where(_entry.xid >= Param("from_xid")),
        by_others.where(in_list(_entry.xid, "running_xids")),
    ).subquery("news")
    first = first_ready(run_states.c.lane_id == news.c.lane_id).limit(1)
    found = first.with_only_columns(*run_states.c).lateral("found")
    fronts = sa.select(sa.null(), *front_columns(found)).select_from(news.join(found, sa.true()))
    # In the same statement, as the next one would have another snapshot.
    snapshot = sa.cast(sa.func.pg_current_snapshot(), sa.Text)
    padding = [sa.null() for _ in Front._fields]
    return Statement(postgresql=sa.union_all(sa.select(snapshot, *padding), fronts))


_READ = _read()


def append(tx: Transaction, server_id: str, lane_ids: Collection[int]) -> None:
    if tx.shared:
        tx.send(_APPEND, [(lane_id,) for lane_id in lane_ids], server_id=server_id)


def send_read(tx: Transaction, server_id: str, cursor: Cursor) -> Reply[Row]:
    return tx.send(_READ, server_id=server_id, **cursor._asdict())


def news_in(reply: Reply[Row]) -> tuple[list[Front], Cursor]:
    """The lanes that have gained ready runs and still have some, and where to read from next."""
    fronts = [Front(*fields) for snapshot, *fields in reply.rows if snapshot is None]
    [snapshot] = [snapshot for snapshot, *_ in reply.rows if snapshot is not None]
    _, xmax, running = snapshot.split(":")
    return fronts, Cursor(int(xmax), tuple(int(xid) for xid in running.split(",") if xid))
