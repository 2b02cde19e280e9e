import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.command import Service, Terminal
from tests.support.clock import at, moment
from tests.support.tools import eventually

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_enqueue_stores_every_option_and_prints_only_the_id(cli, api):
    flags = """--queue q --delay 1h --priority 5 --weight 2 --timeout 10s --retries 1
        --retry-delay 2s --unique-key u --concurrency-key k --concurrency-limit 3 --tenant 9
        --actor {"id":1}"""
    run = api.status(cli("enqueue", "resize", '{"w": 1}', *flags.split()).removesuffix("\n"))
    assert (run.job_type, run.payload, run.queue) == ("resize", '{"w": 1}', "q")
    assert (run.priority, run.weight, run.timeout_ms, run.max_retries) == (5, 2, 10_000, 1)
    assert (run.unique_key, run.concurrency_key, run.tenant_id) == ("u", "k", 9)
    assert (run.backoff_initial_interval.seconds, run.actor_json) == (2, '{"id":1}')
    assert moment(run.run_at) == at("2027-01-01 01:00")
    again = cli.json("enqueue", "resize", "--unique-key", "u", "--tenant", 9)
    assert again == {"id": run.id, "duplicate": True}


def test_data_from_standard_input_is_kept_byte_for_byte(cli, api):
    text = api.status(cli("enqueue", "t", "-", stdin="é\r\n".encode()).strip())
    binary = api.status(cli("enqueue", "t", "-", stdin=b"\xff\x00").strip())
    assert (text.payload, binary.binary_payload) == ("é\r\n", b"\xff\x00")
    assert "2 bytes, binary" in cli("runs", "get", binary.id)
    assert "1 MiB" in cli.refusal("enqueue", "t", "-", stdin=b"x" * (2**20 + 1), code=2)


def test_a_run_joins_the_callers_trace(cli, api):
    api.upsert("job")
    cli("enqueue", "work", TRACEPARENT=TRACEPARENT)
    cli("run", "job", "--params", '{"a": 1}', TRACEPARENT=TRACEPARENT)
    taken = api.reserve(2)
    assert [run.data for run in taken] == ["{}", '{"a": 1}']
    assert all(TRACEPARENT.split("-")[1] in run.traceparent for run in taken)


@pytest.mark.parametrize(
    ("outcome", "code", "out", "err"),
    [
        ("SUCCEEDED", 0, '{"message": "m"}', "waiting for run"),
        ("FAILED", 3, "", "failed: m"),
        ("CANCELLED", 4, "", "was cancelled"),
    ],
)
def test_wait_exits_with_the_outcome(cli, api, outcome, code, out, err):
    api.upsert("job")

    def work():
        api.report(eventually(api.reserve)[0], outcome, info='{"message": "m"}')

    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        result = cli.attempt("run", "job", "--wait")
        working.result()
    assert (result.code, result.out) == (code, out)
    assert err in result.err


def test_a_wait_that_times_out_keeps_the_run(cli, api):
    assert "--wait-timeout" in cli.refusal("enqueue", "t", "--wait-timeout", "soon", code=2)
    assert not api.all_runs()
    result = cli.attempt("enqueue", "t", "--wait-timeout", "10ms", "--json")
    assert result.code == 5
    assert api.state(json.loads(result.out)["id"]) == "PENDING"


def test_a_wait_says_why_and_outlasts_a_restart(server):
    run_id = server.api.enqueue()
    with Service("runs", "get", run_id, "--wait", "--address", server.address) as waiter:
        waiter.wait_for("No connected worker")
        server.stop()
        waiter.wait_for("still waiting")
        server.restart()
        server.api.report(server.api.reserve()[0], info="done")
        assert waiter.process.wait(30) == 0
        assert waiter.log().endswith("done")


def test_one_run_is_shown_changed_cancelled_and_retried(cli, api):
    run_id = api.enqueue(data="old")
    api.report(api.reserve(worker_id="w1")[0], "FAILED", info='{"message": "disk full"}')
    assert cli("runs", "get", run_id).splitlines()[-1].split()[2:] == [
        *("failed", "w1", "disk", "full")
    ]
    assert cli.json("explain", run_id)[0]["code"] == "REASON_CODE_BACKING_OFF"
    cli("runs", "update", run_id, "--at", "2027-03-01T00:00Z", "--priority", 0, "--data", "new")
    run = api.status(run_id)
    assert (run.payload, moment(run.run_at)) == ("new", at("2027-03-01"))
    assert "--at" in cli.refusal("runs", "update", run_id, code=2)
    assert "is pending" in cli.refusal("runs", "retry", run_id, "--dry-run")
    cli("runs", "cancel", run_id, "--dry-run")
    assert api.state(run_id) == "PENDING"
    assert cli("runs", "cancel", run_id) == f"{run_id}: cancelled\n"
    assert cli("runs", "retry", run_id) == f"{run_id}: pending\n"


def test_a_cancel_keeps_to_its_dry_run_and_replies_say_what_happened(cli, api):
    first = api.enqueue("first")
    api.enqueue("next", after=[first])
    selection = cli.json("runs", "cancel", "--type", "first", "--dry-run")["selection"]
    newcomer = api.enqueue("first")
    assert "more than 0 other runs" in cli.refusal("runs", "cancel", first, "--max-others", 0)
    assert cli("runs", "cancel", "--type", "first", "--selection", selection) == (
        "Cancelled 1 run, and 1 other run below or after them.\n"
    )
    assert cli("runs", "retry", "--cancel-cause", "dependency").splitlines() == [
        "Retried 0 runs.",
        "Cancelled again at once, as an earlier run has still not succeeded: 1 run.",
    ]
    assert "has not begun" in cli.refusal("runs", "signal", newcomer, "go", "--number", 1)
    api.reserve()
    assert cli("runs", "cancel", "--type", "first").startswith("Asked to cancel 1 run. Still")


def test_many_runs_are_counted_cancelled_and_retried(cli, api):
    api.Enqueue(runs=[{"job_type": "t", "queue": "a"}] * 60)
    other = api.enqueue(queue="b")
    assert len(cli("runs").splitlines()) == 1 + 50
    assert len(cli.json("runs", "list", "--queue", "a", "--limit", 0)) == 60
    assert cli("runs", "cancel", "--queue", "a", "--dry-run") == "Would cancel 60 runs.\n"
    assert cli("runs", "list", "--state", "cancelled") == "No runs.\n"
    assert cli("runs", "cancel", "--queue", "a") == "Cancelled 60 runs.\n"
    assert cli.json("runs", "retry", "--type", "t", "--dry-run")["count"] == 0
    assert cli("runs", "retry", "--state", "cancelled") == "Retried 60 runs.\n"
    assert api.outcomes(other) == []
    assert "pending, running" in cli.refusal("runs", "list", "--state", "done")


def test_many_runs_change_only_when_the_command_line_asks(cli, api):
    one, other = api.enqueue(queue="a"), api.enqueue(queue="a")
    assert "filter" in cli.refusal("runs", "cancel", code=2)
    assert "not both" in cli.refusal("runs", "cancel", one, "--queue", "a", code=2)
    assert "empty" in cli.refusal("runs", "cancel", "--job", "", "--state", "pending", code=2)
    assert cli.attempt("runs", "cancel", DUELINE_QUEUE="a").code == 2
    assert cli.attempt("runs", "cancel", "", DUELINE_QUEUE="a").code == 1
    cli("runs", "cancel", one, DUELINE_QUEUE="a")
    assert (api.state(one), api.state(other)) == ("CANCELLED", "PENDING")


def test_explain_takes_a_job_named_like_a_run(cli, api):
    name = "0af76519-16cd-43dd-8448-eb211c80319c"
    assert "no run" in cli.refusal("explain", name)
    api.upsert(name)
    assert "manual" in cli("explain", name)


def test_a_wait_on_a_terminal_shows_progress_until_interrupted(server):
    run_id = server.api.enqueue("[red]t[/red]")
    with Terminal("runs", "get", run_id, "--wait", "--address", server.address) as terminal:
        terminal.wait_for("Waiting")
        terminal.wait_for("`[red]t[/red]`")
        assert terminal.interrupt() == 130
    assert server.api.state(run_id) == "PENDING"


def test_a_group_of_failures_is_counted_and_retried(cli, api):
    for message in ("order 1 is gone", "order 2 is gone", "disk full"):
        api.enqueue()
        api.report(api.reserve()[0], "FAILED_PERMANENTLY", info=message)
    [orders] = [line for line in cli("runs", "failures").splitlines() if "is gone" in line]
    group, *cells = orders.split()
    assert cells[:4] == ["work", "default", "2", "0"]
    assert cli("runs", "retry", "--failure-group", group) == "Retried 2 runs.\n"
    assert (
        cli("runs", "count", "--error", "DISK", "--finished-from", "2027-01-01T00:00Z")
        == "Found 1 run.\n"
    )
