"""Prints a line for each run as it finishes."""

import contextlib
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from dueline import Client, DuelineError, JobState, JobStatus
from dueline_cli import output, words
from dueline_cli.connection import Server

_INTERVAL_S = 0.25
# A flood of runs would scroll everything else away.
_MOST_LINES = 50


@contextlib.contextmanager
def printing_runs(server: Server) -> Iterator[None]:
    stop = threading.Event()
    with server.connect() as client:
        thread = threading.Thread(target=_follow, args=[client, datetime.now(UTC), stop])
        thread.start()
        try:
            yield
        finally:
            stop.set()
    thread.join()


def _follow(client: Client, since: datetime, stop: threading.Event) -> None:
    # Runs that finish together have one time and are committed together, so none is missed.
    while not stop.wait(_INTERVAL_S):
        with contextlib.suppress(DuelineError):  # The server may be restarting.
            listed = client.list_runs(finished_from=since, omit_payload=True)
            runs = sorted(islice(listed, _MOST_LINES + 1), key=_finished_at)
            for run in runs[:_MOST_LINES]:
                output.say(_line(run))
            if len(runs) > _MOST_LINES:
                output.say("... and more, which `dueline runs list` shows")
            if runs:
                since = _finished_at(runs[-1]) + datetime.resolution


def _finished_at(run: JobStatus) -> datetime:
    return run.finished_at.ToDatetime(UTC)


def _line(run: JobStatus) -> str:
    state = JobState.Name(run.state).removeprefix("JOB_STATE_").lower()
    info = run.run_info[-1].info if run.run_info else ""
    ended = f"{_finished_at(run).astimezone():%H:%M:%S}"
    return f"{ended}  {run.id}  {run.job_type}  {state}  {words.excerpt(info)}".rstrip()
