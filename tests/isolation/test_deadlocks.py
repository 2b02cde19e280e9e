"""Two servers that wait for each other's locks lose only a moment."""

from concurrent.futures import ThreadPoolExecutor

import psycopg

from tests.support.tools import eventually


def test_a_result_that_deadlocks_with_another_server_is_stored_once(
    postgres_db, start_server, clock
):
    api = start_server(postgres_db, clock=clock).api
    first, second = (api.enqueue(concurrency_key="k") for _ in range(2))
    [run] = api.reserve()
    with psycopg.connect(postgres_db) as other_server, ThreadPoolExecutor() as pool:
        # A cancel locks the blocked run, then its slot. The result locks them the other way round.
        other_server.execute("SELECT FROM dueline.run_states WHERE id = %s FOR UPDATE", [second])
        reporting = pool.submit(api.report, run)
        eventually(lambda: other_server.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        other_server.execute("SELECT FROM dueline.limits FOR UPDATE")
        other_server.commit()
        assert reporting.result().accepted
    assert api.outcomes(first) == ["SUCCEEDED"]
    assert [run.id for run in api.reserve(2)] == [second]
