"""The `dueline` command and SQL name only what they are given, and leave the rest to the task."""

import psycopg

from tests.cli.command import Cli

TASKS = {"work": {"retry_policy": {"max_retries": 7, "max_redeliveries": 0}, "timeout_ms": 5_000}}


def policies(api, count):
    runs = api.reserve(count, tasks=TASKS, lease_ms=1_000)
    return [(run.max_retries, run.timeout_ms) for run in runs]


def test_enqueue_and_a_file_of_jobs_name_only_what_was_written(
    sqlite_db, start_server, clock, tmp_path
):
    server = start_server(sqlite_db, clock=clock)
    cli, api, file = Cli(server.address), server.api, tmp_path / "jobs.toml"
    file.write_text(
        'owner = "shop"\n[jobs.plain]\nscript = "work"\n'
        '[jobs.own]\nscript = "work"\ntimeout = "0s"\nretries = 0\n'
    )
    for line in (
        ["enqueue", "work", "--retry-delay", "1s"],
        ["enqueue", "work", "--retries", "3", "--timeout", "0"],
        ["jobs", "sync", str(file)],
        ["run", "plain"],
        ["run", "own"],
    ):
        assert (done := cli.attempt(*line)).code == 0, done.err
    assert policies(api, 4) == [(7, 5_000), (3, 0), (7, 5_000), (0, 0)]
    server.advance(2)
    assert [api.state(run.id) for run in api.all_runs()] == ["FAILED"] * 4
    exported = cli.attempt("jobs", "export", "--owner", "shop").out
    assert exported.count('timeout = "0s"\nretries = 0') == 1


def test_a_run_from_sql_gets_its_tasks_policy(postgres_db, start_server, clock):
    server = start_server(postgres_db, clock=clock)
    with psycopg.connect(postgres_db) as caller:
        for options in ("{}", '{"no_timeout": true}'):
            caller.execute("SELECT dueline.enqueue('work', '{}'::text, %s)", [options])
    server.advance()
    assert policies(server.api, 2) == [(7, 5_000), (7, 0)]


def test_cancel_with_force_ends_one_running_run(sqlite_db, start_server):
    server = start_server(sqlite_db)
    cli, run_id = Cli(server.address), server.api.enqueue()
    server.api.reserve()
    refusal = cli.attempt("runs", "cancel", "--queue", "default", "--force")
    assert refusal.code == 2 and "one run" in refusal.err
    assert cli.attempt("runs", "cancel", run_id, "--force").out == f"{run_id}: cancelled\n"
