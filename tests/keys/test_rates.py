"""The rates of keys."""

import pytest

from dueline_server.store.tables import holds, limits, returns
from tests.keys.moves import finish, rate, reasons, take
from tests.runs.steps import count_rows, enqueue_many, ids, prune
from tests.support.calls import lease, refused


def test_a_window_admits_only_its_limit_even_after_a_time_with_no_worker(server, api):
    line = enqueue_many(api, 7, rate_limits=[rate(6, cost=2)])
    for _ in range(4):
        server.advance(10)
    assert finish(server) == line[:3]
    assert "6 per 1" in reasons(api, line[-1])["RATE_LIMIT"]
    assert "next has that much room at" in reasons(api, line[-1])["RATE_LIMIT"]
    server.advance(0.999)
    assert finish(server) == []
    server.advance(0.001)
    assert finish(server) == line[3:6]
    server.advance(1)
    assert finish(server) == line[6:]
    for _ in range(2):
        server.advance(2 * 86_400)
    prune(server)
    assert [count_rows(server, table) for table in (limits, holds, returns)] == [0, 0, 0]


def test_a_retry_pays_again_and_a_resumed_try_does_not(server, api):
    run_id = api.enqueue(rate_limits=[rate(1, 60_000)])
    api.report(*take(server), "FAILED", delay_ms=0)
    assert take(server) == []
    server.advance(60)
    [run] = take(server)
    api.enqueue(rate_limits=[rate(1, 60_000)])
    api.StartWait(**lease(run), name="nap", kind="STEP_KIND_TIMER", delay_ms=1_000)
    api.report(run, "SUSPENDED")
    server.advance(1)
    assert finish(server) == [run_id]


def test_a_dear_run_is_not_starved_by_cheap_ones(server, api):
    api.enqueue(rate_limits=[rate(10)])
    finish(server)
    dear = api.enqueue(rate_limits=[rate(10, cost=10)])
    api.enqueue(rate_limits=[rate(10)], concurrency_key="k")
    api.enqueue(rate_limits=[rate(10), rate(100, key="fast")])
    assert finish(server) == []
    server.advance(1)
    assert finish(server) == [dear]


def test_rates_are_taken_all_or_none(server, api):
    slow, fast = rate(1, 60_000, key="slow"), rate(2)
    first, _ = enqueue_many(api, 2, rate_limits=[fast, slow])
    other = api.enqueue(rate_limits=[fast])
    assert finish(server) == [first, other]


def test_a_run_gets_two_busy_rates_that_never_have_room_at_once(server, api):
    one, two = rate(1, key="one"), rate(1, key="two")
    for each in (one, two):
        api.enqueue(rate_limits=[each])
        finish(server)
        server.advance(0.3)
    wanted = api.enqueue(rate_limits=[one, two])
    for each in (one, two):
        enqueue_many(api, 20, rate_limits=[each])
    for _ in range(30):
        server.advance(0.1)
        finish(server)
    assert api.state(wanted) == "SUCCEEDED"


def test_runs_that_no_worker_takes_use_up_nothing(server, api):
    unserved = enqueue_many(api, 50, queue="nobody", rate_limits=[rate(1, 60_000)])
    served = api.enqueue(rate_limits=[rate(1, 60_000)])
    server.advance(2)
    assert finish(server) == [served]
    assert take(server, queues=["nobody"]) == []
    server.advance(60)
    assert ids(take(server, queues=["nobody"])) == unserved[:1]


def test_an_untaken_run_keeps_its_rate_until_another_wants_it(server, api):
    hourly = [rate(1, 3_600_000)]
    api.enqueue(queue="nobody", rate_limits=hourly)
    late = api.enqueue(queue="late", rate_limits=[rate(1, key="other")])
    server.advance(60)
    assert ids(api.reserve(queues=["late"])) == [late]
    served = api.enqueue(rate_limits=hourly)
    server.advance(2)
    assert finish(server) == [served]


def test_an_untaken_run_gives_its_rate_to_one_that_first_took_a_concurrency_key(server, api):
    hourly = [rate(1, 3_600_000)]
    api.enqueue(queue="nobody", rate_limits=hourly)
    first = api.enqueue(concurrency_key="k")
    served = api.enqueue(concurrency_key="k", rate_limits=hourly)
    server.advance(60)
    assert finish(server) == [first]
    server.advance(2)
    assert finish(server) == [served]


def test_a_key_is_per_tenant_unless_it_is_shared(server, api):
    for tenant in (None, 0, 1):
        enqueue_many(api, 2, tenant_id=tenant, rate_limits=[rate(1)])
        api.enqueue("shared", tenant_id=tenant, rate_limits=[rate(1, shared=True)])
    assert sorted(run.job_type for run in take(server)) == ["shared", "work", "work", "work"]


def test_a_lowered_limit_applies_at_once_and_fails_a_run_that_costs_more(server, api):
    dear = api.enqueue(rate_limits=[rate(10, cost=5)])
    enqueue_many(api, 4, rate_limits=[rate(10)])
    api.enqueue(rate_limits=[rate(2)])
    assert len(take(server)) == 2
    assert api.state(dear) == "FAILED"
    assert "lowered to 2" in api.status(dear).run_info[0].info


def test_a_jobs_runs_pay_its_rates(server, api):
    api.upsert(concurrency=5, rate_limits=[rate(2)])
    for _ in range(3):
        api.RunNow(job_name="job")
    assert len(finish(server)) == 2


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ([rate(5, cost=6)], "rate_limits[0].cost: is 6, above the limit of 5"),
        ([rate(5), rate(6)], "rate_limits[1].key"),
        ([rate(0)], "rate_limits[0].limit"),
        ([rate(1, 0)], "rate_limits[0].per_ms"),
        ([rate(1, key="")], "rate_limits[0].key: is required"),
        ([rate(1, key=key) for key in "abcde"], "the limit is 4"),
    ],
)
def test_rates_that_cannot_hold_are_refused(sqlite_site, rates, cause):
    api = sqlite_site.api
    for call in (api.enqueue, api.upsert):
        with refused("INVALID_ARGUMENT", cause):
            call(rate_limits=rates)
    assert not (api.all_runs() or api.ListJobs().jobs)
