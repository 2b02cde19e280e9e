"""An operator who keeps pausing a tenant, a key, a type of run and a listening job."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from tests.chaos import workflows, workload
from tests.chaos.workload import until_acknowledged

# Each name is that of a field both of the call and of a logged grant.
_TARGETS = {"tenant_id": workload.PAUSED_TENANT, "key": workload.KEYS[0], "job_type": "batch"}
_PAUSE_MS, _EVERY_S = 700, 2.0


class Pause(NamedTuple):
    field: str
    value: object
    # A span that lies wholly within it, in microseconds by the database's clock.
    start: float
    end: float


@contextmanager
def pausing(client):
    """Yields the list of the pauses so far."""
    pauses, stopping = [], threading.Event()

    def keep_pausing():
        for change_job in itertools.cycle([client.pause_job, client.resume_job]):
            until_acknowledged(change_job, workflows.LISTENING_JOBS[-1])
            for field, value in _TARGETS.items():
                pause = until_acknowledged(client.pause, **{field: value}, for_ms=_PAUSE_MS)
                # The database is on this host, and so has this clock.
                now = time.time_ns() // 1_000
                pauses.append(Pause(field, value, now, pause.until_at.ToMicroseconds()))
            if stopping.wait(_EVERY_S):
                return

    with ThreadPoolExecutor(1) as thread:
        operator = thread.submit(keep_pausing)
        try:
            yield pauses
        finally:
            stopping.set()
        operator.result()
