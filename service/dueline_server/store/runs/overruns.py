"""Tries that have timed out while their handlers go on.

A worker cannot always stop a handler. So such a try keeps its run's slot until the worker reports
on it, or sends no heartbeat for it for a whole lease.
"""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from dueline_server.domain.holder_explanations import Overrun
from dueline_server.domain.runs import Run
from dueline_server.domain.times import MILLISECOND, NEVER
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Rows,
    Statement,
    greatest,
    in_list,
    key_is,
    rows_of,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.tables import overruns

_overrun = overruns.c


_COPIED = ("run_id", "lease_token", "slot_key", "worker_id", "lease_ms")
_new = rows_of(overruns, _COPIED)
_ADD: Statement[Row] = Statement(
    overruns.insert().from_select(
        [*_COPIED, "expires_at"], sa.select(*_new.c[_COPIED], NOW + MILLISECOND * _new.c.lease_ms)
    ),
    rows=_new,
)
_tries = Rows(run=_overrun.run_id.type, token=sa.BigInteger)
_among_tries = key_is(_overrun.run_id, _tries.c.run), _overrun.lease_token == _tries.c.token
_RENEW: Statement[Row] = Statement(
    overruns.update().where(*_among_tries).values(expires_at=NOW + MILLISECOND * _overrun.lease_ms),
    rows=_tries,
)


def _ending(*conditions: sa.ColumnElement[bool]) -> Statement[tuple[str]]:
    return Statement(overruns.delete().where(*conditions).returning(_overrun.slot_key))


_of_run = _overrun.run_id == Param("run_id", _overrun.run_id.type)
_END_ONE = _ending(_of_run, _overrun.lease_token == Param("token"))
_END_OF_RUN = _ending(_of_run)
# As for a lease, the worker gets a whole `lease_ms` from when the server came back.
_ends_at = greatest(_overrun.expires_at, Param("available_since") + MILLISECOND * _overrun.lease_ms)
_END_EXPIRED = _ending(_ends_at <= Param("cutoff"))
_NEXT_EXPIRY: Statement[tuple[int]] = Statement(
    sa.select(sa.func.coalesce(sa.func.min(_ends_at), NEVER))
)
_HELD_SLOTS: Statement[tuple[str]] = Statement(
    sa.select(_overrun.slot_key).where(in_list(_overrun.slot_key, "keys"))
)
_OF_SLOT = Statement(
    sa.select(_overrun.run_id, _overrun.worker_id)
    .where(_overrun.slot_key == Param("slot_key", sa.Text))
    .order_by(_overrun.run_id),
    returns=Overrun,
)


def add(tx: Transaction, runs: Sequence[Run]) -> None:
    """Takes running runs that hold slots, as they were before their tries timed out."""
    rows = [
        (run.id, run.lease_token, name, run.worker_id or "", run.lease_ms)
        for run in runs
        for name in (run.slot_key if run.job_name else None, run.concurrency_key)
        if name
    ]
    tx.send(_ADD, rows)


def renew(tx: Transaction, tries: Sequence[tuple[str, int]]) -> None:
    """Takes (run id, lease token), and ignores the tries that are not overruns."""
    tx.send(_RENEW, tries)


def end(tx: Transaction, tries: Collection[tuple[str, int]]) -> None:
    """Takes (run id, lease token) of tries whose handlers have stopped."""
    _free_slots(tx, *[tx.send(_END_ONE, run_id=run_id, token=token) for run_id, token in tries])


def end_of_run(tx: Transaction, run_id: str) -> None:
    _free_slots(tx, tx.send(_END_OF_RUN, run_id=run_id))


def end_expired(tx: Transaction, cutoff: int, available_since: int) -> None:
    _free_slots(tx, tx.send(_END_EXPIRED, cutoff=cutoff, available_since=available_since))


def _free_slots(tx: Transaction, *ended: Reply[tuple[str]]) -> None:
    tx.changes.unsettled_limits.update(key for reply in ended for (key,) in reply.rows)


def next_expiry(tx: Transaction, available_since: int) -> int:
    [(instant,)] = tx.run(_NEXT_EXPIRY, available_since=available_since)
    return instant


def send_held_slots(tx: Transaction, slot_keys: Collection[str]) -> Reply[tuple[str]]:
    """Those of the slots that an overrun holds."""
    return tx.send(_HELD_SLOTS, keys=slot_keys)


def of_slot(tx: Transaction, slot_key: str) -> list[Overrun]:
    return tx.run(_OF_SLOT, slot_key=slot_key)
