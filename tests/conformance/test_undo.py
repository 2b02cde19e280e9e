"""Every SDK undoes steps, and gives them policies of their own, in the same way."""

import json

import pytest

from dueline.v1.status_pb2 import UNDO_STATE_UNDOING, UNDO_STATE_UNDONE
from dueline.v1.workflow_pb2 import STEP_KIND_UNDO, STEP_STATE_SUCCEEDED
from tests.conformance.languages import LANGUAGES, enqueue, finished, result_of
from tests.conformance.test_replay_law import by_try
from tests.conformance.test_workflows import (
    await_pending,
    days,
    derived_id,
    do,
    failure_of,
    start,
    step,
    steps_run,
)
from tests.support.tools import eventually
from tests.workflows.moves import steps as stored_steps

NAP = days("wait", "nap", 1)
NO_RETRY = {"max_retries": 0}
PROMPT_RETRIES = {"max_retries": 5, "base_delay_ms": 1}


@pytest.fixture(params=[*LANGUAGES, pytest.param("python-processes", marks=pytest.mark.slow)])
def new_worker(request, start_worker):
    """`new_worker(**settings)` serves the queue `orders`."""
    language, _, processes = request.param.partition("-")
    return lambda **settings: start_worker(
        language, queue="orders", processes=processes, **settings
    )


def undoable(name, *actions, undo=(), **fields):
    return step(name, *actions, undo={"actions": undo}, **fields)


def until(path):
    return do("until", path=str(path))


def undone(api, run_id):
    steps = [each for each in api.ListSteps(run_id=run_id).steps if each.kind == STEP_KIND_UNDO]
    return [each.item or each.name for each in steps if each.state == STEP_STATE_SUCCEEDED]


def await_undone(api, run_id, state="CANCELLED"):
    status = finished(api, run_id)
    assert (api.state(run_id), status.undo_state) == (state, UNDO_STATE_UNDONE), status


def cancel_asleep(api, run_id):
    await_pending(api, run_id, "nap")
    api.CancelRun(run_id=run_id)


def await_undo_of(worker, run_id, path):
    """The undo must get the value that holds the step's key, and have a key of its own."""
    worker.await_line("undo", run_id, derived_id(run_id, path), derived_id(run_id, f"undo/{path}"))


def test_a_run_that_is_cancelled_or_fails_undoes_its_steps_last_first(api, new_worker):
    worker, child = new_worker(), do("enqueue")
    steps = [
        undoable("reserve", child, undo=[child]),
        step("plain"),
        undoable("refused", fail="permanent", catch=True),
        undoable("charge", item="ann"),
        undoable("charge", item="bo"),
    ]
    asleep = start(api, "orders", *steps, NAP, undoable("never"))
    failing = start(api, "orders", *steps, step("ship", fail="always"), retry_policy=NO_RETRY)
    cancel_asleep(api, asleep)

    await_undone(api, asleep)
    await_undone(api, failing, "FAILED")
    assert "ship" in failure_of(api, failing)
    once_each = {"reserve": 1, "plain": 1, "refused": 1, "charge": 2}
    once_each |= {"undo reserve": 1, "undo charge": 2}
    assert steps_run(asleep, worker) == once_each
    assert steps_run(failing, worker) == once_each | {"ship": 1}
    for run_id in (asleep, failing):
        assert undone(api, run_id) == ["bo", "ann", "reserve"]
        await_undo_of(worker, run_id, "item/charge\x1fann")
        assert len(api.all_runs(parent_run_id=run_id)) == 2


def test_a_cancel_lets_a_step_with_an_undo_finish(api, new_worker, tmp_path):
    worker, gate = new_worker(), tmp_path / "gate"
    run_id = start(api, "orders", undoable("charge", until(gate)), step("ship"))
    witness = enqueue(api, "orders", "sleep", {"ms": 60_000})
    worker.await_line("step", run_id, "charge")
    worker.await_line("started", witness)
    api.CancelRun(run_id=run_id)
    # Once the later cancel has reached the worker, so has the first.
    api.CancelRun(run_id=witness)
    worker.await_line("stopped", witness)
    gate.touch()

    await_undone(api, run_id)
    assert steps_run(run_id, worker) == {"charge": 1, "undo charge": 1}


def test_a_step_of_unknown_outcome_is_run_again_and_undone(api, new_worker, tmp_path):
    first, gate = new_worker(lease_ms=3_000), tmp_path / "gate"
    run_id = start(api, "orders", undoable("reserve"), undoable("charge", until(gate)))
    first.await_line("step", run_id, "charge")
    first.process.kill()
    api.CancelRun(run_id=run_id)
    second = new_worker()
    second.await_line("step", run_id, "charge")
    gate.touch()

    await_undone(api, run_id)
    assert undone(api, run_id) == ["charge", "reserve"]
    assert steps_run(run_id, second) == {"charge": 1, "undo charge": 1, "undo reserve": 1}
    await_undo_of(second, run_id, "step/1/charge")


def test_a_retry_goes_on_from_an_undo_that_failed_or_was_not_reached(api, new_worker):
    worker = new_worker()
    fails_once = undoable("charge", undo=[by_try([], [do("fail")], [])])
    steps = [undoable("reserve"), fails_once, undoable("pack"), NAP]
    failing = start(api, "orders", *steps, retry_policy=NO_RETRY)
    charge = undoable("charge")
    unreached = start(api, "orders", by_try([charge, NAP], [step("charge")], [charge]))
    for run_id in (failing, unreached):
        cancel_asleep(api, run_id)

    message = failure_of(api, failing).replace('"', "'")
    assert message == "the undo of step 'charge' failed: boom"
    assert "'charge' cannot be undone" in failure_of(api, unreached)
    assert (undone(api, failing), undone(api, unreached)) == (["pack"], [])
    for run_id in (failing, unreached):
        assert api.status(run_id).undo_state == UNDO_STATE_UNDOING
        api.RetryRun(run_id=run_id)
        await_undone(api, run_id)
    assert undone(api, failing) == ["pack", "charge", "reserve"]
    undos = {"undo pack": 1, "undo charge": 2, "undo reserve": 1}
    assert steps_run(failing, worker) == {"reserve": 1, "charge": 1, "pack": 1, **undos}
    assert steps_run(unreached, worker) == {"charge": 1, "undo charge": 1}


def test_parallel_branches_are_undone_and_start_nothing_new(api, new_worker, tmp_path):
    worker, gate = new_worker(), tmp_path / "gate"
    branches = [
        [step("stuck", until(gate))],
        [undoable("hotel"), undoable("car")],
        [undoable("flight"), step("last", until(gate)), do("enqueue")],
    ]
    together = do("together", actions=[do("in_turn", actions=each) for each in branches])
    run_id = start(api, "orders", together)
    for name in ("stuck", "car", "last"):
        worker.await_line("step", run_id, name)
    api.CancelRun(run_id=run_id)

    await_undone(api, run_id)
    steps = sorted(api.ListSteps(run_id=run_id).steps, key=lambda each: -each.finish_order)
    assert undone(api, run_id) == [each.name for each in steps if each.has_undo]
    undos = ["undo hotel", "undo car", "undo flight"]
    names = ["stuck", "hotel", "car", "flight", "last", *undos]
    assert steps_run(run_id, worker) == dict.fromkeys(names, 1)


def test_a_slow_branch_is_undone_though_another_fails_first(api, new_worker, tmp_path):
    """The replay answers the other branch's step at once, which at first took longer."""
    worker, gate = new_worker(), tmp_path / "gate"
    slow = do("in_turn", actions=[do("sleep", ms=200), undoable("book")])
    failing_step = step("pay", until(gate), fail="permanent")
    failing_handler = do("in_turn", actions=[step("pay", until(gate)), do("fail")])
    run_ids = [
        start(api, "orders", do(kind, actions=[slow, failing]), retry_policy=NO_RETRY)
        for kind in ("together", "group")
        for failing in (failing_step, failing_handler)
    ]
    for run_id in run_ids:
        eventually(lambda run_id=run_id: ("book", "SUCCEEDED") in stored_steps(api, run_id))
    gate.touch()

    for run_id in run_ids:
        await_undone(api, run_id, "FAILED")
        assert steps_run(run_id, worker) == {"book": 1, "pay": 1, "undo book": 1}


def test_a_branch_is_undone_though_another_fails_before_the_replays_first_step(api, new_worker):
    new_worker()
    steps = do("in_turn", actions=[undoable("reserve"), undoable("charge"), NAP])
    run_id = start(api, "orders", do("group", actions=[steps, by_try([], [do("fail")])]))
    cancel_asleep(api, run_id)

    await_undone(api, run_id)
    assert undone(api, run_id) == ["charge", "reserve"]
    assert api.outcomes(run_id) == ["SUSPENDED", "CANCELLED"]


def test_steps_that_a_deploy_has_reordered_are_undone_within_the_timeout(api, new_worker):
    new_worker()
    reserve, charge = undoable("reserve"), undoable("charge")
    actions = by_try([reserve, charge, NAP], [charge, reserve, NAP])
    run_id = start(api, "orders", actions, timeout_ms=4_000, retry_policy=PROMPT_RETRIES)
    cancel_asleep(api, run_id)

    await_undone(api, run_id)
    assert sorted(undone(api, run_id)) == ["charge", "reserve"]


def test_the_retry_policy_of_a_step_replaces_the_runs(api, new_worker):
    worker = new_worker()
    stubborn = step(
        "a", fail="always", catch=True, retry_policy=PROMPT_RETRIES | {"max_retries": 2}
    )
    more = start(api, "orders", stubborn, step("b", fail="always"), retry_policy=NO_RETRY)
    fewer = start(api, "orders", step("a", fail="always", retry_policy=NO_RETRY))

    assert "boom" in failure_of(api, more)
    assert steps_run(more, worker) == {"a": 3, "b": 1}
    assert "boom" in failure_of(api, fewer)
    assert steps_run(fewer, worker) == {"a": 1}


def test_the_timeout_of_a_step_replaces_the_runs(api, new_worker):
    worker = new_worker(capacity=1)
    hasty = step("a", do("sleep", ms=600_000), timeout_ms=300)
    shorter = start(api, "orders", hasty, timeout_ms=600_000, retry_policy=NO_RETRY)
    slow = step("a", do("sleep", ms=2_000), timeout_ms=600_000)
    longer = start(api, "orders", slow, timeout_ms=1_500, retry_policy=PROMPT_RETRIES)

    assert result_of(api, longer)[0]["inner"] == [{"slept": 2_000}]
    assert steps_run(longer, worker) == {"a": 1}
    finished(api, shorter)
    assert api.outcomes(shorter) == ["TIMED_OUT"]


def test_an_order_is_charged_paid_and_refunded_in_three_languages(api, start_worker):
    paid = days("event", "paid", 1, key="7")
    actions = [undoable("charge"), days("signal", "packed", 1), paid, undoable("book"), NAP]
    params = json.dumps({"actions": actions})
    api.upsert("orders", "workflow", pool="orders", on_event="ordered", params_json=params)
    [run_id] = api.PublishEvent(name="ordered", key="7", data_json='{"order": 7}').run_ids

    workers = []
    for language, last_step in zip(LANGUAGES, ["packed", "nap"], strict=False):
        workers.append(start_worker(language, queue="orders"))
        await_pending(api, run_id, last_step)
        assert workers[-1].stop() == 0
        if last_step == "packed":
            api.PublishEvent(name="paid", key="7", data_json="120")
            api.SignalRun(run_id=run_id, name="packed")
    api.CancelRun(run_id=run_id)
    workers.append(start_worker(LANGUAGES[2], queue="orders"))

    await_undone(api, run_id)
    assert undone(api, run_id) == ["book", "charge"]
    assert [steps_run(run_id, worker) for worker in workers] == [
        {"charge": 1},
        {"book": 1},
        {"undo book": 1, "undo charge": 1},
    ]
    await_undo_of(workers[2], run_id, "step/1/charge")
