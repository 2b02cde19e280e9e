"""`dueline copy`, in both directions."""

import math
import sqlite3
import tracemalloc
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from dueline.v1 import service_pb2
from dueline_cli.commands import copy as copy_command
from dueline_server.store.copying import copy_database, sides
from dueline_server.store.opening import database_at, open_database
from dueline_server.store.tables import VERSION_TABLE, metadata
from dueline_server.web.history import History
from tests.apps.programs import schedule
from tests.cli.command import Cli
from tests.support.calls import Api, refused
from tests.support.servers import create_token
from tests.support.tools import free_port
from tests.workflows import moves

cli = Cli()


@pytest.fixture(autouse=True)
def no_progress_notes(monkeypatch):
    """They come with time, so on a slow machine they would stand before a refusal."""
    monkeypatch.setattr(copy_command, "_PROGRESS_EVERY_S", math.inf)


@pytest.fixture(params=["to postgres", "to sqlite"])
def databases(request, sqlite_db, postgres_db):
    """The source and the target, both new."""
    return (sqlite_db, postgres_db)[:: 1 if request.param == "to postgres" else -1]


def copy(source, target):
    return cli("copy", "--from", source, "--to", target)


def refusal(source, target):
    return cli.refusal("copy", "--from", source, "--to", target)


@contextmanager
def connected(db):
    with closing(database_at(db)) as database, database.engine.connect() as connection:
        if database.shared:
            connection.exec_driver_sql("SET search_path = dueline")
        yield connection


def contents(db):
    """By what the database holds, so that a table which the metadata lacks is noticed."""
    with connected(db) as connection:
        names = sa.inspect(connection).get_table_names()
        rows = {name: connection.exec_driver_sql(f"SELECT * FROM {name}") for name in names}
        return {name: [dict(row) for row in found.mappings()] for name, found in rows.items()}


def sample(column, number):
    """A value that differs from column to column, and that careless quoting would change."""
    if column.nullable and number % 3 == 0:
        return None
    if column.type.dialect_impl(sa.dialects.postgresql.dialect()).__visit_name__ == "UUID":
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{column.name} {number}"))
    return {
        bool: number % 2 == 0,
        int: number + (2**62 if isinstance(column.type, sa.BigInteger) else 0),
        float: number / 7,
        str: f"{column.name} {number} \\N\t\r\n\\. é😀'\"%s",
        bytes: bytes(range(256)) + column.name.encode() if number % 2 else b"",
    }[column.type.python_type]


def fill(db, table, count, **fixed):
    rows = [{c.name: sample(c, n) for c in table.c} | fixed for n in range(1, count + 1)]
    with connected(db) as connection:
        connection.execute(table.insert(), rows)


def with_every_table_filled(db):
    open_database(db).close()
    for table in metadata.sorted_tables:
        fixed = {"servers": {"last_seen_at": 0}, "run_states": {"phase": -1, "wait_reason": 1}}
        fill(db, table, 3, **fixed.get(table.name, {}))
    return contents(db)


def test_every_table_and_column_arrives(databases):
    source, target = databases
    before = with_every_table_filled(source)
    printed = copy(source, target)

    after = contents(target)
    assert before.keys() == after.keys()
    for name, rows in before.items():
        assert rows, f"{name} is not in the metadata, so it would not be copied"
        assert len(after[name]) == len(rows)
        assert all(row in after[name] for row in rows), name
    assert f"counted {3 * len(metadata.tables)} rows" in printed
    assert contents(source) == before


def test_every_sequence_belongs_to_a_column_whose_numbering_is_copied(postgres_db):
    open_database(postgres_db).close()
    counting = [table.autoincrement_column for table in metadata.sorted_tables]
    with connected(postgres_db) as connection:
        assert set(sa.inspect(connection).get_sequence_names()) == {
            f"{column.table.name}_{column.name}_seq" for column in counting if column is not None
        }


def answers(api, names):
    """What every List and Get says: of each job and each run, where it takes one."""
    found = {}
    for method in service_pb2.DESCRIPTOR.services_by_name["SchedulerService"].methods:
        if method.name.startswith(("List", "Get")):
            first = next(iter(method.input_type.fields_by_name), None)
            requests = [{first: value} for value in names.get(first, [])]
            for request in [*requests, {}] if method.name == "ListRuns" else requests or [{}]:
                found[method.name, str(request)] = getattr(api, method.name)(**request)
    return found


def test_a_server_goes_on_from_the_copy(databases, start_server, clock):
    source, target = databases
    token = create_token(source, "ops", "admin")
    old = start_server(source, clock=clock)
    api = old.api
    api.upsert("ticking", cron_expr="* * * * *", pool="ticks")
    api.upsert("ticking", cron_expr="* * * * *", pool="ticks", params_json='{"é": 1.10}')
    api.UpdateQueue(name="default", concurrency_limit=7)
    api.ApplyManifest(
        manifest={"name": "meter", "provides": ["meter.go"], "schedules": [schedule("meter")]}
    )
    for _ in range(3):
        old.advance(60)
    api.enqueue(delay_ms=3_600_000, unique_key="once", tenant_id=0)
    api.Enqueue(runs=[{"job_type": "work", "binary_data": bytes(range(256))}] * 4)
    running, succeeded, failed, retried = api.reserve(4, lease_ms=600_000)
    api.heartbeat(running, checkpoint=b"\0half")
    api.report(succeeded, info="42")
    api.report(failed, "FAILED_PERMANENTLY")
    api.report(retried, "FAILED")
    # The newest run has left the table that numbers runs.
    api.CancelRun(run_id=api.enqueue())
    old.restart()
    runs = old.api.all_runs()
    names = {"job_name": ["ticking", "meter/tick"], "run_id": [run.id for run in runs]}
    before = answers(old.api, names)
    assert old.api.ListSkips(job_name="ticking").skips
    old.stop()

    copy(source, target)
    new = start_server(target, clock=clock, auth=True)
    with closing(Api(new.address, token)) as api:
        new.advance()
        assert answers(api, names) == before
        with refused("UNAUTHENTICATED"):
            new.api.ListJobs()
        assert api.report(running).accepted
        assert (
            api.Enqueue(runs=[{"job_type": "work", "unique_key": "once", "tenant_id": 0}])
            .runs[0]
            .duplicate
        )
        added = api.enqueue()
        api.CancelRun(run_id=added)
        assert [run.id for run in api.all_runs()] == [*names["run_id"], added]

        for tick in api.reserve(10, queues=["ticks"]):
            api.report(tick)
        new.advance(60)
        ticks = [run.scheduled_for.seconds for run in api.all_runs(job_name="ticking")]
        assert len(ticks) == len(set(ticks))
        assert ticks[-1] == clock.now.timestamp()


def test_workflows_and_debounces_go_on_from_the_copy(databases, start_server, clock):
    source, target = databases
    old = start_server(source, clock=clock)
    api = old.api
    api.upsert(cron_expr="@daily")
    parent = api.enqueue("parent", data="x" * 100_000)
    dependent = api.enqueue("dependent", after=[parent])
    first_try = moves.take(api, "parent")
    moves.store(api, first_try, "charge", '"é"')
    moves.suspend(api, first_try, "CHILDREN", children=[{"job_type": "child"}])
    api.SignalRun(run_id=parent, name="approved", data_json="1.10", signal_id="once")
    burst = {"job_type": "index", "debounce": {"key": "page", "wait_ms": 60_000}}
    debounced = api.enqueue(**burst)
    old.restart()
    names = {"job_name": ["job"], "run_id": [run.id for run in old.api.all_runs()]}
    before = answers(old.api, names)
    old.stop()

    copy(source, target)
    api = start_server(target, clock=clock).api
    assert answers(api, names) == before
    assert api.enqueue(**burst) == debounced
    assert api.SignalRun(run_id=parent, name="approved", signal_id="once").duplicate
    assert moves.finish(api, "child") == 1
    second_try = moves.take(api, "parent")
    assert second_try.data == first_try.data
    assert moves.state_of(moves.wait(api, second_try, "CHILDREN")) == "SUCCEEDED"
    assert moves.wait(api, second_try, "SIGNAL", "approved", delay_ms=0).value_json == "1.10"
    assert api.report(second_try).accepted
    assert moves.take(api, "dependent").id == dependent


def test_a_database_that_a_server_uses_is_refused(databases, start_server):
    source, target = databases
    open_database(source).close()
    for used in databases:
        server = start_server(used)
        assert "server is using" in refusal(source, target)
        assert server.api.ListJobs() is not None
        server.run(History(server.engine.storage).sample())
        server.stop()
    copy(source, target)


def test_no_server_can_change_the_source_during_a_copy(postgres_db, sqlite_db):
    with_every_table_filled(postgres_db)
    tried = []

    def write_meanwhile(table, *_):
        with connected(postgres_db) as connection:
            connection.exec_driver_sql("SET lock_timeout = 1")
            with pytest.raises(sa.exc.OperationalError, match="lock timeout"):
                connection.execute(metadata.tables[table].delete())
        tried.append(table)

    with closing(database_at(postgres_db)) as source, closing(database_at(sqlite_db)) as target:
        copy_database(source, target, write_meanwhile)
    assert set(tried) == set(metadata.tables)


def test_a_target_that_is_not_empty_is_left_as_it_is(databases):
    source, target = databases
    with_every_table_filled(source)
    create_token(target, "early", "admin")
    before = contents(target)
    assert "is not empty: its table audit_entries has rows" in refusal(source, target)
    assert contents(target) == before


def test_an_interrupted_copy_leaves_nothing_and_can_be_repeated(databases, monkeypatch):
    source, target = databases
    before = with_every_table_filled(source)

    def interrupt(_table, copied, total):
        if copied == total:
            raise KeyboardInterrupt

    with (
        closing(database_at(source)) as origin,
        closing(database_at(target)) as destination,
        pytest.raises(KeyboardInterrupt),
    ):
        copy_database(origin, destination, interrupt)
    assert contents(target) == {}

    monkeypatch.setattr(copy_command, "_PROGRESS_EVERY_S", 0)
    result = cli.attempt("copy", "--from", source, "--to", target)
    assert (result.code, contents(target).keys()) == (0, before.keys())
    assert "rows (100%)" in result.err.splitlines()[-1]


def test_rows_that_do_not_arrive_fail_the_copy(sqlite_db, postgres_db, monkeypatch):
    with_every_table_filled(sqlite_db)
    insert = sides.PostgresSide.insert
    monkeypatch.setattr(sides.PostgresSide, "insert", lambda *a: insert(*a[:2], a[2][1:]))
    assert "2 of 3 rows" in refusal(sqlite_db, postgres_db)
    assert contents(postgres_db) == {}


def test_rows_outside_the_schema_are_not_left_behind_unseen(postgres_db, sqlite_db):
    open_database(postgres_db).close()
    with connected(postgres_db) as connection:
        connection.exec_driver_sql("CREATE TABLE extra AS SELECT 1 AS n")
    assert "the table extra" in refusal(postgres_db, sqlite_db)


def test_mistakes_are_named_and_change_nothing(sqlite_db, tmp_path):
    new, url = tmp_path / "new.db", f"postgresql://ann:hunter2@127.0.0.1:{free_port()}/db"
    assert "no Dueline database" in (line := refusal(sqlite_db, new))
    assert "check --from" in line
    open_database(sqlite_db).close()
    assert "are both" in refusal(sqlite_db, f"sqlite:///{sqlite_db}")
    assert "--to" in refusal(sqlite_db, f"{url}?nonsense=1")
    assert "hunter2" not in refusal(sqlite_db, url) + refusal(url, new)

    with closing(sqlite3.connect(other := tmp_path / "other.db")) as raw:
        raw.execute("CREATE TABLE t (x)")
    (text := tmp_path / "notes.txt").write_text("notes\n" * 100)
    for path in (other, text):
        before = path.read_bytes()
        assert str(path) in refusal(sqlite_db, path)
        assert path.read_bytes() == before

    with connected(sqlite_db) as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    assert "upgrade Dueline" in refusal(sqlite_db, new)
    assert not Path(new).exists()


def test_large_runs_are_not_all_in_memory_at_once(databases):
    source, target = databases
    open_database(source).close()
    fill(source, metadata.tables["run_bodies"], 40, data=bytes(2**20))
    tracemalloc.start()
    try:
        copy(source, target)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30 * 2**20
