"""The hot statements reach their rows by index, whatever the table held when it was analysed."""

import re
from contextlib import closing

import pytest
import sqlalchemy as sa

from dueline_server.store import quotas
from dueline_server.store.db.pipeline import Request, query_of
from dueline_server.store.db.sqlite import text_of
from dueline_server.store.db.transaction import Reply
from dueline_server.store.limits import holds, standings, waiters
from dueline_server.store.opening import open_database
from dueline_server.store.runs import lease, pending, ready

SCANS_OR_SORTS = r"Seq Scan|Sort|SCAN (run_states|found)\b|TEMP B-TREE"


def plan_of(tx, statement, rows, **params):
    tx.flush()
    if tx.shared:
        query, reply = query_of(statement), Reply(None)
        explaining = query._replace(text=b"EXPLAIN " + query.text)
        values = query.encode(rows, {"now": 1, **params})
        tx._pipeline.exchange([Request(explaining, values, reply)], writing=True)
        return "\n".join(line for (line,) in reply.rows)
    text = text_of(statement, len(rows))
    steps = tx._raw.execute("EXPLAIN QUERY PLAN " + text, [1] * text.count("?"))
    return "\n".join(step[3] for step in steps)


@pytest.fixture(params=["analysed empty", "analysed full"])
def backlog(request, database, api):
    def analyse():
        with closing(open_database(database)) as opened, opened.write() as tx:
            if opened.shared:
                tx.execute(sa.text("ANALYZE run_states"))

    analyse()
    api.Enqueue(runs=[{"job_type": "work", "tenant_id": n % 5} for n in range(2_000)])
    if request.param == "analysed full":
        analyse()
    return database


def test_the_hot_statements_use_their_indexes_and_never_scan_or_sort(backlog):
    grant, by_key = lease.Grant([1, 2], 1, "w", 1_000), "run_states_pkey|PRIMARY KEY"
    lanes, tenants, ten = [(1,), (2,)], [(1, 1), (1, 2)], {"most": 10}

    def heads(by_tenant, only_one):
        return ready.heads_statement(
            by_tenant=by_tenant, with_spec=ready.WithSpec.NONE, only_one=only_one
        )

    with closing(open_database(backlog)) as opened, opened.write() as tx:
        for statement, rows, params, index in [
            *((heads(False, one), lanes, ten, r"runs_ready\b") for one in (False, True)),
            (ready.FRONTS, lanes, {}, r"runs_ready\b"),
            *((heads(True, one), tenants, ten, "runs_ready_by_tenant") for one in (False, True)),
            (ready.TENANTS, [ready.TenantWalk(0, 1, 0, 10)], {}, "runs_ready_by_tenant"),
            (lease.GRANT, [], {"started_at": 1, **grant._asdict()}, by_key),
            (lease.GRANT_TO_MANY, [(1, 1, "w", 1_000, 0)] * 4, {"started_at": 1}, by_key),
            (pending.OLDEST_DUE, [], ten, r"runs_scheduled\b"),
            (pending.DUE_IN_LANES, lanes, ten, "runs_scheduled_by_lane"),
            (quotas.MISCOUNTED, [], {"id": 1, **ten}, "runs_miscounted"),
        ]:
            plan = plan_of(tx, statement, rows, **params)
            assert re.search(index, plan), plan
            assert not re.search(SCANS_OR_SORTS, plan), plan


def test_a_limit_is_read_by_index(backlog):
    with closing(open_database(backlog)) as opened, opened.write() as tx:
        standing = plan_of(tx, standings.STANDINGS, [], names=["a", "b"])
        first = plan_of(tx, waiters.FIRST_BLOCKED, [("a",), ("b",)], most=10)
        lapsing = plan_of(tx, holds.START_LAPSING, [], names=["a", "b"])
    assert "runs_in_line" in standing, standing
    assert "holds_by_limit" in lapsing, lapsing
    for plan in (standing, first):
        assert "runs_blocked" in plan, plan
        assert not re.search(SCANS_OR_SORTS, plan), plan
