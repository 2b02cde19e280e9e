"""What the two databases have in common: transactions, and the translation of their errors."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import sqlalchemy as sa

from dueline_server.domain.errors import Unavailable
from dueline_server.domain.runs import Lane
from dueline_server.store.sql import Sql
from dueline_server.store.transaction import Contended, Row, Transaction

# Returns microseconds since the Unix epoch.
Clock = Callable[[], int]

READERS = 4
# Lanes are re-read on demand, so forgetting them all is only a cost.
_MAX_KNOWN_LANES = 50_000


class CannotOpen(Exception):
    """The database cannot be used; the message is one line for the operator."""


def system_clock() -> int:
    return time.time_ns() // 1_000


class Database(ABC):
    """Blocking; the engine calls it from threads."""

    # Whether other servers may be writing to it.
    shared: ClassVar[bool]
    driver_error: ClassVar[type[Exception]]

    def __init__(self, engine: sa.Engine, location: str) -> None:
        self.engine = engine
        # Safe to print: it holds no password.
        self.location = location
        self._known_lanes: dict[int, Lane] = {}
        self._writer: sa.Connection | None = None
        # Connections in a transaction, and since when.
        self._open: dict[Any, float] = {}

    @abstractmethod
    def begin_write(self, raw: Any, exclusive: bool) -> int:
        """Returns the transaction's time."""

    @abstractmethod
    def begin_read(self, raw: Any) -> int:
        """Starts one snapshot, and returns its time."""

    @abstractmethod
    def run(self, raw: Any, sql: Sql, rows: Sequence[Row], params: dict[str, Any]) -> list[Row]: ...

    @abstractmethod
    def try_exclusive(self, raw: Any) -> bool: ...

    @abstractmethod
    def is_conflict(self, error: BaseException) -> bool:
        """Whether the same work may succeed at once, if it is alone and looks before it writes."""

    @abstractmethod
    def is_outage(self, error: BaseException) -> bool: ...

    @abstractmethod
    def interrupt(self, raw: Any) -> None:
        """Makes a call that is stuck on another thread fail."""

    def prepare_schema(self, connection: sa.Connection) -> None:  # noqa: B027
        """Runs before migrations, in their transaction."""

    def send_hint(self, hint: str) -> None:
        raise NotImplementedError("only a shared database has other servers to wake")

    def hints(self) -> AsyncIterator[str]:
        raise NotImplementedError("only a shared database has other servers to hear from")

    def tidy(self) -> None:  # noqa: B027
        """Clears what heavy traffic leaves behind."""

    @contextmanager
    def write(self, *, exclusive: bool = True, cautious: bool = True) -> Iterator[Transaction]:
        """Commits on leaving. One thread at a time; the connection is kept, for its caches."""
        with self._translated_errors():
            connection = self._writer = self._writer or self.engine.connect()
            try:
                with self.committing(connection) as raw:
                    now = self.begin_write(raw, exclusive)
                    alone = exclusive or not self.shared
                    tx = Transaction(
                        self, connection, now, self._known_lanes, exclusive=alone, cautious=cautious
                    )
                    yield tx
            finally:
                if connection.invalidated:
                    self._writer = None
                    connection.close()
        if len(self._known_lanes) > _MAX_KNOWN_LANES:
            self._known_lanes = {}
        self._known_lanes.update(tx.changes.new_lanes)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with (
            self._translated_errors(),
            self.engine.connect() as connection,
            self.committing(connection) as raw,
        ):
            yield Transaction(self, connection, self.begin_read(raw), self._known_lanes)

    def interrupt_older_than(self, seconds: float) -> None:
        for raw, since in list(self._open.items()):
            if time.monotonic() - since >= seconds:
                self.interrupt(raw)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
        self.engine.dispose()

    @contextmanager
    def committing(self, connection: sa.Connection) -> Iterator[Any]:
        raw: Any = connection.connection.dbapi_connection
        self._open[raw] = time.monotonic()
        try:
            yield raw
            raw.commit()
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
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError as error:
            raise Unavailable("storage is unavailable: every connection is busy") from error
        except (sa.exc.DBAPIError, self.driver_error) as error:
            cause = getattr(error, "orig", None) or error
            if self.is_conflict(cause):
                raise Contended from error
            if not self.is_outage(cause):
                raise
            # What comes back may be a restored backup.
            self._known_lanes = {}
            raise Unavailable(f"storage is unavailable: {first_line(cause)}") from error


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
