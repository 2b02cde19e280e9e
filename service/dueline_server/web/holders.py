"""Finds the running runs whose worker has died, before their leases run out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dueline.v1.status_pb2 import JobStatus
from dueline_server.domain.times import MILLISECOND, SECOND, from_timestamp
from dueline_server.domain.workers import WorkerRecord
from dueline_server.store.cluster import presence
from dueline_server.web.visit import Visit

# How much later than its record says a worker may have been seen.
_RECORDING_LAG_US = 5 * SECOND


class Gone(NamedTuple):
    last_seen_at: int
    # Another process has connected under its name, and has not taken up the run.
    has_restarted: bool = False


async def gone_workers(visit: Visit, runs: Iterable[JobStatus]) -> dict[str, Gone]:
    """By the id of the run that each one holds."""
    held = [run for run in runs if run.worker_id]
    if not held:
        return {}
    engine, labels = visit.site.engine, {run.worker_id for run in held}
    own = [w for w in engine.registry.local_view().workers if w.declaration.worker_id in labels]
    workers = await engine.storage.read(
        lambda tx: presence.with_own(tx, presence.worker_records(tx, labels=labels), own)
    )
    by_label = defaultdict(list)
    for worker in workers:
        by_label[worker.declaration.worker_id].append(worker)
    return {run.id: gone for run in held if (gone := _gone(run, by_label[run.worker_id]))}


def _gone(run: JobStatus, namesakes: Sequence[WorkerRecord]) -> Gone | None:
    if not namesakes:
        return None
    latest = max(namesakes, key=lambda worker: (worker.connected, worker.last_seen_at))
    started_at, expires_at = from_timestamp(run.started_at), from_timestamp(run.expires_at)
    renewed_at = max(started_at, expires_at - latest.declaration.lease_ms * MILLISECOND)
    if not latest.connected:
        # A worker that polls is not listed as connected while it works, but it renews its leases.
        is_working = renewed_at > latest.last_seen_at + _RECORDING_LAG_US
        return None if is_working else Gone(latest.last_seen_at)
    # A lease ends at the try's timeout at the latest, and then no longer shows its renewals.
    if run.timeout_ms and expires_at >= started_at + run.timeout_ms * MILLISECOND:
        return None
    # A worker that only reconnects renews its leases as its stream opens.
    opened_at = min(worker.connected_at or 0 for worker in namesakes if worker.connected)
    return Gone(renewed_at, has_restarted=True) if renewed_at < opened_at else None
