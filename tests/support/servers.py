"""Real servers for tests: inside the test's process, or as `dueline serve`."""

import asyncio
import dataclasses
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import cache
from pathlib import Path

from dueline_server.domain.access import Principal, Role
from dueline_server.server import running
from dueline_server.settings import Settings
from dueline_server.store import tokens
from dueline_server.store.opening import open_database
from tests.support.calls import Api
from tests.support.clock import at
from tests.support.tools import free_port

DUELINE = [sys.executable, "-m", "dueline_cli"]


@cache
def _shared_loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def create_token(db, name, role, queues=None, tenant_id=None, clock=None, **more):
    database = open_database(db, clock)
    try:
        with database.write() as tx:
            return tokens.create(
                tx, Principal(name, Role(role), queues and frozenset(queues), tenant_id), **more
            )
    finally:
        database.close()


class Server:
    """A server on a background event loop, where its clock can be injected."""

    def __init__(self, db, **settings):
        defaults = {"listen": f"127.0.0.1:{free_port()}", "http": None}
        self.settings = Settings(db=db, **defaults | settings)
        self.clock = self.settings.clock
        self._stack = None
        self.start()
        self.api = Api(self.address)

    def begin(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, _shared_loop())

    def run(self, coroutine):
        return self.begin(coroutine).result(60)

    def start(self):
        stack = AsyncExitStack()
        self.running = self.run(stack.enter_async_context(running(self.settings)))
        self._stack, self.address, self.engine = stack, self.running.address, self.running.engine
        self.settings = dataclasses.replace(self.settings, listen=self.address)

    def stop(self):
        if self._stack is not None:
            self.run(self._stack.aclose())
            self._stack = None

    def restart(self):
        self.stop()
        self.start()
        self.api.close()
        self.api = Api(self.address)

    def publish_workers(self):
        """Returns when no earlier view of them is left to be stored after the clock has moved."""
        # The second queues behind any view that the registry's own loop took during the first.
        for _ in range(2):
            self.run(self.engine.registry.publish())

    def advance(self, seconds=0, *, to=None):
        """Moves the clock, and returns when all that fell due has been done."""
        self.clock.now = at(to) if to else self.clock.now + timedelta(seconds=seconds)
        self.run(self.engine.catch_up())


class ServerProcess:
    """`dueline serve` on the real clock. It keeps its port through restarts."""

    def __init__(self, db, *flags, env=None, command=DUELINE):
        self.db, self.address = db, f"127.0.0.1:{free_port()}"
        http = [] if "--http" in flags else ["--http", "off"]
        self._command = [*command, "serve", "--db", db, "--listen", self.address, *http, *flags]
        self._env = {**os.environ, **(env or {})}
        self._log = tempfile.NamedTemporaryFile(prefix="dueline-log-")  # noqa: SIM115
        self.process = None
        self.start()
        self.api = Api(self.address)

    def start(self):
        self.process = subprocess.Popen(
            self._command, env=self._env, stdout=subprocess.PIPE, stderr=self._log, text=True
        )
        self.greeting = self.process.stdout.readline()
        assert re.match("dueline: listening on ", self.greeting), self.log()

    def log(self):
        return Path(self._log.name).read_text()

    def stop(self, signum=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(signum)
        self.process.stdout.close()
        return self.process.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)
