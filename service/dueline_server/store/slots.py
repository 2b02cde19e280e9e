"""Concurrency slots. A ready or running run holds the slot of its job or key."""

from collections import defaultdict

from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Transaction

_SET_LIMITS = Sql(
    """
    INSERT INTO slots (slot_key, slot_limit) SELECT slot_key, slot_limit FROM r WHERE true
    ON CONFLICT (slot_key) DO UPDATE SET slot_limit = excluded.slot_limit
    WHERE slots.slot_limit <> excluded.slot_limit
    RETURNING slot_key
    """,
    rows="slot_key text, slot_limit bigint",
)
_RESTORE_LIMITS = Sql(
    """
    INSERT INTO slots (slot_key, slot_limit) SELECT slot_key, slot_limit FROM r WHERE true
    ON CONFLICT DO NOTHING
    """,
    rows="slot_key text, slot_limit bigint",
)
_USAGE = Sql("""
    SELECT slot_key, slot_limit,
        (SELECT count(*) FROM live_runs WHERE slot_key = slots.slot_key AND phase >= 2),
        (SELECT seq FROM live_runs WHERE slot_key = slots.slot_key AND phase = 1
            ORDER BY priority DESC, run_at, seq LIMIT 1)
    FROM slots WHERE slot_key IN :keys[text]
""")
_NEXT_BLOCKED = """
    SELECT seq FROM live_runs WHERE slot_key = r.slot_key AND phase = 1
    ORDER BY priority DESC, run_at, seq LIMIT :room
"""
_GRANT = Sql(
    f"""
    UPDATE live_runs SET phase = 2
    WHERE seq IN (SELECT b.seq FROM r CROSS JOIN live_runs b WHERE b.seq IN ({_NEXT_BLOCKED}))
    RETURNING lane_id
    """,
    rows="slot_key text",
    postgresql=f"""
    UPDATE live_runs SET phase = 2
    WHERE seq = ANY(ARRAY(SELECT b.seq FROM r, LATERAL ({_NEXT_BLOCKED}) b))
    RETURNING lane_id
    """,
)
_GRANT_TO = Sql("UPDATE live_runs SET phase = 2 WHERE seq IN :seqs[bigint] RETURNING lane_id")
# `phase + 0` keeps the planner on the slot's index rather than that of all ready runs.
_LAST_GRANTED = Sql("""
    SELECT seq FROM live_runs WHERE slot_key = :key AND phase >= 2 AND phase + 0 = 2
    ORDER BY priority, run_at DESC, seq DESC LIMIT :excess
""")
_REVOKE = Sql("UPDATE live_runs SET phase = 1 WHERE seq IN :seqs[bigint]")


def set_limits(tx: Transaction, limits: dict[str, int]) -> None:
    tx.take_turn()
    tx.unsettled_slots.update(key for (key,) in tx.run(_SET_LIMITS, list(limits.items())))


def restore_limits(tx: Transaction, limits: dict[str, int]) -> None:
    """Sets only the limits that are missing."""
    tx.run(_RESTORE_LIMITS, list(limits.items()))


def usage(tx: Transaction, key: str) -> tuple[int, int]:
    """The slot's limit, and how many runs hold it."""
    rows = tx.run(_USAGE, keys=[key])
    return (rows[0][1], rows[0][2]) if rows else (0, 0)


def settle(tx: Transaction) -> None:
    """Gives the room in each touched slot to its first blocked runs."""
    if not tx.unsettled_slots:
        return
    tx.take_turn()
    keys_by_room = defaultdict(list)
    # Most often there is room for one, and that run need not be looked for again.
    next_in_line = []
    for key, limit, holders, first_blocked in tx.run(_USAGE, keys=tx.unsettled_slots):
        if holders > limit:
            # The limit was lowered: runs that have not started yet give their slots back.
            granted = tx.run(_LAST_GRANTED, key=key, excess=holders - limit)
            tx.run(_REVOKE, seqs=[seq for (seq,) in granted])
        elif first_blocked is None or holders == limit:
            continue
        elif holders + 1 == limit:
            next_in_line.append(first_blocked)
        else:
            keys_by_room[limit - holders].append((key,))
    made_ready = tx.run(_GRANT_TO, seqs=next_in_line) if next_in_line else []
    for room, keys in keys_by_room.items():
        made_ready += tx.run(_GRANT, keys, room=room)
    tx.changes.ready_lanes.update(lane_id for (lane_id,) in made_ready)
    tx.unsettled_slots.clear()
