"""A transaction on PostgreSQL: its settings, its checks, and its statements in a pipeline."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
import sqlalchemy as sa

from dueline_server.domain.errors import Unavailable
from dueline_server.store.db.database import Clock, check_schema_version
from dueline_server.store.db.pipeline import Pipeline, Query, Request, query_of
from dueline_server.store.db.statement import Param, Record, Row, Statement, microseconds
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.lane_cache import LaneCache
from dueline_server.store.tables import SCHEMA, VERSION_TABLE

# Everything is set for one transaction, which is all that PgBouncer's transaction mode keeps.
_COMMON_SETTINGS = {"search_path": SCHEMA, "jit": "off"}
_READ_SETTINGS = {
    **_COMMON_SETTINGS,
    "lock_timeout": "4s",
    "statement_timeout": "8s",
    # A frozen server's snapshot would keep dead rows from being cleared.
    "idle_in_transaction_session_timeout": "20s",
}
_WRITE_SETTINGS = {
    **_COMMON_SETTINGS,
    "application_name": Param("tag", sa.Text),
    "lock_timeout": Param("lock_timeout_ms", sa.Text),
    # A frozen server must not hold up the others. In mid-statement it takes the watchdog.
    "idle_in_transaction_session_timeout": "5s",
    # It can be turned off under a running server. Every other value waits for the local disk.
    "synchronous_commit": sa.func.coalesce(
        sa.func.nullif(sa.func.current_setting("synchronous_commit"), "off"), "on"
    ),
    # A queue swings between empty and huge faster than its statistics can follow, so the planner
    # is left one choice: find rows by index, and join by hash.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_nestloop": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
    "plan_cache_mode": "force_generic_plan",
}


class _Start(NamedTuple):
    now: int
    is_standby: bool
    schema_version: str
    settings: str


_VERSION = sa.table(VERSION_TABLE, sa.column("version_num"), schema=SCHEMA)


def _start(settings: dict[str, Any]) -> Statement[_Start]:
    """Reading the version also takes the lock on its table that a migration waits for."""
    applied = (sa.func.set_config(name, value, True) for name, value in settings.items())
    return Statement(
        postgresql=sa.select(
            microseconds(sa.func.transaction_timestamp()),
            sa.func.pg_is_in_recovery(),
            sa.select(_VERSION).scalar_subquery(),
            sa.func.concat(*applied),
        ),
        returns=_Start,
    )


_START_WRITE = _start(_WRITE_SETTINGS)
_START_READ = _start(_READ_SETTINGS)
_BEGIN_WRITE = Query(b"BEGIN ISOLATION LEVEL READ COMMITTED", [], [])
_BEGIN_READ = Query(b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", [], [])
_COMMIT = Query(b"COMMIT", [], [])
_READ_CLOCK: Statement[tuple[int]] = Statement(
    postgresql=sa.select(microseconds(sa.func.clock_timestamp()))
)


class PostgresTransaction(Transaction):
    shared = True

    def __init__(
        self,
        connection: sa.Connection,
        known_lanes: LaneCache,
        clock: Clock | None,
        *,
        writing: bool,
        lock_timeout_ms: int,
        tag: str,
    ) -> None:
        super().__init__(connection, known_lanes)
        self._pipeline: Pipeline = connection.info["pipeline"]
        self._clock = clock
        self._writing = writing
        self._start_params = {"lock_timeout_ms": lock_timeout_ms, "tag": tag}
        self._unsent: list[Request] = []
        self._unchecked: Reply[_Start] | None = None
        self._now: int | None = None

    @property
    def now(self) -> int:
        self._begin()
        if self._now is None:
            self.flush()
        assert self._now is not None
        return self._now

    def send_clock_read(self) -> Reply[tuple[int]]:
        return Reply([(self._clock(),)]) if self._clock else self.send(_READ_CLOCK)

    def flush(self) -> None:
        self._begin()
        requests, self._unsent = self._unsent, []
        start, self._unchecked = self._unchecked, None
        try:
            if requests:
                self._pipeline.exchange(requests, writing=self._writing)
        except psycopg.Error:
            # A failed check is the likely cause of an error in the statements behind it.
            if start is not None and start.received:
                self._check(start.received[0])
            raise
        if start is not None:
            self._check(start.rows[0])

    def commit(self) -> None:
        if not self.has_begun:
            return
        if self._unchecked is not None and self.writes:
            self.flush()
        self._unsent.append(Request(_COMMIT, [], Reply(None)))
        self.flush()

    def _send(
        self, statement: Statement[Record], rows: Sequence[Row], params: dict[str, Any]
    ) -> Reply[Record]:
        query = query_of(statement)
        if query is None:
            return Reply([])
        self._begin()
        params.setdefault("now", self._now)
        reply: Reply[Record] = Reply(None, self.flush)
        self._unsent.append(
            Request(query, query.encode(rows, params), reply, statement.make_record)
        )
        return reply

    def _begin(self) -> None:
        if self.has_begun:
            return
        self.has_begun = True
        self._now = self._clock() if self._clock else None
        begin, start = (_BEGIN_WRITE, _START_WRITE) if self._writing else (_BEGIN_READ, _START_READ)
        self._unsent.append(Request(begin, [], Reply(None)))
        self._unchecked = self._send(start, (), self._start_params)

    def _check(self, start: _Start) -> None:
        if self._now is None:
            self._now = start.now
        with self._checking():
            if self._writing and start.is_standby:
                raise Unavailable("storage is unavailable: the database is a read-only standby")
            check_schema_version(start.schema_version)
