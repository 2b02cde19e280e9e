"""`dueline audit`, `--reason`, and tokens that expire."""

import json
from datetime import datetime, timedelta

from tests.cli.command import Cli
from tests.support.tools import eventually


def test_each_command_that_changes_something_gives_its_reason(cli, api, tmp_path):
    run_id = api.enqueue()
    (tmp_path / "jobs.toml").write_text('owner = "shop"\n[jobs.a]\nscript = "work"\n')
    (tmp_path / "manifest.json").write_text(json.dumps({"name": "app", "provides": ["can"]}))
    api.upsert("old", cron_expr="@daily")
    commands = [
        "jobs upsert job --script work",
        "jobs update job --priority 1",
        "jobs pause job",
        "jobs resume job",
        "run job",
        "jobs delete job",
        "jobs backfill old --start 2000-01-01T00:00Z --end 2000-01-03T00:00Z --force",
        f"jobs sync {tmp_path}/jobs.toml",
        f"runs update {run_id} --priority 1",
        f"runs signal {run_id} go",
        f"runs cancel {run_id}",
        f"runs repeat {run_id}",
        f"runs retry {run_id}",
        "runs cancel --type work",
        "runs retry --type work --state cancelled",
        "events publish paid",
        "pause --tenant 7",
        "resume --tenant 7",
        "queues pause mail",
        "queues resume mail",
        "queues update mail --rate-limit 5/s",
        f"apply {tmp_path}",
        "invoke can",
        "apps delete app",
    ]
    reasons = [f"step {number}" for number in range(len(commands))]
    for command, reason in zip(commands, reasons, strict=True):
        cli(*command.split(), "--reason", reason)
    assert [entry["reason"] for entry in cli.json("audit", "--reason", "step")] == reasons[::-1]
    [_, row] = cli("audit", "--target", "mail", "--limit", "1").splitlines()
    assert {"anonymous", "127.0.0.1", "UpdateQueue", "mail"} <= set(row.split())
    assert "method" in cli.refusal("audit", "--method", "cancel")


def test_tokens_show_their_expiry_and_leave_entries(offline, client_db, start_server):
    def token(*arguments):
        return offline("token", *arguments, "--db", client_db).strip()

    secret = token(
        "create",
        "ops",
        "--role",
        "admin",
        "--expires",
        "90d",
        "--max-pending",
        "5",
        "--reason",
        "on call",
    )
    token("create", "brief", "--role", "viewer", "--expires", "1ms")
    eventually(lambda: "(expired)" in token("list"))
    brief, lasting = json.loads(token("list", "--json"))
    made, ends = (datetime.fromisoformat(lasting[key]) for key in ("created_at", "expires_at"))
    assert (lasting["max_pending"], brief["max_pending"]) == (5, None)
    assert not lasting["expired"] and brief["expired"] and ends - made == timedelta(days=90)
    for span in ("0", "9999999d"):
        create = "token", "create", "a", "--role", "admin", "--db", client_db
        assert "expires" in offline.refusal(*create, "--expires", span)
    token("revoke", "brief", "--reason", "not needed")

    found = Cli(start_server(client_db, auth=True).address).json("audit", "--token", secret)
    assert [(entry["method"], entry["target"], entry.get("reason", "")) for entry in found] == [
        ("RevokeToken", "brief", "not needed"),
        ("CreateToken", "brief", ""),
        ("CreateToken", "ops", "on call"),
    ]
    assert found[0]["actor"].startswith("os:") and "role=admin" in found[2]["details"]
    assert secret not in str(found)
