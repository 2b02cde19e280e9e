"""Stored records as the API's messages."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from google.protobuf.duration_pb2 import Duration

from dueline.v1.job_pb2 import Job, Skip
from dueline.v1.payload_pb2 import JobPayload
from dueline.v1.service_pb2 import ReserveRunResponse, SubscribeResponse
from dueline.v1.status_pb2 import CancelCause, JobStatus, RunInfo
from dueline.v1.worker_pb2 import WorkerStatus
from dueline_server.domain import keys, tries, try_output, undoing
from dueline_server.domain.firing import SkippedTicks
from dueline_server.domain.ids import partition_of
from dueline_server.domain.jobs import StoredJob
from dueline_server.domain.runs import STATE_OF_PHASE, Phase, Run
from dueline_server.domain.scoped_keys import callers_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import to_timestamp
from dueline_server.domain.timetable import next_firing
from dueline_server.domain.workers import WorkerRecord
from dueline_server.engine.commands.ticks import CLAIM_LEASE_US
from dueline_server.engine.dispatch.consumers import Delivery
from dueline_server.store.runs.lease import SHARED_FIELDS, LeasedRun
from dueline_server.store.runs.rows import Loaded

# A field of `Spec` is shown in each of these messages that has a field of its name.
_IN_STATUS, _IN_PAYLOAD = (
    [name for name in Spec._fields if name in message.DESCRIPTOR.fields_by_name]
    for message in (JobStatus, JobPayload)
)


def _settings(spec: Spec, names: Iterable[str]) -> dict[str, Any]:
    given = {name: value for name in names if (value := getattr(spec, name))}
    return given | {"tags": dict(spec.tags)} if spec.tags else given


def job_message(stored: StoredJob) -> Job:
    claimed_at = stored.run_once_claimed_at
    job = Job(
        job_id=stored.job_id,
        enabled=stored.enabled,
        last_success_at=to_timestamp(stored.last_success_at),
        current_revision=stored.revision,
        created_at=to_timestamp(stored.created_at),
        updated_at=to_timestamp(stored.updated_at),
        partition_hash=partition_of(stored.job_id),
        claim_lease_id=stored.claim_lease_id or "",
        claim_lease_until=to_timestamp(stored.claim_lease_until),
        run_once_claimed_at=to_timestamp(claimed_at),
        run_once_claimed_by=stored.run_once_claimed_by or "",
        run_once_claim_expires_at=to_timestamp(claimed_at and claimed_at + CLAIM_LEASE_US),
        run_once_completed_at=to_timestamp(stored.run_once_completed_at),
        schedule_error=stored.schedule_error or "",
        owner=stored.owner or "",
        health=stored.health,
    )
    job.MergeFromString(stored.definition)
    if stored.enabled and (next_run_at := to_timestamp(next_firing(stored, job))):
        job.next_run_at.CopyFrom(next_run_at)
    return job


def skip_message(job_name: str, skipped: SkippedTicks) -> Skip:
    return Skip(
        job_name=job_name,
        first_at=to_timestamp(skipped.first_at),
        last_at=to_timestamp(skipped.last_at),
        count=skipped.ticks,
        reason=skipped.reason,
    )


def status_message(loaded: Loaded) -> JobStatus:
    run, lane, data = loaded
    spec, is_running = Spec.decode(run.spec), run.phase == Phase.RUNNING
    first_delay = Duration()
    first_delay.FromMilliseconds(spec.retries.base_delay_ms)
    status = JobStatus(
        id=run.id,
        job_type=lane.job_type,
        state=STATE_OF_PHASE[run.phase],
        priority=run.priority,
        weight=lane.weight,
        orig_run_at=to_timestamp(run.orig_run_at),
        run_at=to_timestamp(run.run_at if run.is_pending else None),
        current_try=None if run.is_finished else run.attempts,
        max_retries=spec.retries.max_retries,
        backoff_multiplier=spec.retries.backoff_multiplier,
        backoff_randomization=spec.retries.backoff_randomization,
        backoff_initial_interval=first_delay,
        added_at=to_timestamp(run.added_at),
        started_at=to_timestamp(run.started_at),
        finished_at=to_timestamp(run.finished_at),
        expires_at=to_timestamp(run.expires_at),
        run_info=map(_run_info, tries.ended_tries(run)),
        queue=lane.queue,
        worker_id=(run.worker_id or "") if is_running else "",
        timeout_ms=run.timeout_ms,
        unique_key=callers_key(run.unique_key),
        concurrency_key=callers_key(run.concurrency_key),
        rate_limits=keys.rate_messages(spec.rates),
        tenant_id=run.tenant_id,
        job_name=run.job_name or "",
        scheduled_for=to_timestamp(run.scheduled_for),
        parent_run_id=run.parent_id or "",
        cancel_requested=bool(run.cancel_requested),
        redeliveries=run.redeliveries,
        cancel_cause=_cancel_cause(run),
        progress=try_output.progress_of(run),
        debounce_key=callers_key(run.debounce_key),
        start_deadline_at=to_timestamp(run.start_deadline_at),
        step_count=run.step_count,
        dependency_count=run.dependency_count,
        undo_state=undoing.state_of(run),
        awaited_signal=run.awaited_signal or "",
        from_event=spec.is_from_event,
        **_settings(spec, _IN_STATUS),
    )
    if data is not None and spec.binary:
        status.binary_payload = data
    elif data is not None:
        status.payload = data.decode()
    return status


def _cancel_cause(run: Run) -> CancelCause.ValueType:
    if run.phase == Phase.CANCELLED:
        # A run that an early version cancelled has none stored.
        return CancelCause.ValueType(run.cancel_cause or CancelCause.CANCEL_CAUSE_REQUESTED)
    return CancelCause.ValueType(0 if run.is_finished else run.cancel_cause or 0)


def _run_info(ended: tries.Try) -> RunInfo:
    return RunInfo(
        success=ended.outcome == tries.SUCCEEDED,
        start=to_timestamp(ended.start),
        end=to_timestamp(ended.end),
        info=ended.info,
        outcome=ended.outcome,
        worker_id=ended.worker_id,
    )


def add_payloads(response: SubscribeResponse | ReserveRunResponse, delivery: Delivery) -> None:
    """Runs of one batch differ in a few fields, so the others are built once and copied."""
    start = len(response.runs)
    common: dict[object, bytes] = {}
    parts = []
    for shared, group in groupby(delivery.runs, itemgetter(SHARED_FIELDS)):
        alike = list(group)
        # A worker is not told a run's rates, so runs that differ only in those are alike too.
        key = shared[:-1], Spec.decode(alike[0].spec).without_rates()
        if (part := common.get(key)) is None:
            one_run = type(response)(runs=[_common_fields(delivery, alike[0])])
            part = common[key] = one_run.SerializeToString()
        parts.append(part * len(alike))
    # Serialized messages, joined, parse as one whose repeated fields are joined.
    response.MergeFromString(b"".join(parts))
    for payload, run in zip(response.runs[start:], delivery.runs, strict=True):
        payload.lease_token = str(run.lease_token)
        payload.id = run.id
        if payload.binary_data:
            payload.binary_data = run.data
        else:
            # Protobuf takes UTF-8 bytes for a string, which spares decoding them.
            payload.data = run.data  # type: ignore[assignment]
        if run.checkpoint:
            payload.checkpoint = run.checkpoint
        if run.tenant_id is not None:
            payload.tenant_id = run.tenant_id
        if run.job_name:
            payload.job_name = run.job_name


def _common_fields(delivery: Delivery, run: LeasedRun) -> JobPayload:
    """The fields that runs of one batch share. A placeholder says that the data is binary."""
    lane, spec = delivery.lanes[run.lane_id], Spec.decode(run.spec)
    payload = JobPayload(
        job_type=lane.job_type,
        queue=lane.queue,
        attempts=run.attempts,
        max_retries=spec.retries.max_retries,
        created_at=to_timestamp(run.added_at),
        available_at=to_timestamp(run.run_at),
        reserved_at=to_timestamp(delivery.reserved_at),
        expires_at=to_timestamp(run.expires_at),
        timeout_ms=run.timeout_ms,
        weight=lane.weight,
        redeliveries=run.redeliveries,
        scheduled_for=to_timestamp(run.scheduled_for),
        step_count=run.step_count,
        from_event=spec.is_from_event,
        undoing=run.undo_goal is not None,
        is_legacy=bool(run.is_legacy),
        **_settings(spec, _IN_PAYLOAD),
    )
    if spec.binary:
        payload.binary_data = b"?"
    return payload


def worker_message(seen: WorkerRecord) -> WorkerStatus:
    declared, profile = seen.declaration, seen.declaration.profile
    return WorkerStatus(
        worker_id=declared.worker_id,
        queues=profile.queues,
        job_types=sorted(profile.job_types),
        capacity=profile.capacity,
        region=profile.region,
        labels=dict(profile.labels),
        script_sig_hashes=dict(profile.sig_hashes),
        lease_ms=declared.lease_ms,
        connected=seen.connected,
        last_seen_at=to_timestamp(seen.last_seen_at),
        load=min(seen.load, profile.capacity) if seen.connected else 0,
        draining=seen.connected and seen.draining,
        unresponsive=seen.connected and seen.unresponsive,
        tenant_id=profile.tenant_id,
    )
