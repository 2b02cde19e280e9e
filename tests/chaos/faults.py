"""What can go wrong. Each takes the fleet and a seeded source of chance."""

import signal
import sqlite3
import time
from contextlib import closing

import psycopg

from tests.chaos import contention
from tests.chaos.fleet import frozen
from tests.chaos.workload import LEASE_MS

_TRIES_TO_MEET_A_WRITE = 10
_CONTENTION_S = 1.5
# The promise is 10 s; the rest is for a busy machine.
_ENDED_WITHIN_S = 20


def _pick(processes, chance):
    victim = chance.choice(processes)
    victim.wait_until_up()
    return victim


def _spell_s(chance):
    """Mostly brief, and sometimes longer than a lease."""
    return LEASE_MS / 1000 * (1.3 if chance.random() < 0.2 else chance.uniform(0.02, 0.2))


def kill_server(fleet, chance):
    _pick(fleet.servers, chance).end(signal.SIGKILL)


def stop_server(fleet, chance):
    _pick(fleet.servers, chance).end(signal.SIGTERM)


def freeze_server(fleet, chance):
    server = _pick(fleet.servers, chance)
    with fleet.absent(server), server.frozen():
        time.sleep(_spell_s(chance))


def kill_worker(fleet, chance):
    _pick(fleet.workers, chance).end(signal.SIGKILL)


def freeze_worker(fleet, chance):
    with _pick(fleet.workers, chance).frozen():
        time.sleep(_spell_s(chance))


def freeze_worker_for_long(fleet, chance):
    """Its stream stays open, and runs keep coming due, until its leases have run out twice."""
    with _pick(fleet.workers, chance).frozen():
        time.sleep(2.2 * LEASE_MS / 1000)


def contend_for_keys(fleet, chance):
    """The surge lasts into the next fault."""
    fleet.contention.surge(2 * _CONTENTION_S)
    time.sleep(_CONTENTION_S)


def lock_a_key(fleet, chance):
    """Another program holds a key's row. Sometimes that is for longer than a call may take."""
    with psycopg.connect(fleet.cluster.url()) as intruder:
        key = f"contended-{chance.randrange(contention.KEYS)}"
        query = "SELECT FROM dueline.limits WHERE starts_with(name, %s) FOR UPDATE"
        intruder.execute(query, [key])
        fleet.contention.surge(_CONTENTION_S)
        time.sleep(1.2 * contention.LONGEST_CALL_S if chance.random() < 0.2 else _CONTENTION_S)


def cut_clients(fleet, chance):
    _pick(fleet.servers, chance).relay.cut()


def lose_replies_to_clients(fleet, chance):
    server = _pick(fleet.servers, chance)
    with fleet.absent(server):
        server.relay.lose_replies()
        time.sleep(_spell_s(chance))
        server.relay.cut()


def cut_database(fleet, chance):
    chance.choice(fleet.links).cut()


def lose_replies_from_database(fleet, chance):
    link = chance.choice(fleet.links)
    link.hold_replies()
    time.sleep(_spell_s(chance))
    link.cut()


def silence_link_in_statement(fleet, chance):
    link = chance.choice([*fleet.links, fleet.pooler_link])
    _silence_in_write(fleet, link, chance)
    _outlast(fleet, chance)
    chance.choice([link.resume, link.cut])()


def freeze_server_in_statement(fleet, chance):
    server = _pick(fleet.servers, chance)
    link = fleet.links[fleet.servers.index(server)]
    _silence_in_write(fleet, link, chance)
    with fleet.absent(server), server.frozen():
        link.resume()
        _outlast(fleet, chance)


def freeze_pooler_in_statement(fleet, chance):
    _silence_in_write(fleet, fleet.pooler_link, chance)
    with frozen(fleet.pooler):
        fleet.pooler_link.resume()
        _outlast(fleet, chance)


def _silence_in_write(fleet, link, chance):
    """Silences a link at some byte, where possible one inside a write."""
    for server in fleet.servers:
        server.wait_until_up()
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


def crash_database(fleet, chance):
    with fleet.absent(*fleet.servers):
        fleet.cluster.stop("immediate")
        fleet.cluster.start()


def restart_database(fleet, chance):
    with fleet.absent(*fleet.servers):
        fleet.cluster.stop("fast")
        time.sleep(_spell_s(chance))
        fleet.cluster.start()


def fail_over_database(fleet, chance):
    """The address moves to a synchronous standby, either before or after that is promoted."""
    with fleet.replacing_database() as standby, fleet.absent(*fleet.servers):
        fleet.cluster.stop(chance.choice(["immediate", "fast"]))
        steps = [standby.promote, lambda: fleet.point_at(standby)]
        for step in chance.sample(steps, len(steps)):
            time.sleep(_spell_s(chance))
            step()


def lock_database(fleet, chance):
    with closing(sqlite3.connect(fleet.folder / "dueline.db", timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        time.sleep(1.5 * _spell_s(chance))


_ANYWHERE = [
    kill_server,
    stop_server,
    freeze_server,
    kill_worker,
    freeze_worker,
    freeze_worker_for_long,
    contend_for_keys,
    cut_clients,
    lose_replies_to_clients,
]
_KINDS = {
    "sqlite": [*_ANYWHERE, lock_database],
    "postgres": [
        *_ANYWHERE,
        lock_a_key,
        cut_database,
        lose_replies_from_database,
        silence_link_in_statement,
        freeze_server_in_statement,
        freeze_pooler_in_statement,
        crash_database,
        restart_database,
        fail_over_database,
    ],
}


def plan(database, count, chance):
    """Round after round of every kind, shuffled, so that a short run meets them all too."""
    kinds, planned = _KINDS[database], []
    while len(planned) < count:
        planned += chance.sample(kinds, len(kinds))
    return planned[:count]
