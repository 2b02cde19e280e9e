"""The locks that work names before it runs, and how a transaction tries them all at once.

They only decide which work goes now. Statements still lock the rows that they change, so work that
names too few locks is still correct, though it may then keep its whole group waiting.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.access import Principal
from dueline_server.domain.errors import quoted
from dueline_server.domain.scoped_keys import callers_key
from dueline_server.store.db import locks
from dueline_server.store.db.locks import WantedLock
from dueline_server.store.db.statement import Statement, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import NOT_FINISHED, id_in
from dueline_server.store.tables import debounce_keys, jobs, limits, run_states

# PostgreSQL's table of advisory locks has room for 64 a connection, by default.
_MAX_ADVISORY_LOCKS = 500

_run = run_states.c


class Kind(StrEnum):
    UNIQUE_KEY = "unique key"
    DEBOUNCE_KEY = "debounce key"
    LIMIT = "concurrency key"
    JOB = "job"
    QUOTA = "quota of the token"
    RUN = "run"
    EVENT_TOPIC = "event key"


class Lock(NamedTuple):
    kind: Kind
    # As it is stored, so a key has its scope.
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {quoted(callers_key(self.name))}"


def of_run(run_id: str) -> list[Lock]:
    return [Lock(Kind.RUN, run_id)]


def of_job(name: str) -> list[Lock]:
    return [Lock(Kind.JOB, name)]


def of_quota(principal: Principal) -> list[Lock]:
    return [Lock(Kind.QUOTA, principal.name)] if principal.quota else []


def _busy_rows(key: sa.Column[Any], is_named: Any = None) -> Statement[tuple[str]]:
    """Locks the named rows that are free, and selects the names of the others."""
    stored = sa.select(key).where(in_list(key, "names") if is_named is None else is_named)
    locked = stored.with_for_update(skip_locked=True).subquery()
    return Statement(postgresql=stored.except_(sa.select(locked)))


# The row that is locked with each kind of name. A unique key has none.
_BUSY_ROWS = {
    Kind.DEBOUNCE_KEY: _busy_rows(debounce_keys.c.debounce_key),
    Kind.LIMIT: _busy_rows(limits.c.name),
    Kind.JOB: _busy_rows(jobs.c.job_name),
    Kind.RUN: _busy_rows(_run.id, id_in("names")),
}
_KEYS_OF_RUNS: Statement[tuple[str, str | None, str | None]] = Statement(
    sa.select(_run.id, _run.debounce_key, _run.job_name).where(
        id_in("ids"), NOT_FINISHED, _run.debounce_key.is_not(None) | _run.job_name.is_not(None)
    )
)


def to_end_runs(tx: Transaction, run_ids: Collection[str]) -> dict[str, list[Lock]]:
    """By the id of each run whose end takes locks besides its own, those locks.

    Its slot is not among them, since a busy slot is left to be settled later.
    """
    found = tx.run(_KEYS_OF_RUNS, ids=run_ids) if run_ids else ()
    kinds = Kind.DEBOUNCE_KEY, Kind.JOB
    return {
        run_id: [Lock(kind, name) for kind, name in zip(kinds, names, strict=True) if name]
        for run_id, *names in found
    }


def _with_advisory_locks(wanted: Iterable[Lock]) -> list[Lock]:
    """Leaves out runs, which are many and always have a row."""
    return sorted(islice((lock for lock in wanted if lock.kind != Kind.RUN), _MAX_ADVISORY_LOCKS))


def wait_for(tx: Transaction, wanted: Collection[Lock]) -> None:
    """Queues for the locks, in an order that all servers share. Call it before locking anything."""
    for kind, name in _with_advisory_locks(wanted):
        locks.lock(tx, kind, name)


def try_all(tx: Transaction, wanted: Collection[Lock]) -> set[Lock]:
    """Takes the locks that are free, in one round trip, and returns the others.

    A name has an advisory lock, because its row may not exist yet. Its row is tried as well,
    because work that named nothing, or another program, may hold that alone.
    """
    advisory = _with_advisory_locks(wanted)
    busy_names = locks.try_locks(
        tx, (WantedLock(str(n), *lock, exclusive=True) for n, lock in enumerate(advisory))
    )
    names_by_kind = defaultdict(list)
    for kind, name in wanted:
        names_by_kind[kind].append(name)
    busy_rows = {
        kind: tx.send(_BUSY_ROWS[kind], names=names)
        for kind, names in names_by_kind.items()
        if kind in _BUSY_ROWS
    }
    refused = {advisory[int(n)] for (n,) in busy_names.rows}
    return refused | {Lock(kind, name) for kind, busy in busy_rows.items() for (name,) in busy.rows}
