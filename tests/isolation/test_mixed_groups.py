"""The calls of one group are admitted together, and none pays for another."""

import asyncio

from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain.access import ANONYMOUS
from dueline_server.domain.enqueue import check_items
from dueline_server.domain.errors import NotFound
from dueline_server.domain.ids import new_id
from dueline_server.engine.commands import enqueue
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


def test_a_refused_call_leaves_its_keys_to_the_next_call_of_its_group(server):
    def items(data):
        debounced = NewRun(job_type="work", data=data, debounce={"key": "burst", "wait_ms": 1_000})
        return [NewRun(job_type="work", data=data, unique_key="once"), debounced]

    orphan = NewRun(job_type="work", after=[new_id()])
    first, refused, last = (
        check_items(runs, False, ANONYMOUS)
        for runs in (items("first")[1:], [*items("refused"), orphan], items("last")[:1])
    )
    calls = [first, refused, last]

    answers = server.run(server.engine.storage.change(lambda tx: enqueue.admit(tx, calls)))
    assert [type(each) for each in answers] == [enqueue.Admitted, NotFound, enqueue.Admitted]
    stored = {run.id: run.payload for run in server.api.all_runs()}
    assert stored == {first.ids[0]: "first", last.ids[0]: "last"}
