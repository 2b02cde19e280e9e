"""Every SDK sends progress and logs, debounces, and sets start deadlines."""

import pytest

from dueline.v1.status_pb2 import CANCEL_CAUSE_EXPIRED
from tests.conformance.languages import enqueue, finished, result_of
from tests.support.tools import eventually

NO_RETRIES = {"max_retries": 0}
KEPT_BYTES = 64 * 1024


def rows(count):
    return "".join(f"row {row} é\n" for row in range(1, count + 1))


def log_of(api, run_id):
    return "".join(each.text for each in api.GetRunLog(run_id=run_id).tries)


def progress_of(api, run_id):
    progress = api.status(run_id).progress
    return progress.done, progress.total, progress.message


def test_progress_and_logs_arrive_as_it_runs_and_with_its_end(api, language, start_worker):
    brief = enqueue(api, language, "export", {"rows": 3, "ms": 0})
    flood = enqueue(api, language, "export", {"rows": 20_000, "ms": 0})
    long = {"rows": 2, "ms": 60_000}
    held = enqueue(api, language, "export", long)
    start_worker(language)

    finished(api, brief)
    assert (log_of(api, brief), progress_of(api, brief)) == (rows(3) + "end\n", (3, 3, "row 3 é"))

    finished(api, flood)
    [kept], whole = api.GetRunLog(run_id=flood).tries, (rows(20_000) + "end\n").encode()
    assert kept.text.encode() == whole[kept.dropped_bytes :]
    assert KEPT_BYTES - 1 <= len(kept.text.encode()) <= KEPT_BYTES
    assert progress_of(api, flood)[0] == 20_000

    # The flood is over, so it cannot hold this run up until after its timeout.
    slow = enqueue(api, language, "export", long, timeout_ms=2_500, retry_policy=NO_RETRIES)
    eventually(lambda: log_of(api, held) == rows(2))
    assert (api.state(held), progress_of(api, held)) == ("RUNNING", (2, 2, "row 2 é"))
    api.CancelRun(run_id=held)
    finished(api, held)
    assert log_of(api, held) == rows(2) + "end\n"

    eventually(lambda: log_of(api, slow) == rows(2) + "end\n")
    # The worker stops the try by its own clock, and may be heard before the reaper has ended it.
    finished(api, slow)
    assert api.outcomes(slow) == ["TIMED_OUT"]


@pytest.mark.slow
def test_what_is_logged_during_an_outage_arrives_afterwards(live_server, language, start_worker):
    api = live_server.api
    worker = start_worker(language)
    worker.await_connected(api)
    run_id = enqueue(
        api,
        language,
        "export",
        {"rows": 1, "ms": 60_000},
        timeout_ms=1_500,
        retry_policy=NO_RETRIES,
    )
    worker.await_line("started", run_id)
    live_server.stop()
    worker.await_line("stopped", run_id, "timed_out")
    live_server.restart()
    eventually(lambda: log_of(live_server.api, run_id) == rows(1) + "end\n", 40)


def test_a_debounce_and_a_start_deadline_reach_the_server(api, language, start_worker):
    start_worker(language)

    def edit(number, key="", wait_ms=0, max_wait_ms=0, start_within_ms=0):
        times = {"wait_ms": wait_ms, "max_wait_ms": max_wait_ms, "start_within_ms": start_within_ms}
        order = {"queue": "sink", "number": number, "key": key, **times}
        return result_of(api, enqueue(api, language, "edit", order))

    def wait_ms_of(status):
        return status.run_at.ToMilliseconds() - status.added_at.ToMilliseconds()

    first = edit(1, "clé", wait_ms=60_000)
    assert not first["duplicate"] and wait_ms_of(api.status(first["id"])) == 60_000
    assert edit(2, "clé", 600_000, 90_000) == {"id": first["id"], "duplicate": True}
    status = api.status(first["id"])
    assert (status.debounce_key, wait_ms_of(status)) == ("clé", 90_000)
    assert status.payload == '{"text":"edit","number":2}'

    expired = finished(api, edit(3, start_within_ms=50)["id"])
    assert (expired.cancel_cause, expired.start_within_ms) == (CANCEL_CAUSE_EXPIRED, 50)
