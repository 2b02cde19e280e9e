"""Pytest fixtures that start a real server. Installing the package registers them."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import dueline

if TYPE_CHECKING:
    from dueline import Client, Handler, Worker

__all__ = ["RunningServer", "dueline_client", "dueline_server"]

# Generous, since a loaded CI machine can take many times the usual second.
_START_S = 60.0


class RunningServer:
    """The value of the `dueline_server` fixture."""

    def __init__(self, address: str, db: Path, cleanup: ExitStack) -> None:
        self.address = address
        self.db = db
        self._cleanup = cleanup
        self._workers: list[Future[None]] = []

    def start_worker(self, tasks: Iterable["Handler[..., Any]"], **options: Any) -> "Worker":
        """Runs these tasks on a thread until the test ends. The options are those of `Worker`."""
        defaults: dict[str, Any] = {"token": "", "tls": False, "capacity": 10, "grace": 1.0}
        worker = dueline.Worker(self.address, tasks=tasks, **defaults | options)
        ended: Future[None] = Future()

        def work() -> None:
            try:
                worker.run()
            except BaseException as error:
                ended.set_exception(error)
            else:
                ended.set_result(None)

        threading.Thread(target=work, name="dueline-test-worker", daemon=True).start()
        self._workers.append(ended)
        self._cleanup.callback(ended.result)
        self._cleanup.callback(worker.stop)
        return worker

    def advance(
        self, by: timedelta | float, *, min_workers: int = 0, settle_timeout: float | None = None
    ) -> datetime:
        """As `Client.advance_clock`, but it also waits for the workers of `start_worker`."""
        own = sum(not ended.done() for ended in self._workers)
        try:
            with _client_of(self.address) as client:
                return client.advance_clock(
                    by, min_workers=max(min_workers, own), settle_timeout=settle_timeout
                )
        finally:
            # A worker's own error says more than that it has not subscribed.
            for ended in filter(Future.done, self._workers):
                ended.result()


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
