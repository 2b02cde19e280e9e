"""A worker's results and heartbeats on their way to the writer, and the answers to them."""

import asyncio
import time
from collections.abc import Sequence
from operator import attrgetter, countOf
from typing import Any, Protocol

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from dueline.v1.status_pb2 import JOB_STATE_SUCCEEDED, JOB_STATE_UNSPECIFIED
from dueline.v1.worker_pb2 import Lease, LeaseStatus, ResultAck, RunResult
from dueline_server.api.statuses import clipped
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid
from dueline_server.domain.ids import checked_uuid, parse_lease_token
from dueline_server.domain.times import to_timestamp
from dueline_server.domain.tries import RELEASED, Report, plain_successes, report_of
from dueline_server.domain.try_output import OutputUpdate, checked_update
from dueline_server.engine.commands.results import (
    ACCEPTED_SUCCESS,
    Ack,
    HeldLease,
    Renewals,
    Reports,
)
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.engine.writer.writer import Writer
from dueline_server.store.runs.lease import Renewal

# With these, the answers to a full batch of malformed items still fit one message.
_MAX_ECHO_BYTES = 48
_MAX_REASON_BYTES = 160


class HasAcks(Protocol):
    @property
    def acks(self) -> RepeatedCompositeFieldContainer[ResultAck]: ...


class HasLeases(Protocol):
    @property
    def leases(self) -> RepeatedCompositeFieldContainer[LeaseStatus]: ...


class ResultBatch:
    """Each result stands alone: a malformed one is refused in its ack."""

    def __init__(
        self,
        writer: Writer,
        principal: Principal,
        results: Sequence[RunResult],
        after: asyncio.Future[Any] | None = None,
    ) -> None:
        limits.check_count("results", results)
        # Each pass over a repeated field would make its items anew.
        self._results = list(results)
        self._malformed: dict[int, Ack] = {}
        outputs: list[OutputUpdate] = []
        reports = plain_successes(self._results) or self._check_each(outputs)
        self.arrived_at = time.monotonic()
        # How many of them a handler has worked on, as against handing the run back.
        self.handled = len(reports) - countOf(map(attrgetter("outcome"), reports), RELEASED)
        size = sum(map(len, map(attrgetter("info"), reports))) + len(results) * ITEM_BYTES
        self.committed: asyncio.Future[list[Ack]] = writer.submit(
            Reports(principal, reports, outputs), size + _size_of(outputs), after
        )

    def _check_each(self, outputs: list[OutputUpdate]) -> list[Report]:
        """Adds to `outputs`."""
        reports = []
        for position, result in enumerate(self._results):
            try:
                report = report_of(result)
                if result.HasField("output"):
                    outputs.append(checked_update(report.run_id, report.lease_token, result.output))
                reports.append(report)
            except Invalid as invalid:
                reason = clipped(str(invalid), _MAX_REASON_BYTES)
                self._malformed[position] = Ack(False, JOB_STATE_UNSPECIFIED, reason)
        return reports

    def answer(self, response: HasAcks) -> None:
        acks = list(self.committed.result())
        for position, ack in self._malformed.items():
            acks.insert(position, ack)
        add = response.acks.add
        for result, ack in zip(self._results, acks, strict=True):
            if ack is ACCEPTED_SUCCESS:
                added = add()
                added.run_id, added.lease_token = result.run_id, result.lease_token
                added.accepted, added.state = True, JOB_STATE_SUCCEEDED
            else:
                add(
                    run_id=clipped(result.run_id, _MAX_ECHO_BYTES),
                    lease_token=clipped(result.lease_token, _MAX_ECHO_BYTES),
                    **ack._asdict(),
                )


class HeartbeatBatch:
    def __init__(
        self,
        writer: Writer,
        principal: Principal,
        leases: Sequence[Lease],
        after: asyncio.Future[Any] | None = None,
    ) -> None:
        limits.check_count("leases", leases)
        self._leases = leases
        self.renewals: list[Renewal] = []
        outputs: list[OutputUpdate] = []
        for position, lease in enumerate(leases):
            try:
                self.renewals.append(renewal := _renewal(lease))
                if lease.HasField("output"):
                    outputs.append(
                        checked_update(renewal.run_id, renewal.lease_token, lease.output)
                    )
            except Invalid as invalid:
                raise invalid.under(f"leases[{position}]") from None
        size = sum(len(item.checkpoint or b"") for item in self.renewals) + len(leases) * ITEM_BYTES
        self.committed: asyncio.Future[list[HeldLease | None]] = writer.submit(
            Renewals(principal, self.renewals, outputs), size + _size_of(outputs), after
        )

    def answer(self, response: HasLeases) -> None:
        for lease, held in zip(self._leases, self.committed.result(), strict=True):
            response.leases.add(
                run_id=clipped(lease.run_id, _MAX_ECHO_BYTES),
                lease_token=clipped(lease.lease_token, _MAX_ECHO_BYTES),
                held=held is not None,
                expires_at=to_timestamp(held.expires_at if held else None),
                cancel_requested=held is not None and held.cancel_requested,
            )


def _size_of(outputs: Sequence[OutputUpdate]) -> int:
    return sum(update.size + ITEM_BYTES for update in outputs)


def _renewal(lease: Lease) -> Renewal:
    run_id = checked_uuid("run_id", lease.run_id)
    checkpoint = limits.check_size("checkpoint", lease.checkpoint)
    given = lease.HasField("checkpoint")
    return Renewal(run_id, parse_lease_token(lease.lease_token), checkpoint if given else None)
