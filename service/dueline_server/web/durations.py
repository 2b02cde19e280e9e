"""How long a run took. A workflow counts from its first try, and any other run its last try."""

from dueline.v1.status_pb2 import JOB_STATE_RUNNING, JobStatus
from dueline_server.domain.times import from_timestamp
from dueline_server.domain.tries import KEPT_TRIES


def began_at(run: JobStatus) -> int | None:
    """None if it has had no try."""
    if run.step_count and run.run_info:
        if len(run.run_info) < KEPT_TRIES:
            return from_timestamp(run.run_info[0].start)
        # Its first try may have been dropped, so the time when it was due stands in.
        return max(from_timestamp(run.added_at), from_timestamp(run.orig_run_at))
    if run.state == JOB_STATE_RUNNING:
        return from_timestamp(run.started_at)
    return from_timestamp(run.run_info[-1].start) if run.run_info else None


def took(run: JobStatus) -> int | None:
    """None unless it has had a try and has finished."""
    began = began_at(run)
    if began is None or not run.HasField("finished_at"):
        return None
    ended = run.finished_at if run.step_count else run.run_info[-1].end
    return max(0, from_timestamp(ended) - began)
