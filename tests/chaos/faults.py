"""What can go wrong. Each fault takes the fleet, its victim and a seeded source of chance.

One that finds nothing to hit, as a cut with no connection open does, raises `Missed`.
"""

import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, contextmanager
from typing import NamedTuple

import psycopg

from tests.chaos import contention
from tests.chaos.processes import frozen
from tests.chaos.workload import LEASE_MS

_TRIES_TO_MEET_A_WRITE = 10
_CONTENTION_S = 1.5
_DISTANT_DATABASE_MS = 2
# The promise is 10 s; the rest is for a busy machine.
_ENDED_WITHIN_S = 20


class Missed(Exception):
    """The fault changed nothing, so it does not count, and is tried again."""


def _spell_s(chance):
    """Mostly brief, and sometimes longer than a lease."""
    return LEASE_MS / 1000 * (1.3 if chance.random() < 0.1 else chance.uniform(0.02, 0.2))


def _connected(wiring):
    """Takes a relay or a link."""
    if not wiring.is_in_use:
        raise Missed
    return wiring


def kill_server(fleet, server, chance):
    server.end(signal.SIGKILL)


def stop_server(fleet, server, chance):
    server.end(signal.SIGTERM)


def freeze_server(fleet, server, chance):
    with fleet.absent(server), server.frozen():
        time.sleep(_spell_s(chance))


def kill_worker(fleet, worker, chance):
    worker.end(signal.SIGKILL)


def freeze_worker(fleet, worker, chance):
    with worker.frozen():
        time.sleep(_spell_s(chance))


def freeze_worker_for_long(fleet, worker, chance):
    """Its stream stays open, and runs keep coming due, until its leases have run out twice."""
    with worker.frozen():
        time.sleep(2.2 * LEASE_MS / 1000)


def contend_for_keys(fleet, _, chance):
    """The surge lasts into the next fault of the database."""
    fleet.contention.surge(2 * _CONTENTION_S)
    time.sleep(_CONTENTION_S)


def lock_a_key(fleet, _, chance):
    """Another program holds a key's row. Sometimes that is for longer than a call may take."""
    with _key_locked(fleet, chance):
        fleet.contention.surge(_CONTENTION_S)
        time.sleep(1.2 * contention.LONGEST_CALL_S if chance.random() < 0.2 else _CONTENTION_S)


def contend_at_length(fleet, seconds, chance):
    """One long surge, with the database further away. A key's row is locked for 25 s in 60."""
    for link in fleet.links:
        link.round_trip_ms = _DISTANT_DATABASE_MS
    fleet.contention.surge(seconds)
    time.sleep(seconds * 35 / 60)
    with _key_locked(fleet, chance):
        time.sleep(seconds * 25 / 60)
    for link in fleet.links:
        link.round_trip_ms = 0


@contextmanager
def _key_locked(fleet, chance):
    with psycopg.connect(fleet.cluster.url()) as intruder:
        query = "SELECT FROM dueline.limits WHERE starts_with(name, %s) FOR UPDATE"
        keys = chance.sample(range(contention.KEYS), contention.KEYS)
        if not any(intruder.execute(query, [f"contended-{key}"]).rowcount for key in keys):
            raise Missed
        yield


def cut_clients(fleet, server, chance):
    _connected(server.relay).cut()


def lose_replies_to_clients(fleet, server, chance):
    relay = _connected(server.relay)
    with fleet.absent(server):
        relay.lose_replies()
        time.sleep(_spell_s(chance))
        relay.cut()


def cut_database(fleet, server, chance):
    _connected(fleet.link_of(server)).cut()


def lose_replies_from_database(fleet, server, chance):
    link = _connected(fleet.link_of(server))
    link.hold_replies()
    time.sleep(_spell_s(chance))
    link.cut()


def kill_backend(fleet, server, chance):
    """Ends one of the server's sessions: one in a transaction, or else the last that it used."""
    link = fleet.pooler_link if server is fleet.pooled_server else fleet.link_of(server)
    query = f"""
        SELECT pg_terminate_backend(pid) FROM (
            SELECT pid FROM pg_stat_activity WHERE client_port = ANY(ARRAY{link.ports}::int[])
            ORDER BY xact_start IS NULL, state_change DESC LIMIT 1
        ) AS busiest
    """
    try:
        ended = fleet.cluster.execute(query)
    except psycopg.OperationalError:
        raise Missed from None  # Another fault has the database down.
    if ended != [(True,)]:
        raise Missed


def silence_link_in_statement(fleet, server, chance):
    is_behind_pooler = server is fleet.pooled_server and chance.random() < 0.5
    link = fleet.pooler_link if is_behind_pooler else fleet.link_of(server)
    _silence_in_write(fleet, link, chance)
    _outlast(fleet, chance)
    chance.choice([link.resume, link.cut])()


def freeze_server_in_statement(fleet, server, chance):
    link = fleet.link_of(server)
    _silence_in_write(fleet, link, chance)
    with fleet.absent(server), server.frozen():
        link.resume()
        _outlast(fleet, chance)


def freeze_pooler_in_statement(fleet, _, chance):
    _silence_in_write(fleet, fleet.pooler_link, chance)
    with frozen(fleet.pooler.pid):
        fleet.pooler_link.resume()
        _outlast(fleet, chance)


def _silence_in_write(fleet, link, chance):
    """Silences a link at some byte, where possible one inside a write."""
    for byte in [chance.randrange(1, 4_000) for _ in range(_TRIES_TO_MEET_A_WRITE)]:
        link.resume()
        link.go_silent(after_bytes=byte)
        if link.has_gone_silent.wait(2) and _stuck_writes(fleet, for_s=0.1):
            break


def _stuck_writes(fleet, for_s):
    """The write transactions that are open now, and still are after so long."""
    query = "SELECT backend_xid::text FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
    stuck, deadline = set(fleet.cluster.execute(query)), time.monotonic() + for_s
    while stuck and time.monotonic() < deadline:
        time.sleep(0.1)
        stuck &= set(fleet.cluster.execute(query))
    return stuck


def _outlast(fleet, chance):
    """Half of the time the fault lasts until the other servers have ended its transaction."""
    if chance.random() < 0.5:
        time.sleep(_spell_s(chance))
    elif _stuck_writes(fleet, for_s=_ENDED_WITHIN_S):
        fleet.complaints.append(f"a stopped server kept its locks for {_ENDED_WITHIN_S} s")


def crash_database(fleet, _, chance):
    with fleet.absent(*fleet.servers):
        fleet.cluster.stop("immediate")
        fleet.cluster.start()


def restart_database(fleet, _, chance):
    with fleet.absent(*fleet.servers):
        fleet.cluster.stop("fast")
        time.sleep(_spell_s(chance))
        fleet.cluster.start()


def fail_over_database(fleet, _, chance):
    """The address moves to a synchronous standby, either before or after that is promoted."""
    with fleet.replacing_database() as standby, fleet.absent(*fleet.servers):
        fleet.cluster.stop(chance.choice(["immediate", "fast"]))
        steps = [standby.promote, lambda: fleet.point_at(standby)]
        for step in chance.sample(steps, len(steps)):
            time.sleep(_spell_s(chance))
            step()


def lock_database(fleet, _, chance):
    with closing(sqlite3.connect(fleet.folder / "dueline.db", timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        time.sleep(1.5 * _spell_s(chance))


def _any_server(fleet):
    return fleet.servers


def _pooled_server(fleet):
    return [fleet.pooled_server]


def _any_worker(fleet):
    return fleet.workers


def _no_process(fleet):
    return [None]


class Kind(NamedTuple):
    strike: Callable
    # Given the fleet, the processes that it can hit.
    victims: Callable
    # How many of each round's faults are of this kind. The cheap kinds come often.
    weight: int
    # Only one such fault is under way at a time.
    needs_database: bool = False

    @property
    def name(self):
        return self.strike.__name__


_ANYWHERE = [
    Kind(kill_server, _any_server, 10),
    Kind(stop_server, _any_server, 3),
    Kind(freeze_server, _any_server, 12),
    Kind(cut_clients, _any_server, 16),
    Kind(lose_replies_to_clients, _any_server, 10),
    Kind(kill_worker, _any_worker, 20),
    Kind(freeze_worker, _any_worker, 24),
    Kind(freeze_worker_for_long, _any_worker, 3),
    Kind(contend_for_keys, _no_process, 1, needs_database=True),
]
KINDS = {
    "sqlite": [*_ANYWHERE, Kind(lock_database, _no_process, 4, needs_database=True)],
    "postgres": [
        *_ANYWHERE,
        Kind(cut_database, _any_server, 20),
        Kind(lose_replies_from_database, _any_server, 12),
        Kind(kill_backend, _any_server, 24),
        Kind(lock_a_key, _no_process, 1, needs_database=True),
        Kind(silence_link_in_statement, _any_server, 1, needs_database=True),
        Kind(freeze_server_in_statement, _any_server, 1, needs_database=True),
        Kind(freeze_pooler_in_statement, _pooled_server, 1, needs_database=True),
        Kind(crash_database, _no_process, 1, needs_database=True),
        Kind(restart_database, _no_process, 1, needs_database=True),
        Kind(fail_over_database, _no_process, 1, needs_database=True),
    ],
}


def plan(database, chance):
    """One of every kind, so that a short run meets them all; then endless rounds by weight."""
    kinds = KINDS[database]
    yield from chance.sample(kinds, len(kinds))
    one_round = [kind for kind in kinds for _ in range(kind.weight)]
    while True:
        yield from chance.sample(one_round, len(one_round))
