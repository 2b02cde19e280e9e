"""The record of ticks that made no run."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.firing import MAX_COUNTED_SKIPS, SkippedTicks
from dueline_server.domain.times import EARLIEST
from dueline_server.store.sql import Sql
from dueline_server.store.tables import skips
from dueline_server.store.transaction import Transaction

_LATEST = Sql(
    """
    SELECT seq, job_name, last_at, reason FROM skips WHERE seq IN (
        SELECT (SELECT seq FROM skips WHERE job_name = r.name ORDER BY seq DESC LIMIT 1) FROM r
    )
    """,
    rows="name text",
    postgresql="""
    SELECT s.* FROM r, LATERAL (
        SELECT seq, job_name, last_at, reason FROM skips WHERE job_name = r.name
        ORDER BY seq DESC LIMIT 1
    ) s
    """,
)
_EXTEND = Sql(
    """
    UPDATE skips SET last_at = r.until, ticks = ticks + r.more, recorded_at = :now
    FROM r WHERE skips.seq == r.skip_seq
    """,
    rows="skip_seq bigint, until bigint, more bigint",
)
_INSERT = Sql(
    """
    INSERT INTO skips (job_name, first_at, last_at, ticks, reason, recorded_at)
    SELECT name, first_at, last_at, ticks, reason, :now FROM r
    """,
    rows="name text, first_at bigint, last_at bigint, ticks bigint, reason bigint",
)


class NewSkip(NamedTuple):
    job_name: str
    skipped: SkippedTicks
    # The tick just before these, if an earlier skip may end with it.
    follows: int | None


def record(tx: Transaction, new: Sequence[NewSkip]) -> None:
    """Consecutive skips for one reason share a row."""
    following = [(skip.job_name,) for skip in new if skip.follows is not None]
    latest = {row[1:]: row[0] for row in tx.run(_LATEST, following)}
    extended, inserted = [], []
    for job_name, skipped, follows in new:
        if (seq := latest.get((job_name, follows, skipped.reason))) is not None:
            extended.append((seq, skipped.last_at, skipped.ticks))
        else:
            inserted.append((job_name, *skipped))
        tx.changes.skipped_ticks[skipped.reason] += skipped.ticks or MAX_COUNTED_SKIPS + 1
    tx.run(_EXTEND, extended, now=tx.now)
    tx.run(_INSERT, inserted, now=tx.now)


def newest(
    tx: Transaction, job_name: str, before_seq: int | None, most: int, since: int = EARLIEST
) -> list[tuple[int, SkippedTicks]]:
    query = sa.select(skips.c.seq, *skips.c[SkippedTicks._fields])
    query = query.where(skips.c.job_name == job_name).order_by(skips.c.seq.desc()).limit(most)
    query = query.where(skips.c.recorded_at > since)
    if before_seq is not None:
        query = query.where(skips.c.seq < before_seq)
    return [(seq, SkippedTicks(*fields)) for seq, *fields in tx.execute(query)]
