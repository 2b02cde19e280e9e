"""The keys with most runs waiting, and the pauses in force."""

from dueline_server.domain.runs import LimitKind
from dueline_server.store.summaries import keys
from dueline_server.web.pager import ROWS, pager
from dueline_server.web.visit import View, Visit


async def listing(visit: Visit) -> View:
    page = await visit.call("ListPauses", page_size=ROWS, page_token=visit.asked("page"))
    principal, busiest = visit.principal, []
    # A key spans queues, so its figures would tell of those that the token may not see.
    if principal.queues is None:
        busiest = await visit.site.engine.storage.search(keys.busiest, principal.tenant_id, ROWS)
    values = {"pauses": page.pauses, "busiest": busiest, "kinds": LimitKind}
    return View("keys.html", values | {"pager": pager(visit, page.next_page_token)})
