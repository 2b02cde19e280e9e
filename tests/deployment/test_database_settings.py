"""A database's version and settings either make no difference, or stop the start and say why."""

import os
import sqlite3
from contextlib import closing

import pytest

from dueline_server.settings import CannotStart
from dueline_server.store import tokens
from dueline_server.store.db import postgres, sqlite_disks
from dueline_server.store.opening import open_database
from tests.support.postgres import database_name
from tests.support.tools import ROOT, eventually
from tests.support.web import Web

PAGE = (ROOT / "docs/production.md").read_text()


def test_an_old_postgresql_is_refused_before_anything_is_made(
    postgres_db, cluster, start_server, monkeypatch
):
    assert f"PostgreSQL {postgres._OLDEST_VERSION} or later" in PAGE
    monkeypatch.setattr(postgres, "_OLDEST_VERSION", 99)
    with pytest.raises(CannotStart, match=r"is PostgreSQL \d\d; 99 or later is needed"):
        start_server(postgres_db)
    schemas = cluster.execute("SELECT nspname FROM pg_namespace", database_name(postgres_db))
    assert ("dueline",) not in schemas


def test_an_old_sqlite_is_refused(sqlite_db, start_server, monkeypatch):
    assert "SQLite 3.35 or later" in PAGE
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(CannotStart, match=r"is older than 3\.35; upgrade the SQLite library"):
        start_server(sqlite_db)


def test_a_file_on_a_network_disk_is_not_served(sqlite_db, start_server, tmp_path, monkeypatch):
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mountinfo"
    mounts.write_text(
        "21 1 4095:1 / / rw shared:1 - ext4 /dev/vda rw\n"
        f"48 21 {os.major(device)}:{os.minor(device)} / /data rw - nfs4 filer:/data rw,vers=4.1\n"
    )
    monkeypatch.setattr(sqlite_disks, "_MOUNTS", mounts)
    with pytest.raises(CannotStart, match=r"network file system \(nfs4\).*local disk"):
        start_server(sqlite_db)
    assert not os.path.exists(sqlite_db)


def connections(cluster, url, condition):
    mine = f"datname = '{database_name(url)}' AND backend_type = 'client backend'"
    return cluster.execute(f"SELECT pid FROM pg_stat_activity WHERE {mine} AND {condition}")


def test_idle_session_timeout_ends_no_connection(postgres_db, cluster, start_server):
    cluster.execute(f"ALTER DATABASE {database_name(postgres_db)} SET idle_session_timeout = 2000")
    web = Web(start_server(postgres_db, http="127.0.0.1:0").running.http_url)
    assert web.scrape()("dueline_storage_up") == 1
    opened = set(connections(cluster, postgres_db, "true"))
    idle = "state = 'idle' AND state_change < now() - interval '2.2 s'"
    eventually(lambda: connections(cluster, postgres_db, idle))
    assert opened <= set(connections(cluster, postgres_db, "true"))
    assert web.scrape()("dueline_storage_up") == 1


def test_a_read_does_not_fail_on_a_connection_that_was_ended_while_idle(postgres_db, cluster):
    with closing(open_database(postgres_db)) as database:
        cluster.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            f"WHERE datname = '{database_name(postgres_db)}'"
        )
        eventually(lambda: not connections(cluster, postgres_db, "true"))
        with database.read() as tx:
            assert tokens.list_all(tx) == []
