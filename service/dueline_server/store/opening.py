"""Opens the database that `--db` names, and brings its schema up to date."""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from dueline_server.domain.errors import Unavailable
from dueline_server.store import moved_clock
from dueline_server.store.db.database import CannotOpen, Clock, Database, first_line
from dueline_server.store.db.sqlite import Sqlite
from dueline_server.store.db.sqlite_disks import refuse_network_disk
from dueline_server.store.db.sqlite_overwrites import refuse_foreign_wal
from dueline_server.store.moved_clock import MovableClock
from dueline_server.store.tables import SCHEMA, VERSION_TABLE
from dueline_server.store.upgrading import bring_up_to_date
from dueline_server.store.urls import PostgresUrl, parse_postgres_url, parse_target


def database_at(target: str, clock: Clock | None = None, listen_url: str | None = None) -> Database:
    """Touches nothing yet. `target` is a file path, or a sqlite, postgres or postgresql URL."""
    parsed = parse_target("--db", target)
    if isinstance(parsed, PostgresUrl):
        if isinstance(clock, MovableClock):
            raise CannotOpen("--test-clock works only on SQLite, and --db is PostgreSQL")
        from dueline_server.store.db.postgres import Postgres

        wakeups = parse_postgres_url("--wakeup-db", listen_url) if listen_url else None
        return Postgres(parsed, clock, wakeups)
    if listen_url:
        raise CannotOpen("--wakeup-db applies only when --db is PostgreSQL")
    return Sqlite(parsed, clock)


def open_database(
    target: str, clock: Clock | None = None, listen_url: str | None = None, *, serving: bool = False
) -> Database:
    database = database_at(target, clock, listen_url)
    try:
        if serving and isinstance(database, Sqlite):
            refuse_network_disk(database.path)
            refuse_foreign_wal(database.path)
        bring_up_to_date(database, clock, serving=serving)
        if serving and isinstance(database, Sqlite):
            database.claim_for_server()
            if isinstance(clock, MovableClock):
                clock.ahead_us = moved_clock.read(database)
            else:
                moved_clock.refuse_if_moved(database)
            database.watch_files()
    except (Unavailable, sa.exc.DBAPIError, database.driver_error) as error:
        database.close()
        raise _cannot_open(database, error) from None
    except BaseException:
        database.close()
        raise
    return database


def require_existing(database: Database) -> None:
    """Opening would make a new database out of a mistyped --db, and hide the mistake."""
    try:
        if isinstance(database, Sqlite):
            found = database.path.is_file() and _has_version_table(database.path)
        else:
            with database.engine.connect() as connection:
                found = sa.inspect(connection).has_table(VERSION_TABLE, schema=SCHEMA)
    except (sa.exc.DBAPIError, database.driver_error, OSError) as error:
        raise _cannot_open(database, error) from None
    if not found:
        raise CannotOpen(f"there is no Dueline database at {database.location}; check --db")


def _has_version_table(file: Path) -> bool:
    # A connection of its own: the server's would switch a stranger's file to WAL mode.
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as raw:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return bool(raw.execute(query, [VERSION_TABLE]).fetchone())


def _cannot_open(database: Database, error: Exception) -> CannotOpen:
    cause = first_line(getattr(error, "orig", None) or error)
    if "certificate verify failed" in cause:
        cause += "; name the authority that signed it, with sslrootcert=FILE in the URL"
    return CannotOpen(f"cannot open {database.location}: {cause}")
