"""A step of the clock ends no try early, and stops no queue."""

from datetime import timedelta

import pytest

from dueline_server.store.db.database import system_clock
from tests.support.tools import eventually

HOUR_S = 3_600


class SteppingClock:
    """The real time, as a host has it whose clock can be set."""

    def __init__(self):
        self.step_s = 0

    def __call__(self):
        return system_clock() + self.step_s * 1_000_000


@pytest.fixture
def host_clock():
    return SteppingClock()


@pytest.fixture
def start(start_server, host_clock):
    def start(db):
        # Not through the settings, since the server takes a jump of such a clock for time passing.
        server = start_server(db)
        server.engine._database._clock = host_clock
        return server

    return start


def catch_up(*servers):
    for server in servers:
        server.run(server.engine.catch_up())


def test_a_step_forward_ends_no_lease_and_no_timeout(database, start, host_clock, caplog):
    server = start(database)
    api = server.api
    api.Enqueue(runs=[{"job_type": "work", "timeout_ms": ms} for ms in (0, 50_000)] * 10)
    runs = api.reserve(20, lease_ms=40_000)
    due = api.enqueue(queue="later", delay_ms=55_000)
    host_clock.step_s = 60
    catch_up(server)
    assert all(api.heartbeat(run).held for run in runs)
    catch_up(server)
    assert all(api.report(run).accepted for run in runs)
    assert {tuple(api.outcomes(run.id)) for run in runs} == {("SUCCEEDED",)}
    assert [run.id for run in api.reserve(queues=["later"])] == [due]
    assert caplog.text.count("the clock has stepped forward") == 1


def test_a_step_forward_lets_no_burst_through_a_rate_limit(database, start, host_clock):
    server = start(database)
    server.api.UpdateQueue(name="default", rate_limit={"runs": 2, "per_ms": 600_000})
    server.api.Enqueue(runs=[{"job_type": "work"}] * 5)
    assert len(server.api.reserve(5)) == 2
    host_clock.step_s = HOUR_S
    catch_up(server)
    assert server.api.reserve(5) == []


@pytest.mark.parametrize("is_down", [False, True])
def test_a_step_back_stops_no_queue_and_prolongs_no_lease(database, server, is_down):
    server.api.UpdateQueue(name="default", rate_limit={"runs": 2, "per_ms": 10_000})
    server.api.Enqueue(runs=[{"job_type": "work", "timeout_ms": ms} for ms in (0, 15_000, 0, 0)])
    abandoned, slow = server.api.reserve(5, lease_ms=12_000)
    if is_down:
        server.stop()
        server.clock.now -= timedelta(hours=1)
        server.restart()
    server.advance(0 if is_down else -HOUR_S)
    assert server.api.reserve(5) == []
    server.advance(11)
    assert server.api.heartbeat(slow).held
    assert len(server.api.reserve(5)) == 2
    server.advance(5)
    assert server.api.outcomes(abandoned.id) == ["LOST"]
    assert server.api.outcomes(slow.id) == ["TIMED_OUT"]


@pytest.mark.parametrize("step_s", [HOUR_S, -HOUR_S])
def test_three_servers_follow_one_step_and_leases_still_end(postgres_db, start, host_clock, step_s):
    servers = [start(postgres_db) for _ in range(3)]
    api = servers[0].api
    api.Enqueue(runs=[{"job_type": "work", "timeout_ms": 300_000}] * 2)
    [alive], [dead] = (api.reserve(lease_ms=lease_ms) for lease_ms in (60_000, 1_000))
    host_clock.step_s = step_s
    catch_up(*servers)
    eventually(lambda: api.outcomes(dead.id) == ["LOST"])
    assert servers[2].api.report(alive).accepted
