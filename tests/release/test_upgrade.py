"""Upgrading a database: slowly, interrupted, or beside a server of another version."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from dueline_server.store import upgrading
from dueline_server.store.opening import database_at, open_database
from dueline_server.store.tables import SCHEMA_VERSION
from tests.release.stored import OLDEST_SCHEMA, RELEASED_SCHEMA, load_database
from tests.support.calls import refused
from tests.support.probes import code_of, health, record_long_polls, wait_for_health
from tests.support.rows import execute
from tests.support.servers import DUELINE
from tests.support.tools import eventually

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


def test_a_newer_schema_sends_readers_and_idle_workers_to_another_server(
    postgres_db, start_server, monkeypatch
):
    server = start_server(postgres_db)
    api, long_polls = server.api, record_long_polls(server, monkeypatch)
    run_id, stream = api.enqueue(queue="later"), api.subscribe()
    with ThreadPoolExecutor() as pool:
        wait = pool.submit(code_of, api.GetRun, run_id=run_id, wait_ms=60_000)
        eventually(lambda: long_polls)
        execute(
            postgres_db,
            "UPDATE dueline_version SET version_num = '9999'; ALTER TABLE jobs RENAME TO moved",
        )
        assert wait.result() == stream.ending().name == "UNAVAILABLE"
    for call in (api.ListJobs, api.ListRuns, api.reserve):
        with refused("UNAVAILABLE", "9999"):
            call()


def test_a_migration_gives_way_while_a_backup_holds_its_tables(postgres_db, monkeypatch, caplog):
    load_database(postgres_db, RELEASED_SCHEMA)
    monkeypatch.setattr(upgrading, "LOCK_WAIT_MS", 50)
    with ThreadPoolExecutor() as pool:
        with psycopg.connect(postgres_db) as backup:
            backup.execute("SELECT FROM dueline.jobs")
            opening = pool.submit(open_database, postgres_db, serving=True)
            eventually(lambda: "such as a backup" in caplog.text)
            assert version_of(postgres_db) == RELEASED_SCHEMA
        opening.result().close()
    assert version_of(postgres_db) == SCHEMA_VERSION


def test_a_command_shuts_out_no_server_since_it_cannot_take_its_place(postgres_db, caplog):
    load_database(postgres_db, RELEASED_SCHEMA)
    with ThreadPoolExecutor() as pool:
        execute(postgres_db, "INSERT INTO servers VALUES ('older', ?, NULL, '0009')", 2**62)
        try:
            opening = pool.submit(open_database, postgres_db)
            eventually(lambda: "schema version 0009 is still running" in caplog.text)
            assert version_of(postgres_db) == RELEASED_SCHEMA
        finally:
            open_database(postgres_db, serving=True).close()
        opening.result().close()
