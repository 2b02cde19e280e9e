"""The first page: what needs attention, totals and plots."""

import asyncio
from typing import Any

from dueline.v1.service_pb2 import ListJobsResponse
from dueline_server.api.paging import MAX_PAGE_SIZE
from dueline_server.domain.access import Principal
from dueline_server.domain.failures import fair_share
from dueline_server.domain.limits import APP_QUEUE_PREFIX
from dueline_server.engine.cluster.registry import LocalView
from dueline_server.store.cluster import presence
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.summaries import attention, backlog
from dueline_server.web import plots
from dueline_server.web.pager import FEW_ROWS
from dueline_server.web.pages.jobs import UNHEALTHY
from dueline_server.web.visit import SEARCH_MS, View, Visit

# A try or two that fail are what retries are for.
_WORRYING_TRIES = 3


async def show(visit: Visit) -> View:
    engine = visit.site.engine
    listed, failures, (is_ticking, unserved), unhealthy, history = await asyncio.gather(
        visit.call("ListQueues", page_size=MAX_PAGE_SIZE),
        visit.call("ListFailures", time_limit_ms=SEARCH_MS // 2),
        engine.storage.search(_concerns, visit.principal, engine.registry.local_view()),
        _unhealthy_jobs(visit),
        _history(visit),
    )
    by_need = sorted(listed.queues, key=lambda q: (-q.oldest_due_age_ms, -q.running, -q.pending))
    due = sum(queue.ready + queue.blocked for queue in by_need)
    values = {
        "queues": by_need,
        "busiest": by_need[:FEW_ROWS],
        "is_partial": bool(listed.next_page_token),
        "backlog": due,
        "failures": failures,
        "latest_failures": fair_share(failures.groups, FEW_ROWS),
        "struggling": [group for group in failures.groups if group.most_tries >= _WORRYING_TRIES],
        "is_ticking": is_ticking,
        "unserved": unserved,
        "self_hosted": await _self_hosted(visit, unserved),
        "unhealthy": unhealthy,
        "trouble": engine.writer.trouble,
    }
    if history:
        samples = history["samples"]
        # With more queues than were listed, only the samples have the whole backlog.
        latest = samples[-1].runs if listed.next_page_token and samples else due
        values["throughput_plot"] = plots.throughput(history["minutes"])
        values["backlog_plot"] = plots.backlog(samples, backlog.Sample(await visit.now(), latest))
    return View("overview.html", values)


def _concerns(
    tx: Transaction, principal: Principal, local: LocalView
) -> tuple[bool, attention.Unserved]:
    workers = presence.with_own(tx, presence.worker_records(tx, only_connected=True), local.workers)
    is_ticking = local.is_ticking or presence.is_anyone_ticking(tx)
    return is_ticking, attention.unserved(tx, principal, workers)


async def _self_hosted(visit: Visit, unserved: attention.Unserved) -> set[str]:
    """The queues of the apps that run their own workers, if any app lacks one."""
    queues = [*(due.lane.queue for due in unserved.runs), *(idle.queue for idle in unserved.jobs)]
    if not any(queue.startswith(APP_QUEUE_PREFIX) for queue in queues):
        return set()
    apps = (await visit.call("ListApps", page_size=MAX_PAGE_SIZE)).apps
    return {APP_QUEUE_PREFIX + app.name for app in apps if app.runs_own_worker}


async def _unhealthy_jobs(visit: Visit) -> dict[str, ListJobsResponse]:
    return {
        word: await visit.call(
            "ListJobs", health=health, count_total=True, page_size=attention.MOST_NAMED
        )
        for word, health in UNHEALTHY.items()
    }


async def _history(visit: Visit) -> dict[str, Any]:
    # The plots add up every tenant and queue.
    if visit.principal.is_confined:
        return {}
    return {
        "minutes": await visit.site.history.throughput(),
        "samples": await visit.site.engine.storage.read(backlog.samples),
    }
