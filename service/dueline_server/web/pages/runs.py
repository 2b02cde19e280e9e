"""The list of runs, the groups of failures, and one run."""

from collections.abc import Mapping
from typing import Any

from dueline.v1.service_pb2 import ListRunsResponse
from dueline.v1.status_pb2 import JOB_STATE_FAILED, JobStatus
from dueline_server.domain import steps
from dueline_server.domain.access import Principal
from dueline_server.domain.cancels import REVIVABLE_CAUSES
from dueline_server.domain.errors import Invalid
from dueline_server.engine.commands.runs import visible_run
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.summaries import workflow_outline
from dueline_server.web import run_log, run_query, timeline, wording
from dueline_server.web.holders import gone_workers
from dueline_server.web.pager import FEW_ROWS, ROWS, pager
from dueline_server.web.visit import SEARCH_MS, View, Visit


async def listing(visit: Visit) -> View:
    filters = run_query.filters_in(visit.request.query_params)
    trimmed = {name: text.strip() for name, text in filters.items()}
    values: dict[str, Any] = {"filters": filters, "states": list(run_query.STATES), "problem": ""}
    try:
        page = await search(visit, filters, ROWS, visit.asked("page"))
        # A name may end with a space, but far more often one was pasted along with it.
        if not page.runs and trimmed != filters:
            filters = values["filters"] = trimmed
            page = await search(visit, filters, ROWS, visit.asked("page"))
    except Invalid as invalid:
        problem = wording.refusal(invalid)
        return View("runs.html", values | {"problem": problem, "is_still": True}, status=400)
    values |= {
        "page": page,
        "has_failed": not filters["state"] and await _has_failed(visit, filters),
        "pager": pager(visit, page.next_page_token, filters),
        "gone": await gone_workers(visit, page.runs),
    }
    return View("runs.html", values)


async def _has_failed(visit: Visit, filters: Mapping[str, str]) -> bool:
    fields = run_query.request_fields({**filters, "state": "failed"}, await visit.now())
    return await visit.may_have_runs(**fields)


async def search(
    visit: Visit, filters: Mapping[str, str], rows: int, token: str = ""
) -> ListRunsResponse:
    fields = run_query.request_fields(filters, await visit.now())
    return await visit.find_runs(**fields, count_total=True, page_size=rows, page_token=token)


async def failures(visit: Visit) -> View:
    found = await visit.call("ListFailures", limit=2 * ROWS, time_limit_ms=SEARCH_MS)
    return View("failures.html", {"failures": found})


def _workflow(
    tx: Transaction, principal: Principal, run: JobStatus, whole: bool
) -> tuple[timeline.Timeline | None, workflow_outline.BriefStep | None]:
    """Its picture, and the signal that it waits for."""
    outline = workflow_outline.read(tx, principal, visible_run(tx, principal, run.id).run)
    waits = (
        s for s in reversed(outline.steps) if (s.kind, s.state) == (steps.SIGNAL, steps.WAITING)
    )
    return timeline.of(run, outline, tx.now, whole=whole), next(waits, None)


async def _late_cancel(visit: Visit, run: JobStatus, has_children: bool) -> str:
    """The label of the button that cancels a finished run, if that could change anything."""
    if not run.HasField("finished_at") or not visit.may("CancelRun"):
        return ""
    if has_children and (await visit.call("CancelRun", run_id=run.id, dry_run=True)).other_runs:
        return "Cancel the runs below it"
    is_in_a_family = has_children or bool(run.parent_run_id)
    may_come_back = int(run.cancel_cause) in REVIVABLE_CAUSES or (
        run.state == JOB_STATE_FAILED and is_in_a_family
    )
    return "Cancel for good" if may_come_back else ""


async def one(visit: Visit) -> View:
    run = (await visit.call("GetRun", run_id=visit.request.path_params["run_id"])).status
    children = await visit.find_runs(parent_run_id=run.id, page_size=FEW_ROWS)
    logs, earlier_logs = await run_log.latest(visit, run.id)
    storage, whole = visit.site.engine.storage, bool(visit.asked("whole"))
    picture, awaited = await storage.search(_workflow, visit.principal, run, whole)
    values = {
        "run": run,
        "timeline": picture,
        "awaited": awaited,
        "late_cancel": await _late_cancel(visit, run, bool(children.runs)),
        "logs": logs,
        "earlier_logs": earlier_logs,
        "reasons": (await visit.call("Explain", run_id=run.id)).reasons,
        "children": children,
        "gone": await gone_workers(visit, [run, *children.runs]),
    }
    return View("run.html", values)
