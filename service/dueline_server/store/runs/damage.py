"""Statements for finding and setting aside the runs that are on corrupt pages."""

from collections.abc import Collection

import sqlalchemy as sa

from dueline_server.domain.runs import Run
from dueline_server.store.db.statement import Param, Row, Statement, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.rows import run_columns
from dueline_server.store.tables import checkpoints, run_bodies, run_states

_READ: dict[str, Statement[Row]] = {
    value.name: Statement(sa.select(value).where(value.table.c.seq == Param("seq")))
    for value in (run_bodies.c.data, checkpoints.c.checkpoint)
}
PARTS = tuple(_READ)

_among_seqs = in_list(run_states.c.seq, "seqs")
_LOCK = Statement(
    sa.select(*run_columns()).where(_among_seqs).order_by(run_states.c.seq).with_for_update(),
    returns=Run,
)
_HIDE_DATA: Statement[Row] = Statement(run_states.update().where(_among_seqs).values(data_bytes=0))


def read(tx: Transaction, seq: int, part: str) -> None:
    tx.run(_READ[part], seq=seq)


def lock_pending(tx: Transaction, seqs: Collection[int]) -> list[Run]:
    return [run for run in tx.run(_LOCK, seqs=seqs) if run.is_pending]


def hide_data(tx: Transaction, seqs: Collection[int]) -> None:
    """The runs then read as if they had no data, so that callers can still get and list them."""
    tx.send(_HIDE_DATA, seqs=seqs)
