"""A row that cannot be read harms only its own run."""

import pytest

from tests.support.rows import execute

LEASE_S = 60


def store(database, run_id, column, value):
    execute(database, f"UPDATE run_states SET {column} = ? WHERE id = ?", value, run_id)


def assert_failed_as_unreadable(api, run_id):
    assert api.state(run_id) == "FAILED"
    assert "cannot be read" in api.status(run_id).run_info[-1].info
    assert run_id in [run.id for run in api.all_runs()]


def test_a_key_from_a_newer_version_is_ignored(database, server, api):
    run_id = api.enqueue()
    api.reserve(lease_ms=LEASE_S * 1_000)
    store(database, run_id, "spec", b'{"max_retries":3,"from_the_future":[1]}')
    server.advance(LEASE_S + 1)
    [again] = api.reserve()
    assert api.report(again).accepted
    assert api.outcomes(run_id) == ["LOST", "SUCCEEDED"]


@pytest.mark.parametrize("garbage", [b"\xff\x00garbage", b"[1]", b'{"max_redeliveries":"x"}'])
def test_garbage_fails_its_run_when_the_lease_ends(database, server, api, garbage):
    bad, good = api.enqueue(concurrency_key="key"), api.enqueue()
    next_of_key = api.enqueue(concurrency_key="key")
    assert len(api.reserve(2, lease_ms=LEASE_S * 1_000)) == 2
    store(database, bad, "spec", garbage)
    server.advance(LEASE_S + 1)
    assert_failed_as_unreadable(api, bad)
    assert {run.id for run in api.reserve(5) + api.reserve(5)} == {good, next_of_key}


def test_garbage_in_a_waiting_run_holds_up_no_other(database, server, api):
    bad, good = api.enqueue(), api.enqueue()
    store(database, bad, "spec", b"\xff\x00garbage")
    assert good in [run.id for run in api.reserve(2, lease_ms=LEASE_S * 1_000)]
    server.advance(LEASE_S + 1)
    assert_failed_as_unreadable(api, bad)


def test_garbage_in_a_runs_history_holds_up_no_other(database, server, api):
    bad, good = api.enqueue(), api.enqueue()
    api.reserve(2, lease_ms=LEASE_S * 1_000)
    store(database, bad, "tries", b"\xff\x00garbage")
    server.advance(LEASE_S + 1)
    assert good in [run.id for run in api.reserve(2) + api.reserve(2)]
    assert [run.id for run in api.all_runs()] == [bad, good]
