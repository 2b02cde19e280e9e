"""`dueline dev`, as a real process, and the watcher that it shares with `--reload`."""

import re
import signal
import urllib.request
from contextlib import ExitStack, closing

import psutil
import pytest

from dueline import Client
from dueline._command.watching import edits
from tests.cli.command import Cli, Service
from tests.local.processes import expect_gone, taken_port
from tests.support.tools import eventually

TASKS = """
from dueline import task

@task()
def version(ctx):
    return "first"
"""
JOBS = 'owner = "shop"\n[jobs.{name}]\nscript = "version"\ncron = "0 3 * * *"\n'


@pytest.fixture
def dev(tmp_path):
    (tmp_path / "shop.py").write_text(TASKS)
    with ExitStack() as services:

        def start(*arguments, **variables):
            ports = {"DUELINE_LISTEN": "127.0.0.1:0", "DUELINE_HTTP": "off"}
            service = Service("dev", *arguments, cwd=tmp_path, **ports | variables)
            return services.enter_context(service)

        yield start


def family_of(service):
    return psutil.Process(service.process.pid).children(recursive=True)


def test_it_follows_edits_of_the_code_and_of_the_jobs(dev, tmp_path):
    jobs, source = tmp_path / "jobs.toml", tmp_path / "shop.py"
    jobs.write_text(JOBS.format(name="nightly"))
    # The worker must not be led to the server that the developer's other commands use.
    elsewhere = {"DUELINE_ADDRESS": "127.0.0.1:1", "DUELINE_TLS": "1"}
    service = dev("shop", "--jobs", "jobs.toml", "--http", "127.0.0.1:0", **elsewhere)
    service.wait_for("1 created")
    with urllib.request.urlopen(re.search(r"dashboard at (\S+)", service.log())[1]) as page:
        assert page.status == 200
    with Client(re.search(r"listening on (\S+),", service.log())[1]) as client:
        run = client.enqueue("version")
        service.wait_for(f'{run.id}  version  succeeded  "first"')

        jobs.write_text("owner = ")
        service.wait_for("dueline: jobs.toml: ")
        jobs.write_text(JOBS.format(name="renamed"))
        service.wait_for("- nightly")
        assert [job.job_name for job in client.list_jobs()] == ["renamed"]
        assert "restarting" not in service.log()

        source.write_text("def f(:")
        service.wait_for("will start again when a file changes")
        source.write_text(TASKS.replace("first", "again"))
        assert client.enqueue("version").result(60) == "again"
    family = family_of(service)
    assert service.stop(signal.SIGINT) == 0
    assert not any(each.is_running() for each in family)
    assert service.log().count(run.id) == 1
    assert "Traceback" not in service.log()


def test_kill_9_leaves_no_process(dev):
    service = dev("shop")
    service.wait_for("is connected")
    family = family_of(service)
    assert len(family) == 2
    service.stop(signal.SIGKILL)
    expect_gone(family)


def refusal_of(service):
    assert service.process.wait(60) == 1
    usual = ("dueline: listening on", "dueline: --")
    [line] = [each for each in service.log().splitlines() if not each.startswith(usual)]
    return line


def test_each_failure_to_start_is_one_line(dev, tmp_path, sqlite_db, start_server):
    (tmp_path / "broken.py").write_text("import no_such_package")
    assert refusal_of(dev("broken", "--db", sqlite_db)).startswith(
        "dueline: cannot import broken: ModuleNotFoundError: No module named 'no_such_package'"
    )
    with taken_port() as address:
        assert f"{address}: the port is already in use" in refusal_of(
            dev("shop", "--http", address)
        )
    # That this one starts shows that the first has let the database go.
    start_server(sqlite_db)
    assert "another server is using" in refusal_of(dev("shop", "--db", sqlite_db))


def test_it_never_serves_postgresql(postgres_db):
    assert "must be a SQLite file" in Cli().refusal("dev", "shop", DUELINE_DB=postgres_db, code=2)


def test_new_folders_are_watched_and_environments_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("env", ".git", "node_modules"):
        (tmp_path / folder).mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    seen, nested = set(), tmp_path / "shop/mail/tasks.py"
    with closing(edits([])) as changes:
        assert next(changes) == set()
        for ignored in ("env/a.py", ".git/a.py", "node_modules/a.py", "dueline.db", ".#a.py"):
            (tmp_path / ignored).touch()
        nested.parent.mkdir(parents=True)
        for edit in (nested.touch, nested.unlink):
            edit()
            eventually(lambda: seen.update(next(changes)) or seen)
            assert seen == {nested}
            seen.clear()
