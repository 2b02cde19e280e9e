"""The processes of one chaos run, each started again when it ends."""

import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager

from tests.chaos.contention import Contention
from tests.support.link import Link
from tests.support.pgbouncer import pooler_process
from tests.support.postgres import Cluster, Standby
from tests.support.relay import Relay
from tests.support.tools import ROOT

# Nothing is timed: this only turns a hang into a failure.
PATIENCE_S = 90
# Fewer than a server has connections, so that transactions change hands.
_POOL_SIZE = 5


def _spawn(arguments, log_path, **options):
    with log_path.open("a") as log:
        command = [sys.executable, "-m", *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=log, text=True, **options
        )


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


class Supervised:
    """It is up from the first line that it prints."""

    def __init__(self, name, arguments, folder, relay=None):
        self.name, self.relay, self.log_path = name, relay, folder / f"{name}.log"
        self.unprovoked_exits = []
        self._arguments = arguments
        self._is_up, self._spawning = threading.Event(), threading.Lock()
        self._process, self._expected_exit, self._closed = None, None, False
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()

    def _keep_running(self):
        while True:
            with self._spawning:
                if self._closed:
                    return
                self._process, self._expected_exit = _spawn(self._arguments, self.log_path), None
            with self._process as process:
                # A server that starts while the database is down says nothing here, and exits.
                if greeting := process.stdout.readline():
                    if self.relay:
                        self.relay.target_port = int(greeting.split(",")[0].rpartition(":")[2])
                    self._is_up.set()
            self._is_up.clear()
            if self.relay:
                self.relay.target_port = None
            if greeting and process.returncode != self._expected_exit and not self._closed:
                self.unprovoked_exits.append(process.returncode)

    def wait_until_up(self):
        assert self._is_up.wait(PATIENCE_S), self.log_path.read_text()[-2_000:]

    def end(self, signum):
        self._is_up.clear()
        self._expected_exit = 0 if signum == signal.SIGTERM else -signum
        self._process.send_signal(signum)

    def frozen(self):
        return frozen(self._process)

    def close(self):
        with self._spawning:
            self._closed = True
            if self._process:
                self._process.kill()
        self._thread.join()


class Fleet(ExitStack):
    """Clients reach each server through a relay, and each server reaches PostgreSQL by a link.

    The last server's link leads to PgBouncer, which has a link of its own.
    """

    def __init__(self, database, folder, server_module):
        super().__init__()
        self.folder, self.cluster = folder, None
        self.servers, self.links, self.workers, self.producers = [], [], [], []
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
        for number, kind in enumerate(["stream_worker", "sdk_worker", "stream_worker"]):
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
            self.producers.append(self.enter_context(producer))
            self.callback(producer.kill)
        for producer in self.producers:
            producer.stdout.readline()
        for process in self.supervised:
            process.wait_until_up()
        self.contention = self.enter_context(closing(Contention(self.servers, seed)))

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
