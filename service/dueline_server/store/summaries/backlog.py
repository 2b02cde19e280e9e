"""Samples of the backlog. It leaves no other trace, so they are stored for the dashboard's plot."""

from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.times import SECOND
from dueline_server.store.db.statement import NOW, Param, Row, Statement, insert_missing
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.summaries import overview
from dueline_server.store.tables import backlog_samples

SAMPLE_EVERY_US = 10 * SECOND
_KEPT_US = 3_600 * SECOND


class Sample(NamedTuple):
    at: int
    runs: int


_at = backlog_samples.c.at
_SINCE = Statement(
    sa.select(backlog_samples).where(_at >= Param("since")).order_by(_at), returns=Sample
)
_INSERT = insert_missing(backlog_samples, sa.select(Param("at"), Param("runs")))
_old = sa.select(_at).where(_at < NOW - _KEPT_US).with_for_update(skip_locked=True)
_PRUNE: Statement[Row] = Statement(backlog_samples.delete().where(_at.in_(_old)))


def take_sample(tx: Transaction) -> Sample | None:
    """None if some server has stored this interval's already."""
    at = tx.now - tx.now % SAMPLE_EVERY_US
    return None if tx.run(_SINCE, since=at) else Sample(at, overview.backlog(tx))


def record(tx: Transaction, sample: Sample) -> None:
    tx.send(_INSERT, **sample._asdict())
    tx.send(_PRUNE)


def samples(tx: Transaction) -> list[Sample]:
    """The last hour's, oldest first."""
    return tx.run(_SINCE, since=tx.now - _KEPT_US)
