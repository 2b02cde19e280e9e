"""Waiting costs what it changes, and runs that wait for nothing pay nothing."""

import re
from contextlib import closing

import sqlalchemy as sa

from dueline_server.store import pruning, tables
from dueline_server.store.db.statement import Statement, compiled
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.opening import open_database
from dueline_server.store.runs import waits
from dueline_server.store.workflows import dependencies, retention, signals, steps
from tests.runs.steps import enqueue_many
from tests.storage.test_query_plans import plan_of
from tests.workflows.moves import finish, suspend, take

FIRST_COLUMNS = {
    getattr(index, "name", None) or f"{table.name}_pkey": next(iter(index.columns)).name
    for table in tables.metadata.sorted_tables
    for index in (table.primary_key, *table.indexes)
    if index.columns
}
ID = "00000000-0000-0000-0000-000000000000"


def statements_of(module):
    found = list(vars(module).values())
    while found:
        each = found.pop()
        if isinstance(each, Statement):
            yield each
        elif isinstance(each, list):
            found += each
        elif isinstance(each, dict) and each is not vars(module)["__builtins__"]:
            found += each.values()


STATEMENTS = [s for m in (waits, dependencies, retention, signals, steps) for s in statements_of(m)]


def test_plain_runs_beside_waiting_ones_use_no_statement_of_waiting(server, api, monkeypatch):
    api.enqueue("dependent", after=[api.enqueue("sleeper")])
    suspend(api, take(api, "sleeper"), "TIMER", delay_ms=60_000)
    sent = set()

    def send(tx, statement, *rows, unwatched=Transaction.send, **params):
        sent.add(statement)
        return unwatched(tx, statement, *rows, **params)

    monkeypatch.setattr(Transaction, "send", send)
    for outcome in ("SUCCEEDED", "FAILED_PERMANENTLY"):
        enqueue_many(api, 10)
        assert finish(api, outcome=outcome) == 10
    server.advance(1)
    assert sent and sent.isdisjoint(STATEMENTS)


def test_every_statement_of_waiting_reaches_its_rows_by_a_key(database, api):
    api.enqueue(after=enqueue_many(api, 300))
    with closing(open_database(database)) as opened, opened.write() as tx:
        if opened.shared:
            tx.execute(sa.text("ANALYZE"))
        for statement in (*STATEMENTS, pruning._UNNEEDED):
            places = [p for p in compiled(statement, "postgresql") if not isinstance(p, str)]
            samples = {"uuid": ID, "text": "a", "bytea": b"", "boolean": False}
            given = {(p.kind, p.name): samples.get(p.sql_type, 1) for p in places}
            params = {name: [v] if kind == "list" else v for (kind, name), v in given.items()}
            row = tuple(params[name] for name in statement.row_columns)
            plan = plan_of(tx, statement, [row] if row else [], **params)
            tables = "dependencies|steps|signals|run_states|run_bodies|parent|dependent"
            assert not re.search(rf"Seq Scan|SCAN ({tables})\b", plan), plan
            for index, condition in re.findall(r"Scan.* using (\w+) .*\n(.*)", plan):
                assert re.search(rf"Index Cond: .*\b{FIRST_COLUMNS[index]}\b", condition), plan
