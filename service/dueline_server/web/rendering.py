"""Turns a view into HTML. Style and script are part of each page, so nothing else is fetched."""

import base64
import hashlib
from collections.abc import Mapping
from functools import partial
from importlib.resources import files

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from dueline.v1 import job_pb2, status_pb2
from dueline_server.domain.failures import error_in
from dueline_server.domain.ids import new_id
from dueline_server.domain.words import counted, enum_word
from dueline_server.store.summaries import attention
from dueline_server.web import actions, durations, forms, notices, run_query, strips, wording
from dueline_server.web.pages import confirmations
from dueline_server.web.visit import View, Visit


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


_STYLE = _asset("dashboard.css")
_SCRIPT = _asset("buttons.js") + _asset("live.js")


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
    "url": forms.url,
    "actions": actions.ACTIONS,
    "new_run_id": new_id,
    "most_named": attention.MOST_NAMED,
    "retriable_states": confirmations.RETRIABLE_STATES,
    "cancellable_states": confirmations.CANCELLABLE_STATES,
    "strip_cells": strips.CELLS,
}
_templates.filters |= {
    "between": wording.between,
    "compact": wording.compact,
    "counted": counted,
    "duration": wording.duration,
    "label": wording.label,
    "plain": wording.without_escapes,
    "standing": wording.standing,
    "is_undone": wording.is_undone,
    "took": durations.took,
    "ending": actions.ending_of,
    "explanation": wording.explanation,
    "failure": error_in,
    "group_url": run_query.url_of_group,
    "other_runs": wording.other_runs,
    "in_zone": wording.in_zone,
    "milliseconds": wording.milliseconds,
    "number": wording.number,
    "progress": wording.progress,
    "relative": wording.relative,
    "schedule": wording.schedule,
    "sentence": wording.sentence,
    "short_id": wording.short_id,
    "strip_summary": strips.summary,
    "utc": wording.utc,
    "state": wording.state,
    "health": partial(enum_word, job_pb2.JobHealth),
    "cancel_cause": partial(enum_word, status_pb2.CancelCause),
    "outcome": partial(enum_word, status_pb2.Outcome),
    "reason": partial(enum_word, status_pb2.ReasonCode),
    "skip_reason": partial(enum_word, job_pb2.SkipReason),
    "overlap": partial(enum_word, job_pb2.OverlapPolicy),
}


def render(
    view: View,
    request: Request,
    visit: Visit | None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    template, notice = _templates.get_template(view.template), notices.left_for(request)
    text = template.render(view.values, visit=visit, here=forms.here(request), notice=notice)
    # A worker's JSON can spell half of a surrogate pair.
    response = HTMLResponse(text.encode(errors="replace"), view.status, headers)
    if notice:
        notices.clear(response)
    return response
