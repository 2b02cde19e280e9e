"""The RPCs that take a filter of runs: list them, and group their failures."""

import math
import re
import time
from collections.abc import Collection

from dueline.v1 import service_pb2 as pb
from dueline.v1.status_pb2 import CancelCause, JobState, JobStatus
from dueline_server.api.convert import status_message
from dueline_server.api.paging import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Page
from dueline_server.domain import failures, limits
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.ids import checked_uuid
from dueline_server.domain.run_state import UNFINISHED_PHASES
from dueline_server.domain.runs import STATE_OF_PHASE, Phase
from dueline_server.domain.tags import checked_tags
from dueline_server.domain.times import given_instant
from dueline_server.engine.engine import Engine
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.paging import within_budget
from dueline_server.store.runs import failure_groups, rows, search
from dueline_server.store.runs.sources import RunFilter

# A longer search goes on in a new transaction, which lets other searches have their turn.
_TRANSACTION_S = 0.5
_MAX_GROUPING_MS = 5_000
_MAX_ERROR_CHARACTERS = 1_000
_ID_PART = re.compile(r"[0-9a-f-]{1,36}")
_DUE_PHASES = (Phase.BLOCKED, Phase.READY)

FilteredRequest = pb.ListRunsRequest | pb.CancelRunsRequest | pb.RetryRunsRequest


def _scope_of(request: FilteredRequest | pb.ListFailuresRequest, principal: Principal) -> RunFilter:
    queues, tenant_id = principal.narrow(
        limits.check_name("queue", request.queue), tenant_of(request)
    )
    return RunFilter(
        queues=queues,
        job_type=limits.check_name("job_type", request.job_type),
        job_name=limits.check_name("job_name", request.job_name),
        tenant_id=tenant_id,
        tags=checked_tags(request.tags),
    )


def filter_of(
    request: FilteredRequest, principal: Principal, among: Collection[Phase]
) -> RunFilter:
    if request.state not in JobState.values():
        raise Invalid("state", f"{request.state} is not a state")
    if request.cancel_cause not in CancelCause.values():
        raise Invalid("cancel_cause", f"{request.cancel_cause} is not a cause")
    if request.failure_group and not failures.is_group_id(request.failure_group):
        raise Invalid("failure_group", f"{quoted(request.failure_group)} is not a group's id")
    return _scope_of(request, principal)._replace(
        phases=[phase for phase in among if _may_match(request, phase)],
        parent_id=request.parent_run_id and checked_uuid("parent_run_id", request.parent_run_id),
        concurrency_key=limits.check_name("concurrency_key", request.concurrency_key),
        added_from=given_instant(request, "start"),
        added_before=given_instant(request, "end"),
        finished_from=given_instant(request, "finished_from"),
        finished_before=given_instant(request, "finished_before"),
        id_part=request.id_contains and _checked_id_part(request.id_contains),
        worker_id=limits.check_name("worker_id", request.worker_id),
        cancel_causes=[request.cancel_cause] if request.cancel_cause else (),
        awaits_signal=request.awaits_signal,
        retrying=request.retrying,
        error_part=request.error_contains and _checked_error_part(request.error_contains),
        failure_group=request.failure_group,
    )


def _may_match(request: FilteredRequest, phase: Phase) -> bool:
    has, is_finished = request.HasField, phase not in UNFINISHED_PHASES
    is_pending = not is_finished and phase != Phase.RUNNING
    return (
        request.state in (0, STATE_OF_PHASE[phase])
        and (is_finished or not (has("finished_from") or has("finished_before")))
        and (not has("due") or (is_pending and request.due == (phase in _DUE_PHASES)))
        and (not request.awaits_signal or phase == Phase.SCHEDULED)
        and (not request.cancel_cause or phase == Phase.CANCELLED)
        and (not request.worker_id or phase == Phase.RUNNING)
        and (not request.retrying or not is_finished)
        and (not request.error_contains or phase != Phase.SUCCEEDED)
        and (not request.failure_group or not is_finished or phase == Phase.FAILED)
    )


def _checked_id_part(text: str) -> str:
    # Lists show the end of an id, after an ellipsis.
    part = text.strip().strip("….").lower()
    if not _ID_PART.fullmatch(part):
        raise Invalid("id_contains", f"{quoted(text)} cannot be a part of a UUID")
    return part


def _checked_error_part(text: str) -> str:
    if len(text) > _MAX_ERROR_CHARACTERS:
        raise Invalid("error_contains", f"is over {_MAX_ERROR_CHARACTERS:,} characters")
    if text.isspace():
        raise Invalid("error_contains", "is blank")
    return failures.searchable(text)


def sooner_of(deadline: float) -> float:
    """When the next transaction of a search should end."""
    return min(deadline, time.monotonic() + _TRANSACTION_S)


async def list_runs(
    engine: Engine, principal: Principal, request: pb.ListRunsRequest
) -> pb.ListRunsResponse:
    wanted, page = filter_of(request, principal, tuple(Phase)), Page(request)
    wanted = wanted._replace(
        root_id=request.root_run_id and checked_uuid("root_run_id", request.root_run_id),
        after_id=request.after_run_id and checked_uuid("after_run_id", request.after_run_id),
    )
    limit_ms = limits.check_range("time_limit_ms", request.time_limit_ms, 0)
    deadline = time.monotonic() + limit_ms / 1_000 if limit_ms else math.inf
    with_data = not request.omit_payload

    def read(
        tx: Transaction, before: int, most: int
    ) -> tuple[list[tuple[int, JobStatus]], bool, int]:
        found, before = search.newest(tx, wanted, before, most + 1, sooner_of(deadline))
        sized = [(run.id, run.status_bytes + with_data * run.data_bytes) for run in found]
        ids, is_full = within_budget(sized, most)
        loaded = rows.load(tx, ids, with_data=with_data)
        return [(loaded[i].run.seq, status_message(loaded[i])) for i in ids], is_full, before

    keyed: list[tuple[int, JobStatus]] = []
    before = search.NEWEST if page.before is None else page.before
    while True:
        more, is_full, before = await engine.storage.search(read, before, page.size - len(keyed))
        keyed += more
        items, token = page.fill(keyed, more=is_full)
        if token or not before or time.monotonic() >= deadline:
            break
    response = pb.ListRunsResponse(runs=items, next_page_token=token)
    if before and not token:
        response.timed_out, response.next_page_token = True, page.token_after(before)

    if request.count_total and (request.page_token or response.next_page_token):
        total, response.total_is_partial = await _count(engine, wanted, deadline)
        response.total_size = max(total, len(items))
    elif request.count_total:
        response.total_size = len(items)
    return response


async def _count(engine: Engine, wanted: RunFilter, deadline: float) -> tuple[int, bool]:
    """Also returns whether the deadline cut it short."""

    def read(tx: Transaction, before: int) -> tuple[int, int]:
        return search.count(tx, wanted, before, sooner_of(deadline))

    total, before = 0, search.NEWEST
    while True:
        more, before = await engine.storage.search(read, before)
        total += more
        if not before or time.monotonic() >= deadline:
            return total, bool(before)


async def list_failures(
    engine: Engine, principal: Principal, request: pb.ListFailuresRequest
) -> pb.ListFailuresResponse:
    wanted = _scope_of(request, principal)
    most = min(limits.check_range("limit", request.limit, 0) or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
    limit_ms = limits.check_range("time_limit_ms", request.time_limit_ms, 0) or _MAX_GROUPING_MS
    deadline = time.monotonic() + min(limit_ms, _MAX_GROUPING_MS) / 1_000

    def read(tx: Transaction) -> pb.ListFailuresResponse:
        groups, is_partial = failure_groups.read(tx, wanted, deadline)
        shown = failures.fair_share(groups, most)
        fitting, _ = within_budget([(group, group.ByteSize()) for group in shown], most)
        return pb.ListFailuresResponse(
            groups=fitting, total_size=len(groups), is_partial=is_partial
        )

    return await engine.storage.search(read)
