"""What a client saw, as JSON lines. Each line is written before the client acts on it."""

import json
import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.chaos.workload import details_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# It begins each line, as in a JSON text sequence, so a line that was cut short spoils no other.
_SEPARATOR = b"\x1e"


def path_of(folder, name):
    return Path(folder, f"{name}.journal")


class Journal:
    """Every life of a process appends to one file, unbuffered, so SIGKILL loses nothing."""

    def __init__(self, folder, name):
        self.name = f"{name}-{time.monotonic_ns()}"
        self._file = os.open(path_of(folder, name), os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o644)

    def write(self, event, items):
        # The monotonic clock is the host's, so the times of all journals compare.
        line = {"event": event, "by": self.name, "at": time.monotonic(), "items": list(items)}
        if line["items"]:
            os.write(self._file, _SEPARATOR + json.dumps(line).encode() + b"\n")

    def took(self, runs):
        """Takes generated messages or the SDK's payloads."""
        self.write("took", map(_grant, runs))

    def finished(self, results):
        self.write("finished", ({"token": r.lease_token} for r in results))

    def answered(self, acks, outcomes):
        self.write(
            "answered",
            (
                {"token": ack.lease_token, "accepted": ack.accepted, "outcome": outcome}
                for ack, outcome in zip(acks, outcomes, strict=True)
            ),
        )


def _grant(run):
    details = details_of(json.loads(run.data))
    return {
        "id": run.id,
        "token": run.lease_token,
        "reserved_at": _microseconds(run.reserved_at),
        "expires_at": _microseconds(run.expires_at),
        "attempts": run.attempts,
        "queue": run.queue,
        "job_name": run.job_name,
        "tick": _microseconds(run.scheduled_for) if run.job_name else None,
        "job_type": run.job_type,
        "tenant_id": run.tenant_id,
        **{name: details.get(name) for name in ("key", "line", "number", "costs", "serial")},
    }


def _microseconds(moment):
    if isinstance(moment, datetime):
        return (moment - _EPOCH) // timedelta(microseconds=1)
    return moment.ToMicroseconds()


def read_all(folder):
    """Maps each event to its items, with the writer and the time added."""
    events = {}
    for path in Path(folder).glob("*.journal"):
        # A line with no end was cut short by a kill, and never acted on.
        whole = (text for text in path.read_bytes().split(_SEPARATOR) if text.endswith(b"\n"))
        for line in map(json.loads, whole):
            stamp = {"by": line["by"], "at": line["at"]}
            events.setdefault(line["event"], []).extend(item | stamp for item in line["items"])
    return events
