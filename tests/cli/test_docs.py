"""Runs the commands in the manual. A comment after one is text that it must print."""

import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path
from string import Template

import pytest

from tests.cli.command import Cli, Service
from tests.support.pages import blocks, save_modules
from tests.support.tools import ROOT, eventually

LINE = re.compile(
    r"(?:(?P<variable>\w+)=\$\()?dueline (?P<arguments>.*?)(?(variable)\))"
    r"(?P<background> &)?(?: > (?P<file>\S+))?(?:  # (?P<expected>.*))?"
)


def run_until_it_prints(cli, arguments, expected):
    if arguments[0] == "explain":
        # A reader types more slowly than a worker takes a run.
        eventually(lambda: expected in cli(*arguments))
    printed = cli(*arguments)
    assert expected in printed, arguments
    return printed


@pytest.mark.parametrize(
    "page",
    [
        "cli.md",
        "apps.md",
        "audit.md",
        "jobs-as-code.md",
        "tutorial.md",
        "coming-from.md",
        "local.md",
    ],
)
def test_the_commands_on_a_page_work_in_order(page, live_server, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "apps", tmp_path / "examples" / "apps")
    monkeypatch.chdir(tmp_path)
    cli, variables = Cli(live_server.address), {}
    lines = "".join(blocks(page, "sh")).splitlines()
    assert len(lines) >= 5
    Path("crontab.txt").write_text("".join(blocks(page, "crontab")))
    Path("jobs.toml").write_text("".join(blocks(page, "toml")))
    save_modules(page, tmp_path)
    # `dueline jobs import --celery` imports the page's module into this process.
    monkeypatch.syspath_prepend(tmp_path)
    with ExitStack() as services:
        for line in lines:
            command = LINE.fullmatch(line)
            arguments = shlex.split(Template(command["arguments"]).substitute(variables))
            if arguments[0] == "dev":
                ports = "--listen", "127.0.0.1:0", "--http", "off", "--db", "dev.db"
                service = services.enter_context(Service(*arguments, *ports))
                service.wait_for(command["expected"])
                cli = Cli(re.search(r"listening on (\S+),", service.log())[1])
                continue
            if command["background"]:
                service = Service(*arguments, DUELINE_ADDRESS=live_server.address)
                services.enter_context(service).wait_for("is connected")
                continue
            printed = run_until_it_prints(cli, arguments, command["expected"] or "")
            if command["variable"]:
                variables[command["variable"]] = printed.strip()
            if command["file"]:
                Path(command["file"]).write_text(printed)


def test_the_manifest_in_the_manual_is_the_example_apps():
    assert blocks("apps.md", "json") == [(ROOT / "examples/apps/meter/manifest.json").read_text()]
