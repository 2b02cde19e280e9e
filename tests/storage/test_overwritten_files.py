"""A SQLite server acknowledges nothing once a file has been overwritten in place.

Other processes do the copying, since closing a file here would drop the server's locks on it.
"""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from dueline_server.settings import CannotStart
from tests.storage.test_moved_files import assert_nothing_is_acknowledged, backup_of, run_ids
from tests.support.calls import refused
from tests.support.probes import health, wait_for_health


@pytest.fixture
def database(sqlite_db):
    return sqlite_db


def cp(source, target):
    subprocess.run(["cp", source, target], check=True)


def execute(database, statement, *parameters):
    with closing(sqlite3.connect(database, timeout=30)) as raw:
        return raw.execute(statement, parameters).fetchall()


def checkpoint(database):
    assert execute(database, "PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]


def by_vacuum(database, target):
    execute(database, "VACUUM INTO ?", str(target))


def by_backup_api(source, target):
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)


def by_cp(database, target):
    checkpoint(database)
    cp(database, target)


def by_backup_and_opened(database, target):
    execute(backup_of(database, target), "PRAGMA journal_mode = WAL")


@pytest.mark.parametrize(
    ("back_up", "checkpoints"),
    [
        *((each, 0) for each in (backup_of, by_backup_and_opened, by_vacuum, by_backup_api)),
        *((each, 1) for each in (by_backup_api, by_cp)),
    ],
)
def test_a_backup_copied_over_the_database_is_served_whole_after_a_restart(
    server, api, database, tmp_path, back_up, checkpoints
):
    in_backup = api.enqueue()
    back_up(database, tmp_path / "backup.db")
    api.Enqueue(runs=[{"job_type": "later", "data": "x" * 2_000}] * 200)
    if checkpoints:
        checkpoint(database)
    [held] = api.reserve()
    cp(tmp_path / "backup.db", database)

    assert_nothing_is_acknowledged(api, held, f"{database} was overwritten")
    with refused("UNAVAILABLE", "restart the server"):
        api.all_runs()
    server.restart()
    assert execute(database, "PRAGMA integrity_check") == [("ok",)]
    assert run_ids(server.api) == [in_backup]
    assert Path(f"{database}-wal.orphaned").stat().st_size


def test_a_stop_straight_after_the_copy_leaves_it_whole(server, api, database, tmp_path):
    in_backup = api.enqueue()
    backup_of(database, tmp_path / "backup.db")
    api.enqueue()
    cp(tmp_path / "backup.db", database)
    server.restart()
    assert run_ids(server.api) == [in_backup]


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_an_emptied_file_is_noticed(api, database, suffix):
    api.enqueue()
    [held] = api.reserve()
    cp("/dev/null", database + suffix)
    assert_nothing_is_acknowledged(api, held, "storage is unavailable")


def test_a_restore_through_sqlite_keeps_its_wal(server, api, database, tmp_path):
    in_backup = api.enqueue()
    backup_of(database, tmp_path / "backup.db")
    api.enqueue()
    by_backup_api(tmp_path / "backup.db", database)
    checkpoint(database)
    with refused("UNAVAILABLE", "was overwritten"):
        api.enqueue()
    server.restart()
    assert run_ids(server.api) == [in_backup]
    assert not Path(f"{database}-wal.orphaned").exists()


def test_checkpoints_and_other_programs_are_no_overwrite(server, api, database):
    kept = []
    for statement in ["PRAGMA user_version = 7", "ANALYZE", "VACUUM", "CREATE TABLE theirs (a)"]:
        execute(database, statement)
        kept.append(api.enqueue())
        checkpoint(database)
        subprocess.run(["touch", database], check=True)
        kept.append(api.enqueue())
    # The server's own checkpoints come with every 16 MiB.
    for _ in range(3):
        api.Enqueue(runs=[{"job_type": "large", "data": "x" * 1_000_000}] * 12)
    assert health(api) == "SERVING"
    server.restart()
    assert [run.id for run in server.api.all_runs(job_type="work")] == kept
    assert execute(database, "PRAGMA user_version") == [(7,)]


def test_a_killed_servers_wal_is_not_replayed_into_a_backup(
    database, start_process, start_server, tmp_path
):
    killed = start_process(database)
    in_backup = killed.api.enqueue()
    backup_of(database, tmp_path / "backup.db")
    killed.api.enqueue()
    killed.kill()
    cp(tmp_path / "backup.db", database)

    with pytest.raises(CannotStart, match="-wal is left from the database that"):
        start_server(database)
    Path(f"{database}-wal").unlink()
    api = start_server(database).api
    wait_for_health(api, "SERVING")
    assert run_ids(api) == [in_backup]
