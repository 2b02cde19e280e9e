"""Stores new runs."""

from collections.abc import Collection, Sequence

from dueline_server.domain.runs import Blueprint, Phase, pending_phase
from dueline_server.store import lanes, slots
from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Contended, Row, Transaction

_SETTINGS = (
    "lane_id bigint, phase bigint, priority bigint, run_at bigint, timeout_ms bigint,"
    "from_tick bigint, tenant_id bigint, job_name text, scheduled_for bigint, parent_id uuid,"
    "slot_key text, unique_key text, spec bytea"
)
_NAMES = [column.split()[0] for column in _SETTINGS.split(",")]
_INTO = f"INSERT INTO live_runs (id, data, added_at, orig_run_at, {', '.join(_NAMES)})"

_INSERT = Sql(
    f"{_INTO} SELECT id, data, :now, run_at, {', '.join(_NAMES)} FROM r",
    rows=f"id uuid, data bytea, {_SETTINGS}",
)
# Most batches differ only in id and data; binding two values a run is much cheaper than fifteen.
_INSERT_ALIKE = Sql(
    f"{_INTO} SELECT id, data, :now, :run_at, {', '.join(f':{name}' for name in _NAMES)} FROM r",
    rows="id uuid, data bytea",
)
_ANY_FINISHED = Sql("SELECT 1 FROM finished_runs WHERE id IN :ids[uuid] LIMIT 1")
_HOLDERS_OF_KEYS = Sql("""
    SELECT unique_key, id FROM live_runs WHERE unique_key IN :keys[text] AND unique_key IS NOT NULL
""")
_COUNT_CHILDREN = Sql(
    "UPDATE live_runs SET children = r.children FROM r WHERE live_runs.id == r.id",
    rows="id uuid, children bigint",
)


def unique_key_holders(tx: Transaction, keys: Collection[str]) -> dict[str, str]:
    return dict(tx.run(_HOLDERS_OF_KEYS, keys=keys)) if keys else {}


def count_children(tx: Transaction, children_by_parent: dict[str, int]) -> None:
    tx.run(_COUNT_CHILDREN, list(children_by_parent.items()))


def insert_optimistically(
    tx: Transaction, ids: Sequence[str], datas: Sequence[bytes], blueprints: Sequence[Blueprint]
) -> None:
    """Raises Contended if any id or unique key turns out to be taken."""
    insert(tx, ids, datas, blueprints)
    # After the insert, so that a twin finishing on another server is seen by one or the other.
    if tx.run(_ANY_FINISHED, ids=ids):
        raise Contended


def insert(
    tx: Transaction,
    ids: Sequence[str],
    datas: Sequence[bytes],
    blueprints: Sequence[Blueprint],
    free_slots: Collection[str] = (),
) -> None:
    """`free_slots` are known to have room for their one new run, which spares settling them."""
    if not ids:
        return
    distinct = {id(blueprint): blueprint for blueprint in blueprints}
    lane_ids = lanes.intern(tx, (blueprint.lane for blueprint in distinct.values()))
    settings = {
        key: _arrive(tx, blueprint, lane_ids[blueprint.lane], free_slots)
        for key, blueprint in distinct.items()
    }
    if any(blueprint.slot_limit for blueprint in distinct.values() if blueprint.slot_key):
        limited = (b for b in blueprints if b.slot_limit)
        slots.set_limits(tx, {b.slot_key: b.slot_limit for b in limited if b.slot_key})
    if len(settings) == 1:
        shared = dict(zip(_NAMES, settings.popitem()[1], strict=True))
        tx.run(_INSERT_ALIKE, list(zip(ids, datas, strict=True)), now=tx.now, **shared)
    else:
        rows = [
            (run_id, data, *settings[id(blueprint)])
            for run_id, data, blueprint in zip(ids, datas, blueprints, strict=True)
        ]
        tx.run(_INSERT, rows, now=tx.now)


def _arrive(tx: Transaction, plan: Blueprint, lane_id: int, free_slots: Collection[str]) -> Row:
    run_at = tx.now + plan.delay_us if plan.run_at is None else plan.run_at
    phase = pending_phase(run_at, tx.now, None if plan.slot_key in free_slots else plan.slot_key)
    note_pending(tx, phase, lane_id, run_at, plan.slot_key)
    return (
        *(lane_id, int(phase), plan.priority, run_at, plan.timeout_ms, int(plan.from_tick)),
        *(plan.tenant_id, plan.job_name, plan.scheduled_for, plan.parent_id),
        *(plan.slot_key, plan.unique_key, plan.spec),
    )


def note_pending(
    tx: Transaction, phase: int, lane_id: int, run_at: int, slot_key: str | None
) -> None:
    """Tells whichever part of the server moves a run on from this phase."""
    if phase == Phase.READY:
        tx.changes.ready_lanes.add(lane_id)
    elif phase == Phase.SCHEDULED:
        tx.changes.promote_at = min(tx.changes.promote_at, run_at)
    elif slot_key is not None:
        tx.unsettled_slots.add(slot_key)
