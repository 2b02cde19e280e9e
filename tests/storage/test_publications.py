"""A publication for change capture, made for another application's sake, changes nothing."""

import psycopg

from dueline_server.store.cluster.feed import KEPT_US
from dueline_server.store.tables import VERSION_TABLE, metadata
from tests.support.probes import health


def test_a_publication_of_all_tables_has_no_effect(postgres_db, start_server, clock):
    with psycopg.connect(postgres_db, autocommit=True) as admin:
        admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        server = start_server(postgres_db, clock=clock)
        run_id = server.api.enqueue()
        server.api.reserve()
        assert admin.execute("SELECT FROM dueline.ready_feed").rowcount

        # The worker has died, and the feed's rows are due to be pruned.
        server.advance(2 * KEPT_US / 1e6)
        server.advance(3_600)
        assert [run.id for run in server.api.reserve()] == [run_id]
        assert health(server.api) == "SERVING"

        published = {
            name for (name,) in admin.execute("SELECT tablename FROM pg_publication_tables")
        }
        assert published == {VERSION_TABLE, *metadata.tables}
        for name in published:
            # PostgreSQL refuses this for a table with no key, even though it matches no row.
            admin.execute(f"DELETE FROM dueline.{name} WHERE false")
