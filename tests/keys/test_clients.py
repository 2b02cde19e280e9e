"""Keys through the Python SDK, the command, SQL and the example."""

import json
import runpy
import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dueline import Client, InvalidArgumentError, Job, RateLimit, Worker, task
from tests.cli.command import Cli
from tests.schedules.manual import python_examples, run_example
from tests.support.tools import ROOT, eventually


@dataclass
class Event:
    order_id: int


@task(
    concurrency_key="endpoint-{endpoint}",
    rate_limits=[RateLimit("{region}", 5, per_ms=1_000)],
    tags={"order": "{event.order_id}"},
)
def deliver(ctx, endpoint: int | None, event: Event, region: str = "eu"):
    pass


def test_a_task_fills_in_its_keys_and_tags_from_its_arguments(sqlite_site):
    with Client(sqlite_site.address) as client:
        run = client.get_run(client.enqueue(deliver.bind(3, Event(42)), tags={"try": 1}).id)
        assert (run.concurrency_key, run.rate_limits[0].key) == ("endpoint-3", "eu")
        assert run.tags == {"order": "42", "try": "1"}
        assert [found.id for found in client.list_runs(tags={"order": 42})] == [run.id]

        defined = deliver.job("nightly").manual().params(endpoint=4, event=Event(7))
        job = Job.from_proto(client.upsert_job(defined).job)
    assert (job.concurrency_key, job.tags) == ("endpoint-4", {"order": "7"})
    assert Job.from_json(job.to_json()).rate_limits == [RateLimit("eu", 5, 1_000)]


def test_a_format_string_that_cannot_be_filled_in_is_refused():
    for template in ("{missing}", "{}", "{n"):
        with pytest.raises(InvalidArgumentError, match="concurrency_key"):
            task(concurrency_key=template, name="t")(lambda ctx, n: None)
    with pytest.raises(InvalidArgumentError, match=r"concurrency_key: cannot fill in .* None"):
        deliver.bind(None, Event(1))


def test_the_command_sets_keys_finds_tags_and_pauses(sqlite_site, tmp_path):
    cli, api = Cli(sqlite_site.address), sqlite_site.api
    keyed = "--concurrency-key", "k", "--ordered", "--rate-limit", "api=9/m,cost=2,shared"
    run_id = cli("enqueue", "work", *keyed, "--tag", "order=42").strip()
    assert "api=9/1m,cost=2,shared" in cli("runs", "get", run_id)
    assert run_id in cli("runs", "list", "--tag", "order=42")
    assert run_id not in cli("runs", "list", "--tag", "order=43")
    cli("pause", "--key", "k", "--for", "1h", "--reason", "down")
    assert "down" in cli("pauses")
    assert api.reserve() == []
    assert cli("resume", "--key", "k") == "resumed\n"
    assert len(api.reserve()) == 1
    assert "is empty" in cli.refusal("pause", "--tenant", 7, "--key", "")

    path = tmp_path / "jobs.toml"
    path.write_text(
        'owner = "me"\n[jobs.report]\nscript = "work"\nconcurrency-key = "db"\n'
        'rate-limit = ["api=9/1m"]\ntag = { team = "ops" }\n'
    )
    cli("jobs", "sync", path)
    job = api.GetJob(job_name="report").job
    assert (job.concurrency_key, job.rate_limits[0].per_ms, job.tags["team"]) == (
        "db",
        60_000,
        "ops",
    )
    assert '"api=9/1m"' in cli("jobs", "export", "--owner", "me")


def test_the_manuals_examples_run(sqlite_site, monkeypatch):
    monkeypatch.setenv("DUELINE_ADDRESS", sqlite_site.address)
    for example in python_examples("keys.md"):
        run_example(example)
    assert sqlite_site.api.all_runs()


@pytest.fixture
def receiver():
    """Its `received` has, by path, the number of each event that came."""

    class Endpoints(BaseHTTPRequestHandler):
        def do_POST(self):
            seen = server.received[self.path]
            seen.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["n"])
            is_busy = self.path == "/busy" and len(seen) == 2
            self.send_response(500 if self.path == "/dead" else 429 if is_busy else 204)
            self.send_header("retry-after", "5")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoints) as server:
        server.received = defaultdict(list)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_webhook_example(sqlite_site, receiver, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    example = runpy.run_path(str(ROOT / "examples/webhooks.py"))["deliver"]
    worker, base = Worker(sqlite_site.address), f"http://127.0.0.1:{receiver.server_port}"
    worker.handler(example)

    def settles_at(good, busy):
        wanted = {"/good": list(range(good)), "/busy": busy, "/dead": [0]}
        eventually(lambda: receiver.received == wanted)
        eventually(lambda: not any(q.ready + q.running for q in client.list_queues()))
        assert receiver.received == wanted

    with Client(sqlite_site.address) as client:
        paths = "/good", "/busy", "/dead"
        client.enqueue_many(example.bind(base + p, {"n": n}, n) for n in range(7) for p in paths)
        serving = threading.Thread(target=worker.run)
        serving.start()
        try:
            settles_at(5, [0, 1])
            assert [pause.key for pause in client.list_pauses()] == [base + "/busy"]
            sqlite_site.advance(1)
            settles_at(7, [0, 1])
            sqlite_site.advance(4)
            settles_at(7, [0, 1, 1, 2, 3, 4, 5])
        finally:
            worker.stop()
            serving.join()
        dead = client.list_runs(concurrency_key=base + "/dead")
        assert [run.current_try for run in dead] == [0] * 6 + [1]
