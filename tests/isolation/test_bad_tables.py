"""A bad table fails the calls that need it. It is no outage, and the log names it."""

import sqlite3
from contextlib import closing

from dueline.v1.service_pb2 import EnqueueRequest
from tests.support.calls import lease, refused
from tests.support.probes import health, wait_for_health
from tests.support.rows import execute


def break_table(server, db, table):
    if db.startswith("postgres"):
        execute(db, f"ALTER TABLE {table} RENAME TO elsewhere")
        return
    server.stop()
    with closing(sqlite3.connect(db)) as raw:
        raw.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        [(page_bytes,)] = raw.execute("PRAGMA page_size")
        query = "SELECT rootpage FROM sqlite_master WHERE tbl_name = ? AND rootpage > 0"
        pages = [page for (page,) in raw.execute(query, [table])]
    with open(db, "r+b") as file:
        for page in pages:
            file.seek((page - 1) * page_bytes)
            file.write(b"\xff" * page_bytes)
    server.restart()


def assert_work_goes_on(server):
    run_id = server.api.enqueue(queue="other")
    [run] = server.api.reserve(queues=["other"])
    assert server.api.Heartbeat(leases=[lease(run)]).leases[0].held
    assert server.api.report(run).accepted
    assert server.api.state(run_id) == "SUCCEEDED"
    assert health(server.api) == "SERVING"


def test_only_the_calls_that_need_the_table_fail(database, server, caplog):
    break_table(server, database, "debounce_keys")
    for _ in range(3):
        with refused("UNAVAILABLE", "in a statement on debounce_keys"):
            server.api.enqueue(debounce={"key": "k", "wait_ms": 1_000})
        assert health(server.api) == "SERVING"
    assert_work_goes_on(server)
    assert caplog.text.count("in a statement on debounce_keys") == 1
    assert "storage is unavailable" not in caplog.text


def test_the_calls_of_the_same_group_are_stored(database, server):
    break_table(server, database, "debounce_keys")
    api, kind = server.api, server.api.stub.Enqueue
    options = [
        {"debounce": {"key": "k", "wait_ms": 1_000}} if n % 5 == 0 else {} for n in range(30)
    ]
    calls = [kind.future(EnqueueRequest(runs=[{"job_type": "work", **each}])) for each in options]
    assert [call.code().name == "OK" for call in calls] == [not each for each in options]
    assert len(api.all_runs()) == 24


def test_a_fault_that_a_trivial_write_also_meets_is_an_outage(postgres_db, start_server):
    server = start_server(postgres_db)
    break_table(server, postgres_db, "servers")
    server.begin(server.engine.registry.publish())
    wait_for_health(server.api, "NOT_SERVING")
    execute(postgres_db, "ALTER TABLE elsewhere RENAME TO servers")
    wait_for_health(server.api, "SERVING")
    assert_work_goes_on(server)
