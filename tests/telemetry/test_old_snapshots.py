"""A snapshot held elsewhere in PostgreSQL is named in a gauge and a warning."""

from contextlib import closing

import psycopg
import pytest

from dueline_server.domain.times import SECOND
from dueline_server.engine.maintenance import old_snapshots
from dueline_server.store.db import backends
from dueline_server.store.opening import open_database
from tests.support.postgres import Standby, database_name
from tests.support.tools import eventually
from tests.support.web import Web

GAUGE = "dueline_storage_oldest_snapshot_age_seconds"


def test_an_old_snapshot_is_measured_and_named_once(postgres_db, start_server, clock, caplog):
    server = start_server(postgres_db, clock=clock, http="127.0.0.1:0")
    web = Web(server.running.http_url)

    def look_after(seconds):
        server.advance(seconds)
        server.run(server.engine.old_snapshots.run_once())
        return web.scrape()(GAUGE)

    with psycopg.connect(postgres_db, application_name="reports") as other:
        other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        server.api.enqueue()
        assert look_after(0) < old_snapshots.WARN_AFTER_US / SECOND
        assert "old snapshot" not in caplog.text
        assert 100 <= look_after(100) < look_after(100)
        assert caplog.text.count(f"backend {other.info.backend_pid} ('reports')") == 1
    assert look_after(0) < 100


def holder_seen_by_an_ordinary_role(cluster, url):
    """Such a role sees little of other backends. Each look follows a write, as a server's does."""
    cluster.execute("SELECT pg_current_xact_id()")
    with closing(open_database(url)) as database, database.read() as tx:
        found = backends.oldest_snapshot(tx)
    return found.holder if found else ""


def database_of_an_ordinary_role(cluster):
    url = cluster.create_database()
    cluster.execute(f"CREATE ROLE plain LOGIN; ALTER DATABASE {database_name(url)} OWNER TO plain")
    url = url.replace("dueline@", "plain@")
    open_database(url).close()
    return url


def test_a_write_that_stays_open_in_another_database_is_named(postgres_db, cluster):
    with psycopg.connect(cluster.url(), application_name="import") as other:
        other.execute("SELECT pg_current_xact_id()")
        holder = holder_seen_by_an_ordinary_role(cluster, postgres_db)
        assert holder == f"backend {other.info.backend_pid} ('import')"


@pytest.mark.slow
def test_a_replica_that_holds_a_snapshot_is_named_with_or_without_a_slot(own_cluster):
    url = database_of_an_ordinary_role(own_cluster)
    feedback = {"hot_standby_feedback": "on", "wal_receiver_status_interval": 1, "fsync": "off"}
    with Standby(own_cluster, **feedback) as replica, psycopg.connect(replica.url()) as reports:
        reports.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        eventually(lambda: "the replica" in holder_seen_by_an_ordinary_role(own_cluster, url))

        own_cluster.execute("SELECT pg_create_physical_replication_slot('reports')")
        replica.set("primary_slot_name", "reports")
        slot = "the replication slot 'reports'"
        eventually(lambda: holder_seen_by_an_ordinary_role(own_cluster, url) == slot)


@pytest.mark.slow
def test_autovacuum_is_not_blamed(own_cluster):
    url = database_of_an_ordinary_role(own_cluster)
    slowly = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1"
    table = f"CREATE TABLE large WITH ({slowly}) AS SELECT generate_series(1, 200000)"
    own_cluster.execute(table, database_name(url))
    own_cluster.set("autovacuum_naptime", "1s")
    busy = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'autovacuum: %large'"
    eventually(lambda: own_cluster.execute(busy), 60)
    assert holder_seen_by_an_ordinary_role(own_cluster, url) == ""
