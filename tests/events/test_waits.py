"""What the model test leaves out of waits for events: families, crowds, races and bad input."""

import threading

from dueline_server.engine.coordination import listening
from dueline_server.store.events import listeners
from tests.support.calls import lease, refused, result
from tests.support.tools import eventually
from tests.workflows.moves import DAY_S, state_of, suspend, take, wait

PAID = {"events": [{"name": "paid", "key": "7"}], "delay_ms": DAY_S * 1_000}


def test_a_child_hears_what_came_since_its_root_but_not_what_started_that(server, api):
    api.upsert(on_event="paid")
    [root_id] = api.PublishEvent(name="paid", key="7", data_json="1").run_ids
    api.DeleteJob(job_name=(root := take(api)).job_name)
    server.advance(1)
    api.PublishEvent(name="paid", key="7", data_json="2")
    server.advance(1)
    child_id = api.enqueue("child", parent=lease(root))
    child = take(api, "child")
    assert not child.from_event
    for run in (child, root):
        assert wait(api, run, "EVENT", **PAID, look_back_ms=9_000).value_json == "2"
    assert api.ListEvents().events[0].woken_run_ids == [root_id, child_id]


def test_explain_names_all_that_a_run_waits_for(api):
    run_id = api.enqueue(tenant_id=3)
    suspend(api, take(api), "ANY", signals=["cancel"], **PAID)
    message = api.Explain(run_id=run_id).reasons[0].message
    for part in ("the event `paid` with the key `7`", "the signal `cancel`", "--tenant 3"):
        assert part in message


def test_a_retry_waits_again_after_a_timeout(server, api):
    run_id = api.enqueue()
    suspend(api, take(api), "EVENT", **PAID)
    server.advance(DAY_S)
    api.PublishEvent(name="paid", key="7", data_json='"late"')
    run = take(api)
    assert state_of(wait(api, run, "EVENT")) == "FAILED"
    api.report(run, "FAILED_PERMANENTLY")
    api.RetryRun(run_id=run_id)
    assert wait(api, take(api), "EVENT", **PAID).value_json == '"late"'


def test_a_wait_must_name_what_it_is_for(api):
    run_id = api.enqueue()
    run = take(api)
    for kind, fields, cause in [
        ("EVENT", {"delay_ms": 1}, "events: is required"),
        ("ANY", {"delay_ms": 1}, "or else signals"),
        ("TIMER", PAID, "events: can be given only"),
        ("EVENT", PAID | {"signals": ["a"]}, "signals: can be given only"),
        ("ANY", PAID | {"signals": list(map(str, range(33)))}, "the limit is 32"),
        ("EVENT", PAID | {"look_back_ms": -1}, "look_back_ms"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            wait(api, run, kind, **fields)
    assert api.status(run_id).step_count == 0


def test_one_event_wakes_more_runs_than_a_batch(server, api, monkeypatch):
    monkeypatch.setattr(listening, "RUNS_PER_BATCH", 4)
    api.Enqueue(runs=[{"job_type": "work"}] * 23)
    runs = api.reserve(99)
    for run in runs:
        wait(api, run, "EVENT", **PAID)
    api.ReportResult(results=[result(run, "SUSPENDED") for run in runs])
    api.PublishEvent(name="paid", key="7")
    server.advance()
    assert {state_of(wait(api, run, "EVENT")) for run in api.reserve(99)} == {"SUCCEEDED"}
    [event] = api.ListEvents().events
    assert (event.woken_count, len(event.woken_run_ids)) == (23, 20)


def test_a_run_that_falls_asleep_while_another_server_publishes_is_woken(
    postgres_db, start_server, monkeypatch
):
    """The publisher finds no listener, and commits only after the wait has found no event."""
    publisher, other = (start_server(postgres_db).api for _ in range(2))
    other.enqueue()
    run, has_looked, is_asleep = take(other), threading.Event(), threading.Event()

    def look_and_stall(*arguments, send_open=listeners.send_open):
        reply = send_open(*arguments)
        if not reply.rows:
            has_looked.set()
            is_asleep.wait(30)
        return reply

    monkeypatch.setattr(listeners, "send_open", look_and_stall)
    event = {"name": "paid", "key": "7", "event_id": "1"}
    (publishing := threading.Thread(target=publisher.PublishEvent, kwargs=event)).start()
    assert has_looked.wait(30)
    suspend(other, run, "EVENT", **PAID)
    is_asleep.set()
    publishing.join()
    eventually(other.reserve)
