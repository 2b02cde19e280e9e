"""The processes of one chaos run, and the wires between them."""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager

from tests.chaos import journal
from tests.chaos.contention import Contention
from tests.chaos.processes import Supervised
from tests.support.link import Link
from tests.support.pgbouncer import pooler_process
from tests.support.postgres import Cluster, Standby
from tests.support.relay import Relay
from tests.support.tools import ROOT

# Fewer than a server has connections, so that transactions change hands.
_POOL_SIZE = 5


def _spawn(arguments, log_path, **options):
    with log_path.open("a") as log:
        command = [sys.executable, "-m", *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=log, text=True, **options
        )


class Fleet(ExitStack):
    """Clients reach each server through a relay, and each server reaches PostgreSQL by a link.

    The last server's link leads to PgBouncer, which has a link of its own.
    """

    def __init__(self, database, folder, server_module):
        super().__init__()
        self.folder, self.cluster = folder, None
        self.servers, self.links, self.workers = [], [], []
        # By name.
        self.producers = {}
        self.supervised, self.complaints = [], []
        self.pooler = self.pooler_link = self._sql_link = self.contention = None
        # By a server's name, the spans of time in which it cannot be expected to answer.
        self.absences = defaultdict(list)
        self._database, self._server_module = database, server_module

    def start_servers(self):
        targets = [self.folder / "dueline.db"]
        if self._database == "postgres":
            self.cluster = self.enter_context(Cluster())
            direct = self.cluster.url()
            self.pooler_link = self.enter_context(Link(direct))
            pooler = pooler_process(self.cluster, self.pooler_link.url, _POOL_SIZE)
            pooled, self.pooler = self.enter_context(pooler)
            self.links = [self.enter_context(Link(url)) for url in (direct, direct, pooled)]
            targets = [link.url for link in self.links]
        for number, target in enumerate(targets):
            options = ["--db", target, "--listen", "127.0.0.1:0", "--http", "off"]
            arguments = [self._server_module, "serve", *options]
            self.servers.append(self._supervise(f"server{number}", arguments, self._relay()))
        for server in self.servers:
            server.wait_until_up()

    def start_clients(self, seed):
        for number, kind in enumerate(
            ["stream_worker", "sdk_worker", "stream_worker", "batch_worker"]
        ):
            name = f"{kind}{number}"
            self.workers.append(self._supervise(name, self._client(kind, name, number)))
        for number in range(2):
            name = f"workflows{number}"
            self.workers.append(self._supervise(name, self._client("workflows", name, number)))
        self._supervise("sleeper", self._client("sleeper", "sleeper", 0))
        commands = [self._client("producer", f"producer{n}", n + 1) for n in range(2)]
        if self.cluster:
            self._sql_link = self.enter_context(Link(self.cluster.url()))
            commands.append([*self._client("sql_producer", "producer-sql", 0), self._sql_link.url])
        for command in commands:
            log_path = self.folder / f"{command[2]}.log"
            producer = _spawn([*command, seed], log_path, stdin=subprocess.PIPE)
            self.producers[command[2]] = self.enter_context(producer)
            self.callback(producer.kill)
        for producer in self.producers.values():
            producer.stdout.readline()
        for process in self.supervised:
            process.wait_until_up()
        self.contention = self.enter_context(closing(Contention(self.servers, seed)))

    @property
    def pooled_server(self):
        return self.servers[-1]

    def link_of(self, server):
        return self.links[self.servers.index(server)]

    def logged_bytes(self, names):
        """It grows whenever one of these clients has done something."""
        return sum(journal.path_of(self.folder, name).stat().st_size for name in names)

    @contextmanager
    def absent(self, *servers):
        since = time.monotonic()
        yield
        for server in servers:
            self.absences[server.name].append((since, time.monotonic()))

    @contextmanager
    def replacing_database(self):
        """Yields a new standby, which is the database from then on."""
        standby = self.enter_context(Standby(self.cluster))
        yield standby
        self.cluster.remove()
        self.cluster = standby

    def point_at(self, cluster):
        for link in (*self.links[:-1], self.pooler_link, self._sql_link):
            link.target_port = cluster.port

    def addresses(self, first=0):
        addresses = [server.relay.address for server in self.servers]
        first %= len(addresses)
        return addresses[first:] + addresses[:first]

    def _client(self, kind, name, first_server):
        return [f"tests.chaos.{kind}", self.folder, name, ",".join(self.addresses(first_server))]

    def _relay(self):
        return self.enter_context(closing(Relay()))

    def _supervise(self, name, arguments, relay=None):
        self.supervised.append(Supervised(name, arguments, self.folder, relay))
        return self.enter_context(closing(self.supervised[-1]))

    def problems(self):
        """Whatever the faults, no process ends by itself and no server logs a traceback."""
        yield from self.complaints
        for process in self.supervised:
            for code in process.unprovoked_exits:
                yield f"{process.name} exited with {code}"
        for server in self.servers:
            if "Traceback" in server.log_path.read_text():
                yield f"{server.name} logged a traceback"
