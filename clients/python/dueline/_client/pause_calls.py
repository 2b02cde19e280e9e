"""Calls that pause and resume a type, a tenant or a key."""

from collections.abc import AsyncIterator
from datetime import datetime

from dueline._client.calls import Calls
from dueline._client.styles import dual, dual_iterator
from dueline._errors import InvalidArgumentError
from dueline._fields import build
from dueline.v1 import limit_pb2
from dueline.v1 import service_pb2 as pb


def _check_not_empty(job_type: str | None, key: str | None) -> None:
    """The server would not see an empty one, and would take the call to mean the whole tenant."""
    for name, value in (("job_type", job_type), ("key", key)):
        if value == "":
            raise InvalidArgumentError(f"{name}: is empty; give a value or leave it out")


class PauseCalls(Calls):
    @dual
    async def pause(
        self,
        *,
        job_type: str | None = None,
        tenant_id: int | None = None,
        key: str | None = None,
        until_at: datetime | None = None,
        for_ms: int | None = None,
        reason: str | None = None,
    ) -> limit_pb2.Pause:
        """Starts no more runs of a type, a tenant, or a key of a tenant. Default: until resumed."""
        _check_not_empty(job_type, key)
        request = build(
            pb.PauseRequest,
            job_type=job_type,
            tenant_id=tenant_id,
            key=key,
            until_at=until_at,
            for_ms=for_ms,
            reason=reason,
        )
        return (await self._connection.call(lambda stub: stub.Pause, request)).pause

    @dual
    async def resume(
        self,
        *,
        job_type: str | None = None,
        tenant_id: int | None = None,
        key: str | None = None,
        reason: str | None = None,
    ) -> bool:
        """Ends a pause. Returns whether there was one."""
        _check_not_empty(job_type, key)
        request = build(
            pb.ResumeRequest, job_type=job_type, tenant_id=tenant_id, key=key, reason=reason
        )
        return (await self._connection.call(lambda stub: stub.Resume, request)).resumed

    @dual_iterator
    def list_pauses(self, *, page_size: int | None = None) -> AsyncIterator[limit_pb2.Pause]:
        """Iterates over the pauses in force."""
        request = build(pb.ListPausesRequest, page_size=page_size)
        return self._pages(lambda stub: stub.ListPauses, request, lambda page: page.pauses)
