"""Pytest fixtures that start a real server. Installing the package registers them."""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from dueline import Client

__all__ = ["RunningServer", "dueline_client", "dueline_server"]

# Generous, since a loaded CI machine can take many times the usual second.
_START_S = 60.0
_STOP_S = 10.0


@dataclass(frozen=True)
class RunningServer:
    """The value of the `dueline_server` fixture."""

    address: str
    db: Path


@pytest.fixture
def dueline_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RunningServer]:
    """A server of this test's own, on a free loopback port and an empty SQLite file."""
    folder = tmp_path_factory.mktemp("dueline")
    db, log = folder / "dueline.db", folder / "server.log"
    command = [_program(), "serve", "--db", str(db), "--listen", "127.0.0.1:0", "--http", "off"]
    # A developer's own settings, such as DUELINE_AUTH, are not meant for this server.
    environment = {key: value for key, value in os.environ.items() if key[:8] != "DUELINE_"}
    with (
        log.open("wb") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment) as server,
        ThreadPoolExecutor(1) as reader,
    ):
        assert server.stdout
        try:
            line = reader.submit(server.stdout.readline).result(_START_S).decode()
            listening = re.match(r"dueline: listening on (\S+),", line)
            if not listening:
                pytest.fail(f"dueline serve did not start: {line}{log.read_text()}", pytrace=False)
            # Left unread, a full pipe would block the server.
            reader.submit(server.stdout.read)
            yield RunningServer(listening[1], db)
        finally:
            server.terminate()
            try:
                server.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                server.kill()


@pytest.fixture
def dueline_client(dueline_server: RunningServer) -> Iterator["Client"]:
    """A client of `dueline_server`."""
    from dueline import Client

    with Client(dueline_server.address, token="", tls=False) as client:
        yield client


def _program() -> str:
    program = shutil.which("dueline", path=sysconfig.get_path("scripts")) or shutil.which("dueline")
    if program is None:
        pytest.fail(
            "the dueline_server fixture needs the `dueline` command: "
            "install the `dueline` distribution, which holds the server",
            pytrace=False,
        )
    return program
