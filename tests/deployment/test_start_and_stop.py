"""What a server checks before it serves, and how it keeps going and stops."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

from dueline_server.engine.maintenance.ticker import Ticker
from dueline_server.engine.writer.backlog import Backlog
from dueline_server.settings import CannotStart, Settings, checked_endpoint
from dueline_server.store.opening import open_database
from dueline_server.store.tables import VERSION_TABLE
from tests.support.calls import result
from tests.support.postgres import database_name
from tests.support.probes import code_of, dueline, health
from tests.support.tools import eventually


def test_servers_that_start_together_migrate_once(cluster, postgres_db, start_process):
    with ThreadPoolExecutor() as pool:
        # Held until all are waiting, so that they really do race.
        with psycopg.connect(postgres_db) as gate:
            gate.execute("LOCK pg_namespace IN SHARE MODE")
            starting = [pool.submit(start_process, postgres_db) for _ in range(3)]
            name = database_name(postgres_db)
            waiting = (
                "SELECT count(*) FROM pg_stat_activity "
                f"WHERE datname = '{name}' AND wait_event_type = 'Lock'"
            )
            eventually(lambda: cluster.execute(waiting) == [(3,)], 90)
        apis = [server.result().api for server in starting]
    run_id = apis[0].enqueue()
    assert apis[1].report(apis[2].reserve()[0]).run_id == run_id
    assert cluster.execute(f"SELECT count(*) FROM dueline.{VERSION_TABLE}", name) == [(1,)]


def test_a_second_server_on_one_sqlite_file_is_refused(sqlite_db, start_server, tmp_path):
    first = start_server(sqlite_db)
    (alias := tmp_path / "alias.db").symlink_to(sqlite_db)
    second = dueline("serve", "--db", alias, "--listen", "127.0.0.1:0", "--http", "off")
    assert second.returncode == 1
    assert "another server is using" in second.stderr and "PostgreSQL" in second.stderr

    run_id = first.api.enqueue()
    first.stop()
    assert start_server(sqlite_db).api.state(run_id) == "PENDING"


def test_a_database_newer_than_the_code_is_refused(database, start_server):
    opened = open_database(database)
    with opened.write() as tx:
        tx.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    opened.close()
    with pytest.raises(CannotStart, match=r"version 9999, newer than .* upgrade Dueline"):
        start_server(database)


@pytest.mark.parametrize("address", ["0.0.0.0:7717", "[::]:7717", ":7717"])
def test_listening_beyond_loopback_needs_auth_or_insecure(address):
    """Checks the address as the server does, and opens no port."""
    with pytest.raises(CannotStart, match="add --auth, or --insecure"):
        checked_endpoint("--listen", address, Settings())
    assert checked_endpoint("--listen", address, Settings(insecure=True)).port == 7717


@pytest.mark.parametrize("option", ["--listen", "--http"])
def test_tokens_cross_the_network_only_with_tls_or_plaintext(option, tmp_path):
    """Checks the address as the server does, and opens no port."""
    for settings in (Settings(auth=True), Settings(auth=True, insecure=True)):
        with pytest.raises(CannotStart, match=f"{option} .* --tls-key, or --plaintext"):
            checked_endpoint(option, "0.0.0.0:7717", settings)
    with pytest.raises(CannotStart, match="add --auth"):
        checked_endpoint(option, "0.0.0.0:7717", Settings(plaintext=True))
    for settings in (Settings(auth=True, plaintext=True), Settings(auth=True, tls_cert=tmp_path)):
        assert checked_endpoint(option, "0.0.0.0:7717", settings).port == 7717


def test_plaintext_together_with_tls_is_refused(sqlite_db, start_server, tmp_path):
    with pytest.raises(CannotStart, match="remove --plaintext, or the --tls options"):
        start_server(sqlite_db, plaintext=True, tls_cert=tmp_path, tls_key=tmp_path)


@pytest.mark.parametrize("option", ["listen", "http"])
def test_neither_port_is_opened_to_the_network_by_accident(sqlite_db, start_server, option):
    with pytest.raises(CannotStart, match=f"--{option} 0.0.0.0:0 would let anyone"):
        start_server(sqlite_db, **{option: "0.0.0.0:0"})


def fail_once(monkeypatch, owner, name):
    def failing(*_):
        monkeypatch.undo()
        raise RuntimeError("an injected bug")

    monkeypatch.setattr(owner, name, failing)


def test_a_ticker_that_dies_is_logged_and_restarted(live_server, monkeypatch, caplog):
    fail_once(monkeypatch, Ticker, "claim_due")
    live_server.api.upsert(cron_expr="* * * * * *")
    assert live_server.api.subscribe().take()[0].job_name == "job"
    assert "the ticker failed and is restarted" in caplog.text and "an injected bug" in caplog.text


def test_a_writer_that_dies_is_restarted_and_leaves_no_caller_waiting(
    sqlite_db, start_server, monkeypatch, caplog
):
    server = start_server(sqlite_db)

    async def change_as_it_dies():
        fail_once(monkeypatch, Backlog, "take_group")
        change = asyncio.create_task(server.engine.storage.next_commit())
        done, _ = await asyncio.wait([change], timeout=15)
        return [task.exception() for task in done]

    assert server.run(change_as_it_dies()), "the caller was never answered"
    assert server.api.state(server.api.enqueue()) == "PENDING"
    assert "an injected bug" in caplog.text
    assert health(server.api) == "SERVING"


def test_sigterm_ends_waits_and_streams_and_keeps_leases(database, start_process):
    server = start_process(database)
    api = server.api
    stream = api.subscribe(capacity=2, lease_ms=600_000)
    api.Enqueue(runs=[{"job_type": "work"}] * 2)
    reported, held = stream.take(2)
    stream.send(results=[result(reported)])
    assert stream.take(1, "acks")[0].accepted

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.GetRun, run_id=held.id, wait_ms=60_000)
        poller = {"worker_id": "poller", "queues": ["empty"]}
        polling = pool.submit(api.ReserveRun, worker=poller, wait_ms=60_000)
        eventually(lambda: "poller" in [w.worker_id for w in api.ListWorkers().workers])
        assert server.stop(signal.SIGTERM) == 0
        assert not polling.result().runs
        assert waiting.result().status.HasField("expires_at")
    assert stream.ending().name == "UNAVAILABLE"
    assert "Traceback" not in server.log()

    server.start()
    eventually(lambda: code_of(api.ListJobs) == "OK")
    assert api.report(held).accepted
    assert api.outcomes(reported.id) == api.outcomes(held.id) == ["SUCCEEDED"]
