"""SQLite: one file, in WAL mode with a sync on every commit, and one server."""

import fcntl
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from dueline_server.store.db.database import (
    READERS,
    SEARCHERS,
    CannotOpen,
    Clock,
    Database,
    check_schema_version,
    system_clock,
)
from dueline_server.store.db.sqlite_files import ServedFiles
from dueline_server.store.db.sqlite_modes import create_privately, make_private, open_privately
from dueline_server.store.db.sqlite_overwrites import STAMP_PRAGMA
from dueline_server.store.db.statement import Placeholder, Record, Row, Statement, compiled
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.lane_cache import LaneCache
from dueline_server.store.tables import VERSION_TABLE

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
_CONFLICTS = {sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY}
_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_NOTADB,
}
_FAULTS = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL, sqlite3.SQLITE_NOMEM}


class InUse(CannotOpen):
    """A server has the file open."""


def _check_library() -> None:
    remedy = "upgrade the SQLite library that this Python uses, or use PostgreSQL"
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        oldest = ".".join(map(str, _OLDEST_VERSION))
        raise CannotOpen(f"SQLite {sqlite3.sqlite_version} is older than {oldest}; {remedy}")
    try:
        with closing(sqlite3.connect(":memory:")) as raw:
            raw.execute("SELECT * FROM json_each('[]')")
    except sqlite3.OperationalError:
        raise CannotOpen(f"this SQLite was built without JSON functions; {remedy}") from None


class Sqlite(Database):
    shared = False
    driver_error = sqlite3.Error

    def __init__(self, path: Path, clock: Clock | None) -> None:
        _check_library()
        self.path = path.expanduser().resolve()
        if not self.path.parent.is_dir():
            raise CannotOpen(f"cannot open {self.path}: its folder does not exist")
        if self.path.is_dir():
            raise CannotOpen(f"cannot open {self.path}: it is a folder, not a file")
        self._clock = clock or system_clock
        self._server_lock: IO[bytes] | None = None
        self._served_files: ServedFiles | None = None
        engine = sa.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sa.QueuePool,
            pool_size=READERS + SEARCHERS + 2,
            pool_use_lifo=True,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )
        super().__init__(engine, str(self.path), clock)

    def _connect(self) -> sqlite3.Connection:
        if self._served_files:
            # Connecting would create a missing file, or pair another's with this WAL.
            self._served_files.check()
        else:
            create_privately(self.path)
        raw = sqlite3.connect(
            self.path, timeout=_BUSY_TIMEOUT_S, check_same_thread=False, cached_statements=512
        )
        for pragma in _PRAGMAS:
            raw.execute(f"PRAGMA {pragma}")
        # Only now is it known to be a database, and not some other file that --db named by mistake.
        make_private(self.path)
        return raw

    def claim_for_server(self) -> None:
        """A second server would not hear of the first one's work, so it is refused."""
        try:
            # Held until the server stops; the kernel lets go if it is killed.
            self._server_lock = open(f"{self.path}.lock", "wb", opener=open_privately)  # noqa: SIM115
            fcntl.flock(self._server_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release_claim()
            raise InUse(
                f"another server is using {self.path}; several servers need PostgreSQL"
            ) from None
        except OSError as error:
            raise CannotOpen(f"cannot open {self.path}: {error.strerror}") from None

    def watch_files(self) -> None:
        """From now on a write fails unless the files are still at their paths, and are its own."""
        self._served_files = ServedFiles(self.path, self._connect())

    def release_claim(self) -> None:
        if self._server_lock is not None:
            self._server_lock.close()
            self._server_lock = None

    def close(self) -> None:
        super().close()
        if self._served_files:
            self._served_files.close()
            self._served_files = None
        self.release_claim()

    def copy_to(self, target: Path) -> None:
        """Writes one consistent snapshot, without holding up a live server."""
        create_privately(target)
        with closing(sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_S)) as raw:
            raw.execute("VACUUM INTO ?", (str(target),))
        # With the server's stamp, the copy could pass for the file that is being served.
        with closing(sqlite3.connect(target)) as raw:
            raw.execute(f"{STAMP_PRAGMA} = 0")

    def new_transaction(
        self, connection: sa.Connection, *, writing: bool, lock_timeout_ms: int
    ) -> Transaction:
        return _SqliteTransaction(
            connection, self.known_lanes, self._clock, self._served_files, writing=writing
        )

    def begin_migration(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def is_conflict(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) in _CONFLICTS

    def is_lock_busy(self, error: BaseException) -> bool:
        # Its one lock is the whole file's, so waiting for it in vain is an outage.
        return False

    def is_outage(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTAGES

    def is_fault(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _FAULTS

    def is_corruption(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT

    def interrupt(self, raw: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error):
            raw.interrupt()


class _SqliteTransaction(Transaction):
    """There is no round trip to save, so each statement runs as it is sent."""

    shared = False

    def __init__(
        self,
        connection: sa.Connection,
        known_lanes: LaneCache,
        clock: Clock,
        files: ServedFiles | None,
        *,
        writing: bool,
    ) -> None:
        super().__init__(connection, known_lanes)
        self._raw: Any = connection.connection.dbapi_connection
        self._clock = clock
        self._files = files
        self._writing = writing
        self._now = 0

    @property
    def now(self) -> int:
        self.flush()
        return self._now

    def send_clock_read(self) -> Reply[tuple[int]]:
        return Reply([(self.now,)])

    def flush(self) -> None:
        if self.has_begun:
            return
        if self._files is None:
            self._raw.execute("BEGIN IMMEDIATE" if self._writing else "BEGIN")
        elif self._writing:
            self._files.begin_write(self._raw)
        else:
            self._files.begin_read(self._raw)
        self.has_begun = True
        self._now = self._clock()
        if self._writing:
            [(version,)] = self._raw.execute(f"SELECT version_num FROM {VERSION_TABLE}")
            with self._checking():
                check_schema_version(version)

    def commit(self) -> None:
        if self._files and self._writing and self.has_begun:
            self._files.commit_write(self._raw)
        else:
            self._raw.commit()

    def _send(
        self, statement: Statement[Record], rows: Sequence[Row], params: dict[str, Any]
    ) -> Reply[Record]:
        placeholders = _placeholders(statement)
        if placeholders is None:
            return Reply([])
        params.setdefault("now", self.now)
        returned: list[Row] = []
        for chunk in _chunks(rows) if rows else [rows]:
            values: list[Any] = []
            for kind, name, _ in placeholders:
                if kind == "value":
                    values.append(params[name])
                elif kind == "list":
                    values.append(json.dumps(list(params[name])))
                else:
                    values += chain.from_iterable(chunk)
            try:
                returned += self._raw.execute(text_of(statement, len(chunk)), values)
            except sqlite3.Error as error:
                error.add_note(text_of(statement, 1))
                raise
        return Reply(list(map(statement.make_record, returned)))


def _chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    done = 0
    for size in _CHUNK_ROWS:
        while len(rows) - done >= size:
            yield rows[done : done + size]
            done += size


@cache
def _placeholders(statement: Statement[Any]) -> list[Placeholder] | None:
    parts = compiled(statement, "sqlite")
    return None if parts is None else [part for part in parts if isinstance(part, Placeholder)]


@cache
def text_of(statement: Statement[Any], row_count: int) -> str:
    row = f"({', '.join('?' * len(statement.row_columns))})"
    values = ", ".join([row] * row_count)
    return "".join(
        part if isinstance(part, str) else values if part.kind == "rows" else "?"
        for part in compiled(statement, "sqlite") or ()
    )
