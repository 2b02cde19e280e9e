"""The RPCs on steps, waits, signals, children and dependencies."""

from dueline.v1 import service_pb2 as pb
from dueline.v1 import workflow_pb2
from dueline.v1.payload_pb2 import Parent
from dueline.v1.status_pb2 import JOB_STATE_UNSPECIFIED
from dueline_server.api.paging import Page
from dueline_server.api.step_messages import fill_step, step_message
from dueline_server.api.streams.step_batches import STEP_BYTES
from dueline_server.domain import children, dependencies, events, limits, steps
from dueline_server.domain.access import Principal
from dueline_server.domain.enqueue import ONE_CHILD, check_items
from dueline_server.domain.errors import Invalid, NotYet, Refusal
from dueline_server.domain.ids import checked_uuid, parse_lease_token
from dueline_server.domain.runs import STATE_OF_PHASE
from dueline_server.engine import tracing
from dueline_server.engine.commands import children as child_commands
from dueline_server.engine.commands import step_writes, workflow_reads
from dueline_server.engine.commands import steps as commands
from dueline_server.engine.commands.step_writes import StepWrite, StepWrites, WaitStart
from dueline_server.engine.commands.workflow_reads import Dependency, Reader
from dueline_server.engine.engine import Engine
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.engine.writer.work import locks_of
from dueline_server.store import named_locks

# Adding a child takes about as long as this many items of a batch.
_CHILD_BYTES = 16 * ITEM_BYTES


def _dependency_message(found: Dependency) -> workflow_pb2.Dependency:
    state = JOB_STATE_UNSPECIFIED if found.phase is None else STATE_OF_PHASE[found.phase]
    return workflow_pb2.Dependency(run_id=found.run_id, state=state, info=found.info)


async def store_step(
    engine: Engine, principal: Principal, request: pb.StoreStepRequest
) -> pb.StoreStepResponse:
    write = StepWrite(steps.checked_call(request), steps.checked_result(request))
    return pb.StoreStepResponse(step=await _write_one(engine, principal, write))


async def start_wait(
    engine: Engine, principal: Principal, request: pb.StartWaitRequest
) -> pb.StartWaitResponse:
    call, deadline = steps.checked_call(request), steps.checked_deadline(request)
    awaited = events.checked_awaited(request)
    if request.kind != steps.CHILDREN:
        wait = WaitStart(call, deadline, awaited)
        return pb.StartWaitResponse(step=await _write_one(engine, principal, wait))
    limits.check_count("children", request.children)
    dependencies.adopt(
        request.children, Parent(run_id=call.run_id, lease_token=request.lease_token)
    )
    size = request.ByteSize() + len(request.children) * ITEM_BYTES
    with tracing.storing(request.children):
        batch = check_items(request.children, False, principal, "children")
        step = await engine.storage.change(
            lambda tx: step_writes.start_wait_for_children(tx, principal, call, batch),
            size=size,
            locks=[*named_locks.of_run(call.run_id), *locks_of(batch)],
        )
    return pb.StartWaitResponse(step=step_message(step))


async def _write_one(
    engine: Engine, principal: Principal, item: StepWrite | WaitStart
) -> workflow_pb2.Step | None:
    while True:
        [answer] = await engine.writer.submit(StepWrites(principal, [item]), STEP_BYTES + item.size)
        # NotYet means that a repeated call shared a transaction with the original, so it is resent.
        if not isinstance(answer, NotYet):
            break
    if isinstance(answer, Refusal):
        raise answer
    return step_message(answer) if answer else None


async def add_child(
    engine: Engine, principal: Principal, request: pb.AddChildRequest
) -> pb.AddChildResponse:
    run_id, child = checked_uuid("run_id", request.run_id), request.child
    if child.HasField("parent"):
        raise Invalid("child.parent", "cannot be given; a child's parent is the run that adds it")
    limits.check_size("child.data", child.binary_data or child.data.encode())
    call = None if child.id else children.checked_call(request, run_id)
    child.parent.CopyFrom(Parent(run_id=run_id, lease_token=request.lease_token))
    size, token = request.ByteSize() + _CHILD_BYTES, parse_lease_token(request.lease_token)
    with tracing.storing([child]):
        batch = check_items([child], False, principal, ONE_CHILD)
        if earlier := batch.outside_dependencies():
            await engine.inbox.admit_named(earlier)
        return await engine.storage.change(
            lambda tx: child_commands.add_child(
                tx, run_id, token, call, batch, is_in_step=bool(request.step_name)
            ),
            size=size,
            locks=[*named_locks.of_run(run_id), *locks_of(batch)],
        )


async def signal_run(
    engine: Engine, principal: Principal, request: pb.SignalRunRequest
) -> pb.SignalRunResponse:
    run_id, signal = checked_uuid("run_id", request.run_id), steps.checked_signal(request)
    wait = None
    if request.step_number or request.step_item:
        number, item = request.step_number, request.step_item
        wait = steps.checked_key(steps.SIGNAL, signal.name, number, item, "step_")
    duplicate = await engine.storage.change(
        lambda tx: commands.signal(tx, principal, run_id, signal, wait),
        size=len(signal.data),
        locks=named_locks.of_run(run_id),
    )
    return pb.SignalRunResponse(duplicate=duplicate)


async def list_steps(
    engine: Engine, principal: Principal, request: pb.ListStepsRequest
) -> pb.ListStepsResponse:
    reader = Reader(principal, checked_uuid("run_id", request.run_id), request.lease_token)
    page = Page(request)
    found, more = await engine.storage.read(
        workflow_reads.list_steps, reader, page.before or 0, page.size
    )
    response = pb.ListStepsResponse()
    add, with_times = response.steps.add, not request.omit_times
    for step in found:
        fill_step(add(), step, with_times=with_times)
    # The read has counted only the values and arguments against the size of a reply.
    if response.ByteSize() > limits.REPLY_BUDGET_BYTES:
        keyed = zip((step.position for step in found), response.steps, strict=True)
        items, token = page.fill(keyed, more=more)
        return pb.ListStepsResponse(steps=items, next_page_token=token)
    if more:
        response.next_page_token = page.token_after(found[-1].position)
    return response


async def list_dependencies(
    engine: Engine, principal: Principal, request: pb.ListDependenciesRequest
) -> pb.ListDependenciesResponse:
    reader = Reader(principal, checked_uuid("run_id", request.run_id), request.lease_token)
    page, wait = Page(request), None
    key = request.step_name, request.step_number, request.step_item
    if any(key):
        wait = steps.checked_key(steps.CHILDREN, *key, prefix="step_")
    found, more = await engine.storage.read(
        workflow_reads.list_dependencies, reader, wait, page.before or 0, page.size
    )
    keyed = ((each.link_seq, _dependency_message(each)) for each in found)
    items, token = page.fill(keyed, more=more)
    return pb.ListDependenciesResponse(dependencies=items, next_page_token=token)
