"""No other user of the host can read a SQLite database or a copy of it."""

import os
import stat
from pathlib import Path

import pytest

from dueline_server.settings import CannotStart
from dueline_server.store.opening import open_database
from tests.cli.command import Cli

cli = Cli()
SERVED = {f"dueline.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", ".lock")}


@pytest.fixture(autouse=True)
def lax_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes_in(folder):
    return {file.name: stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()}


def test_new_files_and_their_copies_are_private(sqlite_db, start_server, tmp_path):
    server = start_server(sqlite_db)
    server.api.enqueue()
    assert modes_in(tmp_path) == SERVED
    server.stop()

    os.chmod(sqlite_db, 0o644)
    cli("backup", str(tmp_path / "backup.db"), "--db", sqlite_db)
    cli("copy", "--from", sqlite_db, "--to", str(tmp_path / "copy.db"))
    cli("token", "create", "ada", "--role", "admin", "--db", str(tmp_path / "tokens.db"))
    modes = modes_in(tmp_path)
    assert {"backup.db", "copy.db", "tokens.db"} < modes.keys()
    assert set(modes.values()) == {0o600}


def test_files_that_were_readable_become_private(sqlite_db, start_process, tmp_path):
    server = start_process(sqlite_db)
    server.api.enqueue()
    server.kill()
    for file in tmp_path.iterdir():
        file.chmod(0o664)
    server.start()
    assert modes_in(tmp_path) == SERVED


def test_a_file_that_is_no_database_keeps_its_mode(start_server, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("These are somebody's notes.\n" * 10)
    with pytest.raises(CannotStart, match="not a database"):
        start_server(str(notes))
    assert modes_in(tmp_path) == {"notes.txt": 0o666}


def test_another_users_file_is_served_only_if_it_is_not_public(
    sqlite_db, start_server, monkeypatch
):
    def chmod_as_another_user(*_):
        raise PermissionError

    open_database(sqlite_db).close()
    monkeypatch.setattr(Path, "chmod", chmod_as_another_user)
    os.chmod(sqlite_db, 0o660)
    start_server(sqlite_db).stop()
    os.chmod(sqlite_db, 0o666)
    with pytest.raises(CannotStart, match="open to every user of this host"):
        start_server(sqlite_db)
