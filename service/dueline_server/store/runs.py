"""Reads stored runs by id, and moves them between phases."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dueline_server.domain.runs import Lane, Phase, Run, Spec, pending_phase
from dueline_server.store import lanes, slots
from dueline_server.store.arrivals import note_pending
from dueline_server.store.sql import Sql
from dueline_server.store.tables import finished_runs, live_runs
from dueline_server.store.transaction import Transaction

# What a run takes with it between the two tables.
_CARRIED = [c.name for c in live_runs.c if c.name in finished_runs.c and c.name != "phase"]
CARRIED_COLUMNS = ", ".join(_CARRIED)

_LIVE_RUN = ", ".join(name if name in live_runs.c else "NULL" for name in Run._fields)
_FINISHED_RUN = ", ".join(name if name in finished_runs.c else "NULL" for name in Run._fields)

_LOCK = Sql(f"SELECT {_LIVE_RUN} FROM live_runs WHERE id IN :ids[uuid] FOR UPDATE")
_LOAD = Sql(f"""
    SELECT {_LIVE_RUN}, CASE WHEN :with_data THEN data END FROM live_runs WHERE id IN :ids[uuid]
    UNION ALL
    SELECT {_FINISHED_RUN}, CASE WHEN :with_data THEN data END FROM finished_runs
    WHERE id IN :ids[uuid]
""")
_HOMES = Sql("""
    SELECT id, lane_id, tenant_id FROM live_runs WHERE id IN :ids[uuid]
    UNION ALL
    SELECT id, lane_id, tenant_id FROM finished_runs WHERE id IN :ids[uuid]
""")
_FINISHED_AMONG = Sql("SELECT id FROM finished_runs WHERE id IN :ids[uuid]")
_CHILDREN = Sql("""
    SELECT id, children FROM live_runs WHERE parent_id IN :ids[uuid] AND parent_id IS NOT NULL
    UNION ALL
    SELECT id, children FROM finished_runs WHERE parent_id IN :ids[uuid] AND parent_id IS NOT NULL
""")
_END_TRY = Sql(
    """
    UPDATE live_runs SET
        lane_id = r.lane, phase = r.next_phase, run_at = r.due_at, attempts = r.failures,
        redeliveries = r.losses, tries = r.history,
        worker_id = NULL, lease_token = NULL, lease_ms = NULL, expires_at = NULL
    FROM r WHERE live_runs.seq == r.run_seq AND lease_token = r.token
    """,
    rows="run_seq bigint, token bigint, lane bigint, next_phase bigint, due_at bigint,"
    "failures bigint, losses bigint, history bytea",
)
_COPY_TO_FINISHED = Sql(f"""
    INSERT INTO finished_runs ({CARRIED_COLUMNS}, phase, finished_at)
    SELECT {CARRIED_COLUMNS}, :phase, :now FROM live_runs WHERE seq IN :seqs[bigint]
""")
_DELETE_LIVE = Sql("DELETE FROM live_runs WHERE seq IN :seqs[bigint] RETURNING id, slot_key")
_FRESH = {"run_at": ":now", "attempts": "0", "redeliveries": "0", "lane_id": ":lane_id"}
_COPY_TO_LIVE = Sql(f"""
    INSERT INTO live_runs ({CARRIED_COLUMNS}, phase)
    SELECT {", ".join(_FRESH.get(name, name) for name in _CARRIED)},
        CASE WHEN slot_key IS NULL THEN 2 ELSE 1 END
    FROM finished_runs WHERE seq IN :seqs[bigint]
""")
_DELETE_FINISHED = Sql("DELETE FROM finished_runs WHERE seq IN :seqs[bigint]")
_PHASES = Sql("SELECT id, seq, phase, cancel_requested FROM live_runs WHERE id IN :ids[uuid]")
_REQUEST_CANCEL = Sql("""
    UPDATE live_runs SET cancel_requested = 1 WHERE seq IN :seqs[bigint] RETURNING id, lease_token
""")
_RESCHEDULE = Sql("""
    UPDATE live_runs SET
        lane_id = :lane_id, phase = :phase, priority = :priority, run_at = :run_at, spec = :spec,
        data = coalesce(:data, data)
    WHERE seq = :seq
""")
_COME_DUE = Sql("""
    SELECT seq FROM live_runs WHERE phase = 0 AND run_at <= :now ORDER BY run_at LIMIT :most
""")
_PROMOTE = Sql("""
    UPDATE live_runs SET phase = CASE WHEN slot_key IS NULL THEN 2 ELSE 1 END
    WHERE seq IN :seqs[bigint] RETURNING phase, lane_id, run_at, slot_key
""")


class Loaded(NamedTuple):
    run: Run
    lane: Lane
    # None unless it was asked for.
    data: bytes | None


def load(tx: Transaction, ids: Collection[str], *, with_data: bool = False) -> dict[str, Loaded]:
    rows = tx.run(_LOAD, ids=ids, with_data=with_data) if ids else []
    found = [(Run(*row[:-1]), row[-1]) for row in rows]
    lane_of = lanes.load(tx, (run.lane_id for run, _ in found))
    return {run.id: Loaded(run, lane_of[run.lane_id], data) for run, data in found}


def homes(tx: Transaction, ids: Collection[str]) -> dict[str, tuple[str, int | None]]:
    """The queue and tenant of each of these runs that is stored."""
    rows = tx.run(_HOMES, ids=ids) if ids else []
    lane_of = lanes.load(tx, (lane_id for _, lane_id, _ in rows))
    return {run_id: (lane_of[lane_id].queue, tenant_id) for run_id, lane_id, tenant_id in rows}


def lock_unfinished(tx: Transaction, ids: Collection[str]) -> dict[str, Run]:
    return {row[1]: Run(*row) for row in tx.run(_LOCK, ids=ids)}


def finished_among(tx: Transaction, ids: Collection[str]) -> list[str]:
    return [run_id for (run_id,) in tx.run(_FINISHED_AMONG, ids=ids)]


def children_of(tx: Transaction, ids: Collection[str]) -> dict[str, int]:
    """Each child's id, with how many children it has had in turn."""
    return dict(tx.run(_CHILDREN, ids=ids))


def end_tries(tx: Transaction, ended: Sequence[Run]) -> None:
    """Stores runs as they stand after a try that did not succeed, each still with its token."""
    rows = [
        (r.seq, r.lease_token, r.lane_id, r.phase, r.run_at, r.attempts, r.redeliveries, r.tries)
        for r in ended
    ]
    tx.run(_END_TRY, rows)
    for run in ended:
        if run.slot_key is not None:
            tx.unsettled_slots.add(run.slot_key)
        if run.is_pending:
            note_pending(tx, run.phase, run.lane_id, run.run_at, run.slot_key)
    for phase in (Phase.FAILED, Phase.CANCELLED):
        _finish(tx, [run.seq for run in ended if run.phase == phase], phase)


def _finish(tx: Transaction, seqs: Sequence[int], phase: Phase) -> None:
    if not seqs:
        return
    tx.run(_COPY_TO_FINISHED, seqs=seqs, phase=int(phase), now=tx.now)
    for run_id, slot_key in tx.run(_DELETE_LIVE, seqs=seqs):
        tx.changes.finished_run_ids.append(run_id)
        if slot_key is not None:
            tx.unsettled_slots.add(slot_key)


def cancel(tx: Transaction, ids: Collection[str]) -> None:
    """Ends the pending ones at once, and asks the workers of the running ones to stop."""
    tx.take_turn()
    rows = tx.run(_PHASES, ids=ids)
    _finish(tx, [seq for _, seq, phase, _ in rows if phase != Phase.RUNNING], Phase.CANCELLED)
    if running := [seq for _, seq, phase, asked in rows if phase == Phase.RUNNING and not asked]:
        tx.changes.cancelled_tries += tx.run(_REQUEST_CANCEL, seqs=running)


def revive(tx: Transaction, finished: Sequence[Run], lane: Lane) -> None:
    """Makes finished runs due now in `lane`, with fresh retries and their history."""
    lane_id = lanes.intern(tx, [lane])[lane]
    seqs = [run.seq for run in finished]
    tx.run(_COPY_TO_LIVE, seqs=seqs, lane_id=lane_id, now=tx.now)
    tx.run(_DELETE_FINISHED, seqs=seqs)
    slots.restore_limits(
        tx, {r.slot_key: Spec.decode(r.spec).concurrency_limit for r in finished if r.slot_key}
    )
    for run in finished:
        note_pending(tx, pending_phase(tx.now, tx.now, run.slot_key), lane_id, tx.now, run.slot_key)


def update_pending(tx: Transaction, run: Run, data: bytes | None) -> None:
    phase = pending_phase(run.run_at, tx.now, run.slot_key)
    if phase == Phase.BLOCKED and run.phase == Phase.READY:
        phase = Phase.READY  # A due run keeps its slot once granted.
    elif run.slot_key is not None:
        tx.unsettled_slots.add(run.slot_key)
    fields = {name: getattr(run, name) for name in ("seq", "lane_id", "priority", "run_at", "spec")}
    tx.run(_RESCHEDULE, phase=int(phase), data=data, **fields)
    note_pending(tx, phase, run.lane_id, run.run_at, run.slot_key)


def promote_due(tx: Transaction, most: int) -> None:
    """Moves on the scheduled runs whose time has come."""
    tx.take_turn()
    if seqs := [seq for (seq,) in tx.run(_COME_DUE, now=tx.now, most=most)]:
        for row in tx.run(_PROMOTE, seqs=seqs):
            note_pending(tx, *row)
