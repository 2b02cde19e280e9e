"""Which servers and workers have been seen, and when."""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dueline_server.domain.batches import BatchRule
from dueline_server.domain.scoped_keys import KEY_SEPARATOR
from dueline_server.domain.times import SECOND
from dueline_server.domain.workers import Declaration, Profile, WorkerRecord
from dueline_server.store.db.statement import NOW, Param, Row, Rows, Statement
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import SCHEMA_VERSION, servers, workers

# Three missed refreshes.
GONE_AFTER_US = 15 * SECOND

_server_id = Param("server_id", sa.Text)
_seen = Rows(
    key=sa.Text,
    connected=sa.BigInteger,
    load=sa.BigInteger,
    draining=sa.BigInteger,
    unresponsive=sa.BigInteger,
    connected_at=sa.BigInteger,
    declaration_json=sa.Text,
    has_spoken=sa.BigInteger,
)


def _see_server(dialect: Any) -> Any:
    insert = dialect.insert(servers).values(
        id=_server_id, last_seen_at=NOW, ticked_at=Param("ticked_at"), schema_version=SCHEMA_VERSION
    )
    ticked_at = sa.func.coalesce(insert.excluded.ticked_at, servers.c.ticked_at)
    changed = {"last_seen_at": NOW, "ticked_at": ticked_at}
    return insert.on_conflict_do_update(index_elements=["id"], set_=changed)


def _see_workers(dialect: Any) -> Any:
    given = [column for column in _seen.c if column.name != "has_spoken"]
    heard_at = sa.case((_seen.c.has_spoken == 1, NOW))
    # Without a WHERE, SQLite would read ON CONFLICT as part of a join.
    query = sa.select(*given, _server_id, NOW, heard_at).where(sa.true())
    columns = [*(column.name for column in given), "server_id", "last_seen_at", "heard_at"]
    insert = dialect.insert(workers).from_select(columns, query)
    new = insert.excluded
    changed = {name: new[name] for name in columns if name not in ("key", "declaration_json")}
    # It changes only when types are withheld. PostgreSQL would write an equal copy out again.
    stored = workers.c.declaration_json
    changed["declaration_json"] = sa.case(
        (stored == new.declaration_json, stored), else_=new.declaration_json
    )
    return insert.on_conflict_do_update(
        index_elements=["key"],
        set_=changed | {"heard_at": sa.func.coalesce(new.heard_at, workers.c.heard_at)},
        # A server that says "gone" must not overwrite another's "here": the worker has moved there.
        where=sa.or_(new.connected == 1, workers.c.server_id == new.server_id),
    )


_SEE_SERVER: Statement[Row] = Statement(
    sqlite=_see_server(sqlite), postgresql=_see_server(postgresql)
)
_SEE_WORKERS: Statement[Row] = Statement(
    sqlite=_see_workers(sqlite), postgresql=_see_workers(postgresql), rows=_seen
)
_ANY_PEER: Statement[Row] = Statement(
    sa.select(servers.c.id)
    .where(servers.c.id != _server_id, servers.c.last_seen_at > NOW - GONE_AFTER_US)
    .limit(1)
)


def see_server(tx: Transaction, server_id: str, ticked_at: int | None) -> None:
    tx.send(_SEE_SERVER, server_id=server_id, ticked_at=ticked_at)


def forget_servers(tx: Transaction, server_ids: Collection[str] | None) -> None:
    """Marks these servers, or all of them, as gone along with their workers."""
    gone, orphaned = servers.delete(), workers.update().where(workers.c.connected == 1)
    if server_ids is not None:
        gone = gone.where(servers.c.id.in_(server_ids))
        orphaned = orphaned.where(workers.c.server_id.in_(server_ids))
    tx.execute(gone)
    tx.execute(orphaned.values(connected=0))


def has_peers(tx: Transaction, server_id: str) -> bool:
    return bool(tx.run(_ANY_PEER, server_id=server_id))


def is_anyone_ticking(tx: Transaction) -> bool:
    query = sa.select(servers.c.id).where(servers.c.ticked_at > tx.now - GONE_AFTER_US)
    return tx.execute(query.limit(1)).first() is not None


def see_workers(
    tx: Transaction, server_id: str, seen: Sequence[WorkerRecord], heard_keys: Collection[str]
) -> None:
    """Those with `heard_keys` are last seen now, and the others when they were before."""
    rows = [
        (
            s.key,
            int(s.connected),
            s.load,
            int(s.draining),
            int(s.unresponsive),
            s.connected_at,
            encode(s.declaration),
            int(s.key in heard_keys),
        )
        for s in seen
    ]
    tx.send(_SEE_WORKERS, sorted(rows), server_id=server_id)


def forget_former_queues(tx: Transaction) -> None:
    """Deletes the row that a worker left behind when it came back with other queues."""
    column = workers.c
    departed = tx.execute(
        sa.select(column.key, column.declaration_json).where(
            column.connected == 0, column.last_seen_at > tx.now - GONE_AFTER_US
        )
    ).all()
    if not departed:
        return
    present = {seen.declaration for seen in worker_records(tx, only_connected=True)}
    labelled = {_without_queues(declared) for declared in present if declared.worker_id}
    for key, declaration_json in departed:
        declared = _decode(declaration_json)
        # An equal declaration is that of a twin, which has really left.
        if declared not in present and _without_queues(declared) in labelled:
            tx.execute(workers.delete().where(column.key == key, column.connected == 0))


def _without_queues(declaration: Declaration) -> Declaration:
    return declaration._replace(
        profile=declaration.profile._replace(queues=(), withheld=frozenset())
    )


def with_own(
    tx: Transaction, stored: Iterable[WorkerRecord], own: Iterable[WorkerRecord]
) -> list[WorkerRecord]:
    """This server's own workers come from memory, so that a reader needs no write."""
    records = {record.key: record for record in stored}
    for record in own:
        earlier = records.get(record.key)
        last_seen_at = earlier.last_seen_at if earlier else tx.now
        connected_at = earlier.connected_at if earlier else None
        records[record.key] = record._replace(last_seen_at=last_seen_at, connected_at=connected_at)
    return list(records.values())


def worker_records(
    tx: Transaction,
    after: str = "",
    most: int | None = None,
    *,
    only_connected: bool = False,
    labels: Collection[str] | None = None,
    except_server: str | None = None,
) -> list[WorkerRecord]:
    column, recently = workers.c, tx.now - GONE_AFTER_US
    query = sa.select(workers).where(column.key > after).order_by(column.key).limit(most)
    if labels is not None:
        # After the label come a separator and hexadecimal digits.
        stems = [label + KEY_SEPARATOR for label in labels]
        # Not BETWEEN, whose first bound PostgreSQL does not let carry a collation.
        ranges = ((column.key >= stem) & (column.key <= stem + "~") for stem in stems)
        query = query.where(sa.or_(sa.false(), *ranges))
    if except_server is not None:
        query = query.where(column.server_id != except_server)
    if only_connected:
        query = query.where(column.connected == 1, column.last_seen_at > recently)
    return [
        WorkerRecord(
            row.key,
            _decode(row.declaration_json),
            row.heard_at or row.last_seen_at,
            bool(row.connected) and row.last_seen_at > recently,
            row.load,
            bool(row.draining),
            bool(row.unresponsive),
            row.connected_at,
        )
        for row in tx.execute(query)
    ]


@lru_cache(maxsize=2_048)
def encode(declaration: Declaration) -> str:
    fields = declaration._asdict() | declaration.profile._asdict()
    # Only the worker's own server has a use for its policies.
    del fields["profile"], fields["policies"]
    return json.dumps(fields, default=sorted)


@lru_cache(maxsize=2_048)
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
        withheld=frozenset(stored.get("withheld", ())),
        batches=frozenset((name, BatchRule(*rule)) for name, rule in stored.get("batches", ())),
    )
    modules = frozenset(map(tuple, stored.get("modules", ())))
    return Declaration(stored["worker_id"], stored["lease_ms"], profile, modules)
