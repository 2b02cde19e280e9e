"""What the two databases have in common: transactions, and the translation of their errors."""

import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, ClassVar

import sqlalchemy as sa

from dueline_server.domain.errors import (
    NotYet,
    SchemaChanged,
    StorageFault,
    Unavailable,
)
from dueline_server.store.db.transaction import Conflict, DamagedStorage, LockBusy, Transaction
from dueline_server.store.lane_cache import LaneCache
from dueline_server.store.tables import SCHEMA_VERSION, metadata

log = logging.getLogger(__name__)

# Returns microseconds since the Unix epoch.
Clock = Callable[[], int]

# Reads by key and reads that may scan have threads of their own, so the second never hold up
# the first.
READERS = 4
SEARCHERS = 3
# Well above what a healthy server holds a lock for, even far from its database.
LOCK_TIMEOUT_MS = 250
_LOG_A_FAULT_EVERY_S = 60.0


class CannotOpen(Exception):
    """The database cannot be used; the message is one line for the operator."""


def system_clock() -> int:
    return time.time_ns() // 1_000


def check_schema_version(stored: str) -> None:
    """Transactions begin with this, since another server may have upgraded the database."""
    if stored != SCHEMA_VERSION:
        raise SchemaChanged(
            f"storage is unavailable: its schema version is now {stored}, and this server writes "
            f"{SCHEMA_VERSION}; {'upgrade' if stored > SCHEMA_VERSION else 'restart'} the server"
        )


class Database(ABC):
    """Blocking; the engine calls it from threads."""

    # Whether other servers may be writing to it.
    shared: ClassVar[bool]
    driver_error: ClassVar[type[Exception]]

    def __init__(self, engine: sa.Engine, location: str, clock: Clock | None) -> None:
        self.engine = engine
        self.has_injected_clock = clock is not None
        # Safe to print: it holds no password.
        self.location = location
        self.known_lanes = LaneCache()
        self._writer: sa.Connection | None = None
        # Connections in a transaction, and since when.
        self._open: dict[Any, float] = {}
        # By the tables that it concerned, when a fault was last logged.
        self._faults_logged_at: dict[str, float] = {}

    @abstractmethod
    def new_transaction(
        self, connection: sa.Connection, *, writing: bool, lock_timeout_ms: int
    ) -> Transaction: ...

    @abstractmethod
    def begin_migration(self, connection: sa.Connection) -> None:
        """Begins a transaction that may take long, and waits for any other of its kind."""

    @abstractmethod
    def is_conflict(self, error: BaseException) -> bool: ...

    @abstractmethod
    def is_lock_busy(self, error: BaseException) -> bool: ...

    @abstractmethod
    def is_outage(self, error: BaseException) -> bool:
        """Whether the connection or the whole database is at fault, whatever the statement."""

    @abstractmethod
    def is_fault(self, error: BaseException) -> bool:
        """Whether storage failed one statement, as a bad page or a full disk does."""

    @abstractmethod
    def is_corruption(self, error: BaseException) -> bool: ...

    @abstractmethod
    def interrupt(self, raw: Any) -> None:
        """Makes a call that is stuck on another thread fail."""

    def prepare_schema(self, connection: sa.Connection) -> None:  # noqa: B027
        """Makes the place where the tables go, if there is none."""

    def send_hint(self, hint: str) -> None:
        raise NotImplementedError("only a shared database has other servers to wake")

    def hints(self) -> AsyncIterator[str]:
        raise NotImplementedError("only a shared database has other servers to hear from")

    def wait_for_inbox(self, pause: Callable[[], bool]) -> None:
        """Looks after each `pause`, until the inbox has a row or `pause` returns False."""
        raise NotImplementedError("only a shared database has callers in SQL")

    def vacuum(self) -> None:  # noqa: B027
        """Clears what heavy traffic leaves behind."""

    @contextmanager
    def write(self, lock_timeout_ms: int = LOCK_TIMEOUT_MS) -> Iterator[Transaction]:
        """Commits on leaving. One thread at a time; the connection is kept, for its caches."""
        try:
            with self.translated_errors():
                connection = self._writer = self._writer or self.engine.connect()
                with self.rolling_back(connection):
                    tx = self.new_transaction(
                        connection, writing=True, lock_timeout_ms=lock_timeout_ms
                    )
                    yield tx
                    if tx.failed_check is not None:
                        raise tx.failed_check
                    tx.commit()
        except Unavailable as trouble:
            if self.shared and not isinstance(trouble, NotYet | StorageFault):
                self._drop_connections()
            raise
        finally:
            if self._writer is not None and self._writer.invalidated:
                self._drop_connections()
        self.known_lanes.trim()
        if tx.changes.used_lanes:
            self.known_lanes.note_touched(tx.changes.used_lanes, tx.now)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One snapshot."""
        try:
            with (
                self.translated_errors(),
                self.engine.connect() as connection,
                self.rolling_back(connection),
            ):
                tx = self.new_transaction(connection, writing=False, lock_timeout_ms=0)
                yield tx
                tx.commit()
        except LockBusy as busy:
            raise Unavailable(f"storage is unavailable: {busy}") from busy

    def interrupt_older_than(self, seconds: float) -> None:
        for raw, since in list(self._open.items()):
            if time.monotonic() - since >= seconds:
                self.interrupt(raw)

    def close(self) -> None:
        self._drop_connections()

    def _drop_connections(self) -> None:
        """After an outage, the address may lead to another host, or to a restored backup."""
        if self._writer is not None:
            self._writer.invalidate()
            self._writer.close()
            self._writer = None
        self.engine.dispose()
        self.known_lanes.clear()

    @contextmanager
    def rolling_back(self, connection: sa.Connection) -> Iterator[Any]:
        """Yields the driver's connection, and rolls its transaction back on an error."""
        raw: Any = connection.connection.dbapi_connection
        self._open[raw] = time.monotonic()
        try:
            yield raw
        except BaseException:
            try:
                raw.rollback()
            except self.driver_error:
                # Its siblings in the pool most likely died with it.
                connection.invalidate()
                self.engine.dispose()
            raise
        finally:
            del self._open[raw]

    @contextmanager
    def translated_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError as error:
            raise Unavailable("storage is unavailable: every connection is busy") from error
        except (sa.exc.DBAPIError, self.driver_error) as error:
            cause = getattr(error, "orig", None) or error
            if self.is_conflict(cause):
                raise Conflict(first_line(cause)) from error
            if self.is_lock_busy(cause):
                raise LockBusy(first_line(cause)) from error
            if self.is_outage(cause):
                raise Unavailable(f"storage is unavailable: {first_line(cause)}") from error
            if self.is_fault(cause):
                raise self._logged_fault(cause, _tables_in(error)) from error
            raise

    def _logged_fault(self, error: BaseException, tables: str) -> StorageFault:
        cause, kind = (
            first_line(error),
            DamagedStorage if self.is_corruption(error) else StorageFault,
        )
        place = f", in a statement on {tables}" if tables else ""
        if time.monotonic() - self._faults_logged_at.get(tables, -inf) >= _LOG_A_FAULT_EVERY_S:
            self._faults_logged_at[tables] = time.monotonic()
            log.error("%s failed%s: %s", self.location, place, cause)
        return kind(f"storage is unavailable: {cause}{place}")


def _tables_in(error: BaseException) -> str:
    """SQLAlchemy's errors have the statement that failed, and ours have it as a note."""
    text = getattr(error, "statement", None) or " ".join(getattr(error, "__notes__", ()))
    words = set(re.findall(r"\w+", text))
    return ", ".join(sorted(t.name for t in metadata.tables.values() if t.name in words))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
