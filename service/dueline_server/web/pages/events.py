"""The list of events, each with what it started and woke."""

from dueline_server.web.pager import ROWS, pager
from dueline_server.web.visit import View, Visit


async def listing(visit: Visit) -> View:
    filters = {name: visit.asked(name).strip() for name in ("name", "key", "event_id")}
    page = await visit.call("ListEvents", **filters, page_size=ROWS, page_token=visit.asked("page"))
    values = {
        "events": page.events,
        "filters": filters,
        "pager": pager(visit, page.next_page_token, filters),
    }
    return View("events.html", values)
