"""Lanes: stored when first used, cached, and pruned long after their last use."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Lane
from dueline_server.store.db.statement import (
    NOW,
    Row,
    Statement,
    columns_of,
    in_list,
    insert_missing,
    rows_of,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.lane_cache import TOUCH_EVERY_US
from dueline_server.store.tables import lanes

# Stands in for a lane whose row is missing or damaged, so that its runs can still be shown.
_UNREADABLE = Lane(queue="", job_type="(unreadable)")


class _LaneRow(NamedTuple):
    id: int
    queue: str
    job_type: str
    region: str
    labels_json: str
    sig_hash: str
    weight: int
    tenanted: bool
    suspect: bool


_new = rows_of(lanes, _LaneRow._fields)
_INSERT = insert_missing(lanes, sa.select(_new, NOW), _new, [*_LaneRow._fields, "used_at"])
_among_ids = in_list(lanes.c.id, "ids")
_TOUCH: Statement[Row] = Statement(
    lanes.update().where(_among_ids, lanes.c.used_at < NOW - TOUCH_EVERY_US).values(used_at=NOW)
)
_SELECT = Statement(sa.select(*columns_of(_LaneRow, lanes)).where(_among_ids), returns=_LaneRow)


def intern(tx: Transaction, wanted: Iterable[Lane]) -> dict[Lane, int]:
    """Makes sure that each lane has a row, and that the pruner will leave it for now."""
    ids = {lane: lane.id for lane in set(wanted)}
    rows = []
    for lane, lane_id in ids.items():
        is_safe = tx.known_lanes.is_safe_from_pruning(lane_id, tx.now)
        if not is_safe and lane_id not in tx.changes.used_lanes:
            tx.changes.used_lanes[lane_id] = lane
            rows.append(_row_of(lane))
    if rows:
        # In this order, a lane that is being pruned is either spared or stored again.
        tx.send(_TOUCH, ids=[row.id for row in rows])
        tx.send(_INSERT, sorted(rows))
    return ids


def id_of(tx: Transaction, lane: Lane) -> int:
    return intern(tx, [lane])[lane]


def load(tx: Transaction, ids: Iterable[int]) -> dict[int, Lane]:
    found, missing, known = {}, [], tx.known_lanes.by_id
    for lane_id in set(ids):
        if lane := known.get(lane_id) or tx.changes.used_lanes.get(lane_id):
            found[lane_id] = lane
        else:
            found[lane_id] = _UNREADABLE
            missing.append(lane_id)
    for row in tx.run(_SELECT, ids=missing) if missing else ():
        found[row.id] = known[row.id] = _lane_of(row)
    return found


def get(tx: Transaction, lane_id: int) -> Lane:
    return load(tx, [lane_id])[lane_id]


def _row_of(lane: Lane) -> _LaneRow:
    fields = lane._asdict()
    return _LaneRow(id=lane.id, labels_json=json.dumps(fields.pop("labels")), **fields)


def _lane_of(row: _LaneRow) -> Lane:
    try:
        labels = tuple((key, value) for key, value in json.loads(row.labels_json))
    except (ValueError, TypeError):
        return _UNREADABLE
    flags = bool(row.tenanted), bool(row.suspect)
    return Lane(row.queue, row.job_type, row.region, labels, row.sig_hash, row.weight, *flags)


def ids_where(tx: Transaction, queues: Iterable[str] | None, job_type: str) -> Sequence[int]:
    query = sa.select(lanes.c.id)
    if queues is not None:
        query = query.where(lanes.c.queue.in_(queues))
    if job_type:
        query = query.where(lanes.c.job_type == job_type)
    return tx.execute(query).scalars().all()
