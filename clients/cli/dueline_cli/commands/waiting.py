"""`--wait`: follows a run and its progress, and turns its outcome into an exit code."""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from dueline import DeadlineExceededError, UnavailableError
from dueline._hosting.partial_results import split_mark
from dueline_cli import output, values, words
from dueline_cli.options import option

if TYPE_CHECKING:
    from dueline import Client
    from dueline.v1.status_pb2 import JobStatus

# 1 and 2 mean that the command itself went wrong.
_EXIT_CODES = {"succeeded": 0, "failed": 3, "cancelled": 4}
_UNFINISHED_EXIT_CODE = 5
_INCOMPLETE_RESULT_EXIT_CODE = 6
# How long a wait goes on before it says why, and how often it looks for a new reason.
_EXPLAIN_EVERY_S = 2.0
# Workers send progress this often.
_POLL_S = 1.0
_PAUSE_IN_OUTAGE_S = 0.5


@dataclass(frozen=True)
class Waiting:
    wait: Annotated[
        bool, option("wait", "Print its result. Exit 3 if it fails, 4 if it is cancelled.")
    ] = False
    wait_timeout: Annotated[
        str | None, option("wait-timeout", "Wait only this long, then exit 5.", "SPAN")
    ] = None

    def __post_init__(self) -> None:
        # A bad value must be refused before a run is made.
        self._timeout_s()

    @property
    def is_asked(self) -> bool:
        return self.wait or self.wait_timeout is not None

    def _timeout_s(self) -> float:
        timeout_ms = values.milliseconds("--wait-timeout", self.wait_timeout)
        return math.inf if timeout_ms is None else timeout_ms / 1_000

    def follow(self, client: "Client", run_id: str, as_json: bool) -> None:
        output.note(f"waiting for run {run_id}")
        with output.progress("Waiting") as activity:
            run = _last_seen(client, run_id, time.monotonic() + self._timeout_s(), activity)
        state = words.enum(run, "state")
        info = run.run_info[-1].info if run.run_info else ""
        incompleteness, result = split_mark(info) if state == "succeeded" else ("", "")
        if as_json:
            output.say_json(run)
        elif result:
            output.say_exactly(result)
        if incompleteness:
            output.note(f"run {run_id} succeeded, but its result is incomplete: {incompleteness}")
            raise typer.Exit(_INCOMPLETE_RESULT_EXIT_CODE)
        if state == "failed":
            output.note(f"run {run_id} failed: {words.cause(info) or 'it gave no cause'}")
        elif state == "cancelled" and words.enum(run, "cancel_cause") == "expired":
            output.note(f"run {run_id} expired before it started")
        elif state == "cancelled":
            output.note(f"run {run_id} was cancelled")
        elif state != "succeeded":
            output.note(f"run {run_id} is still {state} after {self.wait_timeout}, and is kept")
        raise typer.Exit(_EXIT_CODES.get(state, _UNFINISHED_EXIT_CODE))


def _last_seen(
    client: "Client", run_id: str, deadline: float, activity: output.Activity
) -> "JobStatus":
    """The run once it has finished, or at the deadline. A server's restart is waited out."""
    told: object = None
    explain_at = time.monotonic() + _EXPLAIN_EVERY_S
    while True:
        poll_s = max(0.0, min(deadline - time.monotonic(), _POLL_S))
        try:
            run = client.get_run(run_id, wait_ms=math.ceil(poll_s * 1_000))
            if words.enum(run, "state") in _EXIT_CODES or time.monotonic() >= deadline:
                return run
            _show_progress(run, activity)
            if time.monotonic() < explain_at:
                continue
            explain_at = time.monotonic() + _EXPLAIN_EVERY_S
            reasons = client.explain(run_id=run_id)
            news: object = [reason.code for reason in reasons]
            lines = [reason.message for reason in reasons]
        except (UnavailableError, DeadlineExceededError) as error:
            if time.monotonic() >= deadline:
                raise
            news, lines = "outage", [f"still waiting, but: {error}"]
            time.sleep(_PAUSE_IN_OUTAGE_S)
        if news != told:
            told = news
            for line in lines:
                output.note(line)


def _show_progress(run: "JobStatus", activity: output.Activity) -> None:
    if run.HasField("progress"):
        reported = run.progress
        activity.text = words.progress(reported)
        activity.fraction = min(reported.done / reported.total, 1) if reported.total else None
