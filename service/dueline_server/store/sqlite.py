"""SQLite: one file, in WAL mode with a sync on every commit, and one server."""

import fcntl
import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from dueline_server.store.database import READERS, CannotOpen, Clock, Database, system_clock
from dueline_server.store.sql import PARAMETER, Sql, with_rows
from dueline_server.store.transaction import Row

# For RETURNING and UPDATE FROM.
_OLDEST_VERSION = (3, 35)
# Short enough that a caller behind one doomed transaction still hears within 10 s.
_BUSY_TIMEOUT_S = 3
# Rows go in as VALUES lists of a few fixed lengths, so that each statement is compiled once.
_CHUNK_ROWS = (250, 50, 10, 3, 1)
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    # macOS ignores a plain fsync.
    "fullfsync = ON",
    # Some builds zero every freed page, which a queue does all the time.
    "secure_delete = FAST",
    "cache_size = -8192",  # KiB, per connection
    # A hot page is copied back once per checkpoint, so fewer checkpoints write less.
    "wal_autocheckpoint = 4096",  # pages
    "journal_size_limit = 67108864",  # bytes
)
_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_NOTADB,
}


class Sqlite(Database):
    shared = False
    driver_error = sqlite3.Error

    def __init__(self, path: Path, clock: Clock | None) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise CannotOpen(f"SQLite {sqlite3.sqlite_version} is too old; 3.35 is needed")
        self.path = path.expanduser().resolve()
        if not self.path.parent.is_dir():
            raise CannotOpen(f"cannot open {self.path}: its folder does not exist")
        if self.path.is_dir():
            raise CannotOpen(f"cannot open {self.path}: it is a folder, not a file")
        self._clock = clock or system_clock
        self._server_lock: IO[bytes] | None = None
        engine = sa.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sa.QueuePool,
            pool_size=READERS + 2,
            pool_use_lifo=True,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )
        super().__init__(engine, str(self.path))

    def _connect(self) -> sqlite3.Connection:
        raw = sqlite3.connect(
            self.path, timeout=_BUSY_TIMEOUT_S, check_same_thread=False, cached_statements=512
        )
        for pragma in _PRAGMAS:
            raw.execute(f"PRAGMA {pragma}")
        return raw

    def claim_for_server(self) -> None:
        """A second server would not hear of the first one's work, so it is refused."""
        try:
            # Held until the server stops; the kernel lets go if it is killed.
            self._server_lock = open(f"{self.path}.lock", "wb")  # noqa: SIM115
            fcntl.flock(self._server_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotOpen(
                f"another server is using {self.path}; several servers need PostgreSQL"
            ) from None
        except OSError as error:
            raise CannotOpen(f"cannot open {self.path}: {error.strerror}") from None

    def close(self) -> None:
        super().close()
        if self._server_lock is not None:
            self._server_lock.close()

    def copy_to(self, target: Path) -> None:
        """Writes one consistent snapshot, without holding up a live server."""
        with closing(sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_S)) as raw:
            raw.execute("VACUUM INTO ?", (str(target),))

    def begin_write(self, raw: sqlite3.Connection, exclusive: bool) -> int:
        raw.execute("BEGIN IMMEDIATE")
        return self._clock()

    def begin_read(self, raw: sqlite3.Connection) -> int:
        raw.execute("BEGIN")
        return self._clock()

    def try_exclusive(self, raw: sqlite3.Connection) -> bool:
        return True

    def run(
        self, raw: sqlite3.Connection, sql: Sql, rows: Sequence[Row], params: dict[str, Any]
    ) -> list[Row]:
        values = [
            json.dumps(list(params[name])) if is_list else params[name]
            for name, is_list in _parameters(sql)
        ]
        if not rows:
            return raw.execute(translated(sql, 0), values).fetchall()
        returned: list[Row] = []
        done = 0
        for size in _CHUNK_ROWS:
            while len(rows) - done >= size:
                bound = [*chain.from_iterable(rows[done : done + size]), *values]
                returned += raw.execute(translated(sql, size), bound).fetchall()
                done += size
        return returned

    def is_conflict(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_UNIQUE

    def is_outage(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTAGES

    def interrupt(self, raw: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error):
            raw.interrupt()


@cache
def _parameters(sql: Sql) -> list[tuple[str, bool]]:
    return [(m["list"] or m["scalar"], bool(m["list"])) for m in PARAMETER.finditer(sql.text)]


@cache
def translated(sql: Sql, row_count: int) -> str:
    text = PARAMETER.sub(
        lambda m: "IN (SELECT value FROM json_each(?))" if m["list"] else "?", sql.text
    )
    text = re.sub(r"FOR UPDATE( SKIP LOCKED)?", "", text)
    # Any error rolls the whole transaction back, so no statement needs a journal to undo itself.
    text = re.sub(r"^\s*(INSERT|UPDATE) ", r"\1 OR FAIL ", text)
    text = text.replace("LEAST(", "MIN(").replace("GREATEST(", "MAX(")
    if not row_count:
        return text
    columns = list(sql.row_types)
    row = f"({', '.join('?' * len(columns))})"
    return with_rows(text, columns, f"VALUES {', '.join([row] * row_count)}")
