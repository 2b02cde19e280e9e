"""Every SDK publishes events, is started by them and waits for them in the same way."""

import json

import pytest

from tests.conformance.languages import LANGUAGES, built, result_of
from tests.conformance.test_workflows import (
    DAY_S,
    VALUE,
    days,
    do,
    failure_of,
    start,
)
from tests.support.tools import eventually

SNOOZE = do("snooze")


@pytest.fixture
def live_server(client_db, start_server, clock):
    """On the injected clock, so that a wait can last days."""
    return start_server(client_db, clock=clock)


def paid(key, **fields):
    return days("event", "paid", 1, key=key, **fields)


def either(key):
    return days("any", "decision", 1, signals=["cancel"], events=[["paid", key]])


def publish(api, key, data, name="paid"):
    return api.PublishEvent(name=name, key=key, data_json=json.dumps(data))


def await_asleep(api, run_id, steps):
    eventually(
        lambda: api.status(run_id).step_count == steps and api.state(run_id) == "PENDING", 40
    )


def test_waits_get_each_event_once_whenever_it_came(api, live_server, language, start_worker):
    publish(api, "1", "too old")
    publish(api, "2", "old")
    live_server.advance(60)
    looks_back = paid("2", look_back_ms=60_000)
    run_id = start(api, language, paid("1"), paid("1"), looks_back, paid("1", catch=True))
    publish(api, "1", VALUE)
    start_worker(language)
    await_asleep(api, run_id, steps=2)
    publish(api, "1", "second")
    await_asleep(api, run_id, steps=4)
    live_server.advance(DAY_S)
    assert result_of(api, run_id) == [VALUE, "second", "old", {"caught": "timeout"}]


def test_a_wait_for_any_takes_only_the_first(api, live_server, language, start_worker):
    run_id = start(api, language, either("1"), either("1"), paid("1"))
    for send in (
        lambda: publish(api, "1", VALUE),
        lambda: api.SignalRun(run_id=run_id, name="cancel"),
        lambda: publish(api, "1", 2),
    ):
        live_server.advance(1)
        send()
    start_worker(language)
    assert result_of(api, run_id) == [["paid", "1", VALUE], ["cancel", None, None], 2]


def test_a_reordered_loop_never_gets_another_keys_event(api, language, start_worker):
    def reordered(wait):
        return do("by_try", tries=[[wait("a"), wait("b"), SNOOZE], [wait("b"), wait("a")]])

    by_key, by_order = (start(api, language, reordered(wait)) for wait in (paid, either))
    for key in "ab":
        publish(api, key, key)
    start_worker(language)
    assert result_of(api, by_key) == [["b", "a"]]
    assert "item" in failure_of(api, by_order).lower()


def test_a_published_event_starts_a_handler_that_ignores_other_fields(api, language, start_worker):
    api.upsert("echoes", "echo", pool=language, on_event="said", params_json='{"text": "job"}')
    sending = do("publish", "said", key="é", event_id="once", value=VALUE)
    start_worker(language)
    assert result_of(api, start(api, language, sending, sending)) == [[1, False], [1, True]]
    [event] = api.ListEvents(key="é").events
    assert json.loads(event.data_json) == VALUE
    assert result_of(api, event.ticks[0].run_id) == {"text": "job", "number": VALUE["number"]}


def test_one_language_goes_on_with_the_waits_of_another(api, start_worker):
    keys = ["1", "é" * 199, "3"]
    run_id = start(api, "shared", paid(keys[0]), paid(keys[1]), either(keys[2]))
    for language, key in zip(LANGUAGES, keys, strict=True):
        built(language)
        publish(api, key, language)
        worker = start_worker(language, queue="shared")
        if key != keys[-1]:
            await_asleep(api, run_id, steps=keys.index(key) + 2)
            assert worker.stop() == 0
    assert result_of(api, run_id) == [*LANGUAGES[:2], ["paid", "3", LANGUAGES[2]]]
