"""Gathers what `domain.explanations` needs to say why something is not running."""

from collections.abc import Sequence

from dueline.v1.status_pb2 import Reason
from dueline_server.domain import explanations
from dueline_server.domain.access import Principal
from dueline_server.domain.explanations import Surroundings
from dueline_server.domain.jobs import lane_of, tenant_of
from dueline_server.domain.runs import Lane, Phase
from dueline_server.domain.workers import Sighting
from dueline_server.engine.job_edits import visible_job
from dueline_server.engine.run_edits import visible_run
from dueline_server.store import job_runs, presence, queues, runs, skips, slots
from dueline_server.store.transaction import Transaction


def explain_run(tx: Transaction, principal: Principal, run_id: str, /) -> list[Reason]:
    return _explain(tx, visible_run(tx, principal, run_id), presence.sightings(tx))


def explain_job(tx: Transaction, principal: Principal, name: str, /) -> list[Reason]:
    stored, workers = visible_job(tx, principal, name), presence.sightings(tx)
    job = stored.parsed()
    phases = (Phase.RUNNING, Phase.READY, Phase.BLOCKED, Phase.SCHEDULED)
    ids = [run_id for phase in phases if (run_id := job_runs.first_in_phase(tx, name, phase))]
    found = runs.load(tx, ids)
    unfinished = [
        _explain(tx, loaded, workers)
        for loaded in map(found.__getitem__, ids)
        if principal.sees(loaded.lane.queue, loaded.run.tenant_id)
    ]
    around = _surroundings(tx, lane_of(job), tenant_of(job), workers)
    last_skip = next((skipped for _, skipped in skips.newest(tx, name, None, 1)), None)
    ticking = presence.is_anyone_ticking(tx)
    return explanations.explain_job(stored, last_skip, ticking, around, unfinished)


def _explain(tx: Transaction, loaded: runs.Loaded, workers: Sequence[Sighting]) -> list[Reason]:
    run = loaded.run
    around = _surroundings(tx, loaded.lane, run.tenant_id, workers)
    if run.slot_key is not None:
        slot_limit, slots_taken = slots.usage(tx, run.slot_key)
        around = around._replace(slot_limit=slot_limit, slots_taken=slots_taken)
    return explanations.explain_run(run, around)


def _surroundings(
    tx: Transaction, lane: Lane, tenant_id: int | None, workers: Sequence[Sighting]
) -> Surroundings:
    settings = queues.settings_of(tx, [lane.queue])[lane.queue]
    running = queues.running_on(tx, lane.queue) if settings.concurrency_limit else 0
    return Surroundings(tx.now, lane, tenant_id, settings, running, workers)
