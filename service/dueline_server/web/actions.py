"""The buttons. Each is one RPC."""

from collections.abc import Mapping
from typing import NamedTuple

from starlette.responses import Response

from dueline_server.web import forms
from dueline_server.web.visit import Visit


class Action(NamedTuple):
    label: str
    method: str
    # The field, of both the form and the RPC, that says what to act on.
    subject: str
    fixed: Mapping[str, bool] = {}


ACTIONS = {
    "/jobs/pause": Action("Pause", "PauseJob", "job_name"),
    "/jobs/resume": Action("Resume", "ResumeJob", "job_name"),
    "/jobs/run": Action("Run now", "RunNow", "job_name"),
    "/runs/cancel": Action("Cancel", "CancelRun", "run_id"),
    "/runs/retry": Action("Retry", "RetryRun", "run_id"),
    "/queues/pause": Action("Pause", "UpdateQueue", "name", {"paused": True}),
    "/queues/resume": Action("Resume", "UpdateQueue", "name", {"paused": False}),
}


async def perform(action: Action, visit: Visit) -> Response:
    fields = await forms.fields_of(visit.request)
    subject = {action.subject: fields.get(action.subject, "")}
    answer = await visit.call(action.method, **subject, **action.fixed)
    if action.method == "RunNow":
        return forms.go_to(f"/runs/{answer.status.id}")
    return forms.go_to(fields.get("back", ""))
