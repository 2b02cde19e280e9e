"""The migrations make the schema that the code expects, and the stored formats stay readable."""

from pathlib import Path

import sqlalchemy as sa
from alembic.script import ScriptDirectory

from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain.ids import partition_of, tick_run_id
from dueline_server.domain.retries import Retries
from dueline_server.domain.runs import Lane
from dueline_server.domain.spec import Spec
from dueline_server.domain.task_policies import unset_fields
from dueline_server.store import migrations, tables
from dueline_server.store.opening import open_database
from dueline_server.store.tables import SCHEMA_VERSION, VERSION_TABLE

DESCRIBE = {
    "sqlite": [
        "SELECT tbl_name, sql FROM sqlite_master WHERE type != 'table'",
        "SELECT name, sql LIKE '%AUTOINCREMENT%' FROM sqlite_master WHERE type = 'table'",
        """SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c
           WHERE t.type = 'table'""",
    ],
    "postgresql": [
        "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'dueline'",
        """SELECT relname, reloptions::text FROM pg_class
           WHERE relnamespace = 'dueline'::regnamespace AND reloptions IS NOT NULL""",
        """SELECT table_name, column_name, data_type, collation_name, is_nullable, column_default
           FROM information_schema.columns WHERE table_schema = 'dueline'""",
    ],
}


def describe(connection):
    queries = DESCRIBE[connection.dialect.name]
    rows = (tuple(row) for query in queries for row in connection.execute(sa.text(query)))
    return {row for row in rows if row[0] != VERSION_TABLE}


def test_migrating_gives_exactly_the_declared_tables(database):
    opened = open_database(database)
    with opened.engine.connect() as connection:
        opened.begin_migration(connection)
        migrated = describe(connection)
        tables.metadata.drop_all(connection)
        tables.metadata.create_all(connection)
        assert migrated == describe(connection)
        assert len(migrated) > len(tables.metadata.tables)
    opened.close()


def test_the_schema_version_is_the_newest_migration():
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))
    assert scripts.get_current_head() == SCHEMA_VERSION


def test_what_is_stored_or_derived_from_stored_values_never_changes():
    job_id = "0199a1b2-0000-7000-8000-000000000001"
    assert tick_run_id(job_id, 1_800_000_000_000_000) == "01a3185c-5000-889a-8ef5-6a9e38768384"
    assert partition_of(job_id) == 21
    assert Lane("q", "t", "eu", (("gpu", "é"),), "hash", 2, True, False).id == 6156661266049774343
    assert Spec.decode(b"{}") == Spec(
        Retries(0, 20_000, 2.0, 0.2, 0, 3), False, "null", "", 1, 0, "", 0, 1_000, 10
    )
    assert Spec.decode(b"{}").unset == 0
    assert unset_fields(NewRun(timeout_ms=1, retry_policy={"max_delay_ms": 0})) == 0b1011110
    spec = Spec(Retries(max_retries=3), binary=True)
    assert spec.encode() == b'{"max_retries":3,"binary":true}'
    assert Spec.decode(spec.encode()) == spec
