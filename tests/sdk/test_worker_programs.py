"""Workers as processes: crashes, signals, tracing, and the examples in the manual."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dueline import Client, JobState, NewRun
from tests.sdk.statuses import WAIT_S, info, outcomes
from tests.support.tools import ROOT, eventually

WORKER = Path(__file__).with_name("worker_program.py")

TRACED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from dueline import Client, Worker

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
worker = Worker()

@worker.handler
def parent(ctx):
    ctx.enqueue("child")

@worker.handler
async def child(ctx):
    worker.stop()
    raise ValueError

with Client() as client, provider.get_tracer("app").start_as_current_span("request"):
    client.enqueue(parent)
worker.run()
for span in exporter.get_finished_spans():
    print(span.name, span.context.trace_id, span.status.status_code.name, sep=",")
"""


def test_a_run_that_kills_its_worker_fails_alone(client_db, start_server, clock, python):
    server = start_server(client_db, clock=clock)
    with Client(server.address) as client:
        runs = client.enqueue_many([NewRun("healthy")] * 5 + [NewRun("poison")])
        runs += client.enqueue_many([NewRun("healthy")] * 5)
        poison = runs.pop(5)
        for _ in range(4):
            assert python(server, WORKER).communicate(timeout=WAIT_S)[0] == "poison\n"
            server.advance(31)
        status = client.get_run(poison.id)
        assert (status.state, outcomes(status)) == (JobState.JOB_STATE_FAILED, ["LOST"] * 4)
        python(server, WORKER)
        assert {run.wait(WAIT_S).state for run in runs} == {JobState.JOB_STATE_SUCCEEDED}


def test_a_signal_drains_and_a_second_exits_despite_stuck_threads(live_server, client, python):
    short, *stuck = map(client.enqueue, ["until_input", "stuck", "stuck_in_executor"])
    process = python(live_server, WORKER)
    assert process.stdout.read(len("started\n") * 3).count("started") == 3
    process.send_signal(signal.SIGTERM)
    assert process.stdout.readline().startswith("Draining: 3 runs")
    print("done", file=process.stdin, flush=True)
    assert info(short.wait(WAIT_S)) == "done"
    late = client.enqueue("healthy")
    process.send_signal(signal.SIGINT)
    assert process.wait(WAIT_S) == 0
    assert [outcomes(client.get_run(run.id)) for run in stuck] == [["RELEASED"]] * 2
    assert client.get_run(late.id).state == JobState.JOB_STATE_PENDING


def test_one_trace_runs_from_the_enqueue_through_a_handler_to_its_child(live_server, python):
    output = python(live_server, "-c", TRACED).communicate(timeout=WAIT_S)[0]
    spans = {name: rest for name, *rest in (line.split(",") for line in output.splitlines())}
    trace_id = spans["request"][0]
    assert spans["process parent"] == [trace_id, "UNSET"]
    assert spans["process child"] == [trace_id, "ERROR"]


def examples(*pages):
    text = "".join((ROOT / page).read_text() for page in pages)
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


EXAMPLES = examples(
    "docs/python.md",
    "docs/workers.md",
    "docs/values.md",
    "docs/applications.md",
    "clients/python/README.md",
)


def test_the_manual_names_every_call_of_the_client():
    named = set(re.findall(r"`(\w+)[(`]", (ROOT / "docs/python.md").read_text()))
    calls = {name for name in dir(Client) if not name.startswith("_")} - {
        "address",
        "close",
        "stub",
    }
    assert calls - named == set()


def test_the_manuals_client_examples_run(live_server, monkeypatch):
    monkeypatch.setenv("DUELINE_ADDRESS", live_server.address)
    plain = [code for code in EXAMPLES if "worker.run" not in code and "def test_" not in code]
    assert plain
    for code in plain:
        exec(code, {"__name__": __name__})


@pytest.mark.parametrize(
    "code", [code for code in EXAMPLES if "worker.run()" in code], ids=["manual", "readme"]
)
def test_the_manuals_workers_do_their_run(code, live_server, client, python):
    process = python(live_server, "-c", code)
    [status] = eventually(lambda: list(client.list_runs(state="succeeded")))
    assert info(status) == {"sent": "ap"}
    process.terminate()
    assert process.wait(WAIT_S) == 0


def test_the_manuals_tests_pass_under_the_plugin(tmp_path):
    for number, code in enumerate(code for code in EXAMPLES if "def test_" in code):
        (tmp_path / f"test_{number}.py").write_text(code)
    # Other plugins would only slow its start.
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "dueline"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr
