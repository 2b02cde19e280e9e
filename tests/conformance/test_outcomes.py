"""Every SDK ends a try in the same ways."""

import json

from tests.conformance.languages import enqueue, finished, result_of

QUICK_RETRIES = {"max_retries": 2, "base_delay_ms": 1}
NO_RETRIES = {"max_retries": 0}


def messages(api, run_id):
    return [json.loads(ended.info)["message"] for ended in finished(api, run_id).run_info]


def test_success_retry_permanent_failure_crash_and_snooze(api, language, start_worker):
    crash = enqueue(api, language, "crash", retry_policy=NO_RETRIES)
    unfit = api.enqueue("echo", queue=language, data="not JSON", retry_policy=NO_RETRIES)
    flaky = enqueue(api, language, "flaky", {"failures": 2}, retry_policy=QUICK_RETRIES)
    hopeless = enqueue(api, language, "flaky", {"failures": 9}, retry_policy=QUICK_RETRIES)
    permanent = enqueue(api, language, "permanent", {"message": "no"}, retry_policy=QUICK_RETRIES)
    snoozer = enqueue(api, language, "snooze", {"ms": 200}, retry_policy=NO_RETRIES)
    stranger = enqueue(api, language, "no such handler")
    worker = start_worker(language, deploy_window_ms=0)

    assert "boom" in messages(api, crash)[0]
    assert messages(api, unfit)[0]
    assert api.state(crash) == api.state(unfit) == "FAILED"
    assert result_of(api, flaky) == {"attempts": 2}
    assert ["flaky failure" in message for message in messages(api, hopeless)] == [True] * 3
    assert "no" in messages(api, permanent)[0]
    assert api.outcomes(permanent) == ["FAILED_PERMANENTLY"]

    assert result_of(api, snoozer) == {"attempts": 0}
    snoozed, woken = api.status(snoozer).run_info
    assert woken.start.ToMilliseconds() - snoozed.end.ToMilliseconds() >= 200

    data = {"text": "still here", "number": 1}
    assert result_of(api, enqueue(api, language, "echo", data)) == data
    assert api.state(stranger) == "PENDING"
    assert worker.stop() == 0


def test_a_timeout_and_a_cancel_reach_the_handler(api, language, start_worker):
    worker = start_worker(language)
    worker.await_connected(api)
    long = {"ms": 60_000}
    slow = enqueue(api, language, "sleep", long, timeout_ms=2_000, retry_policy=NO_RETRIES)
    unwanted = enqueue(api, language, "sleep", long)
    worker.await_line("started", unwanted)
    api.CancelRun(run_id=unwanted)

    worker.await_line("stopped", unwanted, "cancelled")
    worker.await_line("stopped", slow, "timed_out")
    finished(api, slow), finished(api, unwanted)
    assert (api.state(slow), api.outcomes(slow)) == ("FAILED", ["TIMED_OUT"])
    assert (api.state(unwanted), api.outcomes(unwanted)) == ("CANCELLED", ["CANCELLED"])


def test_weights_fill_the_capacity_and_never_pass_it(api, language, start_worker):
    weights = [2, 2, 3, 1, 4, 1, 1]
    ids = [enqueue(api, language, "sleep", {"ms": 100}, weight=weight) for weight in weights]
    # A prefetched run is leased before its handler starts, so it would count too early.
    start_worker(language, capacity=4, prefetch=0)
    tries = [finished(api, run_id).run_info[0] for run_id in ids]
    spans = [(ended.start.ToNanoseconds(), ended.end.ToNanoseconds()) for ended in tries]
    loads = [
        sum(
            weight for weight, (start, end) in zip(weights, spans, strict=True) if start <= at < end
        )
        for at, _ in spans
    ]
    assert max(loads) == 4
    assert all(ended.success for ended in tries)


def test_sigterm_lets_the_short_run_finish_and_hands_back_the_long_one(api, language, start_worker):
    # The lease is shorter than the grace, so heartbeats must go on while it drains.
    worker = start_worker(language, grace_ms=5_000, lease_ms=3_000)
    worker.await_connected(api)
    short = enqueue(api, language, "sleep", {"ms": 2_000}, retry_policy=NO_RETRIES)
    long = enqueue(api, language, "sleep", {"ms": 60_000}, retry_policy=NO_RETRIES)
    worker.await_line("started", short)
    worker.await_line("started", long)

    worker.process.terminate()
    assert result_of(api, short) == {"slept": 2_000}
    late = enqueue(api, language, "sleep", {"ms": 1})
    assert worker.process.wait(40) == 0

    assert f"stopped {long} shutdown" in worker.output()
    status = api.status(long)
    assert (api.state(long), api.outcomes(long)) == ("PENDING", ["RELEASED"])
    assert (status.current_try, status.redeliveries) == (0, 0)
    assert (api.state(late), api.outcomes(late)) == ("PENDING", [])
