"""What `dueline.enqueue` takes, what it refuses, and who may call it."""

import itertools
import json
import re
import uuid
from contextlib import suppress

import psycopg
import pytest
from google.protobuf import json_format

from dueline.v1.payload_pb2 import NewRun
from tests.schedules.manual import python_examples, run_example
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/sql.md").read_text()
CALL, GRANT, TRIGGER, PUBLISHING = re.findall(r"```sql\n(.*?)```", PAGE, re.S)


def test_data_of_each_type_arrives_as_it_was_given(caller, api):
    text = '{"b":  1e400, "a": "é\'); DROP TABLE x; --"}'
    for given, sent in {
        "": "{}",
        ", NULL, NULL": "{}",
        ", options => '{\"priority\": 1}'": "{}",
        ", 'not JSON'": "not JSON",
        ", ''::varchar": "",
        f", $${text}$$::json": text,
        ", jsonb_build_object('n', 1)": '{"n": 1}',
    }.items():
        run_id = caller.value(f"SELECT dueline.enqueue('work'{given})")
        assert (uuid.UUID(run_id).version, api.status(run_id).payload) == (7, sent)
    largest = bytes(range(256)) * 4_096
    assert api.status(caller.enqueue(data=largest)).binary_payload == largest


def test_options_give_the_run_that_enqueue_gives(caller, api):
    options = {
        "queue": "mail",
        "priority": -3,
        "weight": 2,
        "runAt": "2100-01-01T09:00:00.5+09:00",
        "retry_policy": {"maxRetries": 9},
        "timeout_ms": "5000",
        "tenant_id": 2**63 - 1,
        "actor_json": '{"user": 1}',
        "placement": {"labels": {"disk": "ssd"}},
        "concurrency_key": "k",
        "ordered": True,
        "rate_limits": [{"key": "r", "limit": 9, "perMs": "1000", "cost": 2, "shared": True}],
        "tags": {"Order.Id": "42"},
        "start_within_ms": 60_000,
        "region": None,
    }
    message = json_format.ParseDict(options, NewRun(job_type="work", data="{}"))
    expected = api.status(api.Enqueue(runs=[message]).runs[0].id)
    expected.id = str(uuid.uuid4())
    assert caller.enqueue(id=expected.id.upper(), **options) == expected.id
    assert api.status(expected.id) == expected


def test_keys_that_cannot_hold_are_refused_in_the_callers_transaction(caller):
    rate = {"key": "r", "limit": 2, "per_ms": 1_000}
    for options, cause in [
        ({"ordered": True}, "needs a concurrency_key"),
        ({"ordered": True, "concurrency_key": "k", "concurrency_limit": 2}, "must be 1"),
        ({"rate_limits": [rate | {"cost": 3}]}, "could never start"),
        ({"rate_limits": [rate, rate]}, "a key of its own"),
        ({"rate_limits": [rate | {"limit": "many"}]}, "whole numbers"),
        ({"rate_limits": [5]}, "must be an object"),
        ({"tags": {"order": 42}}, "must be a string"),
        ({"tags": {"a=b": "c"}}, "no ="),
        ({"tags": {str(n): "" for n in range(17)}}, "16 items"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
            caller.enqueue(**options)


def test_times_and_numbers_may_come_from_sql_expressions(caller, api):
    caller.execute("SET timezone = 'Asia/Kolkata'")
    options = "'run_at', timestamptz '2100-01-01 00:00Z', 'timeout_ms', 1.5 * 1000"
    run_id = caller.value(f"SELECT dueline.enqueue('work', '', jsonb_build_object({options}))")
    run = api.status(run_id)
    assert (run.run_at.ToJsonString(), run.timeout_ms) == ("2100-01-01T00:00:00Z", 1_500)


def test_it_knows_every_field_of_a_run(caller):
    """A new field needs a line in the function, and a migration that defines it again."""
    for field in NewRun.DESCRIPTOR.fields:
        for name in field.name, field.json_name:
            try:
                caller.value("SELECT dueline.enqueue('work', '', %s)", json.dumps({name: []}))
            except psycopg.errors.InvalidParameterValue as error:
                assert "is not a field" not in str(error)


def test_a_nested_option_is_refused_at_once_or_taken_by_the_server(caller, api):
    """Each nested option, in both spellings and with each kind of value."""
    taken = set()
    for holder in ("retry_policy", "debounce", "parent_limits", "placement"):
        for field in NewRun.DESCRIPTOR.fields_by_name[holder].message_type.fields:
            values = (2, "2", 1.5, -1, 2**63, "", "a" * 201, True, [], {"a": "b"}, {"a": None})
            for name, value in itertools.product({field.name, field.json_name}, values):
                members = {"key": "k"} if holder == "debounce" else {}
                with suppress(psycopg.errors.InvalidParameterValue):
                    run_id = caller.enqueue(**{holder: members | {name: value}})
                    assert api.state(run_id) == "PENDING", (holder, name, value)
                    taken.add((holder, name))
            assert {(holder, field.name), (holder, field.json_name)} <= taken


def test_what_is_cheap_to_check_raises_and_stores_nothing(caller, server, api):
    for cause, arguments in {
        "job_type: is required": {"job_type": " "},
        "job_type: is req": {"job_type": None},
        "job_type: has 201 characters": {"job_type": "é" * 201},
        "job_type: contains a control": {"job_type": "a\n"},
        "data: is 1048578 bytes": {"data": "é" * (2**19 + 1)},
        "data: must be text, json, jsonb or bytea, not boolean": {"data": True},
        "options: is over the limit": {"actor_json": "x" * 2**20},
        "qeue: is not a field of NewRun": {"qeue": "mail"},
        "queue: is under app/": {"queue": "app/meter"},
        "queue: must be a string": {"queue": 7},
        "unique_key: is over the limit": {"unique_key": "k" * 201},
        "parent: a child": {"parent": {}},
        "binary_data: is not an option": {"binary_data": ""},
        "id: is not a UUID": {"id": "7"},
        "delayMs: must be a whole number": {"delayMs": "5s"},
        "priority: must be a whole number": {"priority": 1.5},
        "timeout_ms: is -1; it must be from 0 to 86400000": {"timeout_ms": -1},
        "run_at: must be a time with its zone": {"run_at": "2030-01-01T00:00:00"},
        "run_at: cannot be given together": {"run_at": "2030-01-01T00:00:00Z", "delay_ms": 1},
        "actor_json: must be a string": {"actor_json": {"user": 1}},
        "retry_policy: must be an object": {"retry_policy": 3},
        "Queue: is not a field": {"Queue": "app/meter"},
        "start_within_ms: is -1": {"start_within_ms": -1},
        "debounce: needs a key": {"debounce": {"wait_ms": 1}},
        "debounce: cannot be given together with delayMs": {"debounce": {"key": "k"}, "delayMs": 1},
        "after: must be a list": {"after": str(uuid.uuid4())},
        "after: has an item that is not a UUID": {"after": [str(uuid.uuid4()), None]},
        "after: has 10001 items": {"after": [str(uuid.uuid4())] * 10_001},
        "debounce.key: must be a string; cast it": {"debounce": {"key": 7}},
        "debounce.waitMs: must be a whole number": {"debounce": {"key": "k", "waitMs": "5s"}},
        "debounce.wait: is not a field": {"debounce": {"key": "k", "wait": 1}},
        "debounce.key: is not a field": {"debounce.key": "k"},
        "retry_policy.max_retries: is 101": {"retry_policy": {"max_retries": 101}},
        "retryPolicy.backoffMultiplier: is 0.5": {"retryPolicy": {"backoffMultiplier": 0.5}},
        "parent_limits.max_depth: is -1": {"parent_limits": {"max_depth": -1}},
        "placement.gpu: is not a field": {"placement": {"gpu": "yes"}},
        "placement.labels: the label 'gpu' must be a string": {"placement": {"labels": {"gpu": 1}}},
        "placement.labels: the label '' needs a name": {"placement": {"labels": {"": "a"}}},
        "delay_ms: is given in two spellings": {"delay_ms": 1, "delayMs": 1},
        "run_at: is not a date and time that exists": {"run_at": "2030-13-01T00:00:00Z"},
        "actor_json: is not valid JSON": {"actor_json": "{"},
        "concurrency_limit: needs a concurrency_key": {"concurrency_limit": 2},
        "no_timeout: cannot be given together": {"no_timeout": True, "timeout_ms": 1},
        "queue: has a ": {"queue": "ep-*"},
        "on_dependency_failure: must be DEPENDENCY_FAILURE_": {"on_dependency_failure": "run"},
    }.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"^{cause}"):
            caller.enqueue(**arguments)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="must be a JSON object"):
        caller.value("SELECT dueline.enqueue('work', '{}', '[]')")
    server.advance()
    assert api.all_runs() == []


def test_the_grant_lets_a_role_enqueue_and_do_nothing_else(caller, connect, api):
    role = f"shop_{uuid.uuid4().hex}"
    use_schema, execute = GRANT.replace("shop", role).splitlines()
    caller.execute(f"CREATE ROLE {role} LOGIN; {use_schema}")
    shop = connect(user=role)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        shop.execute(CALL)

    caller.execute(execute)
    assert api.status(shop.value(CALL)).queue == "mail"
    tables = caller.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'dueline'")
    for (table,) in tables.fetchall():
        for verb in "SELECT FROM {}", "INSERT INTO {} DEFAULT VALUES", "DELETE FROM {}", "LOCK {}":
            with pytest.raises(psycopg.errors.InsufficientPrivilege), shop.transaction():
                shop.execute(verb.format(f"dueline.{table}"))
    functions = (
        "SELECT array_agg(proname) FROM pg_proc WHERE pronamespace = 'dueline'::regnamespace"
    )
    assert sorted(caller.value(functions)) == ["enqueue", "publish"]

    grant, publish = PUBLISHING.replace("shop", role).splitlines()
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        shop.execute(publish)
    caller.execute(grant)
    event_id = shop.value(publish)
    assert api.PublishEvent(name="order.paid", key="7", event_id=event_id).duplicate


def test_a_callers_own_functions_and_casts_are_not_used(caller, api):
    caller.execute("""
        SET search_path = public, pg_catalog;
        CREATE FUNCTION gen_random_uuid() RETURNS uuid LANGUAGE plpgsql AS 'BEGIN RAISE no_data_found; END';
        CREATE TYPE mood AS ENUM ('fine');
        CREATE FUNCTION spell(mood) RETURNS text LANGUAGE plpgsql AS 'BEGIN RAISE no_data_found; END';
        CREATE CAST (mood AS text) WITH FUNCTION spell AS IMPLICIT;
    """)  # noqa: E501
    assert api.state(caller.enqueue()) == "PENDING"
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"not public\.mood"):
        caller.execute("SELECT dueline.enqueue('work', 'fine'::mood)")


def test_the_manuals_trigger_and_program(caller, server, api, monkeypatch):
    caller.execute(TRIGGER)
    monkeypatch.setenv("DATABASE_URL", server.settings.db)
    [program] = python_examples("sql.md")
    api.status(run_example(program)["run_id"])
    assert [(run.job_type, json.loads(run.payload)) for run in api.all_runs(queue="mail")] == [
        ("order_placed", {"id": 1, "item": "kettle"}),
        ("send_receipt", {"order": 1}),
    ]
