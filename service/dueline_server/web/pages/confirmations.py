"""The pages that say how many runs a button would change, and ask first."""

from urllib.parse import urlencode

from dueline_server.domain.errors import Invalid
from dueline_server.web import forms, run_query
from dueline_server.web.actions import ACTIONS
from dueline_server.web.pager import FEW_ROWS
from dueline_server.web.visit import View, Visit

RETRIABLE_STATES = ("failed", "cancelled", "expired")
CANCELLABLE_STATES = ("pending", "running", "due", "scheduled", "retrying", "awaiting signal")


async def retry_all(visit: Visit) -> View:
    return await _in_bulk(visit, "/runs/retry-all", RETRIABLE_STATES)


async def cancel_all(visit: Visit) -> View:
    return await _in_bulk(visit, "/runs/cancel-all", CANCELLABLE_STATES)


async def _in_bulk(visit: Visit, action: str, states: tuple[str, ...]) -> View:
    visit.check_role_for(ACTIONS[action].method)
    filters = run_query.filters_in(visit.request.query_params)
    run_query.check_fit_for_bulk(filters)
    if filters["state"] not in states:
        raise Invalid("state", f"must be one of {', '.join(states)}")
    now = await visit.now()
    frozen, fields = run_query.frozen(filters, now), run_query.request_fields(filters, now)
    values = {
        "action": action,
        "filters": filters,
        "frozen": urlencode(frozen),
        "preview": await visit.call(ACTIONS[action].method, **fields, dry_run=True),
        "page": await visit.find_runs(**fields, page_size=FEW_ROWS),
        "is_still": True,
    }
    return View("confirm_bulk.html", values)


async def cancel_family(visit: Visit) -> View:
    values = {
        "preview": await visit.call("CancelRun", run_id=visit.asked("run_id"), dry_run=True),
        "back": forms.own_path(visit.asked("back")),
        "is_still": True,
    }
    return View("confirm_family.html", values)
