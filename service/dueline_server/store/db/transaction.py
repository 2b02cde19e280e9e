"""One database transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Generic

import sqlalchemy as sa

from dueline_server.domain.errors import StorageFault, Unavailable
from dueline_server.store.changes import Changes
from dueline_server.store.db.statement import Record, Row, Statement
from dueline_server.store.lane_cache import LaneCache


class Conflict(Exception):
    """Another writer, or a duplicate, got there first. The work should look, and go again."""


class LockBusy(Exception):
    """Another server's transaction holds a lock that this one needs."""


class DamagedStorage(StorageFault):
    """A statement met a page of the database that is corrupt."""


class Reply(Generic[Record]):
    """The rows of a statement that may not have reached the database yet."""

    __slots__ = ("_flush", "received")

    def __init__(self, received: list[Record] | None, flush: Callable[[], None] | None = None):
        self.received = received
        self._flush = flush

    @property
    def rows(self) -> list[Record]:
        """Waits for this statement, and with it for all that have been sent so far."""
        if self.received is None and self._flush is not None:
            self._flush()
        assert self.received is not None
        return self.received


class Transaction(ABC):
    """Begins when it is first used, and has one time throughout.

    On PostgreSQL, statements given to `send` travel together when a reply is first needed, or
    with the commit. So send all that you can before you read any reply.
    """

    # Whether other servers may be writing at the same time, so that locks are needed.
    shared: ClassVar[bool]

    def __init__(self, connection: sa.Connection, known_lanes: LaneCache) -> None:
        self.known_lanes = known_lanes
        # Set after a Conflict: look for duplicates before inserting, rather than assume none.
        self.cautious = False
        self.has_begun = False
        self.writes = 0
        # The seqs of the runs that it has tried to lease, even if the statement failed.
        self.leasing: list[int] = []
        # Why it must not commit, if a check at its start has failed.
        self.failed_check: Unavailable | None = None
        self.changes = Changes()
        self._connection = connection

    @property
    @abstractmethod
    def now(self) -> int:
        """When it began. On PostgreSQL the time is the database's, whatever the server's clock."""

    def send(
        self, statement: Statement[Record], rows: Sequence[Row] = (), /, **params: Any
    ) -> Reply[Record]:
        """A statement that takes rows is skipped if there are none."""
        if statement.row_columns and not rows:
            return Reply([])
        self.writes += statement.writes
        return self._send(statement, rows, params)

    def run(
        self, statement: Statement[Record], rows: Sequence[Row] = (), /, **params: Any
    ) -> list[Record]:
        return self.send(statement, rows, **params).rows

    def execute(
        self, statement: sa.Executable, values: dict[str, Any] | None = None
    ) -> sa.CursorResult[*tuple[Any, ...]]:
        """For a Core statement that is built on the spot. It takes a round trip of its own."""
        self.writes += statement.is_dml
        self.flush()
        return self._connection.execute(statement, values)

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """Remembers a refusal, since the work that began the transaction may catch it and go on."""
        try:
            yield
        except Unavailable as refusal:
            self.failed_check = refusal
            raise

    @abstractmethod
    def send_clock_read(self) -> Reply[tuple[int]]:
        """A time that is not before that of any change which the statements so far have seen."""

    @abstractmethod
    def flush(self) -> None:
        """Begins if it has not, and waits for every statement that has been sent."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def _send(
        self, statement: Statement[Record], rows: Sequence[Row], params: dict[str, Any]
    ) -> Reply[Record]: ...
