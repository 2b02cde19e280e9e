"""Every SDK remembers steps and waits in the same way, and can go on where another left off."""

import hashlib
import json
from collections import Counter
from contextlib import closing
from datetime import timedelta

import pytest

from dueline.v1.workflow_pb2 import STEP_STATE_STARTED
from tests.conformance.languages import LANGUAGES, enqueue, finished, result_of
from tests.support.relay import Relay
from tests.support.tools import eventually

DAY_S = 86_400
VALUE = {"text": 'é 😀 \u2028 \0 <&> "\\', "number": 2**63 - 1, "list": [None, 1.5]}
ONE_RETRY = {"max_retries": 1, "base_delay_ms": 1_000}


@pytest.fixture
def live_server(client_db, start_server, clock):
    """On the injected clock, so that a wait can last days."""
    return start_server(client_db, clock=clock)


def do(what, name=None, **fields):
    return {"do": what, **({} if name is None else {"name": name}), **fields}


def step(name, *actions, **fields):
    return do("step", name, actions=actions, **fields)


def days(what, name, count, **fields):
    return do(what, name, ms=count * DAY_S * 1_000, **fields)


def item(*actions, **fields):
    return {"job_type": "workflow", "data": {"actions": actions}, **fields}


def echo(number, **fields):
    return {"job_type": "echo", "data": {"text": "", "number": number}, **fields}


def echoed(number):
    return echo(number)["data"]


def doomed(**fields):
    return {"job_type": "permanent", "data": {"message": "no"}, **fields}


def start(api, queue, *actions, **fields):
    return enqueue(api, queue, "workflow", {"actions": actions}, **fields)


def derived_id(run_id, path):
    digest = hashlib.sha256(f"{run_id}/{path}".encode()).hexdigest()
    return f"{run_id[:13]}-8{digest[:3]}-8{digest[3:6]}-{digest[6:18]}"


def stored(run_id, name, value=None, item=None, inner=()):
    if item and len(item) > 200:
        item = "#" + hashlib.sha256(item.encode()).hexdigest()[:32]
    key = derived_id(run_id, f"item/{name}\x1f{item}" if item else f"step/1/{name}")
    return {"value": value, "key": key, "inner": list(inner)}


def steps_run(run_id, *workers):
    prefix = f"step {run_id} "
    lines = "".join(worker.output() for worker in workers).splitlines()
    return Counter(line.removeprefix(prefix) for line in lines if line.startswith(prefix))


def step_names(api, run_id):
    steps = api.ListSteps(run_id=run_id).steps
    return [each.name for each in steps if each.state != STEP_STATE_STARTED]


def await_pending(api, run_id, last_step):
    """Returns once a try has ended with that step as the last one stored."""

    def is_there():
        has_stored = step_names(api, run_id)[-1:] == [last_step]
        assert not api.status(run_id).HasField("finished_at"), api.status(run_id)
        return has_stored and api.state(run_id) == "PENDING"

    eventually(is_there, 40)


def failure_of(api, run_id):
    message = json.loads(finished(api, run_id).run_info[-1].info)["message"]
    assert (api.state(run_id), api.outcomes(run_id)[-1]) == ("FAILED", "FAILED_PERMANENTLY")
    return message


def test_a_workflow_begins_in_one_language_and_resumes_in_the_others(
    api, live_server, language, start_worker
):
    first, second, third = (LANGUAGES[LANGUAGES.index(language) - n] for n in range(3))
    run_id = start(
        api,
        "shared",
        step("créer", do("enqueue"), value=VALUE),
        do("enqueue"),
        step("loop", do("enqueue"), value=1, item="1"),
        step("ship", fail="permanent", catch=True),
        do("signal", "late", ms=0, catch=True),
        days("wait", "cool off", 3),
        step("loop", do("enqueue"), value=2, item="2"),
        do("enqueue"),
        do("children", "render", runs=[echo(2**53 + 1), echo(2, after_items=[0])]),
        days("signal", "approved", 7),
        step("loop", value=3, item="3"),
    )
    workers = [start_worker(first, queue="shared")]
    await_pending(api, run_id, "cool off")
    assert workers[0].stop() == 0
    api.SignalRun(run_id=run_id, name="late", data_json="1")
    live_server.advance(3 * DAY_S)

    workers.append(start_worker(second, queue="shared"))
    await_pending(api, run_id, "approved")
    assert workers[1].stop() == 0
    api.SignalRun(run_id=run_id, name="approved", data_json=json.dumps(VALUE))

    workers.append(start_worker(third, queue="shared"))
    values = result_of(api, run_id)
    children = [run.id for run in api.all_runs(parent_run_id=run_id, job_type="inspect")]
    assert len(children) == 5
    assert values == [
        stored(run_id, "créer", VALUE, inner=[children[0]]),
        children[1],
        stored(run_id, "loop", 1, item="1", inner=[children[2]]),
        {"caught": "step", "message": "boom"},
        {"caught": "timeout"},
        None,
        stored(run_id, "loop", 2, item="2", inner=[children[3]]),
        children[4],
        [echoed(2**53 + 1), echoed(2)],
        VALUE,
        stored(run_id, "loop", 3, item="3"),
    ]
    assert [steps_run(run_id, worker) for worker in workers] == [
        {"créer": 1, "loop": 1, "ship": 1},
        {"loop": 1},
        {"loop": 1},
    ]
    assert len(api.all_runs(parent_run_id=run_id)) == len(children) + 2


def test_waits_end_at_their_time_or_their_signal_and_cannot_be_caught(
    api, live_server, language, start_worker
):
    at = int((live_server.clock.now + timedelta(days=2)).timestamp() * 1_000)
    sleeper = start(
        api,
        language,
        days("wait", "nap", 1, catch=True),
        do("enqueue", catch=True),
        step("after the nap", catch=True),
        do("wait", "alarm", at=at),
        retry_policy={"max_retries": 0},
    )
    listener = start(api, language, *[days("signal", "go", 9)] * 3)
    ignored = start(api, language, do("signal", "go", at=at))
    worker = start_worker(language, capacity=1)
    for run_id, name in ((sleeper, "nap"), (listener, "go"), (ignored, "go")):
        await_pending(api, run_id, name)
    assert not steps_run(sleeper, worker)
    assert not api.all_runs(parent_run_id=sleeper)

    sends = [(VALUE, "a"), ("dropped", "a"), ("text", None), (None, None)]
    sender = start(
        api,
        language,
        *(do("send", "go", run_id=listener, value=value, signal_id=key) for value, key in sends),
    )
    assert result_of(api, sender) == [True, False, True, True]
    assert result_of(api, listener) == [VALUE, "text", None]

    live_server.advance(DAY_S)
    await_pending(api, sleeper, "alarm")
    live_server.advance(DAY_S - 1)
    assert (api.state(sleeper), api.state(ignored)) == ("PENDING", "PENDING")
    live_server.advance(1)
    values = result_of(api, sleeper)
    [child] = api.all_runs(parent_run_id=sleeper)
    assert values == [None, child.id, stored(sleeper, "after the nap"), None]
    assert "did not come in time" in failure_of(api, ignored)
    assert "FAILED" not in api.outcomes(sleeper)


def test_a_handler_sees_a_steps_failure_only_when_it_is_final(
    api, live_server, language, start_worker
):
    def order(fail):
        actions = [step("charge"), step("ship", fail=fail, catch=True), step("next", catch=True)]
        return start(api, language, *actions, retry_policy=ONE_RETRY)

    recovers, hopeless, crashes = order("once"), order("always"), order("crash")
    twice = start(
        api, language, step("a", fail="once"), step("b", fail="once"), retry_policy=ONE_RETRY
    )
    uncaught = start(api, language, step("charge"), step("ship", fail="permanent"))
    worker = start_worker(language)
    for run_id in (recovers, hopeless, crashes, twice):
        eventually(lambda run_id=run_id: api.outcomes(run_id) == ["FAILED"], 40)
        assert "boom" in api.status(run_id).run_info[0].info
        assert "next" not in steps_run(run_id, worker)

    live_server.advance(10)
    assert result_of(api, recovers)[1] == stored(recovers, "ship")
    for run_id in (hopeless, crashes):
        _, ship, after = result_of(api, run_id)
        assert (ship["caught"], after) == ("step", stored(run_id, "next"))
        assert "boom" in ship["message"]
        assert steps_run(run_id, worker) == {"charge": 1, "ship": 2, "next": 1}

    # Storing the first step gave the second its own retry.
    eventually(lambda: api.outcomes(twice) == ["FAILED", "FAILED"])
    live_server.advance(10)
    assert result_of(api, twice) == [stored(twice, "a"), stored(twice, "b")]

    assert "failed: boom" in failure_of(api, uncaught)
    api.RetryRun(run_id=uncaught)
    failure_of(api, uncaught)
    assert steps_run(uncaught, worker) == {"charge": 1, "ship": 2}


def test_children_and_dependencies_pass_on_their_results_and_failures(api, language, start_worker):
    mixed = [echo(1), doomed(), echo(3, after_items=[1])]
    mixed_states = [["SUCCEEDED", echoed(1)], ["FAILED", None], ["CANCELLED", None]]
    joined = [echo(1), echo(2), item(do("dependencies"), after_items=[1, 0])]
    parent = start(
        api,
        language,
        do("children", "none", runs=[]),
        do("children", "joined", runs=joined),
        do("children", "mixed", runs=mixed, catch=True),
    )
    uncaught = start(api, language, do("children", "mixed", runs=mixed))
    existing = enqueue(api, language, "echo", echoed(0))
    cleanup = item(do("dependencies"), after=[existing], after_items=[0, 1, 2], run_anyway=True)
    confined = item(do("children", "too many", runs=[echo(1), echo(2)]), max_children=1)
    graph = [{**each, "queue": language} for each in [*mixed, cleanup, confined]]
    producer = start(api, language, do("batch", runs=graph))
    start_worker(language)

    assert result_of(api, parent) == [
        [],
        [echoed(1), echoed(2), [[["SUCCEEDED", echoed(2)], ["SUCCEEDED", echoed(1)]]]],
        {"caught": "children", "children": mixed_states},
    ]
    assert "2 of the 3 children" in failure_of(api, uncaught)
    [[*_, cleanup_id, confined_id]] = result_of(api, producer)
    assert result_of(api, cleanup_id) == [[["SUCCEEDED", echoed(0)], *mixed_states]]
    assert "cannot be stored" in failure_of(api, confined_id)
    assert not api.all_runs(parent_run_id=confined_id)


def test_steps_run_together_and_misuse_fails_the_run_for_good(api, language, start_worker):
    def together(*actions):
        return do("together", actions=actions)

    def after_a_pause(name):
        return do("in_turn", actions=[pause, days("wait", name, 1)])

    pause = do("sleep", ms=200)
    parallel = start(api, language, together(step("a", pause), step("b", pause)))
    # The wait begins while the step is in flight.
    overtaken = start(
        api, language, together(step("slow", do("sleep", ms=400)), after_a_pause("nap"))
    )
    misuses = {
        "is repeated": together(step("a", pause), step("a", pause)),
        "one thing at a time": together(
            step("slow", do("sleep", ms=600)),
            *map(after_a_pause, "ab"),
        ),
        "which later tries skip": step("outer", days("wait", "inner", 1, catch=True)),
        "256 KiB": step("large", value="x" * 300_000, catch=True),
        "cannot be stored": step("n" * 201, catch=True),
        "unique_key": do("children", "keyed", runs=[echo(1, unique_key="k")], catch=True),
        "only earlier items": do("children", "linked", runs=[echo(1, after=[parallel])]),
    }
    refused = {fragment: start(api, language, action) for fragment, action in misuses.items()}
    worker = start_worker(language)

    slept = [{"slept": 200}]
    assert result_of(api, parallel) == [[stored(parallel, name, inner=slept) for name in "ab"]]
    await_pending(api, overtaken, "nap")
    assert step_names(api, overtaken) == ["slow", "nap"]
    for fragment, run_id in refused.items():
        assert fragment in failure_of(api, run_id)
        assert not api.all_runs(parent_run_id=run_id)
    assert step_names(api, refused["256 KiB"]) == []
    assert worker.stop() == 0


def test_a_step_whose_reply_is_lost_costs_no_try(api, live_server, language, start_worker):
    run_id = start(api, language, step("first"), step("second", do("sleep", ms=500)))
    with closing(Relay(int(live_server.address.rpartition(":")[2]))) as relay:
        worker = start_worker(language, relay.address)
        worker.await_line("started", run_id)
        relay.lose_replies()
        eventually(lambda: step_names(api, run_id) == ["first", "second"])
        relay.cut()
        assert result_of(api, run_id)[1] == stored(run_id, "second", inner=[{"slept": 500}])
    assert api.outcomes(run_id) == ["SUCCEEDED"]
    assert steps_run(run_id, worker) == {"first": 1, "second": 1}


def test_a_step_that_is_stopped_stores_nothing(api, language, start_worker):
    actions = [step("done"), step("held", do("sleep", ms=60_000), catch=True), step("undo")]
    cancelled, handed_back = (
        start(api, language, *actions, retry_policy={"max_retries": 0}) for _ in range(2)
    )
    worker = start_worker(language)
    worker.await_line("started", cancelled)
    worker.await_line("started", handed_back)
    api.CancelRun(run_id=cancelled)
    finished(api, cancelled)
    assert worker.stop() == 0

    assert (api.outcomes(cancelled), api.outcomes(handed_back)) == (["CANCELLED"], ["RELEASED"])
    for run_id in (cancelled, handed_back):
        assert step_names(api, run_id) == ["done"]
        assert "undo" not in steps_run(run_id, worker)
