"""Stores new runs, and the data of any run."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.limits import MIB
from dueline_server.domain.runs import InsertParams, Phase, WaitReason
from dueline_server.domain.tags import index_key
from dueline_server.store.db.statement import NOW, Param, Row, Rows, Statement, key_is, rows_of
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.limits.waiters import turn_of_new
from dueline_server.store.runs.lookup import id_is, seq_of
from dueline_server.store.tables import run_bodies, run_states, run_tags

_run = run_states.c

# Both drivers make several copies of what a statement is given, and keep buffers of that size.
_MAX_BYTES_AT_ONCE = 2 * MIB


class NewRow(NamedTuple):
    """The columns of a new run, but for its id and data."""

    lane_id: int
    phase: int
    run_at: int
    start_deadline_at: int | None
    from_tick: int
    debounce_key: str | None
    blocked_by: str | None
    # The rest are copied from `InsertParams`, by name.
    priority: int
    wait_reason: WaitReason | None
    timeout_ms: int
    tenant_id: int | None
    job_name: str | None
    scheduled_for: int | None
    parent_id: str | None
    root_id: str | None
    dependency_count: int
    quota_id: int | None
    slot_key: str | None
    concurrency_key: str | None
    unique_key: str | None
    spec: bytes

    @classmethod
    def of(
        cls, params: InsertParams, lane_id: int, phase: Phase, run_at: int, deadline: int | None
    ) -> "NewRow":
        debounce_key = params.debounce.key if params.debounce else None
        blocked_by = None if phase == Phase.READY else params.slot_key
        own = lane_id, int(phase), run_at, deadline, int(params.from_tick), debounce_key, blocked_by
        return cls._make(own + _copied_fields(params))


_copied_fields = attrgetter(*NewRow._fields[NewRow._fields.index("priority") :])


def _rows_of(*names: str) -> Rows:
    return rows_of(run_states, names)


def _insert_states(**given: Any) -> sa.Insert:
    """A column that is not given is a parameter, the same for all the runs."""
    values = given | {n: Param(n, _run[n].type) for n in NewRow._fields if n not in given}
    values |= {"added_at": NOW, "orig_run_at": values["run_at"]}
    values["turn"] = turn_of_new(values["seq"], values["concurrency_key"], values["wait_reason"])
    query = sa.select(*values.values())
    return run_states.insert().from_select(list(values), query, include_defaults=False)


def _insert_states_of(bodies: sa.FromClause) -> sa.Insert:
    return _insert_states(**dict(bodies.c.items()))


_body = run_bodies.c
_bodies = Rows(id=_run.id.type, data=sa.LargeBinary)
_insert_bodies = run_bodies.insert().from_select(["id", "data"], sa.select(_bodies))
_INSERT_BODIES: Statement[Row] = Statement(_insert_bodies, rows=_bodies)
_states = _rows_of("id", "data_bytes", *NewRow._fields)
_INSERT_STATES: Statement[Row] = Statement(
    _insert_states(seq=seq_of(_states.c.id), **dict(_states.c.items())), rows=_states
)

# Most batches differ only in id and data. Their states are made from their bodies, which costs
# much less than binding each value. SQLite needs a second statement, but has no other writer.
_of_body = _body.seq, _body.id, sa.func.length(_body.data).label("data_bytes")
_INSERT_ALIKE: Statement[Row] = Statement(
    sqlite=_insert_bodies,
    postgresql=_insert_states_of(_insert_bodies.returning(*_of_body).cte("bodies")),
    rows=_bodies,
)
_last_seq = sa.select(sa.func.max(_body.seq)).correlate(None).scalar_subquery()
_newest = sa.select(*_of_body).where(_body.seq > _last_seq - Param("count")).subquery()
_INSERT_STATES_OF_NEWEST: Statement[Row] = Statement(sqlite=_insert_states_of(_newest))

_tags = Rows(id=_run.id.type, tag=sa.Text)
_INDEX_TAGS: Statement[Row] = Statement(
    run_tags.insert().from_select(["tag", "seq"], sa.select(_tags.c.tag, seq_of(_tags.c.id))),
    rows=_tags,
)

_SET_DATA: Statement[Row] = Statement(
    run_bodies.update().where(key_is(_body.id, _bodies.c.id)).values(data=_bodies.c.data),
    rows=_bodies,
)


def _set_by_id(name: str) -> Statement[Row]:
    rows = _rows_of("id", name)
    update = run_states.update().where(id_is(rows.c.id)).values({name: rows.c[name]})
    return Statement(update, rows=rows)


_SET_DATA_BYTES, _COUNT_CHILDREN = _set_by_id("data_bytes"), _set_by_id("children")


def insert(
    tx: Transaction, ids: Sequence[str], datas: Sequence[bytes], rows: Sequence[NewRow]
) -> None:
    """Stores new runs. An id or a unique key that is taken raises Conflict.

    `rows` has one row for each id, or a single row that all the runs share.
    """
    if len(ids) > 1 and sum(map(len, datas)) > _MAX_BYTES_AT_ONCE:
        half = len(ids) // 2
        for part in (slice(half), slice(half, None)):
            insert(tx, ids[part], datas[part], rows if len(rows) == 1 else rows[part])
            tx.flush()
        return
    bodies = list(zip(ids, datas, strict=True))
    if len(rows) == 1:
        shared = rows[0]._asdict()
        tx.send(_INSERT_ALIKE, bodies, **shared)
        tx.send(_INSERT_STATES_OF_NEWEST, count=len(bodies), **shared)
    else:
        tx.send(_INSERT_BODIES, bodies)
        each = zip(ids, map(len, datas), rows, strict=True)
        tx.send(_INSERT_STATES, [(run_id, size, *row) for run_id, size, row in each])


def index_tags(tx: Transaction, ids: Sequence[str], params: Sequence[InsertParams]) -> None:
    runs = zip(ids, params, strict=True)
    tx.send(_INDEX_TAGS, [(run_id, index_key(tag)) for run_id, each in runs for tag in each.tags])


def replace_data(tx: Transaction, by_run_id: Mapping[str, bytes]) -> None:
    tx.send(_SET_DATA, list(by_run_id.items()))
    tx.send(_SET_DATA_BYTES, [(run_id, len(data)) for run_id, data in by_run_id.items()])


def count_children(tx: Transaction, children_by_parent: dict[str, int]) -> None:
    tx.send(_COUNT_CHILDREN, list(children_by_parent.items()))
