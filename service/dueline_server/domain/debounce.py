"""The rules of a debounce: what it may be combined with, and what a later enqueue replaces."""

from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid
from dueline_server.domain.runs import Debounce, Lane
from dueline_server.domain.scoped_keys import scoped_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import MILLISECOND

# Each would either set the run's time, or could keep its last data from running.
_EXCLUDED_FIELDS = ("unique_key", "after", "start_within_ms", "run_at", "delay_ms")


def checked_debounce(item: NewRun, lane: Lane, tenant_id: int | None) -> Debounce | None:
    if not item.HasField("debounce"):
        return None
    for field, _ in item.ListFields():
        if field.name in _EXCLUDED_FIELDS:
            raise Invalid("debounce", f"cannot be given together with {field.name}")
    given = item.debounce
    name = limits.check_name("debounce.key", given.key, required=True)
    key = scoped_key(name, tenant_id, lane.queue, lane.job_type)
    assert key is not None
    return Debounce(key, given.wait_ms * MILLISECOND, given.max_wait_ms * MILLISECOND)


def spec_after(stored: bytes, absorbed: bytes) -> bytes:
    """A run keeps its first settings, but for those that go with the data."""
    last = Spec.decode(absorbed)
    replaced = Spec.decode(stored)._replace(
        binary=last.binary, actor_json=last.actor_json, traceparent=last.traceparent
    )
    return replaced.encode()
