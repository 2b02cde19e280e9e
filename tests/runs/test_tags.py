"""Tags, and finding runs by them."""

from dueline_server.store.tables import run_tags
from tests.runs.steps import NO_RETRIES, child_of, count_rows, enqueue_many, ids, prune
from tests.support.calls import refused


def test_runs_are_found_by_all_of_the_tags_given(api):
    both = api.enqueue(tags={"order": "42", "shop": "a"})
    others = enqueue_many(api, 1_500, tags={"shop": "a"})
    api.enqueue(tags={"order": "4", "shop": "b"})
    api.enqueue()
    assert ids(api.all_runs(tags={"order": "42"})) == [both]
    assert ids(api.all_runs(tags={"order": "42", "shop": "a"})) == [both]
    assert api.all_runs(tags={"order": "42", "shop": "b"}) == []
    assert ids(api.all_runs(tags={"shop": "a"}, state="JOB_STATE_PENDING")) == [both, *others]
    assert api.ListRuns(tags={"shop": "a"}, count_total=True).total_size == 1_501


def test_tags_select_what_is_cancelled_retried_and_grouped(api):
    wanted, other = (api.enqueue(tags={"order": n}, retry_policy=NO_RETRIES) for n in "12")
    for run in api.reserve(2):
        api.report(run, "FAILED", info="boom")
    assert [group.failed for group in api.ListFailures(tags={"order": "1"}).groups] == [1]
    assert ids(api.all_runs(tags={"order": "1"}, error_contains="boom")) == [wanted]
    assert api.RetryRuns(tags={"order": "1"}).count == 1
    assert api.CancelRuns(tags={"order": "1"}).count == 1
    assert (api.state(wanted), api.state(other)) == ("CANCELLED", "FAILED")


def test_a_child_adds_its_tags_to_those_of_its_parent_and_job(api):
    api.upsert(tags={"team": "ops", "part": "all"})
    api.RunNow(job_name="job")
    [parent] = api.reserve()
    assert parent.tags == {"team": "ops", "part": "all"}
    child = api.enqueue(parent=child_of(parent), tags={"part": "1"})
    assert api.status(child).tags == {"team": "ops", "part": "1"}
    assert ids(api.all_runs(tags={"team": "ops"})) == [parent.id, child]
    with refused("INVALID_ARGUMENT", "tags", "17 with the parent's"):
        api.enqueue(parent=child_of(parent), tags={str(n): "" for n in range(15)})


def test_bad_tags_are_refused_and_nothing_is_stored(api):
    for tags in ({str(n): "" for n in range(17)}, {"": "a"}, {"a=b": "c"}, {"a": "\n"}):
        with refused("INVALID_ARGUMENT", "tags"):
            api.enqueue(tags=tags)
    assert api.all_runs() == []


def test_tags_are_pruned_with_their_run(server):
    server.api.CancelRun(run_id=server.api.enqueue(tags={"order": "42"}))
    server.advance(8 * 86_400)
    prune(server)
    assert count_rows(server, run_tags) == 0
