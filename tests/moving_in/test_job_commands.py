"""`[defaults]` and commands in a file of jobs, and `dueline work --jobs`."""

import json
import os
import pwd
import signal
import tomllib

import jsonschema
import psutil
import pytest

from tests.apps.programs import until_gone
from tests.cli.command import Service
from tests.moving_in.imported import from_crontab
from tests.support.tools import eventually

DEFAULTS = """
owner = "shop"
[defaults]
script = "task"
cron = "@daily"
timezone = "Europe/Berlin"
exclude = [2027-12-24]
alert_queue = "ops"
paused = true
label = { site = "a" }
env = { SECRET = "hunter2" }
[jobs.plain]
[jobs.once]
at = 2099-01-01T00:00:00Z
enabled = true
alert = false
label = { gpu = "yes" }
[jobs.shell]
command = "echo hunter2"
"""


def test_a_job_takes_the_defaults_that_it_does_not_override_and_that_can_apply(cli):
    cli("jobs", "sync", "-", stdin=DEFAULTS.encode())
    plain, once, shell = (cli.json("jobs", "get", name) for name in ("plain", "once", "shell"))
    assert (plain["cron_expr"], plain["excluded_dates"]) == ("@daily", ["2027-12-24"])
    assert (plain["enabled"], plain["alert"]["queue"]) == (False, "ops")
    assert (once["cron_expr"], once["enabled"], "alert" in once) == ("", True, False)
    assert once["placement"]["labels"] == {"site": "a", "gpu": "yes"}
    assert shell["script_name"] == "command:shop"
    assert "hunter2" not in json.dumps([plain, once, shell])
    jsonschema.validate(
        json.loads(json.dumps(tomllib.loads(DEFAULTS), default=str)),
        json.loads(cli("jobs", "schema")),
    )


FAULTS = [
    ('[defaults]\ntimezon = "UTC"', "defaults: timezon: unknown key; did you mean timezone?"),
    ("[defaults]\ntimeout = 5", "defaults: timeout: must be a span"),
    ('[defaults]\ntimezone = "Berlin"', "defaults: timezone: 'Berlin' is not an IANA"),
    ('[defaults]\njob-id = "x"', "defaults: job-id: belongs to one job"),
    ('[jobs.c]\ncommand = " "', "job 'c': command: is empty"),
    ('[jobs.c]\ncommand = ["ls"]', "job 'c': command: must be text"),
    ('[jobs.c]\ncommand = "x"\nscript = "x"', "script: cannot be given together with command"),
    ('[jobs.c]\ncommand = "x"\nparams = {}', "params: cannot be given together with command"),
    ('[jobs.c]\ncommand = "x"\nenv = { A = true }', "job 'c': env: A must be text"),
    ('[jobs.c]\nscript = "x"\nenv = {}', "job 'c': env: is only for a job that has a command"),
]


def test_a_fault_is_named_once_where_it_is_written(cli):
    for text, fault in FAULTS:
        file = f'owner = "shop"\n{text}\n[jobs.a]\nscript = "a"\n[jobs.b]\ncommand = "b"'
        assert fault in cli.refusal("jobs", "sync", "-", stdin=file.encode())


def test_a_check_of_tasks_passes_over_commands(cli, tmp_path, monkeypatch):
    write(tmp_path / "jobs.toml", cli, shell="command = 'true'\ncron = '@daily'")
    cli("run", "shell")
    (tmp_path / "lone_task.py").write_text("from dueline import task\n@task()\ndef t(ctx): ...")
    monkeypatch.chdir(tmp_path)
    assert "all fit" in cli("check", "lone_task")


def write(file, cli, **jobs):
    lines = ['owner = "shop"', "[defaults]", 'env = { A = "default", B = "default" }']
    file.write_text("\n".join([*lines, *(f"[jobs.{name}]\n{keys}" for name, keys in jobs.items())]))
    cli("jobs", "sync", file, "--allow-empty")


def test_a_worker_runs_only_its_files_commands_and_follows_the_file(cli, tmp_path):
    file = tmp_path / "jobs.toml"
    show = "command = 'echo $A $B $DUELINE_RUN_JOB $(cat) $PWD'\nenv = { B = 2 }"
    write(file, cli, show=show)
    with Service("work", "--jobs", file, DUELINE_ADDRESS=cli.address) as worker:
        assert cli("run", "show", "--wait") == f"default 2 show {tmp_path}\n"
        data = json.dumps({"job_name": "show", "command": f"touch {tmp_path}/chosen"})
        enqueued = cli.attempt("enqueue", "command:shop", data, "--wait")
        assert (enqueued.code, "only a job's run" in enqueued.err) == (3, True)
        assert "takes no params" in cli.attempt("run", "show", "--params", data, "--wait").err
        cli("jobs", "upsert", "stray", "--script", "command:shop")
        assert "has no command" in cli.attempt("run", "stray", "--wait").err
        assert not (tmp_path / "chosen").exists()

        write(file, cli, show=show, new="command = 'cat'\ninput = 'in'\nqueue = 'other'")
        assert cli("run", "new", "--wait") == "in"
        file.write_text("owner = ")
        worker.wait_for("Keeping the commands as they were")
        assert cli("run", "new", "--wait") == "in"
        assert worker.stop() == 0


def test_an_imported_crontab_runs_as_under_cron_and_its_output_is_an_alert(cli, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    crontab = """SHELL=/bin/bash
    0 0 29 2 * echo ${BASH:+bash} $PWD $PATH 100\\% $(cat) >&2%a%b
    0 0 29 2 * true
    0 0 29 2 * sleep 1 && touch late & sleep 100 > /dev/null 2>&1 & echo $! > pid
    """
    file = tmp_path / "jobs.toml"
    imported = from_crontab(crontab)
    file.write_text(imported.text)
    assert "dueline work --jobs" in cli.attempt("jobs", "sync", file).err
    with Service("work", "--jobs", file, DUELINE_ADDRESS=cli.address, HOME=str(home)):
        for name in imported.jobs:
            cli("run", name, "--wait")
    assert (home / "late").exists()
    left_running = psutil.Process(int((home / "pid").read_text()))
    assert left_running.status() != psutil.STATUS_ZOMBIE
    left_running.send_signal(signal.SIGKILL)
    [alert] = cli.json("runs", "list", "--queue", "alerts")
    assert json.loads(alert["payload"])["output"] == f"bash {home} /usr/bin:/bin 100% a b\n"


def test_a_cancel_ends_all_that_a_command_started(cli, tmp_path):
    write(tmp_path / "jobs.toml", cli, hang="command = 'sleep 100 & echo $! > p; mv p pid'")
    with Service("work", "--jobs", "jobs.toml", cwd=tmp_path, DUELINE_ADDRESS=cli.address):
        run_id = cli("run", "hang").strip()
        eventually((tmp_path / "pid").exists, 60)
        started = psutil.Process(int((tmp_path / "pid").read_text()))
        cli("runs", "cancel", run_id)
        until_gone([started])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_root_runs_a_command_as_its_user_without_its_own_variables(cli, tmp_path):
    keys = "user = 'nobody'\ndirectory = '/'\ncommand = 'echo $(id -u) $(id -G) $HOME ${KEY-none}'"
    write(tmp_path / "jobs.toml", cli, who=keys)
    nobody = pwd.getpwnam("nobody")
    with Service("work", "--jobs", tmp_path / "jobs.toml", DUELINE_ADDRESS=cli.address, KEY="k"):
        assert (
            cli("run", "who", "--wait") == f"{nobody.pw_uid} {nobody.pw_gid} {nobody.pw_dir} none\n"
        )


def test_a_worker_that_could_not_run_its_file_does_not_start(cli, tmp_path, monkeypatch):
    file = tmp_path / "jobs.toml"
    monkeypatch.setattr(os, "geteuid", lambda: 54_321)
    for keys, cause in (
        ("script = 'a'", "has no job with a command"),
        ("command = 'a'\nuser = 'no-such-user'", "job 'a': user: this machine has no user"),
        ("command = 'a'\nuser = 'root'", "cannot become 'root'"),
    ):
        file.write_text(f"owner = 'shop'\n[jobs.a]\n{keys}")
        assert cause in cli.refusal("work", "--jobs", file)
    assert "takes no MODULE" in cli.refusal("work", "shop.tasks", "--jobs", file, code=2)
