"""Four child processes, beside Celery's four."""

import importlib
import shutil
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from benchmarks.cases.child_processes import work
from benchmarks.cases.drain import RATE
from benchmarks.contenders import CELERY, DUELINES
from benchmarks.lab import Lab, TrialFailed, expect, wait_until
from benchmarks.model import Case, Entry, Figures, Target
from benchmarks.processes import CpuMeter, Process, free_addresses

_CHILDREN = 4
_RUNS = 20_000
_COUNT_EVERY_S = 0.02
# The list that the worker reads, and one in which the backlog waits for the clock to start.
_QUEUE, _HELD_BACK = "celery", "held-back"


def _start_redis(lab: Lab, stack: ExitStack) -> tuple[Process, str, Any]:
    """Returns the server, its URL and a connection. By default Redis syncs no write to disk."""
    if not shutil.which("redis-server"):
        raise TrialFailed("Redis is not installed")
    redis = importlib.import_module("redis")
    (address,) = free_addresses(1)
    host, port = address.split(":")
    flags = ["--bind", host, "--port", port, "--dir", str(lab.folder), "--logfile", "redis.log"]
    server = Process("Redis", ["redis-server", *flags])
    stack.callback(server.kill)
    url = f"redis://{address}"
    connection = stack.enter_context(redis.Redis.from_url(url))

    def is_up() -> bool:
        with suppress(redis.ConnectionError):
            return bool(connection.ping())
        return False

    wait_until(is_up, "Redis", _COUNT_EVERY_S)
    lab.versions["Redis"] = connection.info()["redis_version"]
    return server, url, connection


def celery_work(lab: Lab, contender: str) -> Figures:
    """From moving a backlog into the worker's queue until the last task is acknowledged.

    Celery acknowledges a task as it starts, and with its defaults it stores no result. The worker
    has done a task before, so its start is off the clock.
    """
    runs = lab.scaled(_RUNS, least=_CHILDREN)
    module = importlib.import_module("benchmarks.clients.celery_worker")
    with ExitStack() as stack:
        server, url, redis = _start_redis(lab, stack)
        app = stack.enter_context(module.Celery("bench", broker=url, set_as_current=False))
        worker = Process("Celery", [sys.executable, "-m", module.__name__, url, str(_CHILDREN)])
        stack.callback(worker.kill_group)

        def is_drained() -> bool:
            return not any(redis.pipeline().llen(_QUEUE).hlen("unacked").execute())

        app.send_task("noop")
        for _ in range(runs):
            app.send_task("noop", queue=_HELD_BACK)
        wait_until(is_drained, "the first task", _COUNT_EVERY_S)
        meter, began = CpuMeter({"server": [server.pid], "client": [worker.pid]}), time.time()
        redis.rename(_HELD_BACK, _QUEUE)
        seconds = wait_until(is_drained, "the tasks", _COUNT_EVERY_S) - began
        figures = {RATE: runs / seconds, **meter.per_run(runs)}
        (stats,) = app.control.inspect(timeout=30, limit=1).stats().values()
        expect("tasks", stats["total"]["noop"] - 1, runs)
        return figures


_ours = partial(work, place="processes", job_type="noop", runs=_RUNS, capacity=_CHILDREN)

CASES = [
    Case(
        "processes-celery",
        "Drain no-op runs with four child processes",
        [*(Entry(contender, _ours) for contender in DUELINES), Entry(CELERY, celery_work)],
        [Target(contender, RATE, [CELERY], at_least=3) for contender in DUELINES],
    )
]
