"""Brings a database's schema up to date, and shuts out the servers of an older one.

On PostgreSQL a new server migrates while older ones still run. Their transactions wait for the
migration and then find another version in `VERSION_TABLE`, so they write nothing and turn unready.
"""

import logging
import time
from contextlib import nullcontext, suppress

import sqlalchemy as sa

from dueline_server.store.cluster.presence import GONE_AFTER_US
from dueline_server.store.db.database import CannotOpen, Clock, Database
from dueline_server.store.db.sqlite import InUse, Sqlite
from dueline_server.store.db.statement import microseconds
from dueline_server.store.tables import SCHEMA, SCHEMA_VERSION, VERSION_TABLE, inbox, servers

log = logging.getLogger(__name__)

# Older servers stand still while the migration waits for a lock, so it soon gives way to them.
# The wait is long enough for PostgreSQL to cancel an autovacuum, which takes a second.
LOCK_WAIT_MS = 3_000
_LOOK_AGAIN_S = 0.5
_LONGEST_REST_S = 60.0
_REPEAT_WARNING_S = 30.0


class _MustWait(Exception):
    """The database cannot be migrated yet. The message says why."""


class _TablesBusy(_MustWait):
    pass


def bring_up_to_date(database: Database, clock: Clock | None, *, serving: bool) -> None:
    """Only a caller that is `serving` shuts out live servers, since it will take their place."""
    if _is_up_to_date(database):
        return
    warned_at, rest_s = None, LOCK_WAIT_MS / 1_000
    while True:
        try:
            _migrate(database, clock, serving)
            return
        except _MustWait as cause:
            if warned_at is None or time.monotonic() - warned_at > _REPEAT_WARNING_S:
                warned_at = time.monotonic()
                log.warning("waiting to upgrade the database: %s", cause)
            if isinstance(cause, _TablesBusy):
                time.sleep(rest_s)
                rest_s = min(2 * rest_s, _LONGEST_REST_S)
            else:
                time.sleep(_LOOK_AGAIN_S)


def _is_up_to_date(database: Database) -> bool:
    """Asked without the lock, so that a server that freezes as it starts holds up no other."""
    schema = SCHEMA if database.shared else None
    table = sa.table(VERSION_TABLE, sa.column("version_num"), schema=schema)
    # The table may be missing, or locked by a migration for longer than the role may wait.
    with database.engine.connect() as connection, suppress(sa.exc.DBAPIError):
        return bool(connection.scalar(sa.select(table)) == SCHEMA_VERSION)
    return False


def _migrate(database: Database, clock: Clock | None, serving: bool) -> None:
    """One transaction under a lock, so servers may start together and a kill leaves no trace."""
    with database.engine.connect() as connection, database.rolling_back(connection) as raw:
        database.begin_migration(connection)
        version = None
        if sa.inspect(connection).has_table(VERSION_TABLE):
            version = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if version is not None and version > SCHEMA_VERSION:
            raise CannotOpen(
                f"{database.location} has schema version {version}, newer than this Dueline's "
                f"{SCHEMA_VERSION}; upgrade Dueline"
            )
        if version == SCHEMA_VERSION:
            raw.commit()
            return

        from dueline_server.store.migrations import upgrade
        from dueline_server.store.migrations.fences import FENCED_SCHEMA, fencing_older_servers

        if version is None:
            upgrade(connection, is_new_database=True)
            raw.commit()
            return
        is_in_use = _is_in_use(database, connection, clock)
        if is_in_use and not (serving and database.shared and version >= FENCED_SCHEMA):
            raise _MustWait(
                f"a server of schema version {version} is still running. Stop it to go on."
            )
        if database.shared:
            _lock_tables(database, connection)
        log.info("migrating from schema version %s to %s", version, SCHEMA_VERSION)
        needs_fence = is_in_use and version == FENCED_SCHEMA
        with fencing_older_servers(connection) if needs_fence else nullcontext():
            upgrade(connection, is_new_database=False)
        raw.commit()
        log.info("migrated to schema version %s", SCHEMA_VERSION)


def _is_in_use(database: Database, connection: sa.Connection, clock: Clock | None) -> bool:
    """Whether another server is running on the database."""
    if isinstance(database, Sqlite):
        try:
            database.claim_for_server()
        except InUse:
            return True
        # This transaction keeps out any that starts from now on.
        database.release_claim()
        return False
    now = clock() if clock else microseconds(sa.func.clock_timestamp())
    recently_seen = sa.select(servers.c.id).where(servers.c.last_seen_at > now - GONE_AFTER_US)
    return connection.execute(recently_seen.limit(1)).first() is not None


def _lock_tables(database: Database, connection: sa.Connection) -> None:
    """Takes every lock beforehand, so that the migration cannot stall or deadlock halfway."""
    # Callers in SQL go on adding to the inbox.
    others = set(sa.inspect(connection).get_table_names(SCHEMA)) - {VERSION_TABLE, inbox.name}
    # A server's transaction reads the version first, so one under way ends and the next waits.
    names = map(connection.dialect.identifier_preparer.quote, [VERSION_TABLE, *sorted(others)])
    try:
        connection.exec_driver_sql(
            f"SET LOCAL lock_timeout = {LOCK_WAIT_MS}; LOCK TABLE {', '.join(names)};"
            "SET LOCAL lock_timeout = 0"
        )
    except sa.exc.DBAPIError as error:
        if not database.is_lock_busy(error.orig or error):
            raise
        raise _TablesBusy("a long transaction, such as a backup, is using its tables.") from None
