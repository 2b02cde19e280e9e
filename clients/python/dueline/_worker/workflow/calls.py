"""What steps, waits and children ask of the server, by the rules in `server_calls`."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from dueline._client.new_run import NewRun
from dueline._client.styles import Blocking
from dueline._errors import AbortedError, DeadlineExceededError, NotFoundError, UnavailableError
from dueline._worker.attempt import Attempt
from dueline._worker.results import Cancelled, Snooze
from dueline._worker.server_calls import ServerClient, retry_during_outage
from dueline._worker.step_queue import Request
from dueline._worker.workflow.naming import StepKey
from dueline.v1 import service_pb2 as pb
from dueline.v1 import workflow_pb2
from dueline.v1.status_pb2 import OUTCOME_SUCCEEDED

T = TypeVar("T")

_LARGEST_PAGE = 1_000


async def store_step(
    client: ServerClient, attempt: Attempt, request: pb.StoreStepRequest
) -> workflow_pb2.Step | None:
    request.run_id, request.lease_token = attempt.run.id, attempt.token
    if attempt.step_queue and request.HasField("try_timeout_ms"):
        attempt.step_queue.on_new_timeout(attempt, request.try_timeout_ms)
    if request.outcome == OUTCOME_SUCCEEDED and await _on_stream(client, attempt, request):
        return workflow_pb2.Step(
            state=workflow_pb2.STEP_STATE_SUCCEEDED,
            value_json=request.value_json,
            finish_order=request.finish_order,
            started_after=request.started_after,
        )
    if not request.is_start:
        return await _while_held(attempt, lambda: client._store_step(request))
    # This call may block the event loop, so it cannot outlast an outage. The try is handed back.
    try:
        return await client._store_step(request)
    except (UnavailableError, DeadlineExceededError):
        raise Snooze(0) from None
    except (AbortedError, NotFoundError):
        raise Cancelled("lost") from None


async def add_child(
    client: ServerClient, attempt: Attempt, request: pb.AddChildRequest, child: NewRun
) -> pb.AddChildResponse:
    request.run_id, request.lease_token = attempt.run.id, attempt.token
    try:
        return await retry_during_outage(attempt, lambda: client._add_child(request, child))
    except AbortedError:
        raise Cancelled("lost") from None


async def start_wait(
    client: ServerClient, attempt: Attempt, request: pb.StartWaitRequest
) -> workflow_pb2.Step:
    request.run_id, request.lease_token = attempt.run.id, attempt.token
    is_for_children = request.kind == workflow_pb2.STEP_KIND_CHILDREN
    if not is_for_children and (ack := await _on_stream(client, attempt, request)):
        return ack.wait
    return await _while_held(attempt, lambda: client._start_wait(request))


async def _on_stream(client: ServerClient, attempt: Attempt, request: Request) -> pb.StepAck | None:
    """Returns None unless the server has accepted the call on the worker's stream."""
    if attempt.step_queue is None:
        return None
    ack = await attempt.step_queue.send(request, blocking=isinstance(client, Blocking))
    return ack if ack.accepted else None


async def list_steps(client: ServerClient, attempt: Attempt) -> list[workflow_pb2.Step]:
    async def all_pages() -> list[workflow_pb2.Step]:
        request = pb.ListStepsRequest(
            run_id=attempt.run.id,
            lease_token=attempt.token,
            page_size=_LARGEST_PAGE,
            omit_times=True,
        )
        return [step async for step in client._list_steps(request)]

    return await _while_held(attempt, all_pages)


async def list_dependencies(
    client: ServerClient, attempt: Attempt, wait: StepKey | None
) -> list[workflow_pb2.Dependency]:
    async def all_pages() -> list[workflow_pb2.Dependency]:
        request = pb.ListDependenciesRequest(
            run_id=attempt.run.id, lease_token=attempt.token, page_size=_LARGEST_PAGE
        )
        if wait:
            _, request.step_name, request.step_number, request.step_item = wait
        return [dependency async for dependency in client._list_dependencies(request)]

    return await _while_held(attempt, all_pages)


async def _while_held(attempt: Attempt, call: Callable[[], Awaitable[T]]) -> T:
    try:
        return await retry_during_outage(attempt, call)
    except (AbortedError, NotFoundError):
        raise Cancelled("lost") from None
