"""Reports of how a try ended, and the history that a run keeps of its tries."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from dueline.v1 import status_pb2
from dueline.v1.worker_pb2 import RunResult
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid
from dueline_server.domain.ids import (
    are_canonical_uuids,
    checked_uuid,
    parse_lease_token,
    parse_lease_tokens,
)
from dueline_server.domain.runs import Phase, Run
from dueline_server.domain.words import enum_word

Outcome: TypeAlias = status_pb2.Outcome.ValueType

SUCCEEDED = status_pb2.OUTCOME_SUCCEEDED
FAILED = status_pb2.OUTCOME_FAILED
FAILED_PERMANENTLY = status_pb2.OUTCOME_FAILED_PERMANENTLY
RELEASED = status_pb2.OUTCOME_RELEASED
CANCELLED = status_pb2.OUTCOME_CANCELLED
TIMED_OUT = status_pb2.OUTCOME_TIMED_OUT
LOST = status_pb2.OUTCOME_LOST
SUSPENDED = status_pb2.OUTCOME_SUSPENDED

# These spend neither a retry nor a redelivery.
COSTLESS = (RELEASED, SUSPENDED)
KEPT_TRIES = 200
# Long enough for a rolling deploy to bring up a worker that has the new code.
DEFAULT_DEPLOY_WINDOW_MS = 300_000


class Report(NamedTuple):
    """How a try ended, from its worker or from the server."""

    run_id: str
    lease_token: int
    outcome: Outcome
    info: bytes
    # When to try again, if not by the run's retry policy.
    delay_ms: int | None = None
    # The least that a retry waits, whatever the policy says.
    min_delay_ms: int = 0
    # It is released, but its handler had started.
    interrupted: bool = False
    # The deploy window, if it failed because its data does not fit the handler.
    mismatch_window_ms: int | None = None
    pause_key: bool = False


class Try(NamedTuple):
    """An ended try. Stored as a JSON array, so the order of fields is part of the format."""

    lease_token: int
    outcome: Outcome
    start: int
    end: int
    worker_id: str
    info: str


def report_of(result: RunResult) -> Report:
    run_id = checked_uuid("run_id", result.run_id)
    lease_token = parse_lease_token(result.lease_token)
    outcome, info = result.outcome, result.info.encode()
    if outcome == SUCCEEDED:
        if len(info) <= limits.MAX_SUCCESS_INFO_BYTES:
            return Report(run_id, lease_token, outcome, info)
        cause = (
            f"the handler succeeded, but its result is {len(info):,} bytes; "
            f"the limit is {limits.size_in_words(limits.MAX_SUCCESS_INFO_BYTES)}"
        )
        return Report(run_id, lease_token, FAILED_PERMANENTLY, server_info(cause))
    if outcome not in (FAILED, FAILED_PERMANENTLY, RELEASED, CANCELLED, SUSPENDED, TIMED_OUT):
        raise Invalid(
            "outcome",
            "must be SUCCEEDED, FAILED, FAILED_PERMANENTLY, RELEASED, CANCELLED, SUSPENDED or "
            "TIMED_OUT",
        )
    delay_ms = None
    if result.HasField("delay_ms") and outcome != SUSPENDED:
        delay_ms = limits.check_range("delay_ms", result.delay_ms, 0, limits.MAX_DELAY_MS)
    min_delay_ms = limits.check_range("min_delay_ms", result.min_delay_ms, 0, limits.MAX_DELAY_MS)
    info = info[: limits.MAX_FAILURE_INFO_BYTES]
    interrupted = outcome == RELEASED and result.interrupted
    pause_key = outcome in (RELEASED, FAILED) and result.pause_key
    window_ms = _deploy_window_ms(result) if outcome == FAILED and result.data_mismatch else None
    return Report(
        run_id,
        lease_token,
        outcome,
        info,
        delay_ms,
        min_delay_ms,
        interrupted,
        window_ms,
        pause_key=pause_key,
    )


def _deploy_window_ms(result: RunResult) -> int:
    if not result.HasField("deploy_window_ms"):
        return DEFAULT_DEPLOY_WINDOW_MS
    return limits.check_range("deploy_window_ms", result.deploy_window_ms, 0, limits.MAX_DELAY_MS)


def plain_successes(results: Sequence[RunResult]) -> list[Report] | None:
    """The usual batch, checked field by field in C. None if some result needs `report_of`."""
    outcomes = set(map(attrgetter("outcome"), results))
    if outcomes != {SUCCEEDED} or any(result.HasField("output") for result in results):
        return None
    run_ids = list(map(attrgetter("run_id"), results))
    infos = list(map(str.encode, map(attrgetter("info"), results)))
    if not are_canonical_uuids(run_ids) or max(map(len, infos)) > limits.MAX_SUCCESS_INFO_BYTES:
        return None
    tokens = parse_lease_tokens(list(map(attrgetter("lease_token"), results)))
    defaults = map(repeat, Report._field_defaults.values())
    fields = zip(run_ids, tokens, repeat(SUCCEEDED), infos, *defaults, strict=False)
    return list(map(partial(tuple.__new__, Report), fields))


def server_info(message: str) -> bytes:
    return json.dumps({"message": message}).encode()


def timeout_info(run: Run) -> bytes:
    return server_info(f"timed out after {run.current_timeout_ms} ms")


def history_with(run: Run, report: Report, now: int) -> bytes:
    """The run's `tries`, once its current try has ended as `report` says."""
    # Cutting a failure's info may have split its last character.
    info = report.info.decode(errors="ignore")
    started_at, worker_id = run.started_at or now, run.worker_id or ""
    ended = Try(report.lease_token, report.outcome, started_at, now, worker_id, info)
    return json.dumps(_trimmed([*ended_tries(run), ended]), ensure_ascii=False).encode()


def _trimmed(tries: list[Try]) -> list[Try]:
    """Waits and snoozes go first, and push out nothing else. The newest try always stays."""
    while len(tries) > KEPT_TRIES:
        oldest = next((at for at, each in enumerate(tries) if each.outcome in COSTLESS), 0)
        if oldest == len(tries) - 1:
            break
        del tries[oldest]
    return tries


def decode_history(history: bytes | None) -> list[Try]:
    try:
        return [Try(*fields) for fields in json.loads(history)] if history else []
    except (ValueError, TypeError):
        # A run whose history cannot be read can still be run, shown and ended.
        return []


def ended_tries(run: Run) -> list[Try]:
    tries = decode_history(run.tries)
    if run.phase == Phase.SUCCEEDED:
        assert run.lease_token is not None and run.info is not None
        assert run.started_at is not None and run.finished_at is not None
        span = run.started_at, run.finished_at
        tries.append(Try(run.lease_token, SUCCEEDED, *span, run.worker_id or "", run.info.decode()))
    return _trimmed(tries)


def recorded_outcome(run: Run, lease_token: int) -> Outcome | None:
    return next((t.outcome for t in ended_tries(run) if t.lease_token == lease_token), None)


def outcome_in_words(outcome: Outcome) -> str:
    return enum_word(status_pb2.Outcome, outcome)
