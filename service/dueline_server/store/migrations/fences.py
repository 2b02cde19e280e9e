"""Shuts out the servers of version 0.1 that still run while their PostgreSQL is migrated.

Later servers need none of this, as they stop when they find a newer schema. Those of 0.1 do not
check it in reads, and can pass over a failed check in a write. But once such a server has met an
outage it checks first and reliably, so the migration makes sure that each has met one.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from dueline_server.store.tables import SCHEMA, VERSION_TABLE

FENCED_SCHEMA = "0009"
# Such a server counts three seconds without a commit as an outage.
_OUTAGE_S = 3.1

# For each table, the select list of a view with the same types and collations. With any other, a
# statement that an older server has prepared would fail in a way that is no outage.
_COLUMNS = sa.text(f"""
    SELECT relname, string_agg(
        'CAST(NULL AS ' || format_type(atttypid, atttypmod) || ')'
            || coalesce(' COLLATE ' || CAST(nullif(attcollation, 0) AS regcollation), '')
            || ' AS ' || quote_ident(attname),
        ', ' ORDER BY attnum) AS select_list
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
    WHERE relnamespace = CAST('{SCHEMA}' AS regnamespace) AND relkind = 'r'
        AND attnum > 0 AND NOT attisdropped
    GROUP BY relname""")
# The planner calls an immutable function, so a query fails even if it would have read no row.
_DEFINE_REFUSAL = sa.text("""
    CREATE FUNCTION refuse_older_server() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        RAISE cannot_connect_now USING MESSAGE = 'its schema is newer; upgrade the server';
    END $$""")
# Only the statement with which a server begins a write both reads the version and asks this.
_END_WAITING_WRITES = sa.text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE datname = current_database() AND usename = session_user AND NOT granted
        AND relation = CAST('{VERSION_TABLE}' AS regclass)
        AND strpos(query, 'pg_is_in_recovery') > 0""")


@contextmanager
def fencing_older_servers(connection: sa.Connection) -> Iterator[None]:
    """Enter it with the tables locked, migrate inside it, and commit straight after it."""
    locked_at = time.monotonic()
    before = {table.relname: table.select_list for table in connection.execute(_COLUMNS)}
    yield
    # A read of a table that has gone then looks like an outage, so its caller tries elsewhere.
    connection.execute(_DEFINE_REFUSAL)
    for name in before.keys() - sa.inspect(connection).get_table_names(SCHEMA):
        view = connection.dialect.identifier_preparer.quote(name)
        connection.exec_driver_sql(
            f"CREATE VIEW {view} AS SELECT {before[name]} WHERE refuse_older_server()"
        )
    time.sleep(max(0.0, locked_at + _OUTAGE_S - time.monotonic()))
    # These began before their servers had met the outage.
    connection.execute(_END_WAITING_WRITES)
