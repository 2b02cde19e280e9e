"""`serve --test-clock` and AdvanceClock."""

import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from dueline import (
    Client,
    FailedPreconditionError,
    JobState,
    RetryPolicy,
    SignalTimeout,
    Worker,
    task,
)
from dueline_server.settings import CannotStart
from tests.cli.command import Cli
from tests.support.calls import refused

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
HOUR_MS = 3_600_000


@pytest.fixture
def server(sqlite_db, start_server):
    return start_server(sqlite_db, test_clock=True)


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def work(server):
    started = []

    def start(*tasks, **options):
        worker = Worker(server.address, tasks=tasks, grace=0, **options)
        started.append((worker, threading.Thread(target=worker.run)))
        started[-1][1].start()

    yield start
    for worker, thread in started:
        worker.stop()
        thread.join()


def test_thirty_days_with_children_retries_and_a_daily_job(dueline_server, dueline_client):
    reports, charges = [], []
    hourly = RetryPolicy(base_delay_ms=HOUR_MS, max_delay_ms=HOUR_MS, backoff_randomization=0)

    @task()
    def report(ctx) -> None:
        reports.append(ctx.payload.scheduled_for)

    @task(retry_policy=hourly)
    def charge(ctx, week: int) -> int:
        charges.append(week)
        if ctx.payload.attempts < 2:
            raise ConnectionError("the bank is away")
        return week

    @task()
    async def subscription(ctx) -> list[int]:
        paid = []
        for week in range(4):
            await ctx.wait("week", 7 * DAY)
            paid += await ctx.wait_for_children(f"charge-{week}", [charge.bind(week)])
        with pytest.raises(SignalTimeout):
            await ctx.wait_for_signal("renewed", timeout=2 * DAY - 8 * HOUR)
        return paid

    dueline_server.start_worker([report, charge, subscription])
    dueline_client.upsert_job(
        report.job("daily").cron(f"0 {(datetime.now(UTC).hour + 12) % 24} * * *")
    )
    run = dueline_client.enqueue(subscription.bind())

    dueline_server.advance(30 * DAY - HOUR)
    assert dueline_client.get_run(run.id).state == JobState.JOB_STATE_PENDING
    dueline_server.advance(HOUR)

    assert dueline_client.get_run(run.id).state == JobState.JOB_STATE_SUCCEEDED
    assert run.result() == [0, 1, 2, 3]
    assert charges == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert [later - earlier for earlier, later in pairwise(reports)] == [DAY] * 29
    assert dueline_client.count_runs(job_name="daily", state="succeeded") == 30
    assert not list(dueline_client.list_skips("daily"))


def test_the_fixture_waits_only_for_workers_that_have_not_been_stopped(
    dueline_server, dueline_client
):
    work = task(lambda ctx: 7, name="work")
    worker = dueline_server.start_worker([work])
    dueline_server.advance(HOUR)
    worker.stop()
    run = dueline_client.enqueue(work.bind(), delay_ms=1_000)
    dueline_server.advance(HOUR)
    assert dueline_client.get_run(run.id).state == JobState.JOB_STATE_PENDING
    dueline_server.start_worker([work])
    dueline_server.advance(0)
    assert dueline_client.get_run(run.id).state == JobState.JOB_STATE_SUCCEEDED


def test_things_come_due_in_order_and_each_finishes_before_the_next(client, work):
    seen = []

    @task()
    def note(ctx, name: str, then: str = "") -> None:
        seen.append(name)
        if then:
            ctx.enqueue(note.bind(then), delay_ms=HOUR_MS // 2)

    work(note, capacity=10)
    client.enqueue(note.bind("last"), delay_ms=3 * HOUR_MS)
    client.enqueue(note.bind("first", then="second"), delay_ms=HOUR_MS)
    client.enqueue(note.bind("third"), delay_ms=2 * HOUR_MS, start_within_ms=HOUR_MS // 2)
    unwanted = client.enqueue("nobodys", start_within_ms=HOUR_MS)
    client.enqueue(note.bind("too late"), delay_ms=5 * HOUR_MS)
    now = client.advance_clock(4 * HOUR, min_workers=1)
    assert seen == ["first", "second", "third", "last"]
    expired = client.get_run(unwanted.id)
    assert expired.state == JobState.JOB_STATE_CANCELLED
    assert expired.finished_at.ToDatetime(UTC) < now - 2 * HOUR


def test_a_rate_limit_lifts_as_the_clock_passes(server, client, work):
    done = []
    work(task(lambda ctx: done.append(ctx.run_id), name="work"))
    server.api.UpdateQueue(name="default", rate_limit={"runs": 1, "per_ms": HOUR_MS})
    for _ in range(6):
        client.enqueue("work")
    client.advance_clock(3.5 * HOUR, min_workers=1)
    assert len(done) == 4


def test_skipped_time_ends_no_lease_but_does_end_a_try_with_a_timeout(server):
    api = server.api
    held, timed = api.enqueue(), api.enqueue(timeout_ms=HOUR_MS)
    payloads = {each.id: each for each in api.reserve(2, lease_ms=600_000)}
    api.AdvanceClock(by_ms=48 * HOUR_MS)
    api.report(payloads[held])
    assert (api.outcomes(held), api.outcomes(timed)) == (["SUCCEEDED"], ["TIMED_OUT"])


def test_an_idle_worker_is_still_there_after_a_jump(client, work):
    work(task(lambda ctx: 7, name="work"))
    client.advance_clock(400 * DAY, min_workers=1)
    assert [each.connected for each in client.list_workers()] == [True]
    assert client.enqueue("work").result(60) == 7


def test_a_handler_that_does_not_end_holds_the_clock_and_is_named(server, client):
    stream = server.api.subscribe()
    run = client.enqueue("stuck")
    stream.take()
    with pytest.raises(FailedPreconditionError, match=f"run {run.id} of 'stuck' is still running"):
        client.advance_clock(DAY, settle_timeout=0.1)
    with pytest.raises(FailedPreconditionError, match="only 1 of 2 workers"):
        client.advance_clock(DAY, min_workers=2, settle_timeout=0.1)
    stream.cancel()
    assert client.advance_clock(0) < datetime.now(UTC) + HOUR


def test_jobs_hold_nothing_up_on_a_server_with_no_ticker(sqlite_db, start_server):
    api = start_server(sqlite_db, test_clock=True, ticker=False).api
    api.upsert(cron_expr="* * * * *")
    api.AdvanceClock(by_ms=HOUR_MS)
    api.AdvanceClock(by_ms=HOUR_MS)
    assert not api.all_runs()


def test_a_moved_database_keeps_its_time_and_is_refused_for_real_work(
    server, start_server, tmp_path
):
    db, cli = server.settings.db, Cli(server.address)
    assert "The server's time is" in cli("advance", "30d")
    server.restart()
    assert server.api.AdvanceClock().now.ToDatetime(UTC) > datetime.now(UTC) + 29 * DAY
    server.stop()
    with pytest.raises(CannotStart, match=r"a test clock has moved .* 30 days ahead"):
        start_server(db)
    assert "a test clock has moved" in cli.refusal("copy", "--from", db, "--to", tmp_path / "b.db")


def test_a_database_that_was_never_moved_can_be_served_for_real(server, start_server):
    server.api.AdvanceClock()
    server.stop()
    with refused("FAILED_PRECONDITION", "--test-clock"):
        start_server(server.settings.db).api.AdvanceClock(by_ms=1)


def test_bad_requests_and_postgresql_are_refused(server, postgres_db):
    for by_ms in (-1, 2**63 - 1):
        with refused("INVALID_ARGUMENT", "by_ms"):
            server.api.AdvanceClock(by_ms=by_ms)
    flags = ["--db", postgres_db, "--listen", "127.0.0.1:0", "--http", "off", "--test-clock"]
    assert "only on SQLite" in Cli().refusal("serve", *flags)
