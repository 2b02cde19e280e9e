"""A call that needs looking up does not make the rest of its group need it."""

import asyncio

from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain.access import ANONYMOUS
from dueline_server.domain.enqueue import check_items
from dueline_server.store.runs import rows


def test_one_unique_key_costs_the_other_calls_no_lookup(server, monkeypatch):
    looked_up, scopes = set(), rows.scopes

    def recording(tx, ids):
        looked_up.update(ids)
        return scopes(tx, ids)

    monkeypatch.setattr(rows, "scopes", recording)
    plain, first, repeat = (
        check_items([NewRun(job_type="work", unique_key=key) for key in keys], False, ANONYMOUS)
        for keys in ([""] * 50, ["once"], ["once"])
    )

    async def in_one_group():
        calls = first, plain, repeat
        return await asyncio.gather(*[server.engine.writer.submit(call, 0) for call in calls])

    assert [each.duplicates for each in server.run(in_one_group())] == [{}, {}, {0: first.ids[0]}]
    assert looked_up.isdisjoint(plain.ids)
    assert {run.id for run in server.api.all_runs()} == {*plain.ids, *first.ids}
