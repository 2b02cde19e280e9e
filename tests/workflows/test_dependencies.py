"""Runs that come after other runs."""

import uuid

import pytest

from dueline_server.engine.coordination import waiting
from dueline_server.engine.maintenance.cascades import Cascades
from tests.runs.steps import NO_RETRIES, child_of, enqueue_many, get_queue, ids
from tests.support.calls import refused, result
from tests.workflows.moves import dependencies, finish, standing, suspend, take

RUN_ANYWAY = {"on_dependency_failure": "DEPENDENCY_FAILURE_RUN"}


def new_ids(count):
    return [str(uuid.uuid4()) for _ in range(count)]


def test_a_run_starts_after_all_its_dependencies_and_reads_their_results(server, api):
    done = api.enqueue()
    api.report(take(api), info="0")
    first, second = enqueue_many(api, 2)
    last = api.enqueue("last", after=[second, done, first, second], concurrency_key="key")
    later = api.enqueue("later", after=[first], delay_ms=60_000)
    queue = get_queue(api)
    assert (queue.pending, queue.scheduled, queue.ready, queue.blocked) == (4, 2, 2, 0)
    api.enqueue("other", concurrency_key="key")
    assert finish(api, "other") == 1

    one, two = api.reserve(9)
    api.report(one, info="1")
    api.UpdateRun(run_id=last, run_at=server.clock.now, priority=3)
    assert api.reserve(9) == []
    assert dependencies(api, last)[:3] == [("RUNNING", ""), ("SUCCEEDED", "0"), ("SUCCEEDED", "1")]
    server.advance(5)
    api.report(two, info="2")
    [run] = api.reserve(9)
    assert (run.id, run.available_at.ToDatetime().second) == (last, 5)
    assert [info for _, info in dependencies(api, last)] == ["2", "0", "1", "2"]
    assert api.status(last).dependency_count == 4
    assert ids(api.all_runs(after_run_id=first)) == [last, later]
    api.report(run)
    server.advance(55)
    assert ids(api.reserve(9)) == [later]


def test_every_way_of_ending_badly_cancels_what_follows_and_a_retry_revives_it(server, api):
    def by_report(outcome):
        return lambda run_id: api.report(take(api), outcome)

    def by_time(run_id):
        take(api, lease_ms=1_000)
        server.advance(2)

    def with_parent(run_id):
        api.CancelRun(run_id=api.status(run_id).parent_run_id)

    def as_child():
        api.enqueue("parent")
        parent = take(api, "parent")
        child = api.enqueue(parent=child_of(parent))
        api.report(parent)
        return child

    def of_job():
        api.upsert()
        return api.RunNow(job_name="job").status.id

    for make, end in [
        (lambda: api.enqueue(retry_policy=NO_RETRIES), by_report("FAILED")),
        (api.enqueue, by_report("FAILED_PERMANENTLY")),
        (api.enqueue, by_report("CANCELLED")),
        (api.enqueue, lambda run_id: api.CancelRun(run_id=run_id)),
        (api.enqueue, lambda run_id: api.CancelRuns(job_type="work")),
        (lambda: api.enqueue(retry_policy={"max_redeliveries": 0}), by_time),
        (lambda: api.enqueue(retry_policy=NO_RETRIES, timeout_ms=500), by_time),
        (as_child, with_parent),
        (of_job, lambda run_id: api.DeleteJob(job_name="job")),
    ]:
        first = make()
        second = api.enqueue("next", after=[first])
        third = api.enqueue("next", after=[second])
        cleanup = api.enqueue("cleanup", after=[first, third], **RUN_ANYWAY)
        end(first)
        assert standing(api, second, third) == ["DEPENDENCY"] * 2
        assert finish(api, "cleanup") == 1
        api.RetryRun(run_id=first)
        assert standing(api, second, third, cleanup) == ["PENDING", "PENDING", "SUCCEEDED"]
        assert [finish(api, kind) for kind in ("next", "work", "next", "next")] == [0, 1, 1, 1]


def test_a_retry_revives_only_what_no_failure_or_person_still_stops(api):
    one, two = enqueue_many(api, 2)
    both, by_hand = api.enqueue("next", after=[one, two]), api.enqueue("next", after=[one])
    last = api.enqueue("next", after=[both])
    api.CancelRun(run_id=by_hand)
    finish(api, outcome="FAILED_PERMANENTLY")
    late = api.enqueue("next", after=[two])

    assert api.RetryRun(run_id=both).status.cancel_cause == api.status(late).cancel_cause
    api.RetryRun(run_id=one)
    assert (
        standing(api, both, by_hand, last, late) == ["DEPENDENCY", "REQUESTED"] + ["DEPENDENCY"] * 2
    )
    api.RetryRun(run_id=two)
    assert standing(api, both, by_hand, last, late) == ["PENDING", "REQUESTED"] + ["PENDING"] * 2
    api.RetryRun(run_id=by_hand)
    assert [finish(api, kind) for kind in ("next", "work", "next", "next")] == [0, 2, 3, 1]


def test_a_batch_names_its_earlier_items_and_a_duplicate_stands_for_its_original(api):
    original = api.enqueue(unique_key="key")
    twin, second = new_ids(2)
    batch = [
        {"job_type": "work", "id": twin, "unique_key": "key"},
        {"job_type": "next", "id": second, "after": [twin.upper()]},
        {"job_type": "next", "after": [second]},
    ]
    api.Enqueue(runs=batch)
    assert [run.duplicate for run in api.Enqueue(runs=batch[:2]).runs] == [True, True]
    assert api.ListDependencies(run_id=second).dependencies[0].run_id == original
    assert [finish(api, kind) for kind in ("next", "work", "next", "next")] == [0, 1, 1, 1]


def test_a_wrong_id_is_refused_and_changes_nothing(api):
    theirs = api.enqueue(tenant_id=1)
    first, second = new_ids(2)
    good = {"job_type": "work", "id": first}
    for code, fragment, bad in [
        ("NOT_FOUND", "runs[1]: after[1]: there is no run", {"after": [first, second]}),
        ("NOT_FOUND", "after[0]", {"id": second, "after": [second]}),
        ("NOT_FOUND", "have this tenant", {"after": [theirs]}),
        ("INVALID_ARGUMENT", "runs[1].after[0]: 'x' is not a UUID", {"after": ["x"]}),
        ("INVALID_ARGUMENT", "after: has", {"after": [first] * 10_001}),
        ("INVALID_ARGUMENT", "on_dependency_failure", {"on_dependency_failure": 9}),
        ("INVALID_ARGUMENT", "parent_limits.max_depth", {"parent_limits": {"max_depth": -1}}),
    ]:
        with refused(code, fragment):
            api.Enqueue(runs=[good, {"job_type": "work", **bad}])
    with refused("INVALID_ARGUMENT", "100,000 items of `after`"):
        api.Enqueue(runs=[good, *[{"job_type": "work", "after": [first] * 10_000}] * 11])
    assert ids(api.all_runs()) == [theirs]

    items = [{"job_type": "work", "id": second, "after": [first]}, good]
    items += [{"job_type": "work", "after": [earlier]} for earlier in (second, first)]
    replies = api.Enqueue(runs=items, independent=True).runs
    assert [bool(reply.error) for reply in replies] == [True, False, True, False]


@pytest.mark.parametrize("shape", ["fan", "chain"])
def test_news_for_more_runs_than_one_transaction_takes_survives_a_restart(
    server, monkeypatch, shape
):
    monkeypatch.setattr(waiting, "LINKS_PER_BATCH", 7)
    first, *others = new_ids(20)
    earlier = [first] * 19 if shape == "fan" else [first, *others]
    runs = [
        {"job_type": "next", "id": i, "after": [e]} for i, e in zip(others, earlier, strict=False)
    ]
    server.api.Enqueue(runs=[{"job_type": "work", "id": first}, *runs])

    with monkeypatch.context() as halted:
        halted.setattr(Cascades, "__call__", lambda self, tx: False)
        server.api.CancelRun(run_id=first)
        assert set(standing(server.api, *others)) == {"DEPENDENCY", "PENDING"}
        server.stop()
    server.restart()
    server.advance()
    api = server.api
    assert set(standing(api, *others)) == {"DEPENDENCY"}
    api.RetryRun(run_id=first)
    server.advance()
    assert set(standing(api, *others)) == {"PENDING"}
    assert [finish(api, "next"), finish(api)] == [0, 1]
    server.advance()
    assert finish(api, "next") == (19 if shape == "fan" else 1)


def test_dependencies_are_paged_in_order_and_by_size(api):
    many = enqueue_many(api, 20)
    last = api.enqueue("last", after=many[::-1])
    runs = api.reserve(20)
    for half in (runs[:10], runs[10:]):
        api.ReportResult(results=[result(run, info="x" * 250_000) for run in half])
    first = api.ListDependencies(run_id=last)
    rest = api.ListDependencies(run_id=last, page_token=first.next_page_token)
    assert [each.run_id for page in (first, rest) for each in page.dependencies] == many[::-1]
    assert rest.dependencies and not rest.next_page_token


def test_a_root_sets_its_familys_limits_and_lists_all_below_it(api):
    root = api.enqueue(parent_limits={"max_children": 1})
    top = take(api)
    with refused("INVALID_ARGUMENT", "parent_limits: cannot be given for a child"):
        api.enqueue(parent=child_of(top), parent_limits={"max_children": 2})
    child = api.enqueue(parent=child_of(top))
    with refused("FAILED_PRECONDITION", "max_children"):
        api.enqueue(parent=child_of(top))
    middle = take(api)
    grandchild = api.enqueue(parent=child_of(middle))
    api.report(middle)
    api.enqueue()
    assert ids(api.all_runs(root_run_id=root)) == [child, grandchild]


def test_a_start_deadline_counts_from_the_last_dependencys_end(server, api):
    first = api.enqueue()
    second = api.enqueue("next", after=[first], start_within_ms=10_000)
    third = api.enqueue("next", after=[second])
    server.advance(60)
    finish(api)
    api.UpdateRun(run_id=second, run_at={"seconds": 1})
    server.advance(9)
    assert standing(api, second) == ["PENDING"]
    server.advance(1)
    assert standing(api, second, third) == ["EXPIRED", "DEPENDENCY"]
    api.RetryRun(run_id=second)
    server.advance(60)
    assert [finish(api, "next"), finish(api, "next")] == [1, 1]


def test_a_debounced_run_can_be_a_dependency_and_holds_its_successor_while_suspended(server, api):
    debounced = {"job_type": "work", "debounce": {"key": "key"}}
    first, absorbed = new_ids(2)
    api.Enqueue(runs=[{**debounced, "id": first}])
    api.Enqueue(runs=[{**debounced, "id": absorbed}, {"job_type": "next", "after": [absorbed]}])
    api.enqueue("next", after=[absorbed])
    with refused("INVALID_ARGUMENT", "debounce: cannot be given together with after"):
        api.enqueue(**debounced, after=[first])
    suspend(api, take(api), "TIMER", delay_ms=1_000)
    successor = api.enqueue(**debounced)
    assert (successor != first, api.reserve(9)) == (True, [])
    server.advance(1)
    assert [finish(api), finish(api, "next"), finish(api)] == [1, 2, 1]
