import json

from tests.cli.command import Terminal
from tests.support.tools import eventually


def test_limits_are_set_kept_and_lifted(cli, api):
    api.enqueue(queue="q")
    cli("queues", "update", "q", "--concurrency-limit", 3, "--rate-limit", "5/10m")
    cli("queues", "update", "q", "--fair-tenants")
    assert cli("queues", "pause", "q") == "q: paused; 1 pending, 0 running\n"
    assert cli("queues").splitlines()[1].endswith("paused, 3 at once, 5/10m, fair")
    assert api.reserve(queues=["q"]) == []
    cli("queues", "resume", "q")
    per_second = cli.json("queues", "update", "q", "--rate-limit", "100/s")
    assert per_second["rate_limit"] == {"runs": 100, "per_ms": "1000"}
    lift = ("--concurrency-limit", 0, "--rate-limit", 0, "--no-fair-tenants")
    assert "no limits" in cli("queues", "update", "q", *lift)
    assert len(api.reserve(queues=["q"])) == 1
    assert "100/s" in cli.refusal("queues", "update", "q", "--rate-limit", "100", code=2)
    assert "--rate-limit" in cli.refusal("queues", "update", "q", code=2)


def test_workers_and_top_show_who_is_there(cli, api):
    api.enqueue(queue="busy")
    api.subscribe(worker_id="w1", queues=["idle"], capacity=4, labels={"gpu": "yes"})
    eventually(lambda: cli.json("workers", "--connected"))
    assert cli("workers").splitlines()[1].split()[:5] == ["w1", "connected", "0/4", "idle", "any"]
    screen = cli("top")
    assert "1 ready" in screen
    assert "gpu=yes" in screen
    lines = cli("top", "--json", "--count", 2, "--interval", "100ms").splitlines()
    assert [json.loads(line)["workers"][0]["worker_id"] for line in lines] == ["w1", "w1"]


def test_top_on_a_terminal_follows_changes_until_interrupted(server):
    with Terminal("top", "--interval", "100ms", "--address", server.address) as terminal:
        terminal.wait_for("0 ready")
        server.api.enqueue(queue="[red]q[/red]")
        terminal.wait_for("[red]q[/red]")
        server.stop()
        terminal.wait_for("trying again")
        assert terminal.interrupt() == 0
        leave_full_screen = "\x1b[?1049l"
        terminal.wait_for(leave_full_screen)
