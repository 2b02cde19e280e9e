"""`dueline check`."""

import json

import pytest

from dueline_cli.commands import check
from tests.cli.command import Cli
from tests.support.tools import free_port

TASKS = """
import functools
from dueline import task

def traced(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

@task()
def ship(ctx, order_id: int, fast: bool = False):
    raise SystemExit("no task may be called")

@task(queue="mail")
@traced
def send(ctx, address: str):
    raise SystemExit("no task may be called")
"""


@pytest.fixture
def server(client_db, start_server, clock):
    return start_server(client_db, clock=clock)


@pytest.fixture
def cli(server, tmp_path, monkeypatch):
    (tmp_path / "checked_shop.py").write_text(TASKS)
    monkeypatch.chdir(tmp_path)
    return Cli(server.address)


def test_it_finds_what_would_not_fit_and_what_has_no_task(cli, api):
    api.CancelRun(run_id=api.enqueue("finished"))
    running = api.enqueue("ship", data='{"order": 0}')
    api.reserve()
    renamed = [
        {"job_type": "ship", "data": f'{{"order": {n}}}', "delay_ms": 9} for n in range(1_200)
    ]
    api.Enqueue(runs=renamed)
    api.enqueue("ship", data='{"order_id": 1}')
    mistyped = api.enqueue("ship", data='{"order_id": "one"}')
    removed = api.enqueue("refund", after=[running])
    decorated = api.enqueue("send", queue="mail", data='{"to": "a"}')
    api.enqueue("resize", queue="media")
    api.upsert("nightly", "ship", params_json='{"order": 1}', enabled=False)
    api.upsert("signed", "ship", params_json='{"order_id": 1}', script_sig_hash="older")
    before = api.all_runs(job_type="refund")

    result = cli.attempt("check", "checked_shop")

    assert result.code == 1
    assert result.err.endswith("dueline: other queues have runs, and are not checked: media\n")
    lines = result.out.splitlines()
    assert lines[:5] == [
        "refund: there is no such task",
        f"    1 run, such as {removed}",
        "send: unexpected 'to', unless a decorator takes it",
        f"    1 run, such as {decorated}",
        "ship: missing 'order_id'; unexpected 'order'",
    ]
    assert lines[5].startswith("    1,201 runs, such as ")
    assert lines[6] == "    1 job, such as nightly"
    assert "ship: its required arguments have changed since the job was written" in lines
    assert lines[lines.index(f"    1 run, such as {mistyped}") - 1].startswith("ship: order_id: ")
    assert lines[-1] == "Checked 1,205 runs and 2 jobs: 1,206 would not run."
    assert api.all_runs(job_type="refund") == before


def test_it_passes_when_all_fits_and_can_be_told_of_other_workers(cli, api):
    api.enqueue("ship", data='{"order_id": 1}')
    api.enqueue("in-go")
    api.upsert("backup", "command:shop")
    api.enqueue("ship", queue="urgent")
    assert cli("check", "checked_shop.py", "--ignore-type", "in-go") == (
        "Checked 1 run and 0 jobs: all fit.\n"
    )
    found = json.loads(cli.attempt("check", "checked_shop", "--queue", "urgent", "--json").out)
    assert [(each["cause"], each["runs"]) for each in found["misfits"]] == [
        ("missing 'order_id'", 1)
    ]


def test_each_failure_is_one_line(cli):
    assert "cannot import missing: ModuleNotFoundError" in cli.refusal("check", "missing")
    nobody = f"127.0.0.1:{free_port()}"
    assert "is `dueline serve` running" in cli.refusal("check", "checked_shop", "--address", nobody)


def test_a_long_check_says_how_far_it_is(cli, api, monkeypatch):
    monkeypatch.setattr(check, "_PROGRESS_LINE_EVERY_S", -1)
    for order in range(2):
        api.enqueue("ship", data=f'{{"order_id": {order}}}')
    assert "dueline: Checked 1 of 2 runs\n" in cli.attempt("check", "checked_shop").err


def test_a_module_that_prints_spoils_no_json_and_one_that_crashes_is_reported(cli, tmp_path):
    (tmp_path / "noisy.py").write_text(f"print('hello', flush=True)\n{TASKS}")
    assert cli.json("check", "noisy") == {"runs": 0, "jobs": 0, "misfits": []}
    (tmp_path / "crashing.py").write_text("import os\nos._exit(3)")
    assert "ended with exit code 3" in cli.refusal("check", "crashing")
