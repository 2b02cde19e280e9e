"""PostgreSQL: any number of servers, which coordinate only through the database."""

import asyncio
import os
import secrets
import select
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.types.string import TextLoader

from dueline_server.domain.errors import Unavailable
from dueline_server.store.db.backends import WRITER_TAG_PREFIX
from dueline_server.store.db.database import (
    READERS,
    SEARCHERS,
    CannotOpen,
    Clock,
    Database,
    first_line,
)
from dueline_server.store.db.pipeline import Pipeline
from dueline_server.store.db.postgres_transaction import PostgresTransaction
from dueline_server.store.db.statement import Row
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import SCHEMA
from dueline_server.store.urls import PostgresUrl

# For pg_current_xact_id and pg_current_snapshot.
_OLDEST_VERSION = 13
_CHANNEL = "dueline"
# The advisory lock that lets servers start together. Every release must use the same number.
_MIGRATION_LOCK = 0x6475656C696E66
# A LISTEN connection that dies says nothing, so it is asked this often.
_LISTEN_CHECK_S = 3
# Beside the readers: the writer, the sender of hints, the watchdog, the inbox and vacuuming.
_OTHER_CONNECTIONS = 5
_FIRST_IN_INBOX = (
    "SET LOCAL lock_timeout = '4s'; SET LOCAL enable_seqscan = off;"
    f"SELECT FROM {SCHEMA}.inbox ORDER BY seq LIMIT 1"
).encode()
# Pooled connections idle by design. PostgreSQL 13 lacks the setting, and then no row matches.
_NEVER_TIME_OUT_IDLE = (
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
)

# A URL may override these. They turn a vanished host into an error within seconds.
_CONNECTION_DEFAULTS = {
    "application_name": "dueline",
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    # Of several hosts, libpq then passes over the standbys.
    "target_session_attrs": "read-write",
}

# Prefixes of SQLSTATEs: a lost connection, a shutdown, a read-only database, and a session that
# was ended for idling in a transaction.
_OUTAGES = ("08", "57P", "25006", "25P03")
# Corruption, a privilege that was revoked, and a table that was dropped.
_FAULTS = ("XX", "42501", "42P01")

Connection = psycopg.Connection[Row]


def _connection_options(url: PostgresUrl) -> dict[str, Any]:
    return {**_CONNECTION_DEFAULTS, **url.options}


def _fault_in(major_version: int, encoding: str) -> str | None:
    if major_version < _OLDEST_VERSION:
        return f"is PostgreSQL {major_version}; {_OLDEST_VERSION} or later is needed"
    if encoding not in ("UTF8", "SQL_ASCII"):
        return f"has the encoding {encoding}; UTF8 is needed"
    return None


def _replace_if_closed(raw: Connection, *_: object) -> None:
    """Has the pool reconnect if a pooler or an administrator ended this connection while it idled.

    An idle connection expects nothing, so anything to read is the notice of its end.
    """
    if raw.closed:
        raise sa.exc.DisconnectionError
    socket_events = select.poll()
    socket_events.register(raw.fileno(), select.POLLIN)
    if socket_events.poll(0):
        raise sa.exc.DisconnectionError


class Postgres(Database):
    shared = True
    driver_error = psycopg.Error

    def __init__(
        self, url: PostgresUrl, clock: Clock | None, listen_url: PostgresUrl | None = None
    ) -> None:
        self._options = _connection_options(url)
        self._listen_options = _connection_options(listen_url) if listen_url else None
        self._clock = clock
        self._pooled = False
        self._tag = WRITER_TAG_PREFIX + secrets.token_hex(6)
        engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_size=READERS + SEARCHERS + _OTHER_CONNECTIONS,
            pool_timeout=5,
            pool_use_lifo=True,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            use_native_hstore=False,
        )
        sa.event.listen(engine, "checkout", _replace_if_closed)
        super().__init__(engine, url.location, clock)

    def _connect(self) -> Connection:
        # psycopg prepares nothing, as on a rollback it would discard the pipeline's statements too.
        raw = psycopg.connect(
            autocommit=True, prepare_threshold=None, **{**self._options, "client_encoding": "UTF8"}
        )
        raw.adapters.register_loader("uuid", TextLoader)
        [(pid, encoding)] = raw.execute(
            "SELECT pg_backend_pid(), current_setting('server_encoding')"
        )
        if fault := _fault_in(raw.info.server_version // 10_000, encoding):
            raw.close()
            raise CannotOpen(f"{self.location} {fault}")
        # A pooler makes up the pid that it announces, and may lose prepared statements.
        self._pooled = pid != raw.info.backend_pid
        # Behind a pooler the session is shared, so its settings are not this server's to change.
        if not self._pooled:
            raw.execute(_NEVER_TIME_OUT_IDLE)
        return raw

    def new_transaction(
        self, connection: sa.Connection, *, writing: bool, lock_timeout_ms: int
    ) -> Transaction:
        if "pipeline" not in connection.info:
            raw: Any = connection.connection.dbapi_connection
            connection.info["pipeline"] = Pipeline(raw, prepares=not self._pooled)
        return PostgresTransaction(
            connection,
            self.known_lanes,
            self._clock,
            writing=writing,
            lock_timeout_ms=lock_timeout_ms,
            tag=self._tag,
        )

    def begin_migration(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {SCHEMA};"
            "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL lock_timeout = 0;"
            "SET LOCAL statement_timeout = 0; SET LOCAL synchronous_commit = on;"
            f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        )
        self.prepare_schema(connection)

    def prepare_schema(self, connection: sa.Connection) -> None:
        # IF NOT EXISTS would still need the right to create schemas.
        exists = f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'"
        if connection.exec_driver_sql(exists).first() is None:
            connection.exec_driver_sql(f"CREATE SCHEMA {SCHEMA}")

    def is_conflict(self, error: BaseException) -> bool:
        return isinstance(error, psycopg.errors.UniqueViolation)

    def is_lock_busy(self, error: BaseException) -> bool:
        errors = psycopg.errors
        # A lock timeout that fires just as the lock is granted is reported as a cancel.
        is_cancel = isinstance(error, errors.QueryCanceled) and "statement timeout" not in str(
            error
        )
        return is_cancel or isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected)

    def is_outage(self, error: BaseException) -> bool:
        # An error of the connection itself comes from libpq, and so has no SQLSTATE.
        if sqlstate := getattr(error, "sqlstate", None):
            return bool(sqlstate.startswith(_OUTAGES))
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)

    def is_fault(self, error: BaseException) -> bool:
        sqlstate = getattr(error, "sqlstate", None) or ""
        return isinstance(error, psycopg.OperationalError) or sqlstate.startswith(_FAULTS)

    def is_corruption(self, error: BaseException) -> bool:
        return (getattr(error, "sqlstate", None) or "").startswith("XX")

    def interrupt(self, raw: Connection) -> None:
        # A cancel request would travel the same dead path; closing the socket needs no answer.
        with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(raw.fileno())) as twin:
            twin.shutdown(socket.SHUT_RDWR)

    def vacuum(self) -> None:
        with self.translated_errors(), self.engine.connect() as connection:
            tables = f"{SCHEMA}.run_states, {SCHEMA}.inbox, {SCHEMA}.queue_places"
            connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) {tables}")

    def wait_for_inbox(self, pause: Callable[[], bool]) -> None:
        # Through libpq on a connection that is kept, a look costs a fraction of an ordinary read.
        with self.translated_errors(), self.engine.connect() as connection:
            while pause():
                with self.rolling_back(connection) as raw:
                    found = raw.pgconn.exec_(_FIRST_IN_INBOX)
                    if found.status != psycopg.pq.ExecStatus.TUPLES_OK:
                        raise psycopg.OperationalError(found.get_error_message())
                if found.ntuples:
                    return

    def send_hint(self, hint: str) -> None:
        with (
            self.translated_errors(),
            self.engine.connect() as connection,
            self.rolling_back(connection) as raw,
        ):
            raw.execute("SELECT pg_notify(%s, %s)", (_CHANNEL, hint))

    async def hints(self) -> AsyncIterator[str]:
        """Yields "" once listening, as hints may have been missed. Ends at once behind a pooler."""
        if self._pooled and self._listen_options is None:
            return
        options = self._listen_options or self._options
        try:
            listener = await psycopg.AsyncConnection.connect(
                autocommit=True, prepare_threshold=None, **options
            )
            try:
                await listener.execute(_NEVER_TIME_OUT_IDLE)
                await listener.execute(f"LISTEN {_CHANNEL}".encode())
                yield ""
                while True:
                    async for notice in listener.notifies(timeout=_LISTEN_CHECK_S):
                        yield notice.payload
                    # Listening again is harmless, and keeps the connection recognisable.
                    async with asyncio.timeout(_LISTEN_CHECK_S):
                        await listener.execute(f"LISTEN {_CHANNEL}".encode())
            finally:
                await listener.close()
        except (psycopg.Error, TimeoutError) as error:
            raise Unavailable(f"cannot listen for other servers: {first_line(error)}") from error
