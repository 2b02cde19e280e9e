"""Grants, renews and inspects leases. Every write to a running run is fenced by its token."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Phase
from dueline_server.domain.times import MILLISECOND, NEVER
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Rows,
    Statement,
    columns_of,
    greatest,
    in_list,
    key_is,
    least,
    upsert,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
    checkpoint_of,
    data_of,
    id_in,
    id_is,
)
from dueline_server.store.tables import checkpoints, run_states

# A statement costs about as much as sending this many runs as rows.
_RUNS_PER_STATEMENT = 50

_run = run_states.c
_is_running = _run.phase == Phase.RUNNING


class Grant(NamedTuple):
    """The runs to lease to one worker. A run's lease token is `secret` plus the run's seq."""

    seqs: Sequence[int]
    secret: int
    worker: str
    length_ms: int
    # Added to the first lease and to the timeout.
    extra_ms: int = 0


class LeasedRun(NamedTuple):
    """What a worker is sent of a run."""

    # These differ from run to run.
    lease_token: int
    id: str
    data: bytes
    checkpoint: bytes | None
    tenant_id: int | None
    job_name: str | None
    # The runs of a batch mostly share the rest.
    lane_id: int
    run_at: int
    expires_at: int
    added_at: int
    timeout_ms: int
    attempts: int
    redeliveries: int
    scheduled_for: int | None
    step_count: int
    undo_goal: int | None
    is_legacy: int | None
    # It comes last, so that the others can be compared without it.
    spec: bytes


SHARED_FIELDS = slice(LeasedRun._fields.index("lane_id"), None)


class Renewal(NamedTuple):
    run_id: str
    lease_token: int
    checkpoint: bytes | None


class Lease(NamedTuple):
    id: str
    lease_token: int
    expires_at: int
    cancel_requested: int
    lane_id: int
    seq: int


def holds_lease(given: Rows) -> list[Any]:
    """The join to the runs that the given tries hold. A run that succeeds keeps its token."""
    return [id_is(given.c.run_id), _run.lease_token == given.c.token, NOT_FINISHED]


# Where the timeout of the current try counts from.
_latest_start = _run.started_at + MILLISECOND * sa.func.coalesce(_run.extra_ms, 0)


def lease_end(start: Any, length_ms: Any, started_at: Any) -> sa.ColumnElement[int]:
    """When a lease ends: after its length, or at `run_state.times_out_at` if that is sooner."""
    timeout_ms = sa.func.coalesce(_run.try_timeout_ms, _run.timeout_ms)
    times_out_at = sa.case((timeout_ms > 0, started_at + MILLISECOND * timeout_ms), else_=NEVER)
    return least(start + MILLISECOND * length_ms, times_out_at)


_leased = columns_of(
    LeasedRun, run_states, data=data_of(run_states), checkpoint=checkpoint_of(run_states)
)


def _grant(match: Any, given: Any, rows: Rows | None = None) -> Statement[LeasedRun]:
    started_at = Param("started_at")
    latest_start = started_at + MILLISECOND * given["extra_ms"]
    update = (
        run_states.update()
        .where(match, _run.lease_token.is_(None))
        .values(
            phase=Phase.RUNNING,
            lease_token=given["secret"] + _run.seq,
            worker_id=given["worker"],
            lease_ms=given["length_ms"],
            started_at=started_at,
            start_deadline_at=None,
            extra_ms=given["extra_ms"],
            expires_at=lease_end(latest_start, given["length_ms"], latest_start),
        )
    )
    return Statement(update, postgresql=update.returning(*_leased), rows=rows, returns=LeasedRun)


_TERMS = dict.fromkeys(Grant._fields[1:], sa.BigInteger) | {"worker": sa.Text}
GRANT = _grant(in_list(_run.seq, "seqs"), {name: Param(name, _TERMS[name]) for name in _TERMS})
_each_run = Rows(run_seq=sa.BigInteger, **_TERMS)
GRANT_TO_MANY = _grant(key_is(_run.seq, _each_run.c.run_seq), _each_run.c, _each_run)
# On SQLite, RETURNING costs more than reading the rows again.
_READ_GRANTED = Statement(
    sqlite=sa.select(*_leased).where(in_list(_run.seq, "seqs")), returns=LeasedRun
)

_renewals = Rows(run_id=_run.id.type, token=sa.BigInteger, new_bytes=sa.Integer)
_RENEW = Statement(
    run_states.update()
    .where(*holds_lease(_renewals))
    .values(
        expires_at=lease_end(NOW, _run.lease_ms, _latest_start),
        checkpoint_bytes=sa.func.coalesce(_renewals.c.new_bytes, _run.checkpoint_bytes),
    )
    .returning(*columns_of(Lease, run_states)),
    rows=_renewals,
    returns=Lease,
)
_SAVE_CHECKPOINTS = upsert(checkpoints)
_CURRENT = Statement(
    sa.select(*columns_of(Lease, run_states)).where(
        id_in("ids"), _run.lease_token.is_not(None), NOT_FINISHED
    ),
    returns=Lease,
)

# As in `run_state.expiry_report`, each try has a whole lease from when the server came back.
_end_of_grace = lease_end(Param("available_since"), _run.lease_ms, _latest_start)
_EXPIRED: Statement[tuple[str]] = Statement(
    sa.select(_run.id)
    .where(_is_running, _run.expires_at <= Param("cutoff"))
    .where(sa.func.coalesce(_end_of_grace, 0) <= Param("cutoff"))
    .order_by(_run.expires_at)
    .limit(Param("most"))
    .with_for_update(skip_locked=True)
)
_NEXT_EXPIRY: Statement[tuple[int | None, int | None]] = Statement(
    sa.select(
        sa.select(sa.func.min(greatest(_run.expires_at, _end_of_grace)))
        .where(_is_running, _run.expires_at <= NOW)
        .scalar_subquery(),
        sa.select(sa.func.min(_run.expires_at))
        .where(_is_running, _run.expires_at > NOW)
        .scalar_subquery(),
    )
)


def grant(tx: Transaction, grants: Sequence[Grant], started_at: int) -> list[Reply[LeasedRun]]:
    """Leases ready runs. Each run comes back in exactly one of the replies."""
    every_seq = list(chain.from_iterable(each.seqs for each in grants))
    tx.leasing += every_seq
    if len(every_seq) >= _RUNS_PER_STATEMENT * (len(grants) - 1):
        replies = [tx.send(GRANT, started_at=started_at, **each._asdict()) for each in grants]
    else:
        rows = [(seq, *terms) for seqs, *terms in grants for seq in seqs]
        replies = [tx.send(GRANT_TO_MANY, rows, started_at=started_at)]
    return [*replies, tx.send(_READ_GRANTED, seqs=every_seq)]


def renew(tx: Transaction, renewals: Sequence[Renewal]) -> list[Lease]:
    """Returns the leases that were held, and stores the checkpoints that came with those."""
    sizes = [(*try_id, None if value is None else len(value)) for *try_id, value in renewals]
    held = tx.run(_RENEW, sizes)
    given = {(run_id, token): value for run_id, token, value in renewals}
    saved = ((each.seq, given[each.id, each.lease_token]) for each in held)
    tx.send(_SAVE_CHECKPOINTS, [(seq, value) for seq, value in saved if value is not None])
    return held


def current(tx: Transaction, run_ids: Collection[str]) -> list[Lease]:
    return tx.run(_CURRENT, ids=run_ids)


def lock_expired(tx: Transaction, cutoff: int, available_since: int, most: int) -> list[str]:
    """Locks runs whose lease has ended, skipping any that are locked, and returns their ids."""
    expired = tx.run(_EXPIRED, cutoff=cutoff, available_since=available_since, most=most)
    return [run_id for (run_id,) in expired]


def next_expiry(tx: Transaction, available_since: int) -> int:
    [instants] = tx.run(_NEXT_EXPIRY, available_since=available_since)
    return min((instant for instant in instants if instant is not None), default=NEVER)
