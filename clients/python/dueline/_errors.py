"""What a call can raise."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from dueline.v1.status_pb2 import JobStatus


class DuelineError(Exception):
    """The base of every error. Its text is the server's message, where there is one."""

    code: ClassVar[str] = "UNKNOWN"
    """The name of the gRPC status code."""
    stored: Sequence[Any] = ()
    """When `enqueue_many` fails after its first batch, the handles of the runs before that one."""


class InvalidArgumentError(DuelineError, ValueError):
    """Bad input, refused by the SDK or the server. Nothing was stored."""

    code = "INVALID_ARGUMENT"


class NotFoundError(DuelineError):
    """There is no such job, run, app or capability."""

    code = "NOT_FOUND"


class AlreadyExistsError(DuelineError):
    """Another record holds that id or key."""

    code = "ALREADY_EXISTS"


class FailedPreconditionError(DuelineError):
    """The record's state does not allow the call, or the server is older than this SDK."""

    code = "FAILED_PRECONDITION"


class AbortedError(DuelineError):
    """The job is not at the expected revision, or a lease is stale."""

    code = "ABORTED"


class UnauthenticatedError(DuelineError):
    """The token is missing, unknown or revoked."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(DuelineError):
    """The token does not allow the call."""

    code = "PERMISSION_DENIED"


class ResourceExhaustedError(DuelineError):
    """A message is too large, or the server is shedding load."""

    code = "RESOURCE_EXHAUSTED"


class UnimplementedError(DuelineError):
    """The server, or a proxy before it, does not know the call. Nothing was stored."""

    code = "UNIMPLEMENTED"


class UnavailableError(DuelineError):
    """No server could be reached, or its storage is in trouble."""

    code = "UNAVAILABLE"


class DeadlineExceededError(DuelineError, TimeoutError):
    """The timeout passed. A change may still have been made."""

    code = "DEADLINE_EXCEEDED"


class ManifestError(InvalidArgumentError):
    """A manifest is unreadable or misshapen. Its text has one line for each of `faults`."""

    def __init__(self, source: str, faults: Sequence[str]) -> None:
        super().__init__(source, faults)
        self.source = source
        self.faults = list(faults)

    def __str__(self) -> str:
        return "\n".join(f"{self.source}: {fault}" for fault in self.faults)


class RunFailedError(DuelineError):
    """A run has no result, because it failed for good or was cancelled. `status` has its tries."""

    def __init__(self, message: str, status: "JobStatus") -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


_BY_CODE = {error.code: error for error in DuelineError.__subclasses__() if "code" in vars(error)}


def error_for(code: str, message: str) -> DuelineError:
    """The exception for a gRPC status."""
    if code in _BY_CODE:
        return _BY_CODE[code](message)
    return DuelineError(f"{code}: {message}")
