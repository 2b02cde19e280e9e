"""Moves the stored times that measure a span, so that a step of the clock ends none early or late.

Every server does this when it notices a step. So no time is moved past the present, and none is
moved back by the size of the step: to do it twice only gives a try a little longer. Times of day,
such as when a run is due or a job ticks, stay as they are.
"""

import json

import sqlalchemy as sa

from dueline_server.domain.runs import Phase
from dueline_server.domain.times import MILLISECOND, SECOND
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Rows,
    Statement,
    in_query,
    key_is,
    least,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.queues import parsed_starts
from dueline_server.store.runs.lease import lease_end
from dueline_server.store.tables import limits, overruns, queues, returns, run_states

# Another server's transaction may have begun this much later, and have committed already.
_CONCURRENT_US = SECOND

_run, _overrun, _queue = run_states.c, overruns.c, queues.c
_forward = Param("forward_us")

_extra_us = MILLISECOND * sa.func.coalesce(_run.extra_ms, 0)
_last_renewed_at = _run.expires_at - MILLISECOND * _run.lease_ms - _extra_us
_is_in_future = sa.or_(*(at > NOW + _CONCURRENT_US for at in (_run.started_at, _last_renewed_at)))
_affected = (
    sa.select(_run.seq)
    .where(_run.phase == Phase.RUNNING, (_forward > 0) | _is_in_future)
    .with_for_update(skip_locked=True)
)
_started_at = least(_run.started_at + _forward, NOW)
_MOVE_TRIES: Statement[Row] = Statement(
    run_states.update()
    .where(in_query(_run.seq, _affected.correlate(None)))
    .values(
        started_at=_started_at,
        expires_at=lease_end(NOW, _run.lease_ms, _started_at + _extra_us),
    )
)
_whole_lease = NOW + MILLISECOND * _overrun.lease_ms
_MOVE_OVERRUNS: Statement[Row] = Statement(
    overruns.update()
    .where((_forward > 0) | (_overrun.expires_at > _whole_lease + _CONCURRENT_US))
    .values(expires_at=_whole_lease)
)
_window_ms = sa.select(limits.c.per_ms).where(limits.c.name == returns.c.limit_name)
_whole_window = NOW + MILLISECOND * _window_ms.scalar_subquery()
_MOVE_RETURNS: Statement[Row] = Statement(
    returns.update()
    .where((_forward > 0) | (returns.c.returns_at > _whole_window + _CONCURRENT_US))
    .values(returns_at=least(returns.c.returns_at + _forward, _whole_window))
)
_RATE_WINDOWS: Statement[tuple[str, str]] = Statement(
    sa.select(_queue.name, _queue.recent_starts_json)
    .where(_queue.rate_runs > 0)
    .with_for_update(skip_locked=True)
)
_windows = Rows(queue=sa.Text, starts_json=sa.Text)
_SAVE_RATE_WINDOWS: Statement[Row] = Statement(
    queues.update()
    .where(key_is(_queue.name, _windows.c.queue))
    .values(recent_starts_json=_windows.c.starts_json),
    rows=_windows,
)


def follow(tx: Transaction, step_us: int) -> None:
    """After a step back, or none, it only brings back the times that are in the future."""
    forward_us = max(step_us, 0)
    tx.send(_MOVE_TRIES, forward_us=forward_us)
    tx.send(_MOVE_OVERRUNS, forward_us=forward_us)
    tx.send(_MOVE_RETURNS, forward_us=forward_us)
    moved = []
    for name, stored in tx.run(_RATE_WINDOWS):
        starts = parsed_starts(stored)
        if forward_us or any(at > tx.now + _CONCURRENT_US for at, _ in starts):
            moved.append(
                (name, json.dumps([(min(at + forward_us, tx.now), n) for at, n in starts]))
            )
    tx.send(_SAVE_RATE_WINDOWS, moved)
