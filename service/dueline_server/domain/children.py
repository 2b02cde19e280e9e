"""How a handler's call to add a child is matched with the calls of its earlier tries."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dueline._series import Arguments, Series, arguments_in, children_differ, children_mismatch
from dueline.v1 import service_pb2 as pb
from dueline_server.domain import limits
from dueline_server.domain.ids import digest, legacy_child_id

_MAX_KEY_BYTES = limits.KIB


class ChildCall(NamedTuple):
    """A call of AddChild, by the digests under which it is stored and looked up."""

    job_type: str
    # Equal for calls with the same key, or else with the same step, data and `repeat`.
    identity: str
    # Equal for the keyless calls of one step and type.
    series: str | None
    # Equal for the calls that have the same number in a series, within one epoch.
    place: str | None
    # Stands for the step whose function made the call, if one did.
    step: str | None
    epoch: str
    is_repeat: bool
    started_after: int
    arguments: Arguments
    # The id that version 0.1 gave this child.
    legacy_id: str


class StoredCall(NamedTuple):
    identity: str
    child_id: str
    epoch: str
    arguments: bytes


def checked_call(request: pb.AddChildRequest, run_id: str) -> ChildCall:
    child = request.child
    step = (
        limits.check_name("step_name", request.step_name),
        request.step_number,
        limits.check_name("step_item", request.step_item),
        request.is_detached,
    )
    of_step = step_digest(*step[:3]) if request.step_name else None
    epoch = limits.check_name("epoch", request.epoch)
    started_after = limits.check_range("started_after", request.started_after, 0)
    if request.HasField("key"):
        limits.check_size("key", request.key.encode(), _MAX_KEY_BYTES)
        identity = _uuid_of("key", child.job_type, request.key)
        legacy_id = legacy_child_id(run_id, f"key/{request.key}")
        return ChildCall(
            child.job_type,
            identity,
            None,
            None,
            of_step,
            epoch,
            False,
            started_after,
            {},
            legacy_id,
        )
    data = child.binary_data or child.data.encode()
    number = limits.check_range("number", request.number or 1, 1)
    repeat = limits.check_range("repeat", request.repeat, 0)
    series = _uuid_of("series", child.job_type, *step)
    path = f"ordinal/{request.ordinal}"
    if request.step_name:
        path = f"step-child/{request.step_number}/{request.ordinal}/{request.step_name}"
    if request.step_item:
        path += f"/{request.step_item}"
    arguments = arguments_in(data)
    return ChildCall(
        job_type=child.job_type,
        identity=_uuid_of(series, "data", sorted(arguments.items()), repeat),
        series=series,
        place=_uuid_of(series, "place", epoch, number),
        step=of_step,
        epoch=epoch,
        is_repeat=repeat > 0,
        started_after=started_after,
        arguments=arguments,
        legacy_id=legacy_child_id(run_id, path),
    )


def step_digest(name: str, number: int, item: str) -> str:
    return _uuid_of("step", name, number, item)


def _uuid_of(*parts: object) -> str:
    return str(uuid.UUID(bytes=digest(*parts, size=16)))


def match_among(call: ChildCall, found: Sequence[StoredCall]) -> StoredCall | None:
    """Takes the stored calls that have the call's identity or its place. The former wins."""
    return max(found, key=lambda stored: stored.identity == call.identity, default=None)


@dataclass(slots=True)
class ChildSeries:
    """What is known of the keyless children of one step and type, as of one try."""

    lease_token: int = 0
    calls: Series = field(default_factory=Series)
    # Some try has added the same data twice.
    has_repeats: bool = False
    # This try has matched a child from another epoch, which it need not have added again.
    has_crossed_epochs: bool = False

    def encode(self) -> bytes:
        calls = self.calls
        lists = sorted(calls.varying), sorted(calls.changed), calls.first
        flags = self.has_repeats, self.has_crossed_epochs
        return json.dumps([self.lease_token, *lists, *flags]).encode()

    @staticmethod
    def decode(stored: bytes | None, lease_token: int) -> "ChildSeries":
        """Keeps of an earlier try only what holds for every try."""
        if stored is None:
            return ChildSeries(lease_token)
        token, varying, changed, first, has_repeats, has_crossed = json.loads(stored)
        if token != lease_token:
            return ChildSeries(lease_token, Series(set(varying)), has_repeats)
        calls = Series(set(varying), set(changed), first)
        return ChildSeries(token, calls, has_repeats, has_crossed)

    def note(self, call: ChildCall, match: StoredCall | None) -> str:
        """Adds a call. Returns why it cannot be trusted to be the call that it matched, or ""."""
        self.has_repeats |= call.is_repeat
        self.has_crossed_epochs |= match is not None and match.epoch != call.epoch
        stored = json.loads(match.arguments) if match else None
        if names := self.calls.note(call.arguments, stored):
            return children_differ(call.job_type, names)
        if self.has_repeats and self.has_crossed_epochs:
            cause = "several have the same data, and this try may have skipped some"
            return children_mismatch(call.job_type, cause)
        return ""
