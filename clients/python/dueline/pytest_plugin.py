"""Pytest fixtures that start a real server. Installing the package registers them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import dueline

if TYPE_CHECKING:
    from dueline import Client, Handler, Worker
    from dueline._worker.threaded import ThreadedWorker

__all__ = ["RunningServer", "dueline_client", "dueline_server"]

# Generous, since a loaded CI machine can take many times the usual second.
_START_S = 60.0


class RunningServer:
    """The value of the `dueline_server` fixture."""

    def __init__(self, address: str, db: Path, cleanup: ExitStack) -> None:
        self.address = address
        self.db = db
        self._cleanup = cleanup
        self._workers: list[ThreadedWorker] = []

    def start_worker(self, tasks: Iterable["Handler[..., Any]"], **options: Any) -> "Worker":
        """Runs these tasks on a thread until the test ends. The options are those of `Worker`."""
        from dueline._worker.threaded import ThreadedWorker

        defaults: dict[str, Any] = {"token": "", "tls": False, "capacity": 10, "grace": 1.0}
        worker = ThreadedWorker(self.address, tasks=tasks, **defaults | options)
        worker.start()
        self._workers.append(worker)
        self._cleanup.callback(worker.join)
        return worker

    def advance(
        self, by: timedelta | float, *, min_workers: int = 0, settle_timeout: float | None = None
    ) -> datetime:
        """As `Client.advance_clock`, but it also waits for the workers of `start_worker`."""
        own = sum(worker.is_working() for worker in self._workers)
        try:
            with _client_of(self.address) as client:
                return client.advance_clock(
                    by, min_workers=max(min_workers, own), settle_timeout=settle_timeout
                )
        except dueline.FailedPreconditionError:
            # A worker's own error, which this raises, says more than that it has not subscribed.
            for worker in self._workers:
                worker.is_working()
            raise


@pytest.fixture
def dueline_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RunningServer]:
    """A server of this test's own, on a free loopback port, an empty file and a test clock."""
    from dueline._local_server import LocalServer

    db = tmp_path_factory.mktemp("dueline") / "dueline.db"
    with ExitStack() as cleanup:
        try:
            server = LocalServer(db, flags=["--test-clock"])
            cleanup.callback(server.stop)
            address = server.ready.result(_START_S).address
        except dueline.DuelineError as error:
            pytest.fail(f"dueline serve did not start: {error}", pytrace=False)
        yield RunningServer(address, db, cleanup)


@pytest.fixture
def dueline_client(dueline_server: RunningServer) -> Iterator["Client"]:
    """A client of `dueline_server`."""
    with _client_of(dueline_server.address) as client:
        yield client


def _client_of(address: str) -> "Client":
    return dueline.Client(address, token="", tls=False)
