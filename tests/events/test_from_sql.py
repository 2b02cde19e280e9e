"""`dueline.publish` publishes an event if and only if the caller's transaction commits."""

import json

import psycopg
import pytest

import dueline.sql
from dueline import NewRun
from dueline_server.engine.maintenance import inbox
from tests.workflows.moves import state_of, take, wait


@pytest.fixture
def database(postgres_db, monkeypatch):
    """Rows are admitted only when a test asks for it."""
    monkeypatch.setattr(inbox, "IDLE_POLL_S", 3_600)
    monkeypatch.setattr(inbox, "BUSY_POLL_S", 3_600)
    return postgres_db


@pytest.fixture
def caller(server):
    with psycopg.connect(server.settings.db) as connection:
        yield connection


def test_only_committed_events_are_published_in_order_and_once(server, api, caller):
    api.upsert(on_event="placed")
    dueline.sql.publish(caller, "placed", "rolled back")
    caller.rollback()
    for number in [*range(120), 0]:
        dueline.sql.publish(caller, "placed", {"n": number}, key=7, event_id=str(number))
    dueline.sql.enqueue(caller, NewRun("other"))
    call = """SELECT dueline.publish('placed', '{"n": 1.10}', '{"tenantId": 0}')"""
    [(last_id,)] = caller.execute(call)
    caller.commit()
    server.advance()

    last, *others = api.ListEvents(page_size=200).events
    assert (last.event_id, last.data_json) == (last_id, '{"n": 1.10}') and last.HasField(
        "tenant_id"
    )
    assert [(each.event_id, each.key) for each in others[::-1]] == [
        (str(n), "7") for n in range(120)
    ]
    assert (len(api.all_runs(job_name="job")), len(api.all_runs())) == (121, 122)


def test_a_run_from_sql_gets_an_event_that_is_published_before_its_admission(server, api, caller):
    dueline.sql.enqueue(caller, NewRun("work"))
    caller.commit()
    api.PublishEvent(name="paid")
    server.advance(1)
    assert (
        state_of(wait(api, take(api), "EVENT", events=[{"name": "paid"}], delay_ms=0))
        == "SUCCEEDED"
    )


def test_a_faulty_call_is_refused_at_once(server, api, caller):
    for name, data, options, cause in [
        ("", "1", {}, "name: is required"),
        ("paid", "{", {}, "data: is not valid JSON"),
        ("paid", "[" * 65 + "]" * 65, {}, "64 levels"),
        ("paid", json.dumps("x" * 262_144), {}, "256 KiB"),
        ("paid", "1", {"key": 7}, "key: must be a string"),
        ("paid", "1", {"id": "7"}, "id: is not an option"),
        ("paid", "1", {"tenant_id": 2**63}, "tenant_id: does not fit"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
            caller.execute("SELECT dueline.publish(%s, %s, %s)", (name, data, json.dumps(options)))
        caller.rollback()
    caller.execute("SELECT dueline.publish('deep', %s)", ("[" * 64 + " 1 " + "]" * 64,))
    caller.commit()
    server.advance()
    assert [event.name for event in api.ListEvents().events] == ["deep"]


def test_a_fault_that_only_a_server_sees_leaves_a_failed_run_with_the_data(server, api, caller):
    dueline.sql.publish(caller, "paid\u00a0", {"n": 1}, tenant_id=3)
    dueline.sql.publish(caller, "paid")
    caller.commit()
    server.advance()
    [run] = api.all_runs()
    assert (run.job_type, run.tenant_id, api.state(run.id)) == ("dueline.publish", 3, "FAILED")
    assert "white space" in run.run_info[0].info and json.loads(run.payload) == {"n": 1}
    assert len(api.ListEvents().events) == 1
