"""Calls about steps, waits, signals and dependencies."""

from collections.abc import AsyncIterator
from typing import Any

from dueline._client.calls import Calls
from dueline._client.styles import dual, dual_iterator
from dueline._events import encode_data
from dueline._fields import build
from dueline._ids import new_id
from dueline.v1 import service_pb2 as pb
from dueline.v1 import workflow_pb2


class WorkflowCalls(Calls):
    @dual
    async def signal(
        self,
        run_id: str,
        name: str,
        data: Any = None,
        *,
        signal_id: str | None = None,
        reason: str | None = None,
    ) -> bool:
        """Sends a run a signal with any JSON value, for its `wait_for_signal` now or later.

        Returns False if the run had had a signal of this `signal_id`, so that this one was dropped.
        """
        return await self._signal_run(run_id, name, encode_data(data), signal_id, reason=reason)

    @dual
    async def signal_run(
        self,
        run_id: str,
        name: str,
        data_json: str | None = None,
        *,
        signal_id: str | None = None,
        step_number: int | None = None,
        step_item: str | None = None,
        reason: str | None = None,
    ) -> bool:
        """As `signal`, for data that is JSON text already.

        With the number or item of a wait, it answers that wait or is refused, and no later one.
        """
        wait = {"step_number": step_number, "step_item": step_item}
        return await self._signal_run(run_id, name, data_json, signal_id, reason=reason, **wait)

    async def _signal_run(
        self, run_id: str, name: str, data_json: str | None, signal_id: str | None, **more: Any
    ) -> bool:
        request = build(
            pb.SignalRunRequest,
            run_id=run_id,
            name=name,
            data_json=data_json,
            signal_id=signal_id or new_id(),
            **more,
        )
        reply = await self._connection.call(lambda stub: stub.SignalRun, request)
        # An id of our own can only have been used by this call, repeated after an outage.
        return not (reply.duplicate and signal_id)

    @dual_iterator
    def list_steps(
        self, run_id: str, *, lease_token: str | None = None, page_size: int | None = None
    ) -> AsyncIterator[workflow_pb2.Step]:
        """Iterates over a run's steps and waits, in the order stored."""
        request = build(
            pb.ListStepsRequest, run_id=run_id, lease_token=lease_token, page_size=page_size
        )
        return self._list_steps(request)

    def _list_steps(self, request: pb.ListStepsRequest) -> AsyncIterator[workflow_pb2.Step]:
        return self._pages(lambda stub: stub.ListSteps, request, lambda page: page.steps)

    @dual_iterator
    def list_dependencies(
        self,
        run_id: str,
        *,
        step_name: str | None = None,
        step_number: int | None = None,
        step_item: str | None = None,
        lease_token: str | None = None,
        page_size: int | None = None,
    ) -> AsyncIterator[workflow_pb2.Dependency]:
        """Iterates over the runs in a run's `after`, or the children of its wait `step_name`."""
        request = build(
            pb.ListDependenciesRequest,
            run_id=run_id,
            step_name=step_name,
            step_number=step_number,
            step_item=step_item,
            lease_token=lease_token,
            page_size=page_size,
        )
        return self._list_dependencies(request)

    def _list_dependencies(
        self, request: pb.ListDependenciesRequest
    ) -> AsyncIterator[workflow_pb2.Dependency]:
        return self._pages(
            lambda stub: stub.ListDependencies, request, lambda page: page.dependencies
        )

    @dual
    async def store_step(self, request: pb.StoreStepRequest) -> workflow_pb2.Step | None:
        """What `ctx.step` calls. None if the step failed with a retry left, and was not stored."""
        return await self._store_step(request)

    async def _store_step(self, request: pb.StoreStepRequest) -> workflow_pb2.Step | None:
        reply = await self._connection.call(lambda stub: stub.StoreStep, request)
        return reply.step if reply.HasField("step") else None

    @dual
    async def start_wait(self, request: pb.StartWaitRequest) -> workflow_pb2.Step:
        """What the waits of `ctx` call. Returns the wait as it now stands."""
        return await self._start_wait(request)

    async def _start_wait(self, request: pb.StartWaitRequest) -> workflow_pb2.Step:
        return (await self._connection.call(lambda stub: stub.StartWait, request)).step

    @dual
    async def add_child(self, request: pb.AddChildRequest) -> pb.AddChildResponse:
        """What `ctx.enqueue` calls."""
        return await self._add_child(request)

    async def _add_child(
        self, request: pb.AddChildRequest, child: object = None
    ) -> pb.AddChildResponse:
        """`child` is the run as the handler gave it, which only `dueline.testing` has a use for."""
        return await self._connection.call(lambda stub: stub.AddChild, request)
