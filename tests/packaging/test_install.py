"""Outside the checkout, the server works as a tool beside an application that has only the SDK."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from dueline import __version__
from tests.cli.command import Service, environment
from tests.support.tools import ROOT, eventually

UV = str(Path(sys.executable).with_name("uv"))
# It imports only in the application's own Python.
TASKS = """
import sys
import dueline, only_in_application

@dueline.task()
def hello(ctx):
    return sys.prefix
"""
SCHEDULE = """
import dueline, shop
with dueline.Client() as client:
    client.upsert_job(shop.hello.job("greeting").cron("* * * * * *"))
"""
EMBED = """
import dueline
with dueline.embedded("embedded.db") as client:
    print(client.list_queues())
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheels(folder):
    """Returns the server's and the SDK's."""
    for name, source in ("server", ROOT), ("sdk", ROOT / "clients/python"):
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / name, source)
        yield next((folder / name).glob(f"*-{__version__}-*.whl"))


def git_urls(folder):
    """The same, of the files as they are now, committed or not."""
    repo = folder / "repo"
    for name in ("service", "clients/python", "clients/cli"):
        shutil.copytree(ROOT / name, repo / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repo)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *words, cwd=repo)
    return f"git+{repo.as_uri()}", f"git+{repo.as_uri()}#subdirectory=clients/python"


class Installed(NamedTuple):
    command: Path
    application: Path
    # With the application's environment activated.
    path: str

    def run(self, *words, **variables):
        return run(*words, env=environment(PATH=self.path, **variables))

    def start(self, *arguments, **variables):
        return Service(*arguments, command=[self.command], PATH=self.path, **variables)

    def refusal(self, *arguments):
        with self.start(*arguments) as service:
            assert service.process.wait(60) == 1
            return service.log()


def install(folder, sources):
    server, sdk = sources(folder)
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    run(UV, "tool", "install", "--python", sys.executable, server, env=os.environ | places)
    application = folder / "application"
    run(UV, "venv", "--python", sys.executable, application)
    run(UV, "pip", "install", "--python", application / "bin/python", sdk)
    [packages] = application.glob("lib/*/site-packages")
    assert not (packages / "dueline_server").exists()
    (packages / "only_in_application.py").touch()
    path = os.pathsep.join([str(application / "bin"), str(folder / "bin"), os.defpath])
    return Installed(folder / "bin/dueline", application, path)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(TASKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_from_a_git_url_a_server_and_a_worker_run_a_cron_job(project, tmp_path, start_process):
    check_a_cron_job_runs(install(tmp_path, git_urls), start_process)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_from_wheels_a_cron_job_runs_and_the_tool_uses_the_applications_python(
    project, tmp_path, start_process
):
    installed = install(tmp_path, wheels)
    check_a_cron_job_runs(installed, start_process)
    check_the_tool_runs_modules(installed)
    check_the_tool_refuses_another_sdk_or_none(installed)


def check_a_cron_job_runs(installed, start_process):
    assert installed.run("dueline", "--version") == f"dueline {__version__}\n"
    server = start_process("cron.db", "--http", "127.0.0.1:0", command=[installed.command])
    installed.run("python", "-c", SCHEDULE, DUELINE_ADDRESS=server.address)
    flags = "--address", server.address
    with Service("shop", *flags, command=[installed.application / "bin/python", "-m", "dueline"]):
        done = eventually(lambda: server.api.all_runs(state="JOB_STATE_SUCCEEDED"), 60)
    assert done[0].job_name == "greeting"
    assert json.loads(done[0].run_info[-1].info) == str(installed.application)
    assert server.stop() == 0


def check_the_tool_runs_modules(installed):
    with installed.start("dev", "shop", "--listen", "127.0.0.1:0", "--http", "off") as dev:
        dev.wait_for("is connected")
        address = re.search(r"listening on (\S+),", dev.log())[1]
        flags = "--queue", "first one", "--queue", "second", "--processes", "--prefetch", "0"
        with installed.start("work", "shop", *flags, DUELINE_ADDRESS=address) as worker:
            for queue in ("default", "first one", "second"):
                enqueue = "dueline", "enqueue", "hello", "--queue", queue, "--wait"
                assert str(installed.application) in installed.run(*enqueue, "--address", address)
            assert worker.stop() == 0
        assert "all fit" in installed.run("dueline", "check", "shop", "--address", address)
        assert dev.stop() == 0
    installed.run("python", "-c", EMBED)


def check_the_tool_refuses_another_sdk_or_none(installed):
    [version] = installed.application.glob("lib/*/site-packages/dueline/_version.py")
    version.unlink()  # It may be a hard link into uv's cache.
    version.write_text('__version__ = "10.0.0"')
    assert "has dueline-client 10.0.0" in installed.refusal("check", "shop")
    shutil.rmtree(version.parent)
    assert "install dueline-client" in installed.refusal("work", "shop")


def test_everything_has_one_version():
    def text(path):
        return (ROOT / path).read_text()

    versions = [
        json.loads(text("clients/typescript/package.json"))["version"],
        re.search(r'VERSION = "(.*)"', text("clients/typescript/src/client/version-check.ts"))[1],
        *re.findall(r'^(?:version|appVersion): "?([^"\n]*)', text("deploy/chart/Chart.yaml"), re.M),
        re.search(r'^version = "(.*)"', text("examples/rust_worker/Cargo.toml"), re.M)[1],
        re.search(r"^## (.*)", text("CHANGELOG.md"), re.M)[1],
    ]
    assert set(versions) == {__version__}
    go = re.search(r"minorVersion = (\d+), (\d+)", text("clients/go/server_version.go"))
    assert list(go.groups()) == __version__.split(".")[:2]
