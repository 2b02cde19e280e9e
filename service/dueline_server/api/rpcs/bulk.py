"""The RPCs that cancel or retry all the runs that match a filter."""

import math
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial

from dueline.v1 import service_pb2 as pb
from dueline.v1.status_pb2 import JobState
from dueline_server.api.rpcs.run_search import count_matching, filter_of, sooner_of
from dueline_server.domain.access import Principal
from dueline_server.domain.cancels import REVIVABLE_CAUSES
from dueline_server.domain.errors import Invalid
from dueline_server.domain.run_state import RETRIABLE_PHASES, UNFINISHED_PHASES
from dueline_server.domain.runs import STATE_OF_PHASE, Phase
from dueline_server.engine.commands import runs as commands
from dueline_server.engine.engine import Engine
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import search
from dueline_server.store.runs.sources import RunFilter

_RUNS_PER_BATCH = 500

BulkRequest = pb.CancelRunsRequest | pb.RetryRunsRequest


async def cancel_runs(
    engine: Engine, principal: Principal, request: pb.CancelRunsRequest
) -> pb.CancelRunsResponse:
    wanted = _checked_filter(request, principal, UNFINISHED_PHASES, "cancelled")
    if request.dry_run:
        return pb.CancelRunsResponse(count=(await count_matching(engine, wanted, math.inf))[0])
    # A matching run that only went with another must not come back when that one is retried.
    revivable = filter_of(request, principal, [Phase.CANCELLED])
    async for found in _batches(engine, revivable._replace(cancel_causes=REVIVABLE_CAUSES)):
        batch = partial(commands.keep_cancelled, run_ids=[run.id for run in found])
        await engine.storage.change(batch, size=len(found) * ITEM_BYTES)
    return pb.CancelRunsResponse(count=await _change(engine, wanted, commands.cancel_all))


async def retry_runs(
    engine: Engine, principal: Principal, request: pb.RetryRunsRequest
) -> pb.RetryRunsResponse:
    # Someone meant a cancelled run not to run, so it is retried only if its state is asked for.
    among = RETRIABLE_PHASES if request.state else [Phase.FAILED]
    wanted = _checked_filter(request, principal, among, "retried")
    if request.dry_run:
        return pb.RetryRunsResponse(count=(await count_matching(engine, wanted, math.inf))[0])
    return pb.RetryRunsResponse(count=await _change(engine, wanted, commands.retry_all))


def _checked_filter(
    request: BulkRequest, principal: Principal, among: Collection[Phase], done: str
) -> RunFilter:
    if all(field.name == "dry_run" for field, _ in request.ListFields()):
        raise Invalid("filter", "give at least one, such as queue, job_type, job_name or state")
    wanted = filter_of(request, principal, among)
    states = dict.fromkeys(STATE_OF_PHASE[phase] for phase in among)
    if request.state and request.state not in states:
        allowed = " or ".join(map(_in_words, states))
        raise Invalid("state", f"a {_in_words(request.state)} run cannot be {done}; give {allowed}")
    return wanted


def _in_words(state: JobState.ValueType) -> str:
    return JobState.Name(state).removeprefix("JOB_STATE_").lower()


async def _change(engine: Engine, wanted: RunFilter, change: Callable[..., int]) -> int:
    count = 0
    async for found in _batches(engine, wanted):
        batch = partial(change, run_ids=[run.id for run in found], phases=wanted.phases)
        count += await engine.storage.change(batch, size=len(found) * ITEM_BYTES)
    return count


async def _batches(engine: Engine, wanted: RunFilter) -> AsyncIterator[Sequence[search.Found]]:
    """Goes from new to old, so that a run that fails again meanwhile is not met twice."""

    def read(tx: Transaction, before: int) -> tuple[list[search.Found], int]:
        return search.newest(tx, wanted, before, _RUNS_PER_BATCH, sooner_of(math.inf))

    before = search.NEWEST
    while before:
        found, before = await engine.storage.search(read, before)
        if found:
            yield found
