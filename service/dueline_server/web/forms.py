"""Reads a posted form, and sends the browser on afterwards."""

import re
from urllib.parse import quote

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

# Browsers read a leading "//" or "/\" as another host.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


async def fields_of(request: Request) -> QueryParams:
    return QueryParams((await request.body()).decode(errors="replace"))


def here(request: Request) -> str:
    path, query = quote(request.scope["path"]), str(request.query_params)
    return f"{path}?{query}" if query else path


def go_to(path: str) -> Response:
    return RedirectResponse(path if _OWN_PATH.fullmatch(path) else "/", 303)
