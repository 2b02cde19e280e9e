"""Ordered keys, and a key that jobs share."""

from dueline_server.store.tables import holds, limits
from tests.keys.moves import ORDERED, finish, reasons, take
from tests.runs.steps import NO_RETRIES, child_of, count_rows, enqueue_many, ids, prune
from tests.support.calls import lease, refused

BOTH = {"queues": ["default", "other"]}


def test_runs_start_in_the_order_of_their_enqueues_whatever_else_differs(server, api):
    line = [
        api.enqueue(**ORDERED, delay_ms=5_000),
        api.enqueue(**ORDERED, queue="other"),
        api.enqueue(concurrency_key="k", concurrency_limit=9, priority=9),
    ]
    assert take(server, **BOTH) == []
    assert line[0] in reasons(api, line[2])["CONCURRENCY"]
    server.advance(5)
    assert [finish(server, **BOTH) for _ in line] == [[run_id] for run_id in line]

    enqueue_many(api, 3, concurrency_key="k", concurrency_limit=3)
    assert len(finish(server)) == 3
    prune(server)
    assert count_rows(server, limits) == count_rows(server, holds) == 0


def test_a_run_holds_its_key_through_retries_snoozes_and_waits(server, api):
    first, second = enqueue_many(api, 2, **ORDERED)
    for outcome in ("FAILED", "RELEASED", "SUSPENDED"):
        [run] = take(server)
        assert run.id == first
        if outcome == "SUSPENDED":
            api.StartWait(**lease(run), name="nap", kind="STEP_KIND_TIMER", delay_ms=1_000)
        api.report(run, outcome, delay_ms=1_000)
        assert take(server) == []
        server.advance(1)
    assert finish(server) + finish(server) == [first, second]


def test_a_failure_or_a_cancel_lets_the_next_go_and_a_retry_joins_the_back(server, api):
    failed, cancelled, third = enqueue_many(api, 3, **ORDERED, retry_policy=NO_RETRIES)
    api.report(*take(server), "FAILED")
    api.CancelRun(run_id=cancelled)
    api.RetryRun(run_id=cancelled)
    api.RetryRun(run_id=failed)
    last = api.enqueue(**ORDERED)
    assert [run_id for _ in range(4) for run_id in finish(server)] == [
        third,
        cancelled,
        failed,
        last,
    ]


def test_a_run_with_after_joins_the_line_when_those_have_ended(server, api):
    earlier = api.enqueue(queue="other")
    joiner = api.enqueue(**ORDERED, after=[earlier])
    second, third = enqueue_many(api, 2, **ORDERED)
    assert finish(server, queues=["other"]) == [earlier]
    assert [run_id for _ in range(3) for run_id in finish(server)] == [second, third, joiner]


def test_a_wait_for_ordered_children_is_refused_below_an_ordered_run(server, api):
    api.enqueue(**ORDERED)
    [root] = take(server)
    api.enqueue(parent=child_of(root))
    [child] = take(server)
    children = [{"job_type": "work", "concurrency_key": "another", "ordered": True}]
    for run in (root, child):
        with refused("INVALID_ARGUMENT", "children[0].concurrency_key", "for ever"):
            api.StartWait(**lease(run), name="w", kind="STEP_KIND_CHILDREN", children=children)
    assert len(api.all_runs()) == 2


def test_an_order_that_cannot_hold_is_refused(api):
    with refused("INVALID_ARGUMENT", "ordered: needs a concurrency_key"):
        api.enqueue(ordered=True)
    with refused("INVALID_ARGUMENT", "concurrency_limit must be 1"):
        api.enqueue(**ORDERED, concurrency_limit=2)


def test_jobs_and_enqueued_runs_share_one_lock(server, api):
    for name in ("a", "b"):
        api.upsert(name, concurrency_key="db")
        api.RunNow(job_name=name)
    api.enqueue(concurrency_key="db")
    line = ids(api.all_runs(concurrency_key="db"))
    assert [finish(server) for _ in range(3)] == [[run_id] for run_id in line]


def test_a_jobs_later_run_gives_way_to_the_one_whose_turn_it_is(server, api):
    first = api.enqueue(**ORDERED)
    api.upsert(concurrency_key="k", retry_policy={"max_retries": 1})
    second, third = (api.RunNow(job_name="job").status.id for _ in range(2))
    assert finish(server) == [first]
    api.report(*take(server), "FAILED", delay_ms=1_000)
    server.advance(1)
    assert finish(server) + finish(server) == [second, third]


def test_a_repeat_joins_the_back_of_its_line(server, api):
    first, second = enqueue_many(api, 2, **ORDERED)
    assert finish(server) == [first]
    repeat = api.RepeatRun(run_id=first).status.id
    assert [finish(server) for _ in range(2)] == [[second], [repeat]]
