"""What only a server can refuse becomes a failed run."""

import json

from tests.support.calls import refused


def test_a_run_refused_later_has_failed_with_the_cause_and_blocks_nothing(caller, server, api):
    faults = {
        "actor_json": {"actor_json": "[" * 65 + "]" * 65},
        "run_at": {"run_at": "9999-12-31T23:00:00-05:00"},
        "control character": {"job_type": "a\x85"},
    }
    with caller.transaction():
        shared = {"data": "kept", "queue": "mail", "tenant_id": 7, "unique_key": "k"}
        run_ids = {cause: caller.enqueue(**shared, **fault) for cause, fault in faults.items()}
        caller.enqueue(id=run_ids["run_at"], **faults["actor_json"])
        sound = caller.enqueue(**shared)
    assert (api.status(sound).id, api.state(sound)) == (sound, "PENDING")
    for cause, run_id in run_ids.items():
        run = api.status(run_id)
        assert (api.state(run_id), run.queue, run.tenant_id) == ("FAILED", "mail", 7)
        assert run.payload == "kept"
        assert cause in json.loads(run.run_info[0].info)["message"]
        with refused("FAILED_PRECONDITION", "enqueue it again"):
            api.RetryRun(run_id=run_id)
    assert api.RetryRuns(queue="mail").count == 0
    assert [run.id for run in api.reserve(9, queues=["mail"])] == [sound]


def test_a_run_that_cannot_be_stored_fails_alone(caller, server, api):
    caller.execute("ALTER TABLE dueline.run_states ADD CHECK (priority <> 5)")
    with caller.transaction():
        ids = [caller.enqueue(priority=n) for n in range(8)]
    server.advance()
    assert [api.state(run_id) for run_id in ids] == ["PENDING"] * 5 + ["FAILED"] + ["PENDING"] * 2
    assert "could not store" in api.status(ids[5]).run_info[0].info


def test_a_bad_repeat_of_a_call_leaves_its_run_alone(caller, server, api):
    run_id = caller.enqueue()
    server.advance()
    caller.enqueue(id=run_id, job_type="a\x85")
    server.advance()
    assert api.state(run_id) == "PENDING"
