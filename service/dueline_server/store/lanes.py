"""Lanes, each stored once and then known by heart."""

import json
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from dueline_server.domain.runs import Lane
from dueline_server.store.sql import Sql
from dueline_server.store.tables import lanes
from dueline_server.store.transaction import Transaction

_INSERT = Sql(
    """
    INSERT INTO lanes
        (id, queue, job_type, region, labels_json, sig_hash, weight, tenanted, suspect)
    SELECT id, queue, job_type, region, labels_json, sig_hash, weight, tenanted = 1, suspect = 1
    FROM r WHERE true ON CONFLICT DO NOTHING
    """,
    rows="id bigint, queue text, job_type text, region text, labels_json text, sig_hash text,"
    "weight bigint, tenanted bigint, suspect bigint",
)
_SELECT = Sql("""
    SELECT id, queue, job_type, region, labels_json, sig_hash, weight, tenanted, suspect
    FROM lanes WHERE id IN :ids[bigint]
""")


def intern(tx: Transaction, wanted: Iterable[Lane]) -> dict[Lane, int]:
    ids = {lane: lane.id for lane in set(wanted)}
    new = tx.changes.new_lanes
    rows = []
    for lane, lane_id in ids.items():
        if lane_id not in tx.known_lanes and lane_id not in new:
            new[lane_id] = lane
            flags = int(lane.tenanted), int(lane.suspect)
            rows.append((lane_id, *lane[:3], json.dumps(lane.labels), *lane[4:6], *flags))
    tx.run(_INSERT, sorted(rows))
    return ids


def load(tx: Transaction, ids: Iterable[int]) -> dict[int, Lane]:
    found, missing = {}, []
    for lane_id in set(ids):
        if lane := tx.known_lanes.get(lane_id) or tx.changes.new_lanes.get(lane_id):
            found[lane_id] = lane
        else:
            missing.append(lane_id)
    for row in tx.run(_SELECT, ids=missing) if missing else ():
        lane_id, queue, job_type, region, labels_json, sig_hash, weight, tenanted, suspect = row
        labels = tuple((key, value) for key, value in json.loads(labels_json))
        found[lane_id] = tx.known_lanes[lane_id] = Lane(
            queue, job_type, region, labels, sig_hash, weight, bool(tenanted), bool(suspect)
        )
    return found


def get(tx: Transaction, lane_id: int) -> Lane:
    return load(tx, [lane_id])[lane_id]


def ids_where(tx: Transaction, queues: Iterable[str] | None, job_type: str) -> Sequence[int]:
    query = sa.select(lanes.c.id)
    if queues is not None:
        query = query.where(lanes.c.queue.in_(queues))
    if job_type:
        query = query.where(lanes.c.job_type == job_type)
    return tx.execute(query).scalars().all()
