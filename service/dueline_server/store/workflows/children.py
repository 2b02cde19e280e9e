"""The calls by which runs have added children. They last as long as the parent does."""

import json
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.children import ChildCall, StoredCall
from dueline_server.domain.runs import Run
from dueline_server.store.db.statement import Param, Row, Statement, columns_of
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import Uuid, child_calls, child_series


class Found(NamedTuple):
    calls: list[StoredCall]
    series: bytes | None


_call, _series, _run_seq = child_calls.c, child_series.c, Param("run_seq")
_stored = sa.select(*columns_of(StoredCall, child_calls))
_FIND = Statement(
    sa.union_all(
        _stored.where(_call.run_seq == _run_seq, _call.identity == Param("identity", Uuid)),
        _stored.where(_call.run_seq == _run_seq, _call.place == Param("place", Uuid)),
    ),
    returns=StoredCall,
)
_INSERT: Statement[Row] = Statement(
    child_calls.insert().values({each.name: Param(each.name, each.type) for each in _call})
)
_is_series = sa.and_(_series.run_seq == _run_seq, _series.series == Param("series", Uuid))
_FIND_SERIES: Statement[tuple[bytes]] = Statement(sa.select(_series.state).where(_is_series))
_INSERT_SERIES: Statement[Row] = Statement(
    child_series.insert().values({each.name: Param(each.name, each.type) for each in _series})
)
_UPDATE_SERIES: Statement[Row] = Statement(
    child_series.update().where(_is_series).values(state=Param("state", sa.LargeBinary))
)


def find(tx: Transaction, parent: Run, call: ChildCall) -> Found:
    """Reads the stored calls that have this one's identity or place, and its series."""
    calls = tx.send(_FIND, run_seq=parent.seq, identity=call.identity, place=call.place)
    series = tx.send(_FIND_SERIES, run_seq=parent.seq, series=call.series)
    return Found(calls.rows, next((state for (state,) in series.rows), None))


def insert(tx: Transaction, parent: Run, call: ChildCall, child_id: str) -> None:
    fields = call._asdict() | {"arguments": json.dumps(call.arguments).encode()}
    tx.send(_INSERT, run_seq=parent.seq, child_id=child_id, **fields)


def save_series(tx: Transaction, parent: Run, series: str, state: bytes, *, is_new: bool) -> None:
    statement = _INSERT_SERIES if is_new else _UPDATE_SERIES
    tx.send(statement, run_seq=parent.seq, series=series, state=state)
