"""The call that reads the audit trail."""

from collections.abc import AsyncIterator
from datetime import datetime

from dueline._client.calls import Calls
from dueline._client.styles import dual_iterator
from dueline._fields import build
from dueline.v1 import audit_pb2
from dueline.v1 import service_pb2 as pb


class AuditCalls(Calls):
    @dual_iterator
    def list_audit_entries(
        self,
        *,
        actor: str | None = None,
        address: str | None = None,
        method: str | None = None,
        target: str | None = None,
        reason: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        page_size: int | None = None,
    ) -> AsyncIterator[audit_pb2.AuditEntry]:
        """Iterates over who changed what, newest first. `reason` matches any part of one."""
        request = build(
            pb.ListAuditEntriesRequest,
            actor=actor,
            address=address,
            method=method,
            target=target,
            reason=reason,
            start=start,
            end=end,
            page_size=page_size,
        )
        return self._pages(lambda stub: stub.ListAuditEntries, request, lambda page: page.entries)
