"""The steps of a copy. The target gets everything in one commit, and the source never changes."""

import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager

import sqlalchemy as sa

from dueline_server.domain.times import SECOND
from dueline_server.store.cluster.presence import GONE_AFTER_US
from dueline_server.store.copying.sides import PostgresSide, Row, Side, SqliteSide
from dueline_server.store.db.database import Database, first_line
from dueline_server.store.db.sqlite import Sqlite
from dueline_server.store.migrations import upgrade
from dueline_server.store.tables import (
    SCHEMA_VERSION,
    VERSION_TABLE,
    backlog_samples,
    metadata,
    servers,
    workers,
)

# Called with a table's name, the rows copied so far and the rows in all, over all tables.
Progress = Callable[[str, int, int], None]

# A batch is all that is in memory. It ends at either limit, as one row may hold megabytes.
_BATCH_ROWS = 5_000
_BATCH_BYTES = 4 * 1024 * 1024
# A server that was only tried out on the target leaves rows in these, which are worth nothing.
_PRESENCE_TABLES = (servers.name, workers.name, backlog_samples.name)


class CannotCopy(Exception):
    """The message is one line for the operator."""


def copy_database(source: Database, target: Database, on_progress: Progress) -> dict[str, int]:
    """Returns each table's count of rows. Raises CannotCopy or CannotOpen."""
    if source.location == target.location:
        raise CannotCopy(f"the source and the target are both {source.location}")
    _refuse_foreign_file(target)
    with ExitStack() as stack:
        reading = stack.enter_context(_alone_with(source))
        with _blamed_on(source):
            # This is rolled back, so an older Dueline can still open the source.
            _upgrade(reading)
            _refuse_rows_left_behind(reading)
            counts = {table.name: reading.count(table.name) for table in metadata.sorted_tables}
        writing = stack.enter_context(_alone_with(target))
        with _blamed_on(target):
            _refuse_unless_empty(writing)
            _upgrade(writing)
            _copy_tables(reading, writing, counts, on_progress)
            writing.connection.commit()
    return counts


def _refuse_foreign_file(target: Database) -> None:
    if not isinstance(target, Sqlite) or not target.path.exists():
        return
    # A connection of its own: the server's would switch the file to WAL mode.
    with _blamed_on(target), closing(sqlite3.connect(target.path)) as raw:
        names = {name for (name,) in raw.execute("SELECT name FROM sqlite_master")}
    if names and VERSION_TABLE not in names:
        raise CannotCopy(f"{target.location} is not empty: it is another program's database")


@contextmanager
def _alone_with(database: Database) -> Iterator[Side]:
    """No server can use the database meanwhile. What is not committed is rolled back."""
    if isinstance(database, Sqlite):
        database.claim_for_server()
    with _blamed_on(database), database.engine.connect() as connection:
        side = (PostgresSide if database.shared else SqliteSide)(database, connection)
        side.begin()
        if database.shared and servers.name in side.table_names():
            _refuse_if_served(side)
        yield side


@contextmanager
def _blamed_on(database: Database) -> Iterator[None]:
    try:
        yield
    except (sa.exc.DBAPIError, database.driver_error) as error:
        cause = first_line(getattr(error, "orig", None) or error)
        raise CannotCopy(f"cannot use {database.location}: {cause}") from None


def _refuse_if_served(side: Side) -> None:
    last_seen_at = side.connection.scalar(sa.select(sa.func.max(servers.c.last_seen_at)))
    if last_seen_at is not None and side.now() - last_seen_at < GONE_AFTER_US:
        raise CannotCopy(
            f"a server is using {side.database.location}; stop it first"
            f" (one that was killed counts for {GONE_AFTER_US // SECOND} s more)"
        )


def _upgrade(side: Side) -> None:
    version = None
    if VERSION_TABLE in side.table_names():
        version = side.connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if version is not None and version > SCHEMA_VERSION:
        raise CannotCopy(
            f"{side.database.location} has schema version {version}, newer than this Dueline's "
            f"{SCHEMA_VERSION}; upgrade Dueline"
        )
    if version != SCHEMA_VERSION:
        side.database.prepare_schema(side.connection)
        upgrade(side.connection, is_new_database=version is None)


def _refuse_rows_left_behind(source: Side) -> None:
    """A SQLite file may hold a replicator's tables, but PostgreSQL's schema is Dueline's alone."""
    if not source.database.shared:
        return
    for name in sorted(source.table_names() - {VERSION_TABLE, *metadata.tables}):
        if source.count(name):
            raise CannotCopy(
                f"the table {name} of {source.database.location} has rows that a copy would leave"
                " behind"
            )


def _refuse_unless_empty(target: Side) -> None:
    for name in sorted(target.table_names() - {VERSION_TABLE, *_PRESENCE_TABLES}):
        if target.count(name):
            raise CannotCopy(f"{target.database.location} is not empty: its table {name} has rows")


def _copy_tables(source: Side, target: Side, counts: dict[str, int], on_progress: Progress) -> None:
    copied, total = 0, sum(counts.values())
    for table in metadata.sorted_tables:
        target.connection.execute(table.delete())
        with closing(_batches(source, table)) as batches:
            for batch in batches:
                target.insert(table, batch)
                copied += len(batch)
                on_progress(table.name, copied, total)
        if (arrived := target.count(table.name)) != counts[table.name]:
            raise CannotCopy(f"{arrived:,} of {counts[table.name]:,} rows of {table.name} arrived")
        _carry_numbering(source, target, table)
        target.analyze(table)


def _batches(source: Side, table: sa.Table) -> Generator[list[Row], None, None]:
    batch: list[Row] = []
    size = 0
    with _blamed_on(source.database), closing(source.rows(table)) as rows:
        for row in rows:
            batch.append(row)
            size += sum(len(value) for value in row if isinstance(value, bytes | str))
            if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _carry_numbering(source: Side, target: Side, table: sa.Table) -> None:
    """The highest number left is not enough: a pruned run's number may not be used again."""
    column = table.autoincrement_column
    if column is None:
        return
    with _blamed_on(source.database):
        highest = source.connection.scalar(sa.select(sa.func.max(column))) or 0
        last = max(highest, source.last_number(column))
    target.continue_numbering(column, last)
