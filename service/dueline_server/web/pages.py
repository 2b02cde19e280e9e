"""What each page shows."""

from dueline.v1.job_pb2 import Job
from dueline.v1.status_pb2 import JOB_STATE_FAILED, JobState
from dueline_server.api.paging import MAX_PAGE_SIZE
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.store import presence
from dueline_server.web import plots, strips
from dueline_server.web.history import Sample
from dueline_server.web.visit import View, Visit
from dueline_server.web.wording import enum_word

_ROWS = 50
# For a list that is only a part of its page.
_FEW_ROWS = 8

_STATES = {enum_word(JobState, number): number for number in JobState.values() if number}


async def overview(visit: Visit) -> View:
    engine, history = visit.site.engine, visit.site.history
    listed = await visit.call("ListQueues", page_size=MAX_PAGE_SIZE)
    failures = await visit.call("ListRuns", state=JOB_STATE_FAILED, omit_payload=True, page_size=5)
    now, ticking = await engine.storage.read(lambda tx: (tx.now, presence.is_anyone_ticking(tx)))
    by_need = sorted(listed.queues, key=lambda q: (-q.oldest_due_age_ms, -q.running, -q.pending))
    backlog = sum(queue.ready + queue.blocked for queue in by_need)
    values = {
        "queues": by_need,
        "busiest": by_need[:_FEW_ROWS],
        "is_partial": bool(listed.next_page_token),
        "backlog": backlog,
        "failures": failures.runs,
        "ticking": ticking,
        "trouble": engine.writer.trouble,
    }
    # The plots add up every tenant and queue.
    if not visit.principal.is_confined:
        if listed.next_page_token and history.samples:
            backlog = history.samples[-1].backlog
        values["throughput_plot"] = plots.throughput(await history.throughput())
        values["backlog_plot"] = plots.backlog(history.samples, Sample(now, backlog))
    return View("overview.html", values)


async def _strips(visit: Visit, jobs: list[Job]) -> dict[str, list[strips.Cell]]:
    return await visit.site.engine.storage.read(strips.of_jobs, visit.principal, jobs)


async def jobs(visit: Visit) -> View:
    filters = {"name_prefix": visit.asked("name_prefix")}
    page = await visit.call("ListJobs", **filters, page_size=_ROWS, page_token=visit.asked("page"))
    values = {"page": page, "filters": filters, "strips": await _strips(visit, page.jobs)}
    return View("jobs.html", values)


async def job(visit: Visit) -> View:
    name = visit.asked("name")
    found = (await visit.call("GetJob", job_name=name)).job
    values = {
        "job": found,
        "strip": (await _strips(visit, [found]))[found.job_name],
        "reasons": (await visit.call("Explain", job_name=name)).reasons,
        "runs": await visit.call("ListRuns", job_name=name, omit_payload=True, page_size=_FEW_ROWS),
        "skips": (await visit.call("ListSkips", job_name=name, page_size=_FEW_ROWS)).skips,
    }
    return View("job.html", values)


async def runs(visit: Visit) -> View:
    state = visit.asked("state").lower()
    if state and state not in _STATES:
        raise Invalid("state", f"{quoted(state)} is not one of {', '.join(_STATES)}")
    filters = {key: visit.asked(key) for key in ("queue", "job_type", "job_name", "parent_run_id")}
    page = await visit.call(
        "ListRuns",
        **filters,
        state=_STATES.get(state, 0),
        omit_payload=True,
        page_size=_ROWS,
        page_token=visit.asked("page"),
    )
    values = {"page": page, "filters": {**filters, "state": state}, "states": list(_STATES)}
    return View("runs.html", values)


async def run(visit: Visit) -> View:
    status = (await visit.call("GetRun", run_id=visit.request.path_params["run_id"])).status
    children = await visit.call(
        "ListRuns", parent_run_id=status.id, omit_payload=True, page_size=_FEW_ROWS
    )
    reasons = (await visit.call("Explain", run_id=status.id)).reasons
    return View("run.html", {"run": status, "reasons": reasons, "children": children})


async def _listing(visit: Visit, template: str, method: str) -> View:
    page = await visit.call(method, page_size=2 * _ROWS, page_token=visit.asked("page"))
    return View(template, {"page": page})


async def queues(visit: Visit) -> View:
    return await _listing(visit, "queues.html", "ListQueues")


async def workers(visit: Visit) -> View:
    # A large page, since every deploy leaves departed workers between the connected ones.
    page = await visit.call("ListWorkers", page_size=MAX_PAGE_SIZE, page_token=visit.asked("page"))
    connected = [worker for worker in page.workers if worker.connected]
    gone = [worker for worker in page.workers if not worker.connected]
    gone.sort(key=lambda worker: worker.last_seen_at.seconds, reverse=True)
    return View("workers.html", {"page": page, "workers": connected + gone[:_ROWS]})


async def apps(visit: Visit) -> View:
    return await _listing(visit, "apps.html", "ListApps")
