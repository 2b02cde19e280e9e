"""The rows that `dueline.enqueue` and `dueline.publish` append, until a server admits them."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.inbox import EVENT_MARK
from dueline_server.store.db.statement import Param, Row, Statement, columns_of, in_list
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import inbox

_row = inbox.c


class InboxRow(NamedTuple):
    seq: int
    id: str
    job_type: str
    is_binary: bool
    # The other fields of a NewRun, in protobuf's JSON form. Empty if there are none.
    options_json: bytes
    data: bytes

    @property
    def is_event(self) -> bool:
        """If so, `job_type` has its name, and `options_json` the rest of a PublishEventRequest."""
        return self.job_type.startswith(EVENT_MARK)


class Head(NamedTuple):
    rows: list[InboxRow]
    has_more: bool


class Backlog(NamedTuple):
    runs: int
    oldest_added_at: int | None


# The inbox is usually empty when a plan is made, and the plan must still do when it is huge.
_PLAN_BY_INDEX: Statement[Row] = Statement(
    postgresql=sa.select(
        *(sa.func.set_config(name, "off", True) for name in ("enable_seqscan", "enable_sort"))
    )
)
_size = sa.func.length(_row.data) + sa.func.length(_row.options_json)
_OLDEST_SIZES: Statement[tuple[int, int]] = Statement(
    sa.select(_row.seq, _size).order_by(_row.seq).limit(Param("most"))
)
_among_seqs = in_list(_row.seq, "seqs")
_READ = Statement(
    sa.select(*columns_of(InboxRow, inbox)).where(_among_seqs).order_by(_row.seq), returns=InboxRow
)
_LOCK: Statement[tuple[int, str]] = Statement(
    sa.select(_row.seq, _row.id).where(_among_seqs).with_for_update(skip_locked=True)
)
_DELETE: Statement[Row] = Statement(inbox.delete().where(_among_seqs))
_NEWEST: Statement[tuple[str]] = Statement(sa.select(_row.id).order_by(_row.seq.desc()).limit(1))
_ANY_OF: Statement[Row] = Statement(sa.select(_row.seq).where(in_list(_row.id, "ids")).limit(1))


def head(tx: Transaction, most_rows: int, most_bytes: int) -> Head:
    """The oldest rows, and at least one if there is any. Takes a transaction that only reads.

    It always starts from the front, as a slow caller commits rows behind those already admitted.
    """
    tx.send(_PLAN_BY_INDEX)
    oldest = tx.run(_OLDEST_SIZES, most=most_rows + 1)
    seqs: list[int] = []
    for seq, size in oldest[:most_rows]:
        most_bytes -= size
        if seqs and most_bytes < 0:
            break
        seqs.append(seq)
    return Head(tx.run(_READ, seqs=seqs) if seqs else [], has_more=len(seqs) < len(oldest))


def lock_in_order(tx: Transaction, rows: Sequence[InboxRow]) -> list[InboxRow]:
    """Stops at the first row that another server has taken, so that none overtakes it."""
    locked = set(tx.run(_LOCK, seqs=[row.seq for row in rows]))
    # The id counts too, since a standby that has just been promoted may reuse a number.
    return list(takewhile(lambda row: (row.seq, row.id) in locked, rows))


def delete(tx: Transaction, seqs: Collection[int]) -> None:
    tx.send(_DELETE, seqs=seqs)


def newest_ids(tx: Transaction) -> list[str]:
    """The id of the newest row, if there is one."""
    tx.send(_PLAN_BY_INDEX)
    return [row_id for (row_id,) in tx.run(_NEWEST)]


def holds_any(tx: Transaction, ids: Collection[str]) -> bool:
    tx.send(_PLAN_BY_INDEX)
    return bool(tx.run(_ANY_OF, ids=ids))


def backlog(tx: Transaction) -> Backlog:
    return Backlog(*tx.execute(sa.select(sa.func.count(), sa.func.min(_row.added_at))).one())
