"""Which servers and workers have been seen, and when. Only explanations rest on it."""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache

import sqlalchemy as sa

from dueline_server.domain.times import SECOND
from dueline_server.domain.workers import Declaration, Profile, Sighting
from dueline_server.store.sql import Sql
from dueline_server.store.tables import servers, workers
from dueline_server.store.transaction import Transaction

# Three missed refreshes.
GONE_AFTER_US = 15 * SECOND

_SEE_SERVER = Sql("""
    INSERT INTO servers (id, last_seen_at, ticked_at) VALUES (:id, :now, :ticked_at)
    ON CONFLICT (id) DO UPDATE SET last_seen_at = :now,
        ticked_at = coalesce(excluded.ticked_at, servers.ticked_at)
""")
_ANY_PEER = Sql("SELECT 1 FROM servers WHERE id <> :id AND last_seen_at > :since LIMIT 1")
# A server that says "gone" must not overwrite another's "here": the worker has moved there.
_SEE_WORKERS = Sql(
    """
    INSERT INTO workers (key, server_id, last_seen_at, connected, load, draining, declaration_json)
    SELECT key, :server_id, :now, connected, load, draining, declaration FROM r WHERE true
    ON CONFLICT (key) DO UPDATE SET
        server_id = excluded.server_id, last_seen_at = excluded.last_seen_at,
        connected = excluded.connected, load = excluded.load, draining = excluded.draining
    WHERE excluded.connected = 1 OR workers.server_id = excluded.server_id
    """,
    rows="key text, connected bigint, load bigint, draining bigint, declaration text",
)


def see_server(tx: Transaction, server_id: str, ticked_at: int | None) -> None:
    tx.run(_SEE_SERVER, id=server_id, now=tx.now, ticked_at=ticked_at)


def forget_servers(tx: Transaction, server_ids: Collection[str] | None) -> None:
    """Marks these servers, or all of them, as gone along with their workers."""
    gone, orphaned = servers.delete(), workers.update().where(workers.c.connected == 1)
    if server_ids is not None:
        gone = gone.where(servers.c.id.in_(server_ids))
        orphaned = orphaned.where(workers.c.server_id.in_(server_ids))
    tx.execute(gone)
    tx.execute(orphaned.values(connected=0))


def has_peers(tx: Transaction, server_id: str) -> bool:
    return bool(tx.run(_ANY_PEER, id=server_id, since=tx.now - GONE_AFTER_US))


def is_anyone_ticking(tx: Transaction) -> bool:
    query = sa.select(servers.c.id).where(servers.c.ticked_at > tx.now - GONE_AFTER_US)
    return tx.execute(query.limit(1)).first() is not None


def see_workers(tx: Transaction, server_id: str, seen: Sequence[Sighting]) -> None:
    """They are seen now, whatever their `last_seen_at`."""
    rows = [(s.key, int(s.connected), s.load, int(s.draining), encode(s.declaration)) for s in seen]
    tx.run(_SEE_WORKERS, sorted(rows), server_id=server_id, now=tx.now)


def sightings(
    tx: Transaction, after: str = "", most: int | None = None, *, only_connected: bool = False
) -> list[Sighting]:
    column, recently = workers.c, tx.now - GONE_AFTER_US
    query = sa.select(workers).where(column.key > after).order_by(column.key).limit(most)
    if only_connected:
        query = query.where(column.connected == 1, column.last_seen_at > recently)
    return [
        Sighting(
            row.key,
            _decode(row.declaration_json),
            row.last_seen_at,
            bool(row.connected) and row.last_seen_at > recently,
            row.load,
            bool(row.draining),
        )
        for row in tx.execute(query)
    ]


@lru_cache(maxsize=2_048)
def encode(declaration: Declaration) -> str:
    fields = {"worker_id": declaration.worker_id, "lease_ms": declaration.lease_ms}
    return json.dumps(fields | declaration.profile._asdict(), default=sorted)


def _decode(declaration_json: str) -> Declaration:
    stored = json.loads(declaration_json)
    profile = Profile(
        queues=tuple(stored["queues"]),
        job_types=frozenset(stored["job_types"]),
        capacity=stored["capacity"],
        region=stored["region"],
        labels=frozenset(map(tuple, stored["labels"])),
        sig_hashes=frozenset(map(tuple, stored["sig_hashes"])),
        tenant_id=stored["tenant_id"],
    )
    return Declaration(stored["worker_id"], stored["lease_ms"], profile)
