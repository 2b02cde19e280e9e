"""A slip on the command line or in a file is refused, with what to write instead."""

import json

import pytest

from dueline._command.main import main as worker_main
from dueline_cli import values
from tests.schedules.history import get_job
from tests.support.clock import at, moment

BACKUP = ("backup", "--script", "backup")


def test_a_span_that_could_be_months_is_refused(offline, tmp_path):
    line = offline.refusal("serve", "--db", tmp_path / "a.db", "--retention", "6M", code=2)
    assert "could be minutes or months; write 6m, or 180d" in line
    assert "for minutes, write" in offline.refusal("cron", "@every 6M")
    assert "minutes or months" in offline.refusal("cron", "@daily", "--after", "+6M", code=2)
    spans = ("6m", "1H30M", "500MS")
    assert [values.milliseconds("", span) for span in spans] == [360_000, 5_400_000, 500]


def test_an_option_that_takes_one_value_is_refused_twice(offline, capsys):
    two = ("--type", "a", "--exec", "A", "--type", "b", "--exec", "B")
    assert "start a worker for each command" in offline.refusal("work", *two, code=2)
    assert "--enabled/--paused" in offline.refusal("jobs", "--enabled", "--paused", code=2)
    assert "more than once" in offline.refusal("runs", "--queue", "a", "--queue=b", code=2)
    with pytest.raises(SystemExit):
        worker_main(["tasks", "--region", "eu", "--region", "us"])
    assert "--region is given more than once" in capsys.readouterr().err


def test_empty_data_makes_no_run(cli, api):
    assert "is empty" in cli.refusal("enqueue", "work", "-", stdin=b"", code=2)
    assert "is empty" in cli.refusal("enqueue", "work", "-", stdin=b"\n", code=2)
    assert "is empty" in cli.refusal("enqueue", "work", "", code=2)
    assert api.all_runs() == []


def test_a_pattern_is_not_taken_for_a_queues_name(cli, tmp_path):
    token = ("token", "create", "ci", "--role", "worker", "--db", tmp_path / "a.db")
    for command in token, ("runs", "list"), ("jobs", "upsert", *BACKUP):
        assert "not matched by pattern" in cli.refusal(*command, "--queue", "ep-*")


def test_an_upsert_resets_nothing_unless_told_to_and_an_update_keeps_the_rest(cli, api):
    whole = (*BACKUP, "--cron", "@daily", "--alert-no-success-for", "26h")
    cli("jobs", "upsert", *whole)
    cli("jobs", "pause", "backup")
    assert "unchanged" in cli("jobs", "upsert", *whole)
    line = cli.refusal("jobs", "upsert", *BACKUP, "--retries", 3)
    assert "has --cron, --alert-no-success-for, --alert," in line and "jobs update" in line

    cli("jobs", "update", "backup", "--retries", 3)
    job = get_job(api, "backup")
    assert (job.cron_expr, job.retry_policy.max_retries, job.enabled) == ("@daily", 3, False)
    assert job.alert.no_success_for_ms == 26 * 3_600_000

    cli("jobs", "upsert", *BACKUP, "--at", "2027-06-01T00:00Z", "--no-alert", "--retries", 1)
    cli("jobs", "upsert", *BACKUP, "--replace")
    job = get_job(api, "backup")
    assert not (job.HasField("run_once_at") or job.retry_policy.max_retries)


def test_an_interval_follows_its_start_when_that_is_updated(cli, api):
    cli("jobs", "upsert", *BACKUP, "--cron", "@every 14d", "--start", "2027-01-04T09:00Z")
    assert "anchor" not in cli("jobs", "export")
    cli("jobs", "update", "backup", "--start", "2027-01-05T09:00Z")
    assert moment(get_job(api, "backup").next_run_at) == at("2027-01-05 09:00")
    cli("jobs", "update", "backup", "--cron", "@daily")


def test_a_file_saved_before_a_pause_does_not_undo_it(cli, api):
    api.upsert(cron_expr="@daily")
    saved = cli("jobs", "get", "job", "--json").encode()
    cli("jobs", "pause", "job")
    assert "--enabled or --paused" in cli.refusal("jobs", "upsert", "--file", "-", stdin=saved)
    assert "next fires" in cli("jobs", "upsert", "--file", "-", "--enabled", stdin=saved)


@pytest.mark.parametrize("time", ["2027-03-04 08:00:00Z", "2027-03-04T09:00:00+0100"])
def test_a_file_takes_times_as_options_do(cli, api, time):
    job = {"job_name": "job", "script_name": "work", "runOnceAt": time}
    cli("jobs", "upsert", "--file", "-", stdin=json.dumps(job).encode())
    assert moment(get_job(api).run_once_at) == at("2027-03-04 08:00")


def test_slips_in_a_file_of_jobs_are_named_by_job_and_key(cli, api):
    def faults(text):
        result = cli.attempt("jobs", "sync", "-", stdin=f'owner = "shop"\n{text}'.encode())
        assert result.code == 1
        return [line.removeprefix("dueline: -: ") for line in result.err.splitlines()]

    [fault] = faults('[jobs.a]\nscript = "s"\nparams = [5, 8]')
    assert fault.startswith("job 'a': params: must be a table") and fault.endswith("'[5,8]'")
    name, once = faults(
        '[jobs."nightly "]\nscript = "s"\n[jobs.b]\nscript = "s"\nat = 2026-03-01T00:00:00Z'
    )
    assert name.startswith("job 'nightly ': name: ") and name.endswith("write 'nightly'")
    assert once.startswith("job 'b': at: 2026-03-01T00:00:00Z was 306 days ago")

    api.SyncJobs(owner="shop", jobs=[{"job_name": name, "script_name": "s"} for name in "ab"])
    [fault] = faults('[jobs.other]\nscript = "s"')
    assert "keeps none of the 2 jobs" in fault and fault.endswith("add --allow-empty")


def test_a_leftover_variable_waives_no_guard(cli, api):
    api.SyncJobs(owner="shop", jobs=[{"job_name": "job", "script_name": "work"}])
    empty = {"stdin": b'owner = "shop"', "DUELINE_ALLOW_EMPTY": "1"}
    assert "must be on the command line" in cli.refusal("jobs", "sync", "-", code=2, **empty)
    assert "1 retired" in cli("jobs", "sync", "-", "--allow-empty", **empty)


def test_an_edit_of_an_owned_job_says_that_it_will_not_last(cli, api):
    api.SyncJobs(owner="shop", jobs=[{"job_name": "job", "script_name": "work"}])
    assert "next sync of 'shop'" in cli.attempt("jobs", "update", "job", "--priority", 1).err
