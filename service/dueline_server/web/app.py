"""Every HTTP route, and the checks that come before the dashboard's."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router

from dueline_server.api.health import is_healthy
from dueline_server.domain.errors import NotFound, PermissionDenied, Refusal, Unauthenticated
from dueline_server.store.db.database import READERS as READER_THREADS
from dueline_server.telemetry import prometheus
from dueline_server.web import actions, connect, forms, rendering, sessions, wording
from dueline_server.web.origins import check_same_origin
from dueline_server.web.pages import (
    apps,
    audit,
    confirmations,
    events,
    jobs,
    keys,
    overview,
    queues,
    runs,
    workers,
)
from dueline_server.web.visit import Site, View, Visit

log = logging.getLogger(__name__)

# However many tabs are open, readers are left for the API.
_PAGES_AT_ONCE = READER_THREADS // 2

_STATUS_OF_CODE = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "UNAVAILABLE": 503,
}
_CONFLICT = 409

Handler = Callable[[Site, Request], Awaitable[Response]]

PAGES: dict[str, Callable[[Visit], Awaitable[View]]] = {
    "/": overview.show,
    "/jobs": jobs.listing,
    # The name is a parameter, since browsers would rewrite a path such as "a/../b".
    "/job": jobs.one,
    "/runs": runs.listing,
    "/runs/{run_id}": runs.one,
    "/failures": runs.failures,
    "/confirm/retry": confirmations.retry_all,
    "/confirm/cancel": confirmations.cancel_all,
    "/confirm/cancel-family": confirmations.cancel_family,
    "/events": events.listing,
    "/queues": queues.listing,
    "/keys": keys.listing,
    "/workers": workers.listing,
    "/apps": apps.listing,
    "/audit": audit.listing,
}


def application(site: Site, *, http_api: bool) -> Router:
    api = connect.ConnectApi(site, enabled=http_api)
    routes = [
        Route("/healthz", partial(_health, site)),
        Route(connect.PATH, api.respond, methods=["POST", "GET", "PUT", "DELETE", "OPTIONS"]),
    ]
    return Router(routes, redirect_slashes=False, default=dashboard(site))


async def _health(site: Site, request: Request) -> Response:
    """Answers under any Host, since a load balancer's probe may use any and learns nothing else."""
    text, status = ("ok\n", 200) if is_healthy(site.engine) else ("unavailable\n", 503)
    return PlainTextResponse(text, status, {"cache-control": "no-store"})


def dashboard(site: Site) -> Starlette:
    turns = asyncio.Semaphore(_PAGES_AT_ONCE)

    def endpoint(handle: Handler) -> Callable[..., Awaitable[Response]]:
        async def respond(request: Request, *_: object) -> Response:
            response = await _checked(site, request, handle)
            response.headers.update(rendering.HEADERS)
            return response

        return respond

    gets: dict[str, Handler] = {path: partial(_page, turns, page) for path, page in PAGES.items()}
    gets["/metrics"] = _metrics
    buttons = [
        Route(path, endpoint(partial(_action, a)), methods=["POST"], max_body_size=a.max_form_bytes)
        for path, a in actions.ACTIONS.items()
    ]
    # The only two that need no token.
    posts: dict[str, Handler] = {"/sign-in": sessions.sign_in, "/sign-out": sessions.sign_out}
    app = Starlette(
        routes=[
            *buttons,
            *(Route(path, endpoint(handle), methods=["POST"]) for path, handle in posts.items()),
            *(Route(path, endpoint(handle)) for path, handle in gets.items()),
        ],
        exception_handlers={404: endpoint(_no_such_page), 405: endpoint(_no_such_page)},
        max_body_size=actions.MAX_FORM_BYTES,
    )
    app.router.redirect_slashes = False
    return app


async def _checked(site: Site, request: Request, handle: Handler) -> Response:
    try:
        site.hosts.check(request.headers)
        if request.method not in ("GET", "HEAD"):
            check_same_origin(request.headers)
    except PermissionDenied as refusal:
        return PlainTextResponse(f"{refusal}\n", 403)
    try:
        return await handle(site, request)
    except Refusal as refusal:
        return await _refused(site, request, refusal)
    except ClientDisconnect:
        return Response(status_code=400)
    except HTTPException:
        raise
    except Exception:
        log.exception("a request failed", extra={"path": request.url.path})
        return PlainTextResponse("the server failed; see its log\n", 500)


async def _refused(site: Site, request: Request, refusal: Refusal) -> Response:
    status = _STATUS_OF_CODE.get(refusal.code, _CONFLICT)
    headers = {"www-authenticate": "Bearer"} if isinstance(refusal, Unauthenticated) else {}
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(f"{refusal}\n", status, headers)
    is_admitted = hasattr(request.state, "visit")
    if site.guard.enabled and status in (401, 403) and not is_admitted:
        view = await sessions.sign_in_form(request, refusal)
    else:
        back = await forms.origin_of(request) if request.method == "POST" else ""
        message = wording.refusal(refusal)
        view = View("refused.html", {"status": status, "message": message, "back": back})
    visit = request.state.visit if is_admitted else None
    return rendering.render(view._replace(status=status), request, visit, headers)


async def _admit(site: Site, request: Request) -> Visit:
    visit = request.state.visit = Visit(site, request, await sessions.admit(site, request))
    return visit


async def _page(
    turns: asyncio.Semaphore, page: Callable[[Visit], Awaitable[View]], site: Site, request: Request
) -> Response:
    visit = await _admit(site, request)
    async with turns:
        view = await page(visit)
        view.values["now"] = await visit.now()
        # On a thread, so that dispatch goes on meanwhile.
        return await asyncio.to_thread(rendering.render, view, request, visit)


async def _action(action: actions.Action, site: Site, request: Request) -> Response:
    visit = await _admit(site, request)
    answer = await actions.perform(action, visit)
    return rendering.render(answer, request, visit) if isinstance(answer, View) else answer


async def _metrics(site: Site, request: Request) -> Response:
    principal = (await _admit(site, request)).principal
    if principal.is_confined:
        raise PermissionDenied(f"{principal.label} is confined, and metrics cover everything")
    text = await asyncio.to_thread(prometheus.exposition, await site.metrics.read())
    return Response(text, media_type=prometheus.CONTENT_TYPE)


async def _no_such_page(site: Site, request: Request) -> Response:
    await _admit(site, request)
    raise NotFound("there is no such page")
