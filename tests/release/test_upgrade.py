"""Upgrading a database: slowly, interrupted, or beside a server of another version."""

import subprocess
from contextlib import ExitStack, closing, contextmanager

import pytest

from dueline_server.store.opening import database_at, open_database
from dueline_server.store.tables import SCHEMA_VERSION
from tests.release.stored import OLDEST_SCHEMA, load_database
from tests.support.calls import refused
from tests.support.probes import health, wait_for_health
from tests.support.rows import execute
from tests.support.servers import DUELINE

COPIES = 50_000


@contextmanager
def starting(db):
    """A server that is not waited for. Its log and its greeting are lines of `stdout`."""
    command = [*DUELINE, "serve", "--db", db, "--listen", "127.0.0.1:0", "--http", "off"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            yield server
        finally:
            server.kill()


def read_until(server, text):
    """Returns the lines up to the first that holds the text."""
    lines = []
    for line in server.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    pytest.fail(f"the server ended without saying {text!r}: {''.join(lines)}")


def version_of(db):
    return execute(db, "SELECT version_num FROM dueline_version")[0][0]


def copy_run(db, run_id, copies):
    if db.startswith("postgres"):
        new_id = "lpad(to_hex(n), 32, '0')::uuid"
    else:
        new_id = "printf('00000000-0000-0000-0000-%012x', n)"
    same = "lane_id, phase, priority, run_at, orig_run_at, added_at, timeout_ms, spec, data"
    execute(
        db,
        f"""INSERT INTO live_runs (id, {same})
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers
                WHERE n < {copies})
            SELECT {new_id}, {same} FROM live_runs, numbers WHERE id = '{run_id}'""",
    )


@pytest.mark.slow
def test_a_migration_shows_its_progress_and_survives_being_killed(database, start_process):
    notes = load_database(database, OLDEST_SCHEMA)
    copy_run(database, notes["runs"]["delayed"], COPIES)

    with starting(database) as server:
        assert "migrating from schema version 0001" in read_until(server, "building the index")
    assert version_of(database) == "0001"

    with starting(database) as server:
        log = read_until(server, "listening on")
    assert f" over {COPIES // 1_000}," in log
    assert "migrated to schema version" in log
    queues = start_process(database).api.ListQueues().queues
    assert [queue.pending for queue in queues if queue.name == "delayed"] == [COPIES + 1]


@contextmanager
def held_by_an_older_server(db):
    """Leaves the marks by which a live server shows: a row on PostgreSQL, a lock on SQLite."""
    if db.startswith("postgres"):
        execute(db, "INSERT INTO servers (id, last_seen_at) VALUES ('older', ?)", 2**62)
        yield
        execute(db, "DELETE FROM servers")
    else:
        with closing(database_at(db)) as held:
            held.claim_for_server()
            yield


def test_it_waits_and_says_why_while_an_older_server_is_alive(database):
    load_database(database, OLDEST_SCHEMA)
    with ExitStack() as older:
        older.enter_context(held_by_an_older_server(database))
        with starting(database) as new:
            log = read_until(new, "waiting to upgrade")
            assert "a server of schema version 0001 is still running" in log
            assert version_of(database) == "0001"
            older.close()
            read_until(new, "listening on")
    assert version_of(database) == SCHEMA_VERSION


def test_a_start_with_nothing_to_migrate_waits_for_no_other_start(postgres_db, start_server):
    with closing(open_database(postgres_db)) as frozen, frozen.engine.connect() as connection:
        frozen.begin_migration(connection)
        assert start_server(postgres_db).api.enqueue()
        assert connection.exec_driver_sql("SELECT 1").scalar(), "the start outlasted the lock"


def test_a_running_server_stops_writing_under_a_newer_schema(database, server, api, caplog):
    run_id, own = api.enqueue(), version_of(database)
    assert health(api) == "SERVING"
    execute(database, "UPDATE dueline_version SET version_num = '9999'")
    for write in (api.enqueue, api.reserve, api.upsert, lambda: api.CancelRun(run_id=run_id)):
        with refused("UNAVAILABLE", "9999"):
            write()
    wait_for_health(api, "NOT_SERVING")
    assert "9999" in caplog.text

    # As after a backup has been restored.
    execute(database, "UPDATE dueline_version SET version_num = ?", own)
    wait_for_health(api, "SERVING")
    assert [(run.id, api.state(run.id)) for run in api.all_runs()] == [(run_id, "PENDING")]
    assert not api.ListJobs().jobs
