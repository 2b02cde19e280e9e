"""Gathers what `domain.explanations` needs to say why something is not running."""

from collections.abc import Sequence

from dueline.v1.status_pb2 import Reason
from dueline_server.domain import explanations, keys
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.explanations import Surroundings
from dueline_server.domain.holder_explanations import Overrun, RunningParent
from dueline_server.domain.jobs import lane_of
from dueline_server.domain.limit_explanations import Blocker
from dueline_server.domain.pauses import Pause, names_over
from dueline_server.domain.runs import Lane, LimitKind, Phase, Run
from dueline_server.domain.workers import WorkerRecord
from dueline_server.engine.cluster.registry import LocalView
from dueline_server.engine.commands.attribution import name_canceller, name_pausers
from dueline_server.engine.commands.jobs import visible_job
from dueline_server.engine.commands.runs import visible_run
from dueline_server.engine.commands.workflow_reads import holdup_of
from dueline_server.store import queue_places, queues
from dueline_server.store.cluster import presence
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits import holds, pauses, standings
from dueline_server.store.runs import debounces, of_jobs, overruns, rows
from dueline_server.store.schedules import skips

_MOST_RETURNS = 10_000


def explain_run(
    tx: Transaction, principal: Principal, run_id: str, local: LocalView, /
) -> list[Reason]:
    loaded = visible_run(tx, principal, run_id)
    reasons = _explain(tx, principal, loaded, _workers(tx, local))
    name_pausers(tx, principal, reasons, loaded.lane.queue)
    name_canceller(tx, principal, reasons, loaded.run)
    return reasons


def explain_job(
    tx: Transaction, principal: Principal, name: str, local: LocalView, /
) -> list[Reason]:
    stored, workers = visible_job(tx, principal, name), _workers(tx, local)
    job = stored.parsed()
    phases = (Phase.RUNNING, Phase.READY, Phase.WAITING, Phase.BLOCKED, Phase.SCHEDULED)
    ids = [run_id for phase in phases if (run_id := of_jobs.first_in_phase(tx, name, phase))]
    found = rows.load(tx, ids)
    unfinished = [
        _explain(tx, principal, loaded, workers)
        for loaded in map(found.__getitem__, ids)
        if principal.sees(loaded.lane.queue, loaded.run.tenant_id)
    ]
    around = _surroundings(tx, principal, lane_of(job), tenant_of(job), workers)
    last_skip = next((skipped for _, skipped in skips.newest(tx, name, None, 1)), None)
    ticking = local.is_ticking or presence.is_anyone_ticking(tx)
    reasons = explanations.explain_job(stored, last_skip, ticking, around, unfinished)
    name_pausers(tx, principal, reasons, around.lane.queue, name)
    return reasons


def _workers(tx: Transaction, local: LocalView) -> list[WorkerRecord]:
    return presence.with_own(tx, presence.worker_records(tx), local.workers)


def _explain(
    tx: Transaction, principal: Principal, loaded: rows.Loaded, workers: Sequence[WorkerRecord]
) -> list[Reason]:
    run = loaded.run
    around = _surroundings(tx, principal, loaded.lane, run.tenant_id, workers)
    if not run.is_finished:
        around = around._replace(pauses=_pauses_over(tx, run, loaded.lane))
    if name := run.blocked_by or run.slot_key:
        around = around._replace(overruns=_overruns(tx, principal, name))
    if run.phase == Phase.BLOCKED:
        around = around._replace(blocker=_blocker(tx, principal, run))
    if run.parent_id and run.is_pending:
        around = around._replace(parent=_running_parent(tx, principal, run.parent_id))
    if key := run.debounce_key:
        around = around._replace(predecessor_id=debounces.started_runs(tx, [key]).get(key))
    return explanations.explain_run(run, around._replace(holdup=holdup_of(tx, principal, run)))


def _pauses_over(tx: Transaction, run: Run, lane: Lane) -> list[Pause]:
    return sorted(pauses.send_in_force(tx, list(names_over(run, lane.job_type))).rows)


def _blocker(tx: Transaction, asker: Principal, run: Run) -> Blocker | None:
    standing = standings.read(tx, run.blocked_by or "")
    if standing is None or standing.kind == LimitKind.PAUSE or standing.is_paused:
        return None
    name = standing.name
    if standing.is_ordered and standing.next_seq not in (None, run.seq):
        ids = rows.ids_of(tx, [standing.next_seq or 0])
    else:
        ids = holds.holder_ids(tx, name)
    scopes = rows.scopes(tx, ids)
    seen = [run_id for run_id in ids if asker.sees(*scopes[run_id])]
    cost = next((claim.cost for claim in keys.claims_of(run) if claim.name == name), 1)
    returns = holds.coming_back(tx, name, _MOST_RETURNS)
    return Blocker(standing.limit, standing.taken, seen, cost, returns)


def _overruns(tx: Transaction, asker: Principal, slot_key: str) -> list[Overrun]:
    found = overruns.of_slot(tx, slot_key)
    scopes = rows.scopes(tx, [each.run_id for each in found if each.run_id])
    seen = {run_id for run_id, scope in scopes.items() if asker.sees(*scope)}
    return [each if each.run_id in seen else each._replace(run_id=None) for each in found]


def _running_parent(tx: Transaction, asker: Principal, parent_id: str) -> RunningParent | None:
    parent = rows.load(tx, [parent_id]).get(parent_id)
    if parent is None or parent.run.phase != Phase.RUNNING:
        return None
    is_seen = asker.sees(parent.lane.queue, parent.run.tenant_id)
    return RunningParent(parent.run, parent.lane) if is_seen else None


def _surroundings(
    tx: Transaction,
    asker: Principal,
    lane: Lane,
    tenant_id: int | None,
    workers: Sequence[WorkerRecord],
) -> Surroundings:
    settings = queues.settings_of(tx, [lane.queue])[lane.queue]
    running = dict(queue_places.send_count(tx, [lane.queue]).rows).get(lane.queue, 0)
    return Surroundings(tx.now, asker, lane, tenant_id, settings, running, workers)
