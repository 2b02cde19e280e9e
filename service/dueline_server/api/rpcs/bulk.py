"""The RPCs that cancel or retry all the runs that match a filter.

A dry run gives a selection, with which the real call takes only the runs that were counted.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from dueline.v1 import service_pb2 as pb
from dueline.v1.status_pb2 import JobState
from dueline_server.api.rpcs.run_search import filter_of, sooner_of
from dueline_server.domain import selections
from dueline_server.domain.access import Principal
from dueline_server.domain.cancels import REVIVABLE_CAUSES
from dueline_server.domain.errors import Aborted, Invalid
from dueline_server.domain.run_state import RETRIABLE_PHASES, UNFINISHED_PHASES
from dueline_server.domain.runs import STATE_OF_PHASE, Phase
from dueline_server.domain.selections import Selection
from dueline_server.domain.times import NEVER
from dueline_server.domain.words import enum_word
from dueline_server.engine.commands import bulk as commands
from dueline_server.engine.commands.cancel import CHECKING_S, PREVIEW_S, REPORTING_S
from dueline_server.engine.engine import Engine
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.store import named_locks
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import family, search
from dueline_server.store.runs.family import Reach
from dueline_server.store.runs.finish import Cancellable
from dueline_server.store.runs.search import Found
from dueline_server.store.runs.sources import RunFilter

_RUNS_PER_CHANGE = 500
_RUNS_PER_READ = 5_000

BulkRequest = pb.CancelRunsRequest | pb.RetryRunsRequest


@dataclass
class _Cancels:
    """The seqs of the runs that the batches of one cancel have reached so far."""

    matching: set[int] = field(default_factory=set)
    others: set[int] = field(default_factory=set)
    running: set[int] = field(default_factory=set)
    is_partial: bool = False

    def add(self, matching: Sequence[Cancellable], reach: Reach) -> None:
        seqs = {run.seq for run in matching}
        self.matching |= seqs
        self.others -= seqs
        self.others |= reach.seqs - self.matching
        self.running |= reach.running
        self.is_partial |= reach.is_partial

    def checked_reach(
        self, selection: Selection | None, tx: Transaction, runs: Sequence[Cancellable]
    ) -> Reach:
        """Refuses a batch that would take more other runs with it than the dry run said."""
        if selection is None or selection.most_others is None:
            return family.reach_of_cancel(tx, runs, REPORTING_S)
        reach = family.reach_of_cancel(tx, runs, CHECKING_S)
        unselected = (self.others | reach.seqs) - selection.seqs
        if reach.is_partial or len(unselected) > selection.most_others:
            done = f"{len(self.matching):,} of them were" if self.matching else "Nothing was"
            raise Aborted(
                f"selection: more than the {selection.most_others:,} other runs that were counted "
                f"would go with these runs. {done} cancelled; count them again"
            )
        return reach

    def reply(self) -> pb.CancelRunsResponse:
        return pb.CancelRunsResponse(
            count=len(self.matching),
            other_runs=len(self.others),
            other_runs_is_partial=self.is_partial,
            still_running=len(self.running),
        )


async def cancel_runs(
    engine: Engine, principal: Principal, request: pb.CancelRunsRequest
) -> pb.CancelRunsResponse:
    wanted = _checked_filter(request, principal, UNFINISHED_PHASES, "cancelled")
    # A matching run that its parent or dependency had cancelled is cancelled in its own right, so
    # that a retry of that other run does not bring it back.
    revivable = filter_of(request, principal, [Phase.CANCELLED])
    revivable = revivable._replace(cancel_causes=revivable.cancel_causes or REVIVABLE_CAUSES)
    selection = await _selection_of(request)
    if request.dry_run:
        return await _preview_cancel(engine, wanted, revivable, selection)

    async for found in _batches(engine, revivable, selection, _RUNS_PER_CHANGE):
        keep = partial(commands.keep_cancelled, run_ids=[run.id for run in found])
        await engine.storage.change(keep, size=len(found) * ITEM_BYTES)
    cancels = _Cancels()
    async for found in _batches(engine, wanted, selection, _RUNS_PER_CHANGE):
        cancel = partial(
            commands.cancel,
            run_ids=[run.id for run in found],
            phases=wanted.phases,
            checked_reach=partial(cancels.checked_reach, selection),
        )
        cancels.add(*await engine.storage.change(cancel, size=len(found) * ITEM_BYTES))
    return cancels.reply()


async def _preview_cancel(
    engine: Engine, wanted: RunFilter, revivable: RunFilter, within: Selection | None
) -> pb.CancelRunsResponse:
    def read(tx: Transaction, found: Sequence[Found]) -> tuple[list[Cancellable], Reach]:
        runs = family.unfinished(tx, [run.seq for run in found])
        return runs, family.reach_of_cancel(tx, runs, PREVIEW_S)

    cancels, now = _Cancels(), await engine.storage.read(lambda tx: tx.now)
    async for found in _batches(engine, wanted, within, _RUNS_PER_READ):
        cancels.add(*await engine.storage.search(read, found))
    reply, seqs = cancels.reply(), sorted(cancels.matching, reverse=True)
    seqs += await _matching_seqs(engine, revivable, within)
    reply.selected = min(reply.count, selections.MOST_RUNS)
    reply.selection = await _encoded(now, None if cancels.is_partial else reply.other_runs, seqs)
    return reply


async def retry_runs(
    engine: Engine, principal: Principal, request: pb.RetryRunsRequest
) -> pb.RetryRunsResponse:
    # Someone meant a cancelled run not to run, so it is retried only if its state is asked for.
    among = RETRIABLE_PHASES if request.state or request.cancel_cause else [Phase.FAILED]
    wanted = _checked_filter(request, principal, among, "retried")._replace(omits_given_up=True)
    if selection := await _selection_of(request):
        until = min(wanted.finished_before or NEVER, selection.counted_at + 1)
        wanted = wanted._replace(finished_before=until)
    if request.dry_run:
        return await _preview_retry(engine, wanted, selection)

    reply, cancelled_again = pb.RetryRunsResponse(), []
    async for found in _batches(engine, wanted, selection, _RUNS_PER_CHANGE):
        ids = [run.id for run in found]
        retried = await engine.storage.change(
            partial(commands.retry, principal=principal, run_ids=ids, phases=wanted.phases),
            size=len(found) * ITEM_BYTES,
            locks=named_locks.of_quota(principal),
        )
        reply.count += len(retried.revived)
        reply.refused += retried.refused
        cancelled_again.append(retried.cancelled_again)
    # A later batch may have retried their dependencies, and so revived them after all.
    for ids in filter(None, cancelled_again):
        still_cancelled = await engine.storage.read(commands.cancelled_by_dependency, ids)
        reply.cancelled_again += len(still_cancelled)
    reply.count -= reply.cancelled_again
    return reply


async def _preview_retry(
    engine: Engine, wanted: RunFilter, within: Selection | None
) -> pb.RetryRunsResponse:
    seqs = await _matching_seqs(engine, wanted, within)
    # The time is read last, so that every run that was counted had finished by then.
    now = await engine.storage.read(lambda tx: tx.now)
    return pb.RetryRunsResponse(
        count=len(seqs),
        selected=min(len(seqs), selections.MOST_RUNS),
        selection=await _encoded(now, None, seqs),
    )


def _checked_filter(
    request: BulkRequest, principal: Principal, among: Collection[Phase], done: str
) -> RunFilter:
    if all(each.name in ("dry_run", "reason") for each, _ in request.ListFields()):
        raise Invalid("filter", "give at least one, such as queue, job_type, job_name or state")
    wanted = filter_of(request, principal, among)
    states = dict.fromkeys(STATE_OF_PHASE[phase] for phase in among)
    if request.state and request.state not in states:
        allowed = " or ".join(enum_word(JobState, state) for state in states)
        given = enum_word(JobState, request.state)
        raise Invalid("state", f"a {given} run cannot be {done}; give {allowed}")
    return wanted


async def _selection_of(request: BulkRequest) -> Selection | None:
    if not request.HasField("selection"):
        return None
    return await asyncio.to_thread(Selection.decode, request.selection)


async def _encoded(now: int, most_others: int | None, seqs: Sequence[int]) -> str:
    """Takes the seqs that matter most first. A large selection is encoded off the event loop."""
    kept = seqs[: selections.MOST_RUNS]
    return await asyncio.to_thread(lambda: Selection(now, most_others, frozenset(kept)).encode())


async def _matching_seqs(engine: Engine, wanted: RunFilter, within: Selection | None) -> list[int]:
    batches = _batches(engine, wanted, within, _RUNS_PER_READ)
    return [run.seq async for found in batches for run in found]


async def _batches(
    engine: Engine, wanted: RunFilter, within: Selection | None, size: int
) -> AsyncIterator[Sequence[Found]]:
    """Goes from new to old, so that a run that fails again meanwhile is not met twice."""

    def read(tx: Transaction, before: int) -> tuple[list[Found], int]:
        return search.newest(tx, wanted, before, size, sooner_of(math.inf))

    oldest, before = 0, search.NEWEST
    if within is not None:
        oldest, before = min(within.seqs, default=1), max(within.seqs, default=0) + 1
    while wanted.phases and before > oldest:
        found, before = await engine.storage.search(read, before)
        if found := [run for run in found if within is None or run.seq in within.seqs]:
            yield found
