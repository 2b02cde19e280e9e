"""Turns a view into HTML. Style and script are part of each page, so nothing else is fetched."""

import base64
import hashlib
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from dueline.v1 import job_pb2, status_pb2
from dueline_server.web import actions, forms, strips, wording
from dueline_server.web.visit import View, Visit

_STYLE = (files(__package__) / "dashboard.css").read_text("utf-8")
_SCRIPT = (files(__package__) / "dashboard.js").read_text("utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; style-src {_hash_source(_STYLE)}; "
        f"script-src {_hash_source(_SCRIPT)}; img-src data:; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _url(path: str, **parameters: str) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "style": Markup(_STYLE),
    "script": Markup(_SCRIPT),
    "url": _url,
    "actions": actions.ACTIONS,
    "strip_cells": strips.CELLS,
}
_templates.filters |= {
    "between": wording.between,
    "clipped": wording.clipped,
    "compact": wording.compact,
    "cron": wording.cron,
    "failure": wording.failure,
    "milliseconds": wording.milliseconds,
    "number": wording.number,
    "relative": wording.relative,
    "schedule": wording.schedule,
    "sentence": wording.sentence,
    "utc": wording.utc,
    "state": partial(wording.enum_word, status_pb2.JobState),
    "outcome": partial(wording.enum_word, status_pb2.Outcome),
    "reason": partial(wording.enum_word, status_pb2.ReasonCode),
    "skip_reason": partial(wording.enum_word, job_pb2.SkipReason),
    "overlap": partial(wording.enum_word, job_pb2.OverlapPolicy),
}


def render(
    view: View,
    request: Request,
    visit: Visit | None,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Response:
    template = _templates.get_template(view.template)
    text = template.render(view.values, visit=visit, here=forms.here(request))
    # A worker's JSON can spell half of a surrogate pair.
    return HTMLResponse(text.encode(errors="replace"), status, headers)
