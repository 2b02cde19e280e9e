"""Statements for the hot path: SQLAlchemy Core, compiled once for each database.

Runs change in sets of thousands, where building and binding a Core statement for each call costs
more than running it. So a `Statement` is built once, at import, from ordinary Core and the few
constructs below. Python values in it become literals; what varies is a `Param` or a `Rows`.
Records that change one at a time need none of this, and go through `Transaction.execute`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

Record = TypeVar("Record", bound=tuple[Any, ...])
Row = tuple[Any, ...]

# Stands on both sides of a placeholder in compiled text. SQL cannot contain it.
_MARK = "\0"


class Placeholder(NamedTuple):
    """A place in compiled text that the driver fills."""

    # "value", "list", "column" (one column of the rows, as a list) or "rows" (all of them).
    kind: str
    name: str
    # PostgreSQL's name for the type of the value, or of each element.
    sql_type: str


class Param(sa.ColumnElement[Any]):
    """A value that is given, by name, each time the statement is sent."""

    inherit_cache = False

    def __init__(self, name: str, type_: Any = sa.BigInteger) -> None:
        self.param_name = name
        self.type = sa.types.to_instance(type_)


class Rows(sa.TableClause):
    """A table, named `r`, of the rows that are sent with the statement."""

    inherit_cache = False

    def __init__(self, **types: Any) -> None:
        super().__init__("r", *(sa.column(name, kind) for name, kind in types.items()))


class _ByDatabase(sa.ColumnElement[Any]):
    inherit_cache = False

    def __init__(self, type_: Any, **forms: sa.ColumnElement[Any]) -> None:
        self.type = sa.types.to_instance(type_)
        self.forms = forms

    @property
    def _from_objects(self) -> list[sa.FromClause]:
        return self.forms["sqlite"]._from_objects


class _List(sa.ColumnElement[Any]):
    inherit_cache = False

    def __init__(self, kind: str, name: str, element_type: Any) -> None:
        self.kind, self.list_name, self.element_type = kind, name, element_type


def in_list(column: sa.ColumnElement[Any], name: str) -> sa.ColumnElement[bool]:
    """Whether the column is among the values of the parameter `name`, a list of any length."""
    values = _List("list", name, column.type)
    elements: sa.Select[Any] = sa.select(sa.column("value")).select_from(sa.func.json_each(values))
    return _ByDatabase(
        sa.types.NullType, sqlite=column.in_(elements), postgresql=column == sa.any_(values)
    )


def in_column(column: sa.ColumnElement[Any], given: sa.ColumnClause[Any]) -> sa.ColumnElement[bool]:
    """Whether the column is among the values of one column of `Rows`. For PostgreSQL only."""
    return column == sa.any_(_List("column", given.name, given.type))


def in_query(column: sa.ColumnElement[Any], query: sa.Select[Any]) -> sa.ColumnElement[bool]:
    """IN, written so that PostgreSQL runs the query first and then probes the column's index."""
    as_array = column == sa.any_(sa.func.array(query.scalar_subquery()))
    return _ByDatabase(sa.types.NullType, sqlite=column.in_(query), postgresql=as_array)


def key_is(key: sa.ColumnElement[Any], given: sa.ColumnClause[Any]) -> sa.ColumnElement[bool]:
    """The join that finds each of the given `Rows` by an index on `key`."""
    # The second condition reaches the index whatever PostgreSQL believes of the table's size.
    among = in_column(key, given)
    return _ByDatabase(
        sa.types.NullType, sqlite=key == given, postgresql=sa.and_(key == given, among)
    )


def any_row(query: sa.Select[Any]) -> sa.ColumnElement[bool]:
    """EXISTS, for a query whose column is never null. PostgreSQL cannot turn it into a join."""
    return query.limit(1).scalar_subquery().is_not(None)


def unless_empty(key: sa.Column[Any], value: Any, otherwise: Any = None) -> sa.ColumnElement[Any]:
    """`value`, which looks something up in the table of the indexed column `key`.

    For a table that is mostly empty, which is then found out once rather than for each row.
    """
    return sa.case((any_row(sa.select(key).correlate(None)), value), else_=otherwise)


def by_database(
    *, sqlite: sa.ColumnElement[bool], postgresql: sa.ColumnElement[bool]
) -> sa.ColumnElement[bool]:
    return _ByDatabase(sa.types.NullType, sqlite=sqlite, postgresql=postgresql)


def least(*values: Any) -> sa.ColumnElement[int]:
    return _ByDatabase(
        sa.BigInteger, sqlite=sa.func.min(*values), postgresql=sa.func.least(*values)
    )


def greatest(*values: Any) -> sa.ColumnElement[int]:
    return _ByDatabase(
        sa.BigInteger, sqlite=sa.func.max(*values), postgresql=sa.func.greatest(*values)
    )


def microseconds(timestamp: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
    """A PostgreSQL timestamp or interval, in the unit that the tables use."""
    return sa.cast(sa.extract("epoch", timestamp) * 1_000_000, sa.BigInteger)


# As a subquery it is worked out once, and not for each row.
_began_at = sa.select(microseconds(sa.func.transaction_timestamp())).scalar_subquery()
# The transaction's time. Unlike `Transaction.now`, it needs no round trip to learn it first.
NOW = _ByDatabase(
    sa.BigInteger,
    sqlite=Param("now"),
    postgresql=sa.func.coalesce(Param("now"), _began_at),
)


class Statement(Generic[Record]):
    """`portable` serves each database that is not given a form of its own.

    On a database that has neither, the statement does nothing and returns no rows.
    """

    def __init__(
        self,
        portable: sa.ClauseElement | None = None,
        *,
        sqlite: sa.ClauseElement | None = None,
        postgresql: sa.ClauseElement | None = None,
        rows: Rows | None = None,
        returns: type[Record] | None = None,
    ) -> None:
        self.forms = {
            "sqlite": portable if sqlite is None else sqlite,
            "postgresql": portable if postgresql is None else postgresql,
        }
        self.row_columns = [] if rows is None else [column.name for column in rows.c]
        self.writes = any(getattr(form, "is_dml", False) for form in self.forms.values())
        self.make_record: Callable[[Any], Any] = record_maker(returns) if returns else tuple


def rows_of(table: sa.Table, names: Iterable[str]) -> Rows:
    return Rows(**{name: table.c[name].type for name in names})


def insert_rows(table: sa.Table, names: Iterable[str], **same: Any) -> Statement[Row]:
    """Takes rows of these columns. `same` has the columns that are the same for every row."""
    rows = rows_of(table, names)
    query = sa.select(rows, *same.values())
    return Statement(table.insert().from_select([*rows.c.keys(), *same], query), rows=rows)


def update_rows(key: sa.Column[Any], names: Sequence[str], **same: Any) -> Statement[Row]:
    """Takes rows of a key and these columns, and sets `same` in each of those rows too."""
    rows = rows_of(key.table, (key.name, *names))
    update = key.table.update().where(key_is(key, rows.c[key.name]))
    return Statement(update.values({name: rows.c[name] for name in names} | same), rows=rows)


def upsert(table: sa.Table) -> Statement[Row]:
    """Takes whole rows of the table, and replaces any stored row that has the same primary key."""
    rows = rows_of(table, table.c.keys())

    def form(dialect: Any) -> Any:
        # Without a WHERE, SQLite would read ON CONFLICT as part of a join.
        insert = dialect.insert(table).from_select(table.c.keys(), sa.select(rows).where(sa.true()))
        values = {c.name: insert.excluded[c.name] for c in table.c if not c.primary_key}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)

    return Statement(sqlite=form(sqlite), postgresql=form(postgresql), rows=rows)


def insert_missing(
    table: sa.Table,
    query: sa.Select[Any],
    rows: Rows | None = None,
    columns: Sequence[str] | None = None,
) -> Statement[Row]:
    """Inserts what `query` selects, in `columns` or else all of them, unless its key is taken."""

    def form(dialect: Any) -> Any:
        # Without a WHERE, SQLite would read ON CONFLICT as part of a join.
        insert = dialect.insert(table).from_select(
            columns or table.c.keys(), query.where(sa.true())
        )
        return insert.on_conflict_do_nothing()

    return Statement(sqlite=form(sqlite), postgresql=form(postgresql), rows=rows)


def record_maker(record: type[Record]) -> Callable[[Any], Record]:
    """Like a named tuple's `_make`, which is written in Python and takes three times as long."""
    return partial(tuple.__new__, record)


def columns_of(record: Any, table: sa.FromClause, **others: Any) -> list[Any]:
    """The column for each field of a named tuple, in order. `others` has those that differ."""
    return [others[name] if name in others else table.c[name] for name in record._fields]


def first_per_row(
    rows: Rows,
    first: sa.Select[Any],
    key: sa.Column[Any],
    columns: Callable[[sa.FromClause], list[Any]],
    *,
    only_one: bool = False,
) -> dict[str, Any]:
    """The two forms of a query that runs `first` once for each given row.

    `first` selects `key`, the primary key of a table, with a limit and a condition that names
    `rows`. `columns` chooses what to return, given that table. With `only_one`, for a limit of 1,
    SQLite need not build a temporary table for each row.
    """
    table, first = key.table, first.correlate(rows)
    found = table.alias("found")
    lateral = first.with_only_columns(*table.c).lateral("found")
    found_key = found.c[key.name]
    is_first = found_key == first.scalar_subquery() if only_one else found_key.in_(first)
    return {
        "sqlite": sa.select(*columns(found)).select_from(rows.join(found, is_first)),
        "postgresql": sa.select(*columns(lateral)).select_from(rows.join(lateral, sa.true())),
        "rows": rows,
    }


class _WithLiterals(SQLCompiler):
    """SQLAlchemy's own option for this does not reach a RETURNING clause."""

    def visit_bindparam(self, bindparam: Any, **options: Any) -> str:  # type: ignore[override]
        return str(self.render_literal_bindparam(bindparam, **options))  # type: ignore[no-untyped-call]


_DIALECTS: dict[str, sa.Dialect] = {
    "sqlite": sqlite.dialect(paramstyle="named"),
    "postgresql": postgresql.dialect(paramstyle="named"),  # type: ignore[no-untyped-call]
}
_COMPILERS = {
    name: type("Compiler", (_WithLiterals, dialect.statement_compiler), {})
    for name, dialect in _DIALECTS.items()
}


@cache
def compiled(statement: Statement[Any], database: str) -> list[str | Placeholder] | None:
    """The statement's text, cut at its placeholders."""
    form = statement.forms[database]
    if form is None:
        return None
    if isinstance(form, sa.Insert | sa.Update):
        # Any error rolls the whole transaction back, so no statement needs a journal to undo it.
        form = form.inline().prefix_with("OR FAIL", dialect="sqlite")
    text = str(_COMPILERS[database](_DIALECTS[database], form))
    return [
        Placeholder(*part.split(" ", 2)) if position % 2 else part
        for position, part in enumerate(text.split(_MARK))
    ]


def _placeholder(kind: str, name: str, type_: Any) -> str:
    # A collation belongs to a column, and cannot be part of a cast.
    sql_type = type_.compile(_DIALECTS["postgresql"]).partition(" COLLATE")[0].lower()
    return f"{_MARK}{kind} {name} {sql_type}{_MARK}"


@compiles(Param)
def _compile_param(param: Param, compiler: SQLCompiler, **_: Any) -> str:
    return _placeholder("value", param.param_name, param.type)


@compiles(_List)
def _compile_list(values: _List, compiler: SQLCompiler, **_: Any) -> str:
    return _placeholder(values.kind, values.list_name, values.element_type)


@compiles(_ByDatabase)
def _compile_by_database(element: _ByDatabase, compiler: SQLCompiler, **options: Any) -> str:
    options.pop("add_to_result_map", None)
    return f"({compiler.process(element.forms[compiler.dialect.name], **options)})"


@compiles(Rows, "postgresql")
def _compile_rows_as_arrays(rows: Rows, compiler: SQLCompiler, **_: Any) -> str:
    arrays = ", ".join(_placeholder("column", column.name, column.type) for column in rows.c)
    return f"unnest({arrays}) AS r({', '.join(rows.c.keys())})"


@compiles(Rows, "sqlite")
def _compile_rows_as_values(rows: Rows, compiler: SQLCompiler, **_: Any) -> str:
    names = ", ".join(f"column{n} AS {column.name}" for n, column in enumerate(rows.c, 1))
    return f"(SELECT {names} FROM (VALUES {_MARK}rows r record{_MARK})) AS r"
