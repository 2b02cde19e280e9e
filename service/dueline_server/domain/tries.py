"""How a try ends, and what then becomes of its run."""

import json
from typing import NamedTuple, TypeAlias

from dueline.v1 import status_pb2
from dueline.v1.worker_pb2 import RunResult
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid
from dueline_server.domain.ids import checked_uuid, parse_lease_token
from dueline_server.domain.runs import Phase, Run, Spec, pending_phase
from dueline_server.domain.times import MILLISECOND

Outcome: TypeAlias = status_pb2.Outcome.ValueType

SUCCEEDED = status_pb2.OUTCOME_SUCCEEDED
FAILED = status_pb2.OUTCOME_FAILED
FAILED_PERMANENTLY = status_pb2.OUTCOME_FAILED_PERMANENTLY
RELEASED = status_pb2.OUTCOME_RELEASED
CANCELLED = status_pb2.OUTCOME_CANCELLED
TIMED_OUT = status_pb2.OUTCOME_TIMED_OUT
LOST = status_pb2.OUTCOME_LOST

KEPT_TRIES = 200
# Once may be a neighbour's crash; twice, and the run itself is the likely cause.
SUSPECT_AFTER_LOSSES = 2

# (run id, lease token, outcome, info, delay in ms). A plain tuple, as there is one for every run.
Report = tuple[str, int, Outcome, bytes, int | None]


class Try(NamedTuple):
    """An ended try. Stored as a JSON array, so the order of fields is part of the format."""

    lease_token: int
    outcome: Outcome
    start: int
    end: int
    worker_id: str
    info: str


class Aftermath(NamedTuple):
    """A run after a try that did not succeed."""

    phase: int
    run_at: int
    attempts: int
    redeliveries: int
    tries: bytes


def report_of(result: RunResult) -> Report:
    run_id = checked_uuid("run_id", result.run_id)
    lease_token = parse_lease_token(result.lease_token)
    outcome, info = result.outcome, result.info.encode()
    if outcome == SUCCEEDED:
        if len(info) <= limits.MAX_SUCCESS_INFO_BYTES:
            return run_id, lease_token, outcome, info, None
        cause = (
            f"the handler succeeded, but its result is {len(info):,} bytes; "
            f"the limit is {limits.size_in_words(limits.MAX_SUCCESS_INFO_BYTES)}"
        )
        return run_id, lease_token, FAILED_PERMANENTLY, server_info(cause), None
    if outcome not in (FAILED, FAILED_PERMANENTLY, RELEASED, CANCELLED):
        raise Invalid(
            "outcome", "must be SUCCEEDED, FAILED, FAILED_PERMANENTLY, RELEASED or CANCELLED"
        )
    delay_ms = None
    if result.HasField("delay_ms"):
        delay_ms = limits.check_range("delay_ms", result.delay_ms, 0, limits.MAX_DELAY_MS)
    return run_id, lease_token, outcome, info[: limits.MAX_FAILURE_INFO_BYTES], delay_ms


def expiry_report(run: Run) -> Report:
    """The report that the server makes for a try that has passed its `expires_at`."""
    assert run.lease_token is not None and run.expires_at is not None and run.started_at is not None
    if run.timeout_ms and run.expires_at >= run.started_at + run.timeout_ms * MILLISECOND:
        outcome, cause = TIMED_OUT, f"timed out after {run.timeout_ms} ms"
    else:
        outcome, cause = LOST, "the lease ran out with no heartbeat or result from the worker"
    return run.id, run.lease_token, outcome, server_info(cause), None


def server_info(message: str) -> bytes:
    return json.dumps({"message": message}).encode()


def end_try(run: Run, report: Report, now: int, chance: float) -> Aftermath:
    """Applies any outcome but success; `chance`, drawn from [0, 1), spreads the backoff."""
    _, lease_token, outcome, info, delay_ms = report
    retries = Spec.decode(run.spec).retries
    attempts, redeliveries = run.attempts, run.redeliveries
    # With no delay the run keeps its place in the queue.
    run_at = now + delay_ms * MILLISECOND if delay_ms else run.run_at

    if outcome == RELEASED:
        exhausted = False
    elif outcome == LOST:
        exhausted = redeliveries >= retries.max_redeliveries
        redeliveries += 1
    else:
        exhausted = outcome == FAILED_PERMANENTLY or attempts >= retries.max_retries
        backoff_ms = retries.backoff_ms(attempts, chance) if delay_ms is None else delay_ms
        run_at = now + round(backoff_ms * MILLISECOND)
        attempts += 1

    if outcome == CANCELLED or run.cancel_requested:
        phase = Phase.CANCELLED
    elif exhausted:
        phase = Phase.FAILED
    else:
        phase = pending_phase(run_at, now, run.slot_key)

    assert run.started_at is not None
    # Cutting a failure's info may have split its last character.
    text = info.decode(errors="ignore")
    ended = Try(lease_token, outcome, run.started_at, now, run.worker_id or "", text)
    tries = json.dumps([*ended_tries(run), ended][-KEPT_TRIES:], ensure_ascii=False).encode()
    return Aftermath(int(phase), run_at, attempts, redeliveries, tries)


def ended_tries(run: Run) -> list[Try]:
    tries = [Try(*fields) for fields in json.loads(run.tries)] if run.tries else []
    if run.phase == Phase.SUCCEEDED:
        assert run.lease_token is not None and run.info is not None
        assert run.started_at is not None and run.finished_at is not None
        span = run.started_at, run.finished_at
        tries.append(Try(run.lease_token, SUCCEEDED, *span, run.worker_id or "", run.info.decode()))
    return tries[-KEPT_TRIES:]


def recorded_outcome(run: Run, lease_token: int) -> Outcome | None:
    return next((t.outcome for t in ended_tries(run) if t.lease_token == lease_token), None)


def outcome_in_words(outcome: Outcome) -> str:
    return status_pb2.Outcome.Name(outcome).removeprefix("OUTCOME_").lower().replace("_", " ")
