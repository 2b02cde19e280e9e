"""Signing in to the dashboard.

Browsers send a cookie to every port of its host. So the cookie holds no token, but the secret of a
session, which expires and which only the dashboard accepts. Sessions are in the database, where
every server finds them.
"""

from starlette.requests import Request
from starlette.responses import Response

from dueline_server.api.routes import READERS
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Refusal, Unauthenticated
from dueline_server.store import sessions
from dueline_server.web import forms
from dueline_server.web.visit import Site, View

_ACTION = "use the dashboard or read metrics"


def _cookie_name(request: Request) -> str:
    # Two installations on one host must not replace each other's cookie.
    port = request.headers["host"].rpartition(":")[2]
    return f"dueline_session_{port}" if port.isdigit() else "dueline_session"


def _session_of(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


async def admit(site: Site, request: Request) -> Principal:
    """Identifies the caller by a bearer token if there is one, and otherwise by the session."""
    header, session = request.headers.get("authorization", ""), _session_of(request)
    # A proxy in front may have a scheme of its own in the header.
    if not (site.guard.enabled and session) or header.lower().startswith("bearer "):
        return await site.guard.admit(header, READERS, _ACTION)
    principal = await site.engine.storage.read(sessions.holder, session)
    if isinstance(principal, Unauthenticated):
        raise principal
    return principal


async def sign_in_form(request: Request, refusal: Refusal) -> View:
    is_post = request.method == "POST"
    back = await forms.origin_of(request) if is_post else forms.here(request)
    has_tried = is_post or _session_of(request) or "authorization" in request.headers
    message = str(refusal).removeprefix("authorization: ") if has_tried else ""
    return View("sign_in.html", {"message": message, "back": back})


async def sign_in(site: Site, request: Request) -> Response:
    fields = await forms.fields_of(request)
    # It may have been pasted with its "Bearer".
    token = "".join(fields.get("token", "").split()[-1:])
    await site.guard.admit(f"Bearer {token}", READERS, _ACTION)
    response = forms.go_to(fields.get("back", ""))
    if site.guard.enabled:
        session = await site.engine.storage.change(lambda tx: sessions.begin(tx, token))
        # A proxy may have ended the TLS, but the browser's Origin still shows it.
        is_secure = "https" in (request.url.scheme, request.headers.get("origin", "").split(":")[0])
        # Lax, so that a link in an alert works. Cross-site posts are refused anyway.
        response.set_cookie(
            _cookie_name(request), session, secure=is_secure, httponly=True, samesite="lax"
        )
    return response


async def sign_out(site: Site, request: Request) -> Response:
    storage, session = site.engine.storage, _session_of(request)
    # Anyone may post here, so only a real session is given the writer's time.
    if session and isinstance(await storage.read(sessions.holder, session), Principal):
        await storage.change(lambda tx: sessions.end(tx, session))
    response = forms.go_to("/")
    response.delete_cookie(_cookie_name(request))
    return response
