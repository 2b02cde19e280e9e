"""A token's quota of unfinished runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from dueline_server.domain.ids import new_id
from dueline_server.store import quotas
from tests.support.calls import Api, lease, refused
from tests.support.probes import code_of
from tests.support.servers import create_token

WORK = {"job_type": "work"}


def room_of(api):
    """Fills the quota with runs that nobody takes, and then cancels them."""
    items = api.Enqueue(runs=[WORK | {"queue": "probe"}] * 20, independent=True).runs
    api.CancelRuns(queue="probe")
    return sum(bool(item.id) for item in items)


def test_past_its_quota_a_token_is_refused_and_no_other(holder_of, over_protocol):
    root, other = holder_of("root", "admin"), holder_of("other", "producer", max_pending=1)
    shop = over_protocol(holder_of("shop", "producer", max_pending=3))
    root.ApplyManifest(manifest={"name": "app", "provides": ["can"]})
    first = shop.enqueue(unique_key="k")
    shop.InvokeCapability(capability="can")
    with refused("RESOURCE_EXHAUSTED", "runs[1]", "token:shop", "3 unfinished runs"):
        shop.Enqueue(runs=[WORK] * 2)
    assert len(root.all_runs()) == 2
    stored, turned_away = shop.Enqueue(runs=[WORK] * 2, independent=True).runs
    assert stored.id and "unfinished runs" in turned_away.error
    for call in (shop.enqueue, lambda: shop.InvokeCapability(capability="can")):
        with refused("RESOURCE_EXHAUSTED"):
            call()

    # A repeat after a lost reply adds nothing, so it must not look like a refusal.
    assert shop.enqueue(id=first) == shop.enqueue(unique_key="k") == first
    assert root.enqueue() and other.enqueue()


def test_every_way_of_ending_gives_a_place_back_and_a_retry_takes_it_again(guarded, holder_of):
    root, shop = holder_of("root", "admin"), holder_of("shop", "producer", max_pending=8)
    for _ in range(3):
        shop.enqueue()
    shop.enqueue(queue="late", start_within_ms=1_000)
    cancelled = shop.enqueue(queue="idle")
    shop.enqueue(queue="idle", after=[cancelled])
    for _ in range(2):
        shop.enqueue(queue="folded", debounce={"key": "k", "wait_ms": 60_000})
    succeeding, failing, running = root.reserve(capacity=3)
    root.enqueue(parent=lease(running), queue="idle")
    assert room_of(shop) == 1

    root.report(succeeding)
    root.report(failing, "FAILED_PERMANENTLY")
    assert room_of(shop) == 3
    guarded.advance(2)
    root.CancelRun(run_id=cancelled)
    assert room_of(shop) == 6
    root.RetryRun(run_id=failing.id)
    root.RetryRun(run_id=cancelled)
    assert room_of(shop) == 3
    shop.RepeatRun(run_id=succeeding.id)
    assert room_of(shop) == 2


def test_a_token_cannot_pass_its_quota_by_retrying_what_it_cancelled(holder_of):
    root, shop = holder_of("root", "admin"), holder_of("shop", "producer", max_pending=3)
    others, own = root.enqueue(), [shop.enqueue() for _ in range(3)]
    shop.CancelRuns(queue="default")
    shop.Enqueue(runs=[WORK] * 2)

    reply = shop.RetryRuns(state="JOB_STATE_CANCELLED")
    assert (reply.count, reply.refused, root.state(others)) == (2, 2, "PENDING")
    with refused("RESOURCE_EXHAUSTED", "3 unfinished runs"):
        shop.RetryRun(run_id=own[0])
    assert [root.state(run_id) for run_id in own] == ["CANCELLED", "CANCELLED", "PENDING"]


def test_runs_that_are_pruned_while_their_token_is_idle_leak_no_place(guarded, holder_of):
    root, shop = holder_of("root", "admin"), holder_of("shop", "producer", max_pending=5)
    for _ in range(2):
        shop.Enqueue(runs=[WORK] * 3)
        root.CancelRuns(queue="default")
    guarded.advance(8 * 86_400)
    guarded.run(guarded.engine.pruner.run_once())
    assert not root.all_runs()
    assert room_of(shop) == 5


def test_an_enqueue_finds_room_in_a_large_backlog_by_reading_one_run(holder_of, monkeypatch):
    monkeypatch.setattr(quotas, "_SPARE_RECOUNTS", 0)
    root, shop = holder_of("root", "admin"), holder_of("shop", "producer", max_pending=2_000)
    shop.Enqueue(runs=[WORK] * 2_000)
    for run in root.reserve(capacity=3):
        root.report(run)
    assert [code_of(shop.enqueue) for _ in range(4)] == ["OK"] * 3 + ["RESOURCE_EXHAUSTED"]


def test_a_quota_is_exact_over_several_servers(postgres_db, start_server):
    servers = [start_server(postgres_db, auth=True) for _ in range(2)]
    token = create_token(postgres_db, "shop", "producer", max_pending=25)
    apis = [Api(server.address, token, server.api.channel) for server in servers]
    with ThreadPoolExecutor(8) as pool:
        codes = list(pool.map(lambda n: code_of(apis[n % 2].enqueue, id=new_id()), range(60)))
    assert (codes.count("OK"), codes.count("RESOURCE_EXHAUSTED")) == (25, 35)
    assert len(apis[0].all_runs()) == 25


@pytest.mark.parametrize("most", [0, -1, 2**63])
def test_a_quota_must_be_a_positive_number(sqlite_db, most):
    with pytest.raises(Exception, match="max-pending"):
        create_token(sqlite_db, "shop", "producer", max_pending=most)
