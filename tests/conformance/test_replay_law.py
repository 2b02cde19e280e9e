"""In every SDK, a handler that is tried again does what it would have done in one go, or fails."""

import json

import pytest

from tests.conformance.languages import finished, result_of
from tests.conformance.test_workflows import (
    do,
    echo,
    echoed,
    failure_of,
    start,
    step,
    steps_run,
    stored,
)
from tests.support.tools import eventually

SNOOZE = do("snooze")


@pytest.fixture(autouse=True)
def worker(language, start_worker):
    return start_worker(language)


def by_try(*tries):
    return do("by_try", tries=tries)


def pay(user, **fields):
    return step("pay", item=user, value=user, **fields)


def child(job_type, user, **fields):
    return do("enqueue", job_type=job_type, data={"user": user}, **fields)


def children_of(api, run_id):
    runs = api.all_runs(parent_run_id=run_id)
    return sorted(f"{run.job_type} {json.loads(run.payload)['user']}" for run in runs)


def test_steps_with_items_are_matched_in_any_order(api, language, worker):
    long_item = "é" * 300
    first, second = [pay("ann"), pay(long_item)], [pay("cy"), pay(long_item), pay("ann")]
    run_id = start(api, language, by_try([*first, SNOOZE], second))
    gains_items = start(api, language, by_try([step("pay", value="ann"), SNOOZE], first))

    users = ["cy", long_item, "ann"]
    assert result_of(api, run_id) == [[stored(run_id, "pay", user, item=user) for user in users]]
    assert steps_run(run_id, worker) == {"pay": 3}
    assert result_of(api, gains_items)[0][0] == stored(gains_items, "pay", "ann")
    assert steps_run(gains_items, worker) == {"pay": 2}


def test_calls_that_cannot_be_told_apart_fail_the_run_and_advise_an_item(api, language):
    def unnamed(*users):
        return [step("pay", value=user) for user in users]

    def report(number):
        return do("children", "pay", runs=[echo(number)])

    handlers = [
        [by_try([*unnamed("ann", "bo"), SNOOZE], unnamed("cy", "di"))],
        [pay("ann"), pay("ann", catch=True)],
        [pay("ann"), step("pay", catch=True)],
        [by_try([report(1), report(2)], [report(2), report(3)])],
    ]
    for run_id in [start(api, language, *actions) for actions in handlers]:
        message = failure_of(api, run_id)
        assert "pay" in message and "item" in message.lower()


def test_a_race_has_the_same_winner_on_every_try(api, language, worker):
    race = do("race", actions=[step("slow", do("sleep", ms=1_000)), step("fast")])
    run_id = start(api, language, race, by_try([SNOOZE], [SNOOZE], []))
    assert result_of(api, run_id) == ["fast", []]
    assert steps_run(run_id, worker) == {"slow": 1, "fast": 1, "won by fast": 1}


def test_a_stored_failure_says_what_was_raised_on_every_try(api, language):
    actions = [step(fail, fail=fail, catch=True) for fail in ("declined", "permanent")]
    once, again = (
        start(api, language, *actions),
        start(api, language, *actions, by_try([SNOOZE], [])),
    )
    caught = [{"caught": each, "message": "boom"} for each in ("declined", "step")]
    assert result_of(api, once) == result_of(api, again)[:2] == caught


def test_a_retry_runs_a_failed_step_again_though_a_slower_one_was_stored(api, language, worker):
    def ship_and_bill(**fields):
        shipping = step("ship", do("sleep", ms=200), **fields)
        return [do("together", actions=[shipping, step("bill", do("sleep", ms=600))])]

    run_id = start(api, language, by_try(ship_and_bill(fail="permanent"), ship_and_bill()))
    assert "boom" in failure_of(api, run_id)
    api.RetryRun(run_id=run_id)
    result_of(api, run_id)
    assert steps_run(run_id, worker) == {"ship": 2, "bill": 1}


def test_a_step_beside_a_wait_leaves_the_wait_standing(api, language, worker):
    beside = [do("signal", "go", ms=600_000), step("beside", do("sleep", ms=100))]
    run_id = start(api, language, do("together", actions=beside))
    eventually(lambda: api.outcomes(run_id) == ["SUSPENDED"], 40)
    assert "`go`" in api.Explain(run_id=run_id).reasons[0].message
    api.SignalRun(run_id=run_id, name="go", data_json="7")
    assert result_of(api, run_id)[0][0] == 7
    assert steps_run(run_id, worker) == {"beside": 1}


def test_steps_that_the_next_try_does_not_claim_earn_no_retries(api, language):
    tries = [[step(f"random {n}"), do("fail")] for n in range(5)]
    policy = {"max_retries": 1, "base_delay_ms": 1}
    run_id = start(api, language, by_try(*tries), retry_policy=policy)
    finished(api, run_id)
    assert api.outcomes(run_id) == ["FAILED", "FAILED"]


def test_each_child_is_added_exactly_once(api, language):
    def mails(*users, **fields):
        return [child("mail", user, **fields) for user in users]

    def keyed(*users):
        return [child("mail", user, key=user) for user in users]

    save, read = do("checkpoint", value="half"), do("checkpoint")
    in_a_step = step("fan out", *mails("a", "b"))
    expected = {
        "mail a,mail b,mail c,mail d": [
            by_try([read, *mails("a", "b"), save, *mails("c"), SNOOZE], [read, *mails("c", "d")]),
            by_try([*keyed("a", "b"), SNOOZE], keyed("d", "c", "a")),
            by_try([in_a_step, SNOOZE], [in_a_step, *mails("c", "d")]),
        ],
        "audit a,mail a": [by_try([*mails("a"), SNOOZE], [child("audit", "a"), *mails("changed")])],
        "mail a,mail a": [by_try([*mails("a"), SNOOZE], mails("a", "a"))],
    }
    for children, handlers in expected.items():
        for run_id in [start(api, language, action) for action in handlers]:
            result_of(api, run_id)
            assert children_of(api, run_id) == children.split(",")

    shrinking = by_try([*mails("a", "b"), SNOOZE], mails("c", "d", catch=True))
    run_id = start(api, language, shrinking)
    assert "give each a key" in failure_of(api, run_id)
    assert children_of(api, run_id) == ["mail a", "mail b"]


def test_childrens_results_follow_the_order_that_this_try_gives(api, language):
    tries = [[do("children", "all", runs=[echo(n) for n in order])] for order in ([1, 2], [2, 1])]
    run_id = start(api, language, by_try(*tries))
    assert result_of(api, run_id) == [[[echoed(2), echoed(1)]]]
