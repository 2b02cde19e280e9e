"""How data becomes arguments and how a try ends, seen through dueline.testing."""

import json

import pytest

from dueline import Failure, InvalidArgumentError, PermanentFailure, Snooze, Worker, testing
from dueline.testing import call_handler
from dueline.v1 import payload_pb2


def handler(function):
    return Worker().handler(function, name="h")


def raising(error):
    def function(ctx):
        raise error

    return handler(function)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({}, "missing 'a'"),
        ({"a": 1, "z": 2}, "unexpected 'z'"),
        ([1], "not an object"),
        ('{"a": 1} and more', "not JSON"),
        (b"\xff", "not JSON"),
    ],
)
def test_data_that_does_not_fit_is_an_ordinary_failure(data, cause):
    trial = call_handler(handler(lambda ctx, a, b=0: a), data)
    assert trial.outcome == "failed"
    assert cause in json.loads(trial.info)["message"]


@pytest.mark.parametrize("data", [{"a": 1}, ' {"a": 1}\n', b'{"a": 1}'])
def test_the_keys_of_an_object_arrive_as_arguments(data):
    assert call_handler(handler(lambda ctx, a, b=2: [a, b]), data).result == [1, 2]


def test_a_handler_with_no_arguments_may_read_any_other_data():
    assert call_handler(handler(lambda ctx: ctx.data.hex()), b"\xff\0").result == "ff00"


def test_the_stamped_caller_reaches_only_handlers_that_declare_it():
    def result(function, queue="app/meter"):
        return call_handler(handler(function), {"caller": "meter", "a": 1}, queue=queue).result

    assert result(lambda ctx, a: a) == 1
    assert result(lambda ctx, a, caller: caller) == "meter"
    assert result(lambda ctx, **keys: keys) == {"a": 1}
    assert result(lambda ctx, **keys: keys, queue="default") == {"caller": "meter", "a": 1}


@pytest.mark.parametrize(
    "error",
    [
        ValueError("start" + "é\0" * 100_000 + "end"),
        Failure("start end", info={f"key{n}": n for n in range(5_000)}),
        Failure("start end", info={"unencodable": object()}),
    ],
    ids=["long", "wide", "unencodable"],
)
def test_failure_info_is_always_json_within_the_limit(error):
    info = call_handler(raising(error)).info
    assert len(info.encode()) <= 8 * 1024
    assert "start" in json.loads(info)["message"]
    assert "end" in json.loads(info)["message"]


def test_a_handler_chooses_how_its_try_ends():
    def ending(error):
        trial = call_handler(raising(error))
        return trial.outcome, trial.delay_ms, trial.info

    assert ending(Snooze(1.5))[:2] == ("released", 1_500)
    assert ending(Failure("no", info={"n": 1}, retry_in=0)) == (
        "failed",
        0,
        '{"message":"no","n":1}',
    )
    assert ending(PermanentFailure("no", info="as is")) == ("failed_permanently", None, "as is")


def test_a_trial_records_checkpoints_and_children():
    async def parent(ctx):
        await ctx.save_checkpoint(ctx.checkpoint + b"b")
        children = [await ctx.enqueue("child", key="k", priority=1) for _ in range(2)]
        return [ctx.actor, ctx.tenant_id, ctx.checkpoint.decode(), children[1].duplicate]

    trial = call_handler(handler(parent), checkpoint=b"a", actor={"user": 1}, tenant_id=0)
    assert trial.result == [{"user": 1}, 0, "ab", True]
    assert trial.checkpoints == [b"ab"]
    assert [(child.job_type, child.options["priority"]) for child in trial.children] == [
        ("child", 1)
    ]


def test_a_child_cannot_be_given_another_parent():
    other = payload_pb2.Parent(run_id="other")
    trial = call_handler(handler(lambda ctx: ctx.enqueue("child", parent=other).id))
    assert isinstance(trial.error, InvalidArgumentError)
    assert not trial.children


def test_the_testing_module_has_only_its_public_names():
    assert sorted(name for name in vars(testing) if name[0].isalpha()) == testing.__all__


def test_a_trial_can_tell_the_handler_to_stop():
    assert call_handler(handler(lambda ctx: ctx.sleep(60)), cancelled=True).outcome == "cancelled"


def test_mistakes_in_registering_are_caught_at_once():
    worker = Worker()
    worker.handler(lambda ctx: None, name="h")
    with pytest.raises(InvalidArgumentError, match="already has a handler"):
        worker.raw_handler("h")(lambda ctx: None)
    with pytest.raises(InvalidArgumentError, match="ctx"):
        worker.handler(lambda: None, name="other")
    with pytest.raises(InvalidArgumentError, match="no handlers"):
        Worker().run()
