"""How servers move committed rows from the inbox to the queues."""

import uuid
from contextlib import closing

import psycopg

from dueline_server.engine.maintenance import inbox
from dueline_server.store.migrations import define_enqueue_function
from dueline_server.store.opening import open_database
from tests.cli.command import Cli
from tests.support.calls import refused
from tests.support.pgbouncer import pooled
from tests.support.tools import eventually
from tests.support.web import Web

NUMBERED = "SELECT dueline.enqueue('work', n::text) FROM generate_series(1, %s) n"
WAITING_FOR_INBOX = (
    "SELECT count(*) FROM pg_locks WHERE relation = 'dueline.inbox'::regclass AND NOT granted"
)


def test_a_committed_run_reaches_a_worker_and_a_rolled_back_one_never_does(caller, api):
    stream = api.subscribe(capacity=9)
    with caller.transaction(force_rollback=True):
        caller.enqueue(data="rolled back")
    with caller.transaction():
        with caller.transaction(force_rollback=True):
            caller.enqueue(data="to a savepoint")
        run_id = caller.enqueue(data="committed")
    assert [(run.id, run.data) for run in stream.take()] == [(run_id, "committed")]
    assert len(api.all_runs()) == 1


def test_runs_committed_while_servers_are_down_are_admitted_in_order(
    caller, server, start_server, monkeypatch
):
    monkeypatch.setattr(inbox, "BATCH_ROWS", 7)
    server.stop()
    caller.execute(NUMBERED, [300])
    server.restart()
    start_server(server.settings.db, clock=server.clock)
    eventually(lambda: not caller.value("SELECT count(*) FROM dueline.inbox"))
    assert [int(run.payload) for run in server.api.all_runs()] == list(range(1, 301))


def test_a_batch_is_bounded_in_bytes(no_inbox_polling, caller, server, monkeypatch):
    monkeypatch.setattr(inbox, "BATCH_BYTES", 1_000)
    with caller.transaction():
        last = [caller.enqueue(data="x" * size) for size in (400, 400, 400, 5_000)][-1]
    server.api.status(last)
    batches = "SELECT count(*) FROM dueline.run_states GROUP BY xmin::text ORDER BY min(seq)"
    assert caller.execute(batches).fetchall() == [(2,), (1,), (1,)]


def test_an_open_transaction_delays_nobody_and_its_run_is_not_passed_over(connect, server, api):
    slow, quick = connect(), connect(options="-c lock_timeout=2s")
    same_id = str(uuid.uuid4())
    with slow.transaction():
        late = slow.enqueue(data="late")
        slow.enqueue(id=same_id)
        assert api.state(quick.enqueue(id=same_id)) == "PENDING"
        with refused("NOT_FOUND"):
            api.status(late)
        # As an upgrade does it, which also defines the function again.
        with (
            closing(open_database(server.settings.db)) as opened,
            opened.engine.connect() as upgrade,
        ):
            opened.begin_migration(upgrade)
            upgrade.exec_driver_sql("SET LOCAL lock_timeout = '2s'; LOCK dueline_version")
            define_enqueue_function(upgrade)
            upgrade.exec_driver_sql("COMMIT")
        quick.execute("VACUUM dueline.inbox")
    server.advance()
    assert [run.id for run in api.all_runs()] == [same_id, late]


def test_no_server_overtakes_rows_that_another_is_admitting(no_inbox_polling, connect, server, api):
    caller, other_server = connect(), connect()
    caller.execute(NUMBERED, [3])
    with other_server.transaction():
        other_server.execute("SELECT FROM dueline.inbox WHERE data = '2' FOR UPDATE")
        admitting = server.begin(server.engine.inbox.run_once())
        eventually(api.all_runs)
        api.enqueue(data="0")
        assert caller.value("SELECT count(*) FROM dueline.inbox") == 2
    admitting.result(20)
    assert [run.payload for run in api.all_runs()] == ["1", "0", "2", "3"]


def test_a_locked_inbox_stops_nothing_else(caller, api):
    stream = api.subscribe()
    with caller.transaction():
        caller.execute("LOCK dueline.inbox")
        eventually(lambda: caller.value(WAITING_FOR_INBOX))
        run_id = api.enqueue()
        assert [run.id for run in stream.take()] == [run_id]
        assert api.state(run_id) == "RUNNING"


def test_it_works_through_pgbouncer(cluster, postgres_db, start_server):
    with pooled(cluster, postgres_db, pool_size=2) as url:
        server = start_server(url)
        stream = server.api.subscribe(capacity=2)
        with psycopg.connect(url, autocommit=True) as caller:
            for _ in range(2):
                [(run_id,)] = caller.execute("SELECT dueline.enqueue('work')::text")
                assert [run.id for run in stream.take()] == [run_id]
        server.stop()


def test_the_gauges_show_what_waits(no_inbox_polling, site):
    web = Web(site.running.http_url)
    with psycopg.connect(site.settings.db) as caller:
        caller.execute(NUMBERED, [3])
        called_at = round(site.clock.now.timestamp() * 1e6) - 7_000_000
        caller.execute("UPDATE dueline.inbox SET added_at = %s + seq - 1", [called_at])
    for expected in (3, 7), (0, 0):
        read = web.scrape()
        assert (read("dueline_inbox_runs"), read("dueline_inbox_oldest_age_seconds")) == expected
        site.advance()


def test_a_copy_carries_the_inbox_and_absorbed_ids(caller, server, tmp_path, start_server, clock):
    holder, absorbed = (caller.enqueue(unique_key="k") for _ in range(2))
    server.advance()
    server.stop()
    waiting = caller.enqueue(data=b"\0\xff", queue="é")
    target = str(tmp_path / "copy.db")
    Cli()("copy", "--from", server.settings.db, "--to", target)
    api = start_server(target, clock=clock).api
    [run] = eventually(lambda: api.all_runs(queue="é"))
    assert (run.id, run.binary_payload) == (waiting, b"\0\xff")
    assert api.status(absorbed).id == holder
