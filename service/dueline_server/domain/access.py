"""Who is calling, and which records they may see and touch."""

from collections.abc import Collection
from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from dueline_server.domain.errors import PermissionDenied, quoted


class Role(StrEnum):
    VIEWER = "viewer"
    PRODUCER = "producer"
    WORKER = "worker"
    ADMIN = "admin"


class _Tenanted(Protocol):
    tenant_id: int

    def HasField(self, field_name: Literal["tenant_id"], /) -> bool: ...


def tenant_of(message: _Tenanted) -> int | None:
    """None is system scope, or in a filter any tenant."""
    return message.tenant_id if message.HasField("tenant_id") else None


class Quota(NamedTuple):
    id: int
    # The most unfinished runs that the token may have enqueued.
    max_pending: int


class Principal(NamedTuple):
    """A token's holder. A confinement that is None confines nothing."""

    name: str
    role: Role
    queues: frozenset[str] | None = None
    tenant_id: int | None = None
    quota: Quota | None = None
    # Where the call came from. It is set only for a call that the audit trail records.
    address: str = ""

    @property
    def label(self) -> str:
        return f"token:{self.name}"

    @property
    def quota_id(self) -> int | None:
        return self.quota.id if self.quota else None

    @property
    def is_confined(self) -> bool:
        return self.queues is not None or self.tenant_id is not None

    def check_role(self, roles: Collection[Role], action: str) -> None:
        """An admin may do anything."""
        if self.role != Role.ADMIN and self.role not in roles:
            raise PermissionDenied(f"{self.label} is a {self.role} and may not {action}")

    def sees_queue(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues

    def sees(self, queue: str, tenant_id: int | None) -> bool:
        return self.sees_queue(queue) and self.tenant_id in (None, tenant_id)

    def narrow(
        self, queue: str, tenant_id: int | None
    ) -> tuple[Collection[str] | None, int | None]:
        """A filter's queues (None: any) and tenant, cut down to what this caller sees."""
        if self.tenant_id is not None:
            if tenant_id not in (None, self.tenant_id):
                return (), self.tenant_id
            tenant_id = self.tenant_id
        if queue:
            return [queue] if self.sees_queue(queue) else (), tenant_id
        return self.queues, tenant_id

    def check_queue(self, queue: str) -> None:
        if not self.sees_queue(queue):
            raise PermissionDenied(f"{self.label} may not use the queue {quoted(queue)}")

    def tenant_for(self, asked: int | None) -> int | None:
        """The tenant of a record that this caller creates."""
        if self.tenant_id is None:
            return asked
        if asked not in (None, self.tenant_id):
            raise PermissionDenied(f"tenant_id: {self.label} is confined to {self.tenant_id}")
        return self.tenant_id

    def check_all_tenants(self, action: str) -> None:
        if self.tenant_id is not None:
            raise PermissionDenied(f"{self.label} is confined to one tenant and may not {action}")


# Every caller of a server that runs without --auth.
ANONYMOUS = Principal("anonymous", Role.ADMIN)
