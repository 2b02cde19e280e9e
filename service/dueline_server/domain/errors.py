"""The ways in which a request is refused. Each names a gRPC status code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, ParamSpec

Arguments = ParamSpec("Arguments")


class Refusal(Exception):
    """The request changed nothing; the message tells the caller why."""

    code: ClassVar[str]


class Fault(NamedTuple):
    field: str
    cause: str


class Invalid(Refusal):
    code = "INVALID_ARGUMENT"

    def __init__(self, field: str, cause: str, *, more: Sequence[Fault] = ()) -> None:
        self.faults = [Fault(field, cause), *more]
        super().__init__("; ".join(f"{field}: {cause}" for field, cause in self.faults))

    @classmethod
    def of(cls, faults: Sequence[Fault]) -> "Invalid":
        return cls(*faults[0], more=faults[1:])

    def under(self, prefix: str) -> "Invalid":
        """The same faults, as fields of the message at `prefix`."""
        return self.of([Fault(f"{prefix}.{field}", cause) for field, cause in self.faults])


class Faults(list[Fault]):
    """Gathers the faults of several checks, so that all can be reported at once."""

    def check(
        self, check: Callable[Arguments, Any], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Any:
        """The checked value, or None if it was refused."""
        try:
            return check(*args, **kwargs)
        except Invalid as invalid:
            self.extend(invalid.faults)
            return None

    @contextmanager
    def collecting(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except Invalid as invalid:
            self.extend((invalid.under(prefix) if prefix else invalid).faults)

    def raise_any(self) -> None:
        if self:
            raise Invalid.of(self)


class NotFound(Refusal):
    code = "NOT_FOUND"


class AlreadyExists(Refusal):
    code = "ALREADY_EXISTS"


class Aborted(Refusal):
    code = "ABORTED"


class FailedPrecondition(Refusal):
    code = "FAILED_PRECONDITION"


class ResourceExhausted(Refusal):
    code = "RESOURCE_EXHAUSTED"


class Unauthenticated(Refusal):
    code = "UNAUTHENTICATED"


class PermissionDenied(Refusal):
    code = "PERMISSION_DENIED"


class Unavailable(Refusal):
    """Try again later. Unlike the others, the request may have taken effect."""

    code = "UNAVAILABLE"


class StorageFault(Unavailable):
    """One statement failed and was rolled back. The rest of the database may well be working."""


class SchemaChanged(Unavailable):
    """The database has another version's schema, so the caller should go to another server."""


class NotYet(Unavailable):
    """Other work must end first. The server tries again for a while before the caller hears."""


def quoted(text: str) -> str:
    """A caller's text, made short and printable for a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
