"""A cancel, a retry or a signal does what its caller was shown, and its reply says what it did."""

import base64
import random
import zlib

import pytest

from dueline_server.api.rpcs import bulk
from dueline_server.domain import selections
from dueline_server.domain.selections import Selection
from tests.runs.steps import child_of, enqueue_many, ids
from tests.support.calls import refused
from tests.workflows.moves import finish, standing, suspend, take, wait


def test_a_selection_spares_the_runs_that_came_to_match_since(server, api):
    later = enqueue_many(api, 40, delay_ms=5_000)
    due = enqueue_many(api, 2)
    last = enqueue_many(api, 2, delay_ms=5_000)
    counted = api.CancelRuns(due=True, dry_run=True)
    assert (counted.count, counted.selected) == (2, 2)
    server.advance(5)

    for expected in (2, 0):
        assert api.CancelRuns(due=True, selection=counted.selection).count == expected
    assert standing(api, *due) == ["REQUESTED"] * 2
    assert ids(api.all_runs(due=True)) == later + last


def test_a_selected_run_that_no_longer_matches_is_left_alone(api):
    enqueue_many(api, 3)
    counted = api.CancelRuns(due=True, dry_run=True)
    [started] = api.reserve()
    assert api.CancelRuns(due=True, selection=counted.selection).count == 2
    assert not api.status(started.id).cancel_requested


def test_a_retry_that_is_sent_again_does_not_retry_a_later_failure(server, api):
    enqueue_many(api, 2)
    finish(api, "work", "FAILED_PERMANENTLY")
    selection = api.RetryRuns(queue="default", dry_run=True).selection
    server.advance(1)
    assert api.RetryRuns(queue="default", selection=selection).count == 2
    finish(api, "work", "FAILED_PERMANENTLY")
    assert api.RetryRuns(queue="default", selection=selection).count == 0


def test_a_bulk_cancel_counts_the_runs_that_go_with_it_and_takes_no_more(api):
    first = api.enqueue("first")
    enqueue_many(api, 30, "next", after=[first])
    counted = api.CancelRuns(job_type="first", dry_run=True)
    assert (counted.count, counted.other_runs) == (1, 30)

    api.enqueue("next", after=[first])
    with refused("ABORTED", "more than the 30 other runs", "Nothing was cancelled"):
        api.CancelRuns(job_type="first", selection=counted.selection)
    assert api.all_runs(state="JOB_STATE_CANCELLED") == []
    counted = api.CancelRuns(job_type="first", dry_run=True)
    done = api.CancelRuns(job_type="first", selection=counted.selection)
    assert (done.count, done.other_runs, done.still_running) == (1, 31, 0)


def test_a_family_that_spans_batches_is_counted_once(api, monkeypatch):
    monkeypatch.setattr(bulk, "_RUNS_PER_CHANGE", 2)
    monkeypatch.setattr(bulk, "_RUNS_PER_READ", 3)
    api.enqueue()
    parent = take(api)
    children = enqueue_many(api, 4, parent=child_of(parent))
    api.enqueue("other", after=children)
    api.reserve(3, job_types=["work"])
    counted = api.CancelRuns(job_type="work", dry_run=True)
    done = api.CancelRuns(job_type="work", selection=counted.selection)
    for reply in (counted, done):
        assert (reply.count, reply.other_runs, reply.still_running) == (5, 1, 4)


def test_a_parent_that_has_gained_children_is_not_cancelled_on_the_old_count(api):
    api.enqueue()
    parent = take(api)
    enqueue_many(api, 2, "child", parent=child_of(parent))
    counted = api.CancelRun(run_id=parent.id, dry_run=True).other_runs
    api.enqueue("child", parent=child_of(parent))
    with refused("ABORTED", "max_other_runs", "more than 2"):
        api.CancelRun(run_id=parent.id, max_other_runs=counted)
    assert not api.status(parent.id).cancel_requested
    done = api.CancelRun(run_id=parent.id, max_other_runs=3)
    assert (done.other_runs, done.still_running) == (3, 1)


def test_a_bulk_retry_counts_only_the_runs_that_are_pending_afterwards(api, monkeypatch):
    first = api.enqueue("first")
    enqueue_many(api, 30, "next", after=[first])
    twin = api.enqueue("next", unique_key="u")
    api.CancelRun(run_id=first)
    api.CancelRun(run_id=twin)
    api.enqueue("next", unique_key="u")
    done = api.RetryRuns(job_type="next", state="JOB_STATE_CANCELLED")
    assert (done.count, done.cancelled_again, done.refused) == (0, 30, 1)

    monkeypatch.setattr(bulk, "_RUNS_PER_CHANGE", 10)
    done = api.RetryRuns(state="JOB_STATE_CANCELLED")
    assert (done.count, done.cancelled_again, done.refused) == (31, 0, 1)


def test_a_selection_covers_the_newest_runs_when_there_are_too_many(api, monkeypatch):
    monkeypatch.setattr(selections, "MOST_RUNS", 3)
    runs = enqueue_many(api, 5)
    counted = api.CancelRuns(due=True, dry_run=True)
    assert (counted.count, counted.selected) == (5, 3)
    api.CancelRuns(due=True, selection=counted.selection)
    assert ids(api.all_runs(due=True)) == runs[:2]


@pytest.mark.parametrize("call", ["CancelRuns", "RetryRuns"])
def test_an_empty_or_damaged_selection_is_refused(api, call):
    run_id = api.enqueue()
    whole = api.CancelRuns(queue="default", dry_run=True).selection
    too_long = base64.urlsafe_b64encode(zlib.compress(bytes(9_000_000))).decode()
    for selection in ("", "é", "AAAA", whole[:-4], too_long):
        with refused("INVALID_ARGUMENT", "selection"):
            getattr(api, call)(queue="default", selection=selection)
    assert api.state(run_id) == "PENDING"


def test_a_selection_of_scattered_runs_is_small_enough_for_a_request():
    seqs = frozenset(random.Random(1).sample(range(1, 20_000_000), selections.MOST_RUNS // 50))
    selection = Selection(1, 2, seqs)
    assert Selection.decode(selection.encode()) == selection
    assert 50 * len(selection.encode()) < 4 * 2**20 - 2**16


def test_a_signal_for_one_wait_is_never_left_for_the_next(server, api):
    run_id = api.enqueue()
    suspend(api, take(api), "SIGNAL", "approval", delay_ms=5_000)

    def answer(number):
        api.SignalRun(run_id=run_id, name="approval", data_json=str(number), step_number=number)

    with refused("ABORTED", "has not begun"):
        answer(2)
    server.advance(5)
    with refused("ABORTED", "has timed out"):
        answer(1)
    run = take(api)
    wait(api, run, "SIGNAL", "approval")
    suspend(api, run, "SIGNAL", "approval", number=2, delay_ms=5_000)
    with refused("ABORTED", "has timed out"):
        answer(1)

    answer(2)
    with refused("ABORTED", "has been answered"):
        answer(2)
    run = take(api)
    assert wait(api, run, "SIGNAL", "approval", number=2).value_json == "2"
    suspend(api, run, "SIGNAL", "approval", number=3, delay_ms=5_000)
    with refused("ABORTED", "has been answered"):
        answer(2)


def test_runs_are_found_by_the_signal_that_they_await_and_by_their_cancels_cause(server, api):
    asking, late = api.enqueue("asking"), api.enqueue("late", start_within_ms=1_000)
    api.enqueue("sleeping")
    api.CancelRun(run_id=api.enqueue())
    suspend(api, take(api, "asking"), "SIGNAL", "approval", delay_ms=60_000)
    suspend(api, take(api, "sleeping"), "TIMER", delay_ms=60_000)
    server.advance(2)
    assert [run.awaited_signal for run in api.all_runs()] == ["approval", "", "", ""]
    assert ids(api.all_runs(awaits_signal=True)) == [asking]
    assert ids(api.all_runs(cancel_cause="CANCEL_CAUSE_EXPIRED")) == [late]
    api.SignalRun(run_id=asking, name="approval")
    assert api.all_runs(awaits_signal=True) == []
