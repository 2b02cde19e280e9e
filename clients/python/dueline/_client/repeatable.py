"""Says which calls are safe to send again after a lost reply, as service.proto marks them."""

from google.protobuf.descriptor_pb2 import MethodOptions

from dueline.v1 import service_pb2 as pb

_MARKED_REQUESTS = frozenset(
    method.input_type.name
    for method in pb.DESCRIPTOR.services_by_name["SchedulerService"].methods
    if method.GetOptions().idempotency_level != MethodOptions.IDEMPOTENCY_UNKNOWN
)


def is_repeatable(request: object) -> bool:
    """Enqueue, SignalRun and PublishEvent need ids to be repeatable, and always get them here."""
    if isinstance(request, pb.UpsertJobRequest) and request.HasField("expected_revision"):
        return False
    return type(request).__name__ in _MARKED_REQUESTS or getattr(request, "dry_run", False)
