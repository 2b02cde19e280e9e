"""The RPCs that add runs, or read or change one."""

import asyncio
from contextlib import suppress
from functools import partial

from dueline.v1 import service_pb2 as pb
from dueline.v1.payload_pb2 import EnqueuedRun
from dueline_server.api.convert import status_message
from dueline_server.api.rpcs.jobs import checked_job_name
from dueline_server.api.statuses import clipped, code_of
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.enqueue import check_items
from dueline_server.domain.errors import Invalid
from dueline_server.domain.ids import checked_uuid, new_id
from dueline_server.domain.times import given_instant
from dueline_server.engine import tracing
from dueline_server.engine.commands import runs as commands
from dueline_server.engine.commands.enqueue import Admitted
from dueline_server.engine.commands.explain import explain_job, explain_run
from dueline_server.engine.commands.repeat import repeat
from dueline_server.engine.engine import Engine
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.store import named_locks


def wait_seconds(wait_ms: int) -> float:
    return min(limits.check_range("wait_ms", wait_ms, 0), limits.MAX_WAIT_MS) / 1000


async def enqueue(
    engine: Engine, principal: Principal, request: pb.EnqueueRequest
) -> pb.EnqueueResponse:
    count = len(request.runs)
    limits.check_count("runs", request.runs)
    with tracing.storing(request.runs):
        checked = check_items(request.runs, request.independent, principal)
        # `ByteSize` serializes its message, so it comes after the data has been taken out.
        size = request.ByteSize() + checked.bytes_taken_out() + count * ITEM_BYTES
        if checked.after and (earlier := checked.outside_dependencies()):
            await engine.inbox.admit_named(earlier)
        admitted: Admitted = (
            await engine.writer.submit(checked, size) if checked.ids else Admitted()
        )

    response = pb.EnqueueResponse()
    answers = response.runs
    refusals = checked.refusals | admitted.refusals
    ids, add = checked.ids, answers.add
    if checked.refusals:
        id_at = dict(zip(checked.positions, ids, strict=True))
        ids = [id_at.get(position, "") for position in range(count)]
    for run_id in ids:
        add().id = run_id
    for position, original in admitted.duplicates.items():
        answers[position].CopyFrom(EnqueuedRun(id=original, duplicate=True))
    for position, refusal in refusals.items():
        error = clipped(str(refusal), limits.REPLY_BUDGET_BYTES // len(refusals))
        answers[position].CopyFrom(EnqueuedRun(error=error, error_code=code_of(refusal).value[0]))
    return response


async def get_run(
    engine: Engine, principal: Principal, request: pb.GetRunRequest
) -> pb.GetRunResponse:
    run_id, wait_s = checked_uuid("run_id", request.run_id), wait_seconds(request.wait_ms)
    query = partial(commands.visible_run, principal=principal, run_id=run_id, with_data=True)
    with engine.watchers.watching(run_id) as finished:
        loaded = await engine.storage.read(query)
        if wait_s and not loaded.run.is_finished and not engine.stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await finished.wait()
            loaded = await engine.storage.read(query)
    return pb.GetRunResponse(status=status_message(loaded))


async def update_run(
    engine: Engine, principal: Principal, request: pb.UpdateRunRequest
) -> pb.UpdateRunResponse:
    run_id, has = checked_uuid("run_id", request.run_id), request.HasField
    data = None
    if body := request.WhichOneof("body"):
        data = limits.check_size(body, request.binary_data or request.data.encode())
    change = commands.RunUpdate(
        run_at=given_instant(request, "run_at"),
        priority=request.priority if has("priority") else None,
        weight=limits.check_weight(request.weight) if has("weight") else None,
        data=data,
        binary=has("binary_data"),
    )
    loaded = await engine.storage.change(
        lambda tx: commands.update(tx, principal, run_id, change),
        size=request.ByteSize(),
        locks=named_locks.of_run(run_id),
    )
    return pb.UpdateRunResponse(status=status_message(loaded))


async def cancel_run(
    engine: Engine, principal: Principal, request: pb.CancelRunRequest
) -> pb.CancelRunResponse:
    run_id = checked_uuid("run_id", request.run_id)
    most_others = None
    if request.HasField("max_other_runs"):
        most_others = limits.check_range("max_other_runs", request.max_other_runs, 0)
    if request.dry_run:
        loaded, reach = await engine.storage.search(commands.preview_cancel, principal, run_id)
    else:
        loaded, reach = await engine.storage.change(
            lambda tx: commands.cancel(tx, principal, run_id, most_others, force=request.force),
            locks=named_locks.of_run(run_id),
        )
    return pb.CancelRunResponse(
        status=status_message(loaded),
        other_runs=len(reach.seqs - {loaded.run.seq}),
        other_runs_is_partial=reach.is_partial,
        still_running=len(reach.running),
    )


async def retry_run(
    engine: Engine, principal: Principal, request: pb.RetryRunRequest
) -> pb.RetryRunResponse:
    run_id = checked_uuid("run_id", request.run_id)
    loaded = await engine.storage.change(
        lambda tx: commands.retry(tx, principal, run_id),
        locks=[*named_locks.of_run(run_id), *named_locks.of_quota(principal)],
    )
    return pb.RetryRunResponse(status=status_message(loaded))


async def repeat_run(
    engine: Engine, principal: Principal, request: pb.RepeatRunRequest
) -> pb.RepeatRunResponse:
    run_id = checked_uuid("run_id", request.run_id)
    item = limits.check_name("from_item", request.from_item)
    name = limits.check_name("from_step", request.from_step, required=bool(item))
    new_run_id = checked_uuid("id", request.id) if request.id else new_id()
    loaded = await engine.storage.change(
        lambda tx: repeat(tx, principal, run_id, new_run_id, name, item),
        locks=[*named_locks.of_run(run_id), *named_locks.of_quota(principal)],
    )
    return pb.RepeatRunResponse(status=status_message(loaded))


async def explain(
    engine: Engine, principal: Principal, request: pb.ExplainRequest
) -> pb.ExplainResponse:
    if bool(request.run_id) == bool(request.job_name):
        raise Invalid("run_id", "give either run_id or job_name")
    if request.run_id:
        query, subject = explain_run, checked_uuid("run_id", request.run_id)
    else:
        query, subject = explain_job, checked_job_name(request.job_name)
    local = engine.registry.local_view()
    return pb.ExplainResponse(reasons=await engine.storage.read(query, principal, subject, local))
