"""One request from a caller who has been admitted."""

from typing import Any, NamedTuple

from starlette.requests import Request

from dueline.v1 import service_pb2
from dueline_server.api.auditing import address_of
from dueline_server.api.auth import Guard
from dueline_server.api.routes import ROUTES
from dueline_server.domain.access import Principal, Role
from dueline_server.engine.engine import Engine
from dueline_server.telemetry.metrics import Metrics
from dueline_server.web.history import History
from dueline_server.web.origins import Hosts

# How long a page lets a search go on. What is left of a second is for its other reads.
SEARCH_MS = 400


class Site(NamedTuple):
    engine: Engine
    guard: Guard
    metrics: Metrics
    history: History
    hosts: Hosts


class Visit(NamedTuple):
    site: Site
    request: Request
    principal: Principal
    # What was typed beside a button, for the audit entry of the call that it makes.
    reason: str = ""

    def check_role_for(self, method: str) -> None:
        self.principal.check_role(ROUTES[method].roles, f"call {method}")

    async def call(self, method: str, /, **fields: Any) -> Any:
        """Makes an RPC as this caller, so the dashboard can do nothing that the API would not."""
        self.check_role_for(method)
        route, principal = ROUTES[method], self.principal
        if route.audit is not None:
            fields["reason"] = self.reason
            principal = principal._replace(address=address_of(self.request.scope["client"]))
        request = getattr(service_pb2, f"{method}Request")(**fields)
        return await route.handle(self.site.engine, principal, request)

    async def find_runs(self, **fields: Any) -> service_pb2.ListRunsResponse:
        found: service_pb2.ListRunsResponse = await self.call(
            "ListRuns", omit_payload=True, time_limit_ms=SEARCH_MS, **fields
        )
        return found

    async def may_have_runs(self, **fields: Any) -> bool:
        """True if a run matches, or the search was cut short before it could tell."""
        found = await self.find_runs(**fields, page_size=1)
        return bool(found.runs or found.timed_out)

    async def now(self) -> int:
        """By the database's clock, as every stored time is."""
        return await self.site.engine.storage.read(lambda tx: tx.now)

    def may(self, method: str) -> bool:
        """Whether to offer a button. The RPC itself has the last word."""
        if method == "UpdateQueue" and self.principal.tenant_id is not None:
            return False
        return self.principal.role in (Role.ADMIN, *ROUTES[method].roles)

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "")


class View(NamedTuple):
    """A page, yet to be rendered."""

    template: str
    values: dict[str, Any]
    status: int = 200
