"""The link that other tests and the benchmarks measure with does what they take it to do."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from tests.support.link import Link
from tests.support.tools import eventually


def test_a_pipeline_is_one_round_trip_and_each_is_delayed(cluster):
    with Link(cluster.url()) as link, psycopg.connect(link.url, autocommit=True) as connection:
        link.round_trips, link.round_trip_ms, began = 0, 100, time.monotonic()
        for _ in range(3):
            connection.execute("SELECT 1")
        assert link.round_trips == 3
        assert time.monotonic() - began >= 0.3
        # The statements must all be sent before the first reply, on a busy machine too.
        link.round_trips, link.round_trip_ms = 0, 2_000
        with connection.pipeline():
            for number in range(3):
                connection.execute(f"SELECT {number}")
        # psycopg syncs once more on leaving.
        assert link.round_trips <= 2


def test_it_goes_silent_in_the_middle_of_a_statement_and_loses_nothing(cluster):
    with (
        ThreadPoolExecutor() as pool,
        Link(cluster.url()) as link,
        psycopg.connect(link.url) as connection,
    ):
        connection.execute("SELECT 1")
        link.go_silent(after_bytes=50_000)
        answer = pool.submit(connection.execute, "SELECT length(%s)", ["x" * 100_000])
        assert link.has_gone_silent.wait(20)
        pid = connection.info.backend_pid
        waiting = f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid} AND wait_event = 'ClientRead'"
        eventually(lambda: cluster.execute(waiting))
        assert not answer.done()
        link.resume()
        assert answer.result(20).fetchone() == (100_000,)
