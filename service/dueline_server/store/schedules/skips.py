"""The record of ticks that made no run."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.firing import MAX_COUNTED_SKIPS, SkippedTicks
from dueline_server.domain.times import EARLIEST
from dueline_server.store.changes import TickSkipped
from dueline_server.store.db.statement import (
    NOW,
    Row,
    Rows,
    Statement,
    first_per_row,
    insert_rows,
    key_is,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import skips

_skip = skips.c
_names = Rows(name=sa.Text)
_LATEST: Statement[Row] = Statement(
    **first_per_row(
        _names,
        sa.select(_skip.seq)
        .where(_skip.job_name == _names.c.name)
        .order_by(_skip.seq.desc())
        .limit(1),
        _skip.seq,
        lambda found: [found.c.seq, found.c.job_name, found.c.last_at, found.c.reason],
    )
)
_longer = Rows(skip_seq=sa.BigInteger, until=sa.BigInteger, more=sa.BigInteger)
_EXTEND: Statement[Row] = Statement(
    skips.update()
    .where(key_is(_skip.seq, _longer.c.skip_seq))
    .values(last_at=_longer.c.until, ticks=_skip.ticks + _longer.c.more, recorded_at=NOW),
    rows=_longer,
)
_INSERT = insert_rows(skips, ("job_name", *SkippedTicks._fields), recorded_at=NOW)


class NewSkip(NamedTuple):
    job_name: str
    skipped: SkippedTicks
    # The tick just before these, if an earlier skip may end with it.
    follows: int | None


def record(tx: Transaction, new: Sequence[NewSkip]) -> None:
    """Consecutive skips for one reason share a row."""
    following = [(skip.job_name,) for skip in new if skip.follows is not None]
    latest = {tuple(ending): seq for seq, *ending in tx.run(_LATEST, following)}
    extended, inserted = [], []
    for job_name, skipped, follows in new:
        if (seq := latest.get((job_name, follows, skipped.reason))) is not None:
            extended.append((seq, skipped.last_at, skipped.ticks))
        else:
            inserted.append((job_name, *skipped))
        # A span that is too long to count adds the least that it can be.
        tx.changes.emit(TickSkipped(skipped.reason), skipped.ticks or MAX_COUNTED_SKIPS + 1)
    tx.send(_EXTEND, extended)
    tx.send(_INSERT, inserted)


def newest(
    tx: Transaction, job_name: str, before_seq: int | None, most: int, since: int = EARLIEST
) -> list[tuple[int, SkippedTicks]]:
    query = sa.select(skips.c.seq, *skips.c[SkippedTicks._fields])
    query = query.where(skips.c.job_name == job_name).order_by(skips.c.seq.desc()).limit(most)
    query = query.where(skips.c.recorded_at > since)
    if before_seq is not None:
        query = query.where(skips.c.seq < before_seq)
    return [(seq, SkippedTicks(*fields)) for seq, *fields in tx.execute(query)]
