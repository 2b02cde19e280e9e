import json

from dueline.v1 import job_pb2
from tests.cli.command import Cli
from tests.support.clock import at, moment


def test_upsert_stores_every_option(cli, api):
    flags = """--script report --timezone Europe/Berlin --start 2027-02-01T00:00Z --jitter 1m30s
        --end 2028-01-01T00:00+01:00 --queue reports --concurrency 2 --overlap buffer-all
        --catch-up 5 --misfire-window 1h --timeout 1.5m --retries 4 --retry-delay 250ms
        --priority -3 --weight 2 --tenant 0 --actor "ann" --region eu --label gpu=yes --params -"""
    params = b'\xef\xbb\xbf{"n": 1.10}'
    out = cli("jobs", "upsert", "nightly", "--cron", "0 3 * * *", *flags.split(), stdin=params)
    assert out == "nightly: saved as revision 1; it next fires at 2027-02-01T02:00:00Z\n"
    job = api.GetJob(job_name="nightly").job
    assert (job.script_name, job.pool, job.region) == ("report", "reports", "eu")
    assert (job.jitter_ms, job.timeout_ms, job.concurrency) == (90_000, 90_000, 2)
    assert (job.priority, job.weight, job.HasField("tenant_id")) == (-3, 2, True)
    assert (job.params_json, job.actor_json) == ('{"n": 1.10}', '"ann"')
    assert (job.retry_policy.max_retries, job.retry_policy.base_delay_ms) == (4, 250)
    assert job.misfire_policy == job_pb2.MisfirePolicy(
        run_immediately=True, max_misfire_window_secs=3_600, max_catch_up=5
    )
    assert job.overlap_policy == job_pb2.OVERLAP_POLICY_BUFFER_ALL
    assert dict(job.placement.labels) == {"gpu": "yes"}
    assert moment(job.end_at) == at("2027-12-31 23:00")
    shown = cli("jobs", "get", "nightly")
    assert "At 03:00" in shown
    assert "1m30s" in shown


def test_an_exported_job_can_be_stored_again_edited_or_copied(cli, api):
    api.upsert("a", cron_expr="0 * * * *", retry_policy={"max_retries": 2}, params_json='{"x": 1}')
    exported = cli("jobs", "get", "a", "--json").encode()
    assert "unchanged at revision 1" in cli("jobs", "upsert", "--file", "-", stdin=exported)
    cli("jobs", "upsert", "--file", "-", "--retry-delay", "1s", stdin=exported)
    job = api.GetJob(job_name="a").job
    assert (job.retry_policy.max_retries, job.retry_policy.base_delay_ms) == (2, 1_000)
    cli("jobs", "upsert", "b", "--file", "-", "--at", "2027-06-01T00:00Z", stdin=exported)
    copy = api.GetJob(job_name="b").job
    assert (copy.params_json, copy.cron_expr) == ('{"x": 1}', "")
    assert [row["revision"] for row in cli.json("jobs", "revisions", "a")] == ["2", "1"]
    assert "token:anonymous" in cli("jobs", "revisions", "a")


def test_upsert_names_what_is_wrong_and_stores_nothing(cli, api, tmp_path):
    upsert = ("jobs", "upsert", "a", "--script", "s")
    assert "--script" in cli.refusal("jobs", "upsert", "a", code=2)
    assert "minute" in cli.refusal(*upsert, "--cron", "61 * * * *")
    assert "no zone" in cli.refusal(*upsert, "--at", "2027-01-01 09:00", code=2)
    assert "--timeout" in cli.refusal(*upsert, "--timeout", "30", code=2)
    assert "--overlap" in cli.refusal(*upsert, "--overlap", "queue", code=2)
    assert "priority" in cli.refusal(*upsert, "--priority", 2**40)
    assert "params_json" in cli.refusal(*upsert, "--params", "{x}")
    assert "cannot be read" in cli.refusal(*upsert, "--file", tmp_path / "absent")
    assert '"corn"' in cli.refusal(*upsert, "--file", "-", stdin=b'{"corn": "* * * * *"}')
    assert "revision" in cli.refusal(*upsert, "--expected-revision", 3)
    assert not api.ListJobs().jobs


def test_a_value_that_the_server_would_change_is_refused(cli, api):
    upsert = ("jobs", "upsert", "a", "--script", "s")
    assert "--concurrency: is 5,000; the limit is" in cli.refusal(*upsert, "--concurrency", 5_000)
    assert "--timeout: is 172,800,000" in cli.refusal(*upsert, "--timeout", "2d")
    for flag in "--concurrency", "--catch-up", "--weight", "--alert-after-failures":
        assert "1 or more" in cli.refusal(*upsert, flag, 0, code=2)
    assert "no effect without" in cli.refusal(*upsert, "--no-run-immediately", code=2)
    assert not api.ListJobs().jobs


def test_a_pause_outlasts_an_upsert_and_is_listed_as_a_skip(cli, server):
    upsert = ("jobs", "upsert", "hourly", "--script", "s", "--cron", "@hourly")
    cli(*upsert)
    assert cli("jobs", "pause", "hourly") == "hourly: paused\n"
    assert "it is paused" in cli(*upsert)
    assert cli("explain", "hourly").startswith("JOB_PAUSED: ")
    server.advance(2.5 * 3_600)
    assert "next fires at 2027-01-01T03:00:00Z" in cli("jobs", "resume", "hourly")
    row = cli("jobs", "skips", "hourly").splitlines()[1].split()
    assert row == ["2027-01-01T01:00:00Z", "2027-01-01T02:00:00Z", "2", "paused"]
    window = ("--start", "2027-01-01T01:00Z", "--end", "2027-01-01 02:30 UTC")
    assert cli("jobs", "backfill", "hourly", *window) == "hourly: made 2 runs\n"
    assert cli.json("jobs", "backfill", "hourly", *window) == {"run_ids": []}
    assert cli("jobs", "delete", "hourly") == "hourly: deleted\n"
    assert "hourly" in cli.refusal("jobs", "get", "hourly")


def test_list_filters_and_limits(cli, api):
    assert cli("jobs") == "No jobs.\n"
    assert cli.json("jobs") == []
    api.upsert("a", cron_expr="@daily", pool="x")
    api.upsert("b", "other", enabled=False, tenant_id=7)

    def names(*flags):
        return [job["job_name"] for job in cli.json("jobs", "list", *flags)]

    assert names() == ["a", "b"]
    assert names("--enabled") == names("--queue", "x") == names("--kind", "cron") == ["a"]
    assert names("--paused") == names("--script", "other") == names("--tenant", 7) == ["b"]
    assert names("--prefix", "b") == ["b"]
    cut = cli.attempt("jobs", "list", "--limit", 1, "--json")
    assert len(json.loads(cut.out)) == 1
    assert "--limit 0" in cut.err


def test_claim_fires_what_is_due(client_db, start_server, clock):
    server = start_server(client_db, clock=clock, ticker=False)
    cli = Cli(server.address)
    server.api.upsert("a", cron_expr="* * * * *")
    assert cli("jobs", "claim") == "Nothing is due.\n"
    server.advance(210)
    out = cli("jobs", "claim")
    [run] = server.api.all_runs()
    assert f"a: run {run.id} for 2027-01-01T00:03:00Z" in out
    assert "(misfire)" in out
