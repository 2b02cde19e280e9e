"""Outside coordinators driving ClaimDue, on a server with no ticker of its own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.schedules.history import (
    EVERY_MINUTE,
    claim_only,
    clock_time,
    finish_claim,
    fired,
    get_job,
    reason_of,
)
from tests.support.clock import at, moment


@pytest.fixture
def server(database, start_server, clock):
    return start_server(database, clock=clock, ticker=False)


def test_a_call_returns_its_runs_and_skips_and_advances_the_jobs(server, api):
    api.upsert(cron_expr=EVERY_MINUTE)
    api.upsert("paused", cron_expr=EVERY_MINUTE, enabled=False)
    api.upsert("later", cron_expr="@daily")
    server.advance(210)
    assert api.all_runs() == []

    reply = api.ClaimDue(coordinator_id="c1")
    [claim], [skip], [run] = reply.claims, reply.skips, api.all_runs()
    assert (claim.job_name, claim.run_id) == ("job", run.id)
    assert clock_time(claim.scheduled_for) == "00:03"
    assert (skip.job_name, reason_of(skip), skip.count) == ("job", "MISFIRE", 2)
    job = get_job(api)
    assert moment(job.next_run_at) == at("2027-01-01 00:04")
    assert not (job.claim_lease_id or job.HasField("claim_lease_until") or job.run_once_claimed_by)
    assert api.ClaimDue().ListFields() == []


def test_coordinators_share_the_work_by_limit_by_partition_or_by_racing(server, api):
    jobs = [api.upsert(f"job{n}", cron_expr=EVERY_MINUTE, concurrency=9) for n in range(30)]
    everyone = sorted(job.job_name for job in jobs)

    def drain(**request):
        names = []
        while claims := api.ClaimDue(**request).claims:
            assert len(claims) <= request.get("limit", 100)
            names += [claim.job_name for claim in claims]
        return sorted(names)

    server.advance(60)
    assert drain(limit=7) == everyone
    server.advance(60)
    for shard in (range(20), range(20, 64)):
        expected = sorted(job.job_name for job in jobs if job.partition_hash in shard)
        assert drain(partitions=shard) == expected
    server.advance(60)
    with ThreadPoolExecutor(6) as pool:
        shares = pool.map(lambda n: drain(coordinator_id=f"c{n}", limit=2), range(6))
        assert sorted(name for share in shares for name in share) == everyone
    assert len(api.all_runs()) == 90


def test_a_dead_coordinators_claims_expire_and_it_cannot_come_back(server, api):
    api.upsert(cron_expr=EVERY_MINUTE)
    api.upsert("once", run_once_at=at("2027-01-01 00:01"))
    server.advance(60)
    abandoned = claim_only(server, "dead")
    job, once = get_job(api), get_job(api, "once")
    assert job.claim_lease_id == abandoned.lease_id
    assert clock_time(job.claim_lease_until) == "00:01:05"
    assert (once.run_once_claimed_by, clock_time(once.run_once_claimed_at)) == ("dead", "00:01")
    assert clock_time(once.run_once_claim_expires_at) == "00:01:05"
    assert not once.HasField("run_once_completed_at")

    server.advance(4.999)
    assert not api.ClaimDue().claims
    server.advance(0.001)
    taken_over = claim_only(server, "heir")
    assert finish_claim(server, abandoned) == []
    assert get_job(api).claim_lease_id == taken_over.lease_id
    while finish_claim(server, taken_over):
        taken_over = claim_only(server, "heir")

    assert fired(api) == fired(api, "once") == ["00:01"]
    once = get_job(api, "once")
    assert once.run_once_claimed_by == "heir"
    assert clock_time(once.run_once_completed_at) == "00:01:05"


def test_an_edit_pause_or_delete_voids_a_claim(server, api):
    names = ["edited", "paused", "deleted", "recreated", "unchanged"]
    for name in names:
        api.upsert(name, cron_expr=EVERY_MINUTE)
    server.advance(60)
    claim = claim_only(server, "slow")

    assert not api.upsert("edited", cron_expr=EVERY_MINUTE, priority=1).claim_lease_id
    assert not api.PauseJob(job_name="paused").job.claim_lease_id
    api.DeleteJob(job_name="deleted")
    api.DeleteJob(job_name="recreated")
    api.upsert("recreated", cron_expr=EVERY_MINUTE)
    assert api.upsert("unchanged", cron_expr=EVERY_MINUTE).claim_lease_id == claim.lease_id

    assert [run.job_name for run in finish_claim(server, claim)] == ["unchanged"]
    assert [fired(api, name) for name in names] == [["00:01"]] * 5


def test_the_built_in_ticker_takes_over_an_expired_claim(server, api, database, start_server):
    api.upsert(cron_expr=EVERY_MINUTE)
    server.advance(60)
    claim_only(server, "dead")
    server.stop()

    ticking = start_server(database, clock=server.clock)
    ticking.advance(4)
    assert fired(ticking.api) == []
    ticking.advance(1)
    assert fired(ticking.api) == ["00:01"]
