"""The audit trail."""

from typing import Any

from dueline_server.domain.errors import Invalid
from dueline_server.web import run_query, wording
from dueline_server.web.pager import ROWS, pager
from dueline_server.web.visit import View, Visit

_TEXTS = ("actor", "method", "target", "reason", "address")
_TIMES = ("start", "end")


async def listing(visit: Visit) -> View:
    filters = {name: visit.asked(name).strip() for name in (*_TEXTS, *_TIMES)}
    values: dict[str, Any] = {"filters": filters, "problem": ""}
    try:
        now = await visit.now()
        times = {n: run_query.moment_in(n, filters[n], now) for n in _TIMES if filters[n]}
        texts = {name: filters[name] for name in _TEXTS}
        page = await visit.call(
            "ListAuditEntries", **texts, **times, page_size=ROWS, page_token=visit.asked("page")
        )
    except Invalid as invalid:
        values |= {"problem": wording.refusal(invalid), "is_still": True}
        return View("audit.html", values, status=400)
    values |= {"page": page, "pager": pager(visit, page.next_page_token, filters)}
    return View("audit.html", values)
