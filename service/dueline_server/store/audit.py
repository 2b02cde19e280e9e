"""Stores, finds and prunes audit entries."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dueline_server.domain.access import Principal
from dueline_server.domain.audit import Effect, Entry, Kind, Subject, scope_of
from dueline_server.domain.times import EARLIEST, NEVER
from dueline_server.store.db.statement import Param, Row, Rows, Statement, in_list, insert_missing
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import audit_entries, audit_subjects

# One read looks at no more entries than this, however few of them match.
ENTRIES_PER_READ = 20_000

_entry, _subject = audit_entries.c, audit_subjects.c
_FIELDS = [_entry[name] for name in Entry._fields]


def _add_entry(dialect: Any) -> Any:
    values = {
        name: Param(name, _entry[name].type) for name in (*Entry._fields, "queue", "tenant_id")
    }
    insert = dialect.insert(audit_entries).values(values)
    new = insert.excluded
    shared = {
        name: sa.case((_entry[name] == new[name], new[name])) for name in ("queue", "tenant_id")
    }
    changed = shared | {"changed": _entry.changed + new.changed}
    return insert.on_conflict_do_update(index_elements=["id"], set_=changed)


_ADD_ENTRY: Statement[Row] = Statement(sqlite=_add_entry(sqlite), postgresql=_add_entry(postgresql))
_subjects = Rows(name=sa.Text, kind=sa.Text, entry_id=_entry.id.type, effect=sa.BigInteger)
_ADD_SUBJECTS = insert_missing(audit_subjects, sa.select(_subjects), _subjects)


def record(tx: Transaction, entry: Entry, subjects: Sequence[Subject]) -> None:
    """The later batches of one call have the id of the first, and add to its entry."""
    queue, tenant_id = scope_of(subjects)
    tx.send(_ADD_ENTRY, **entry._asdict(), queue=queue, tenant_id=tenant_id)
    rows = [(each.name, each.kind.value, entry.id, each.effect.value) for each in subjects]
    tx.send(_ADD_SUBJECTS, rows)


class Filter(NamedTuple):
    """An empty text matches every entry."""

    actor: str = ""
    address: str = ""
    method: str = ""
    target: str = ""
    reason: str = ""
    start: int = EARLIEST
    end: int = NEVER


def _visible_to(reader: Principal) -> sa.Select[Any]:
    query = sa.select(*_FIELDS)
    if reader.tenant_id is not None:
        query = query.where(_entry.tenant_id == reader.tenant_id)
    return query if reader.queues is None else query.where(_entry.queue.in_(reader.queues))


def newest(
    tx: Transaction, reader: Principal, wanted: Filter, before: int | None, most: int
) -> tuple[list[tuple[int, Entry]], int | None]:
    """Returns the matches of one stretch by seq, and where to go on from, or None at the end."""
    bounds = (
        sa.select(bound(_entry.seq)).scalar_subquery() for bound in (sa.func.min, sa.func.max)
    )
    first, last = tx.execute(sa.select(*bounds)).one()
    if first is None:
        return [], None
    before = min(before or NEVER, last + 1)
    floor = before - ENTRIES_PER_READ
    query = _visible_to(reader).add_columns(_entry.seq).where(_entry.seq.between(floor, before - 1))
    # The sum keeps the planner on the primary key, which bounds the read and gives the order.
    query = query.where((_entry.at + 0).between(_big(wanted.start), _big(wanted.end - 1)))
    for name in ("actor", "address", "method"):
        if value := getattr(wanted, name):
            query = query.where(_entry[name] == value)
    if wanted.target:
        touched = sa.select(_subject.entry_id).where(_subject.name == wanted.target)
        query = query.where((_entry.target == wanted.target) | _entry.id.in_(touched))
    if wanted.reason:
        query = query.where(_entry.reason.icontains(wanted.reason, autoescape=True))
    rows = tx.execute(query.order_by(_entry.seq.desc()).limit(most))
    found = [(seq, Entry(*fields)) for *fields, seq in rows]
    reached = found[-1][0] if len(found) == most else floor
    return found, reached if reached > first else None


def _big(number: int) -> sa.ColumnElement[int]:
    return sa.literal(number, sa.BigInteger)


def latest(
    tx: Transaction,
    reader: Principal,
    kind: Kind,
    names: Collection[str],
    effects: Collection[Effect],
    between: tuple[int, int] = (EARLIEST, NEVER),
) -> tuple[Entry, Effect] | None:
    """The last entry that had one of these effects on these records, if the reader may see it."""
    query = (
        sa.select(_entry.seq, _subject.effect)
        .join_from(audit_subjects, audit_entries, _entry.id == _subject.entry_id)
        .where(_subject.name.in_(names), _subject.kind == kind.value)
        .where(_subject.effect.in_([effect.value for effect in effects]))
        .where((_entry.at + 0).between(_big(between[0]), _big(between[1])))
    )
    last = tx.execute(query.order_by((_entry.seq + 0).desc()).limit(1)).first()
    # An earlier entry must not stand in for one that the reader may not see.
    row = last and tx.execute(_visible_to(reader).where(_entry.seq == last.seq)).first()
    return (Entry(*row), Effect(last.effect)) if last and row else None


_OLD_ENTRIES: Statement[tuple[str]] = Statement(
    sa.select(_entry.id).where(_entry.at < Param("cutoff")).order_by(_entry.at).limit(Param("most"))
)
_of_entries = in_list(_subject.entry_id, "ids")
_SUBJECTS: Statement[tuple[str, str]] = Statement(
    sa.select(_subject.name, _subject.entry_id).where(_of_entries).limit(Param("most"))
)
_DELETE_SUBJECTS: Statement[Row] = Statement(audit_subjects.delete().where(_of_entries))
_DELETE_NAMED_SUBJECTS: Statement[Row] = Statement(
    audit_subjects.delete().where(in_list(_subject.name, "names"), _of_entries)
)
_DELETE_ENTRIES: Statement[Row] = Statement(audit_entries.delete().where(in_list(_entry.id, "ids")))


def prune(tx: Transaction, cutoff: int, most: int) -> int:
    """Returns about how many rows it deleted, and at least `most` if any old ones are left."""
    ids = [entry_id for (entry_id,) in tx.run(_OLD_ENTRIES, cutoff=cutoff, most=most)]
    if not ids:
        return 0
    # One entry may have a million subjects, so it goes only after the last batch of them.
    subjects = tx.run(_SUBJECTS, ids=ids, most=most)
    if len(subjects) == most:
        names, of_entries = map(set, zip(*subjects, strict=True))
        tx.send(_DELETE_NAMED_SUBJECTS, names=names, ids=of_entries)
        return most
    tx.send(_DELETE_SUBJECTS, ids=ids)
    tx.send(_DELETE_ENTRIES, ids=ids)
    return len(ids)
