"""What all the trials of one run share: a scale, a folder and a PostgreSQL cluster."""

import importlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.databases import Database

# Ends a trial that has hung. The slowest honest wait is about a minute.
PATIENCE_S = 300.0


class TrialFailed(Exception):
    """The work was not done as asked, so there is no figure."""


class Lab(ExitStack):
    """Use as a context manager. Leaving stops the cluster and removes every file."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="dueline-bench-")))
        # Fixtures and timings that later trials reuse.
        self.kept: dict[object, Any] = {}
        # Of the programs that trials turned out to need.
        self.versions: dict[str, str] = {}
        self._numbers = itertools.count()

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    @cached_property
    def cluster(self) -> Any:
        """Started on first use, with PostgreSQL's default settings and durability."""
        # By name, because the tests' helpers have no annotations for mypy to follow.
        support = importlib.import_module("tests.support.postgres")
        if support.find_binaries() is None:
            raise TrialFailed("PostgreSQL is not installed")
        cluster = support.Cluster()
        # Before it starts, so that an interrupted start is undone too.
        self.push(cluster)
        cluster.__enter__()
        self.versions["PostgreSQL"] = cluster.execute("SHOW server_version")[0][0]
        return cluster

    @contextmanager
    def link(self, database: Database, round_trip_ms: float) -> Iterator[str]:
        """Another URL of a PostgreSQL database, by which it is further away."""
        support = importlib.import_module("tests.support.link")
        with support.Link(database.target, round_trip_ms) as link:
            yield link.url

    @property
    def postmaster_pid(self) -> int:
        return int((self.cluster.folder / "data/postmaster.pid").read_text().split()[0])

    @contextmanager
    def database(self, kind: str) -> Iterator[Database]:
        """A new, empty "sqlite" or "postgres" database."""
        name = f"trial{next(self._numbers)}"
        with ExitStack() as stack:
            if kind == "postgres":
                self.cluster.execute(f"CREATE DATABASE {name}")
                stack.callback(self.cluster.execute, f"DROP DATABASE {name} WITH (FORCE)")
                database = Database(self.cluster.url(name))
            else:
                folder = self.folder / name
                folder.mkdir()
                stack.callback(shutil.rmtree, folder)
                database = Database(str(folder / "bench.db"))
            stack.callback(database.close)
            yield database


def wait_until(
    check: Callable[[], object], what: str, every_s: float = 0.002, patience_s: float = PATIENCE_S
) -> float:
    """Returns the time at which `check` was first seen to hold."""
    deadline = time.monotonic() + patience_s
    while not check():
        if time.monotonic() > deadline:
            raise TrialFailed(f"gave up waiting for {what}")
        time.sleep(every_s)
    return time.time()


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise TrialFailed(f"expected {wanted:,} {what}, found {found:,}")
