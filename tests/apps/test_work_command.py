"""`dueline work`, and with it the runner that `dueline host` shares."""

import json
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from tests.apps.programs import is_gone, last_info, processes_in, until_gone
from tests.cli.command import Service
from tests.support.calls import Api
from tests.support.servers import Server, create_token
from tests.support.tools import eventually

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
# A child and a grandchild, which both ignore SIGTERM.
STUBBORN = "trap '' TERM; sleep 100 & printf '%s\\n' $$ $! > pids; wait"


@pytest.fixture(scope="module")
def shared(module_client_db):
    """One worker, whose command runs the script in the folder that each run's actor names."""
    db = module_client_db
    token, admin = create_token(db, "worker", "worker"), create_token(db, "admin", "admin")
    server = Server(db, auth=True)
    api = Api(server.address, admin)
    command = 'cd "$(echo "$DUELINE_RUN_ACTOR" | tr -d \\")" && exec sh ./script'
    flags = ("--type", "t", "--exec", command, "--capacity", 2, "--lease", "6s")
    variables = {"DUELINE_ADDRESS": server.address, "DUELINE_TOKEN": token, "KEPT": "yes"}
    variables |= {"COPY": f"Bearer {token}", "DUELINE_TLS_KEY": "k", "DUELINE_QUEUE": "default"}
    with Service("work", *flags, TRACEPARENT="the worker's own", **variables) as worker:
        worker.wait_for("is connected")
        yield SimpleNamespace(api=api, worker=worker, token=token, address=server.address)
    for client in (api, server.api):
        client.close()
    server.stop()


@pytest.fixture
def api(shared):
    return shared.api


@pytest.fixture
def start(api, tmp_path):
    def start(script, **fields):
        (tmp_path / "script").write_text(script)
        actor = json.dumps(str(tmp_path))
        return api.enqueue("t", actor_json=actor, retry_policy={"max_retries": 0}, **fields)

    return start


def test_data_goes_in_untouched_and_output_comes_back(api, start, tmp_path):
    data = f"$(touch {tmp_path}/ran); `touch {tmp_path}/ran` é\0\r\n"
    assert last_info(api, start("cat /dev/stdin; echo noise >&2", data=data)) == data
    assert not (tmp_path / "ran").exists()
    binary = bytes(range(256)) * 4_096
    assert last_info(api, start("cat > got", binary_data=binary)) == ""
    assert (tmp_path / "got").read_bytes() == binary


def test_a_child_learns_of_its_run_and_none_of_the_workers_secrets(shared, api, start):
    run_id = start("env", tenant_id=0, traceparent=TRACEPARENT)
    output = last_info(api, run_id)
    variables = dict(line.partition("=")[::2] for line in output.splitlines())
    del variables["DUELINE_RUN_ACTOR"]
    assert {name: value for name, value in variables.items() if name.startswith("DUELINE_")} == {
        "DUELINE_ADDRESS": shared.address,
        "DUELINE_RUN_ID": run_id,
        "DUELINE_RUN_TYPE": "t",
        "DUELINE_RUN_QUEUE": "default",
        "DUELINE_RUN_ATTEMPTS": "0",
        "DUELINE_RUN_TENANT": "0",
    }
    assert variables["TRACEPARENT"].split("-")[1] == TRACEPARENT.split("-")[1]
    assert variables["KEPT"] == "yes"
    assert shared.token not in output
    assert "the worker's own" not in last_info(api, start("env"))


def test_a_failure_has_the_status_and_the_end_of_standard_error(shared, api, start):
    script = "seq 100000 >&2; printf '\\033[2Jno \\377 disk\\n' >&2; exit 7"
    info = json.loads(last_info(api, start(script), "FAILED"))
    assert (info["exit_code"], info["message"]) == (7, "exit status 7: \x1b[2Jno \ufffd disk")
    assert "99999\n100000\n" in info["stderr"]
    assert "\x1b" not in shared.worker.log()
    assert json.loads(last_info(api, start("kill -9 $$"), "FAILED"))["signal"] == 9
    assert json.loads(last_info(api, start("head -c 9999 /dev/zero >&2; exit 1"), "FAILED"))


def test_exit_0_succeeds_whatever_is_printed_or_left_unread(shared, api, start):
    before = psutil.Process(shared.worker.process.pid).memory_info().rss
    flood = "head -c 200000000 /dev/zero; head -c 300000 /dev/zero | tr '\\0' '\\377'; echo end"
    result = last_info(api, start(flood, data="x" * 2**20))
    assert result.endswith("\ufffdend\n")
    assert 256 * 1_024 - 3 <= len(result.encode()) <= 256 * 1_024
    assert psutil.Process(shared.worker.process.pid).memory_info().rss < before + 100_000_000


def test_a_background_process_neither_holds_up_the_run_nor_outlives_it(api, start, tmp_path):
    run_id = start("sleep 100 & echo $! > pids; until [ -e go ]; do sleep 0.02; done; echo done")
    background = processes_in(tmp_path / "pids", 1)
    (tmp_path / "go").touch()
    assert last_info(api, run_id) == "done\n"
    until_gone(background)


def test_a_process_that_left_the_group_does_not_hold_up_the_run(api, start, tmp_path):
    daemon = "import subprocess as s; print(s.Popen(['sleep', '100'], start_new_session=True).pid)"
    pid = last_info(api, start(f'{sys.executable} -S -c "{daemon}"', data="x" * 2**20))
    psutil.Process(int(pid)).kill()
    assert pid.strip().isdigit()


def test_a_long_child_keeps_its_lease_until_a_cancel_ends_its_group(api, start, tmp_path):
    run_id = start(STUBBORN)
    group = processes_in(tmp_path / "pids", 2)
    first_expiry = api.status(run_id).expires_at.ToNanoseconds()
    eventually(lambda: api.status(run_id).expires_at.ToNanoseconds() > first_expiry)
    api.CancelRun(run_id=run_id)
    last_info(api, run_id, "CANCELLED")
    until_gone(group)


def test_a_timeout_asks_the_group_to_end_and_then_ends_it(api, start, tmp_path):
    script = "(trap '' TERM; exec sleep 100) & trap 'touch asked; exit' TERM; echo $! > pids; wait"
    run_id = start(script, timeout_ms=1_500)
    group = processes_in(tmp_path / "pids", 1)
    last_info(api, run_id, "FAILED")
    assert api.outcomes(run_id) == ["TIMED_OUT"]
    until_gone(group)
    assert (tmp_path / "asked").exists()


def test_a_drain_lets_short_work_finish_and_hands_back_the_rest(live_server, tmp_path):
    api = live_server.api
    short = "touch began; until [ -e go ]; do sleep 0.02; done"
    command = f'if [ "$DUELINE_RUN_TYPE" = short ]; then {short}; else {STUBBORN}; fi'
    flags = ("--type", "short", "--type", "long", "--capacity", 3, "--exec", command)
    short_id, long_id = api.enqueue("short"), api.enqueue("long")
    with Service("work", *flags, "--address", live_server.address, cwd=tmp_path) as worker:
        worker.wait_for("is connected")
        group = processes_in(tmp_path / "pids", 2)
        eventually((tmp_path / "began").exists)
        worker.process.send_signal(signal.SIGTERM)
        worker.wait_for("Draining")
        (tmp_path / "go").touch()
        last_info(api, short_id)
        assert not any(map(is_gone, group))
        assert worker.stop(signal.SIGINT) == 0
    until_gone(group)
    assert (api.state(long_id), api.outcomes(long_id)) == ("PENDING", ["RELEASED"])


def test_a_child_that_has_its_input_does_not_outlive_a_killed_worker(live_server, tmp_path):
    live_server.api.enqueue("t")
    flags = ("--type", "t", "--exec", f"cat; {STUBBORN}", "--address", live_server.address)
    with Service("work", *flags, cwd=tmp_path) as worker:
        worker.wait_for("is connected")
        group = processes_in(tmp_path / "pids", 2)
        worker.stop(signal.SIGKILL)
    until_gone(group)


def test_work_refuses_an_empty_command(cli):
    assert "--exec" in cli.refusal("work", "--type", "t", "--exec", " ", code=2)


@pytest.mark.parametrize(
    ("script", "timeout_ms", "outcome"),
    [
        ("echo CLUE; sleep 30", 1_000, "TIMED_OUT"),
        ("trap 'echo CLUE; exit' TERM; sleep 30 & wait", 1_000, "TIMED_OUT"),
        ("(echo CLUE >&2; exit 1) 2>&1", 0, "FAILED"),
        ("echo CLUE >&2", 0, "SUCCEEDED"),
    ],
)
def test_what_a_program_prints_is_in_its_log_however_it_ends(
    api, start, script, timeout_ms, outcome
):
    run_id = start(script, timeout_ms=timeout_ms)
    api.GetRun(run_id=run_id, wait_ms=20_000)
    assert api.outcomes(run_id) == [outcome]
    eventually(lambda: api.GetRunLog(run_id=run_id).tries[0].text == "CLUE\n")
