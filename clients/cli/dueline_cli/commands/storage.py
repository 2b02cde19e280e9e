"""For the commands that work on the database itself, with no server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from dueline_cli.output import CommandError

if TYPE_CHECKING:
    from dueline_server.store.database import Database


@contextmanager
def database_errors() -> Iterator[None]:
    from dueline_server.domain.errors import Refusal
    from dueline_server.store.database import CannotOpen

    try:
        yield
    except (CannotOpen, Refusal) as error:
        raise CommandError(str(error)) from None


@contextmanager
def opened(db: str, *, create: bool = False) -> Iterator["Database"]:
    from dueline_server.store.opening import database_at, open_database

    with database_errors():
        if not create:
            with closing(database_at(db)) as unopened:
                require_existing(unopened)
        with closing(open_database(db)) as database:
            yield database


def require_existing(database: "Database") -> None:
    """Opening would make a new database out of a mistyped --db, and hide the mistake."""
    import sqlalchemy as sa

    from dueline_server.store.database import first_line
    from dueline_server.store.opening import VERSION_TABLE
    from dueline_server.store.sqlite import Sqlite

    try:
        if isinstance(database, Sqlite):
            found = database.path.is_file() and _has_table(database.path.as_uri(), VERSION_TABLE)
        else:
            from dueline_server.store.postgres import SCHEMA

            with database.engine.connect() as connection:
                found = sa.inspect(connection).has_table(VERSION_TABLE, schema=SCHEMA)
    except (sa.exc.DBAPIError, database.driver_error, OSError) as error:
        cause = first_line(getattr(error, "orig", None) or error)
        raise CommandError(f"cannot open {database.location}: {cause}") from None
    if not found:
        raise CommandError(f"there is no Dueline database at {database.location}; check --db")


def _has_table(file_uri: str, table: str) -> bool:
    import sqlite3

    # A connection of its own: the server's would switch a stranger's file to WAL mode.
    with closing(sqlite3.connect(f"{file_uri}?mode=rw", uri=True)) as raw:
        return bool(raw.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone())
