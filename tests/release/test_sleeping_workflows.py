"""Workflows that the last release left unfinished end exactly as they would have under it."""

from tests.release import sleeping_workflows
from tests.release.stored import RELEASED_SCHEMA, Upgraded


def test_they_wake_and_finish_with_the_same_keys_and_nothing_repeated(database, start_server):
    old = Upgraded(database, start_server, RELEASED_SCHEMA)
    ids, expected = old.notes["workflows"], old.notes["endings"]
    states = {name: old.api.state(run_id) for name, run_id in ids.items()}
    assert states == dict.fromkeys(ids, "PENDING") | {"failed": "FAILED", "running": "RUNNING"}

    endings = sleeping_workflows.wake(old.server, old.notes["tokens"]["ops"], ids)

    for name, ending in endings.items():
        assert ending == expected[name], name
        assert ending["state"] == "JOB_STATE_SUCCEEDED", name
        assert len(set(ending["children"])) == len(ending["children"]), name
    # Only the steps that had not been stored ran again, and each had its key of before.
    before = old.notes["effects_before"]
    done_before = {(run_id, what) for run_id, what, _ in before}
    repeated = [each for each in sleeping_workflows.effects if tuple(each[:2]) in done_before]
    assert sorted(what for _, what, _ in repeated) == ["charge", "charge cy", "send"]
    assert all(each in before for each in repeated)
