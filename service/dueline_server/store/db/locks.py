"""Locks on names that may have no row. They last until the transaction ends.

SQLite has one writer, so there they do nothing.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.ids import digest
from dueline_server.store.db.statement import Param, Row, Rows, Statement
from dueline_server.store.db.transaction import Reply, Transaction

_LOCK: Statement[Row] = Statement(
    postgresql=sa.select(sa.func.pg_advisory_xact_lock(Param("lock_key")))
)
_wanted = Rows(name=sa.Text, lock_key=sa.BigInteger, exclusive=sa.Boolean)
_TRY_LOCKS: Statement[tuple[str]] = Statement(
    postgresql=sa.select(_wanted.c.name).where(
        ~sa.case(
            (_wanted.c.exclusive, sa.func.pg_try_advisory_xact_lock(_wanted.c.lock_key)),
            else_=sa.func.pg_try_advisory_xact_lock_shared(_wanted.c.lock_key),
        )
    ),
    rows=_wanted,
)
_AS_A_WRITER: Statement[Row] = Statement(
    postgresql=sa.text("LOCK TABLE run_bodies, run_states IN ROW EXCLUSIVE MODE")
)


class WantedLock(NamedTuple):
    # Any name, by which the caller knows what was refused.
    owner: str
    kind: str
    name: str
    exclusive: bool


@lru_cache(maxsize=4_096)
def _key(kind: str, name: str) -> int:
    return int.from_bytes(digest("dueline", kind, name), signed=True)


def lock(tx: Transaction, kind: str, name: str) -> None:
    """The statements sent after this one wait for the lock, up to the transaction's timeout."""
    tx.send(_LOCK, lock_key=_key(kind, name))


def check_runs_writable(tx: Transaction) -> None:
    """Takes the lock that any write of a run takes, and that only a lock on a whole table bars."""
    tx.send(_AS_A_WRITER)


def try_locks(tx: Transaction, wanted: Iterable[WantedLock]) -> Reply[tuple[str]]:
    """Takes each lock without waiting. Replies with the `owner` of those refused."""
    if not tx.shared:
        return Reply([])
    return tx.send(_TRY_LOCKS, [(w.owner, _key(w.kind, w.name), w.exclusive) for w in wanted])
