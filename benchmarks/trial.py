"""One contender, set up afresh for one measurement."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from benchmarks.contenders import CONTENDERS, Ledger
from benchmarks.databases import Database
from benchmarks.lab import Lab
from benchmarks.processes import Client, CpuMeter, Process, Server


class Trial:
    def __init__(self, lab: Lab, contender: str, database: Database, url: str) -> None:
        """The contender reaches its database at `url`."""
        self.lab = lab
        self.contender = contender
        self.database = database
        self._url = url
        self.servers: list[Server] = []
        self._clients: list[Client] = []
        self.has_server = CONTENDERS[contender].system == "dueline"
        self._needs_schema = not self.has_server

    @property
    def ledger(self) -> Ledger:
        ledger = CONTENDERS[self.contender].ledger
        assert ledger
        return ledger

    def start_server(self, url: str | None = None, flags: Sequence[str] = ()) -> Server:
        """`url` is another way to the trial's database."""
        server = Server(url or self._url, flags)
        self.servers.append(server)
        server.wait_until_listening()
        return server

    def clients(
        self,
        count: int,
        *,
        program: Sequence[str] | None = None,
        server: Server | None = None,
        system: str | None = None,
        **settings: int,
    ) -> list[Client]:
        """New processes that have made their imports and connections.

        The first call also starts Dueline's server, or installs a peer's schema. `system` names
        another adapter, which connects to the database. `settings` are the adapter's attributes.
        """
        python = [sys.executable, "-m", "benchmarks.clients"]
        command = [*(program or python), system or CONTENDERS[self.contender].system]
        clients = []
        for _ in range(count):
            clients.append(Client(f"a client of {self.contender}", command))
            self._clients.append(clients[-1])
        target = self._url
        if self.has_server:
            server = server or (self.servers[0] if self.servers else self.start_server())
            target = target if system else server.address
        for client in clients:
            if settings:
                client.ask("configure", **settings)
            client.ask("connect", target=target, install=self._needs_schema)
            self._needs_schema = False
        return clients

    def end_processes(self) -> None:
        """Clients go first, or they would complain of the server's going."""
        for process in (*self._clients, *self.servers):
            process.kill()
        self._clients, self.servers = [], []

    def settle(self) -> None:
        """Keeps the writes of the set-up from being flushed on the clock; SQLite leaves none."""
        if self.database.is_postgres:
            self.database.execute("CHECKPOINT")

    def cpu_meter(self, clients: Sequence[Process]) -> CpuMeter:
        return CpuMeter(
            {
                "server": [server.pid for server in self.servers],
                "client": [client.pid for client in clients],
                "postgres": [self.lab.postmaster_pid] if self.database.is_postgres else [],
            }
        )


@contextmanager
def new_trial(
    lab: Lab, contender: str, on: Database | None = None, round_trip_ms: float = 0
) -> Iterator[Trial]:
    """On a new, empty database unless it is given one. A relay adds any `round_trip_ms`."""
    with ExitStack() as stack:
        database = on or stack.enter_context(lab.database(CONTENDERS[contender].database))
        url = database.target
        if round_trip_ms:
            url = stack.enter_context(lab.link(database, round_trip_ms))
        trial = Trial(lab, contender, database, url)
        stack.callback(trial.end_processes)
        yield trial
