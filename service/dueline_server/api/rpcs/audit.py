"""The RPC that reads the audit trail."""

import time

from dueline.v1 import service_pb2 as pb
from dueline.v1.audit_pb2 import AuditEntry
from dueline_server.api.paging import Page
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.audit import Entry
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.times import checked_instant, to_timestamp
from dueline_server.engine.engine import Engine
from dueline_server.store import audit
from dueline_server.store.tokens import AUDITED_COMMANDS

# After this, a search returns what it has found, with a token to go on from.
_SEARCH_S = 1.0
# The target of a call on many runs is all of its filters.
_MAX_TARGET_CHARS = 16_000
_METHODS = {*pb.DESCRIPTOR.services_by_name["SchedulerService"].methods_by_name, *AUDITED_COMMANDS}


async def list_audit_entries(
    engine: Engine, principal: Principal, request: pb.ListAuditEntriesRequest
) -> pb.ListAuditEntriesResponse:
    page, wanted = Page(request), _checked_filter(request)
    found: list[tuple[int, Entry]] = []
    before, ends_at = page.before, time.monotonic() + _SEARCH_S
    while True:
        most = page.size + 1 - len(found)
        more, before = await engine.storage.search(audit.newest, principal, wanted, before, most)
        found += more
        if before is None or len(found) > page.size or time.monotonic() > ends_at:
            break
    entries, token = page.fill((seq, _message(entry)) for seq, entry in found)
    if before is not None and not token:
        token = page.token_after(before)
    return pb.ListAuditEntriesResponse(entries=entries, next_page_token=token)


def _checked_filter(request: pb.ListAuditEntriesRequest) -> audit.Filter:
    if request.method and request.method not in _METHODS:
        raise Invalid("method", f"{quoted(request.method)} is not a method, as CancelRun is")
    times = [name for name in ("start", "end") if request.HasField(name)]
    return audit.Filter(
        actor=limits.check_name("actor", request.actor),
        address=limits.check_name("address", request.address),
        method=request.method,
        target=limits.check_name("target", request.target, most=_MAX_TARGET_CHARS),
        reason=limits.check_name("reason", request.reason),
        **{name: checked_instant(name, getattr(request, name)) for name in times},
    )


def _message(entry: Entry) -> AuditEntry:
    fields = entry._asdict()
    at, count = to_timestamp(fields.pop("at")), fields.pop("changed")
    return AuditEntry(at=at, count=count, **fields)
