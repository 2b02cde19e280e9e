"""The hardware and versions that the figures belong to."""

import os
import platform
import re
import sqlite3
import statistics
import time
from importlib import metadata
from pathlib import Path

import psutil  # type: ignore[import-untyped]

from benchmarks.lab import Lab

_PACKAGES = {
    "dueline",
    "grpcio",
    "uvloop",
    "pgqueuer",
    "asyncpg",
    "procrastinate",
    "apscheduler",
    "dbos",
    "celery",
}
_SYNC_SAMPLES = 50


def describe(lab: Lab) -> dict[str, str]:
    """Call it before the trials, so that the load is other programs'."""
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "CPU": f"{_processor()}, {os.cpu_count()} cores",
        "Load average at the start": f"{os.getloadavg()[0]:.2f}",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Disk": f"{_sync_ms(lab.folder):.2f} ms to append 4 KiB and sync",
        "System": platform.platform(),
        "Python": platform.python_version(),
        "Packages": ", ".join(f"{n} {installed[n]}" for n in sorted(_PACKAGES & set(installed))),
        "SQLite": sqlite3.sqlite_version,
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()


def _sync_ms(folder: Path) -> float:
    spans = []
    with (folder / "sync-probe").open("wb", buffering=0) as file:
        for _ in range(_SYNC_SAMPLES):
            began = time.perf_counter()
            file.write(bytes(4_096))
            os.fsync(file)
            spans.append(time.perf_counter() - began)
    return statistics.median(spans) * 1_000
