"""The list of jobs, and one job."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dueline.v1 import job_pb2
from dueline.v1.status_pb2 import JobStatus
from dueline_server.domain.errors import Invalid, NotFound, quoted
from dueline_server.domain.health import ALERT_TYPE
from dueline_server.domain.times import from_timestamp
from dueline_server.store.summaries import overview
from dueline_server.web import plots, run_query, strips
from dueline_server.web.holders import gone_workers
from dueline_server.web.pager import FEW_ROWS, ROWS, pager
from dueline_server.web.visit import SEARCH_MS, View, Visit

# The ticks of a pause are counted one by one, and a skip's record stops at this number too.
_MOST_COUNTED_TICKS = 1_000

UNHEALTHY = {
    "broken": job_pb2.JOB_HEALTH_BROKEN,
    "failing": job_pb2.JOB_HEALTH_FAILING,
    "overdue": job_pb2.JOB_HEALTH_OVERDUE,
}
# Each word of the menu of states, with the fields of the request that it sets.
STATES: dict[str, dict[str, Any]] = {
    **{word: {"health": health} for word, health in UNHEALTHY.items()},
    "paused": {"enabled": False},
}


async def listing(visit: Visit) -> View:
    names = {name: visit.asked(name).strip() for name in ("name_contains", "name_prefix")}
    state = visit.asked("state")
    if state and state not in STATES:
        raise Invalid("state", f"{quoted(state)} is not one of {', '.join(STATES)}")
    filters, fields = names | {"state": state}, names | STATES.get(state, {})
    page = await visit.call(
        "ListJobs", **fields, count_total=True, page_size=ROWS, page_token=visit.asked("page")
    )
    values = {
        "page": page,
        "pager": pager(visit, page.next_page_token, filters),
        "filters": filters,
        "states": list(STATES),
        "strips": await strips.of_jobs(visit, page.jobs),
        "gone": [] if state or visit.asked("page") else await _gone_jobs(visit, **names),
    }
    return View("jobs.html", values)


async def _gone_jobs(visit: Visit, name_contains: str, name_prefix: str) -> list[str]:
    """The deleted and retired jobs that a search by name finds."""
    # Their records no longer say whose they are.
    if visit.principal.is_confined or not (name_contains or name_prefix):
        return []
    words = name_contains.split()
    return await visit.site.engine.storage.search(overview.gone_jobs, name_prefix, words, ROWS)


async def one(visit: Visit) -> View:
    name = visit.asked("name")
    runs = await visit.find_runs(job_name=name, page_size=plots.RUNS)
    values: dict[str, Any] = {
        "name": name,
        "runs": runs.runs[:FEW_ROWS],
        "gone": await gone_workers(visit, runs.runs[:FEW_ROWS]),
        "durations": plots.durations(runs.runs),
        "skips": [],
        "alerts": [],
        "job": None,
    }
    backfilled = await visit.site.engine.storage.search(overview.backfilled_ticks, name)
    # A confined token may not read a deleted job's records, which no longer say whose they are.
    with suppress(NotFound):
        skips = (await visit.call("ListSkips", job_name=name, page_size=FEW_ROWS)).skips
        values["skips"] = [(skip, _made_up(skip, backfilled)) for skip in skips]
    try:
        job = (await visit.call("GetJob", job_name=name)).job
    except NotFound:
        with suppress(NotFound):
            [last] = (await visit.call("ListRevisions", job_name=name, page_size=1)).revisions
            values["job"] = last.job
        if not (values["job"] or runs.runs):
            raise
        return View("job.html", values | {"is_gone": True})
    now = await visit.now()
    values |= {
        "is_gone": False,
        "job": job,
        "strip": (await strips.of_jobs(visit, [job]))[name],
        "missed": await asyncio.to_thread(
            strips.missed_ticks, job, now, _MOST_COUNTED_TICKS + 1, backfilled
        ),
        "alerts": await _alerts(visit, job),
        "bad_states": await _bad_states(visit, job),
        "most_counted": _MOST_COUNTED_TICKS,
        "reasons": (await visit.call("Explain", job_name=name)).reasons,
    }
    return View("job.html", values)


def _made_up(skip: job_pb2.Skip, backfilled: Sequence[int]) -> int:
    first, last = from_timestamp(skip.first_at), from_timestamp(skip.last_at)
    return strips.count_between(backfilled, first, last)


async def _bad_states(visit: Visit, job: job_pb2.Job) -> list[str]:
    """Which of the states that make a job fail its runs are in."""
    if job.health != job_pb2.JOB_HEALTH_FAILING:
        return []
    return [
        state
        for state in ("failed", "expired")
        if await visit.may_have_runs(job_name=job.job_name, **run_query.STATES[state])
    ]


async def _alerts(visit: Visit, job: job_pb2.Job) -> list[tuple[JobStatus, str]]:
    """Its newest alerts, each with its text. An alert's concurrency key is its job's name."""
    if not job.HasField("alert") or not visit.principal.sees_queue(job.alert.queue):
        return []
    found = await visit.call(
        "ListRuns",
        queue=job.alert.queue,
        job_type=ALERT_TYPE,
        concurrency_key=job.job_name,
        page_size=FEW_ROWS,
        time_limit_ms=SEARCH_MS // 2,
    )
    return [(run, _text_of_alert(run.payload)) for run in found.runs]


def _text_of_alert(data: str) -> str:
    try:
        return str(json.loads(data)["text"])
    except (ValueError, KeyError, TypeError, RecursionError):
        # Anyone may enqueue a run of that type.
        return data
