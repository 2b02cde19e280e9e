"""A corrupt page of one run's data harms only that run."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.runs.steps import enqueue_many, ids, prune
from tests.support.calls import refused, result

DAY_S = 86_400
LARGE = "marked" * 20_000


@pytest.fixture
def server(sqlite_db, start_server, clock):
    return start_server(sqlite_db, clock=clock)


def corrupt_the_large_value(server, db):
    """Breaks the chain of pages that holds it, by the pointer that each begins with."""
    server.stop()
    with closing(sqlite3.connect(db)) as raw:
        raw.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        [(page_bytes,)] = raw.execute("PRAGMA page_size")
    contents = bytearray(Path(db).read_bytes())
    pages = range(0, len(contents), page_bytes)
    chain = [at for at in pages if contents[at : at + page_bytes].count(b"marked") > 600]
    contents[chain[5] : chain[5] + 4] = b"\x7f\xff\xff\xff"
    Path(db).write_bytes(contents)
    server.start()
    return server.api


def test_a_run_whose_data_is_corrupt_fails_saying_so_and_the_others_run(server, sqlite_db, caplog):
    api = server.api
    before, bad, after = api.enqueue(), api.enqueue(data=LARGE), api.enqueue()
    api = corrupt_the_large_value(server, sqlite_db)

    assert ids(api.reserve(3)) == [before, after]
    assert api.state(bad) == "FAILED"
    assert "the data of this run cannot be read" in api.status(bad).run_info[-1].info
    assert ids(api.all_runs()) == [before, bad, after]
    assert [r.run_id for r in caplog.records if "corrupt page" in r.message] == [bad]
    with refused("FAILED_PRECONDITION", "enqueue it again"):
        api.RetryRun(run_id=bad)


def test_a_run_whose_checkpoint_is_corrupt_fails_and_keeps_its_data(server, sqlite_db):
    api = server.api
    bad = api.enqueue(data="kept")
    [run] = api.reserve()
    api.heartbeat(run, checkpoint=LARGE.encode())
    api.report(run, "RELEASED")
    good = api.enqueue()
    api = corrupt_the_large_value(server, sqlite_db)

    assert ids(api.reserve(2)) == [good]
    status = api.status(bad)
    assert "the checkpoint of this run cannot be read" in status.run_info[-1].info
    assert status.payload == "kept"


def test_pruning_goes_past_a_corrupt_page(server, sqlite_db):
    api = server.api
    enqueue_many(api, 20)
    bad = api.enqueue(data=LARGE)
    enqueue_many(api, 20)
    api.ReportResult(results=[result(run) for run in api.reserve(41)])
    api = corrupt_the_large_value(server, sqlite_db)

    server.advance(8 * DAY_S)
    prune(server)
    assert ids(api.all_runs(omit_payload=True)) == [bad]
