"""`dueline.embedded`."""

import asyncio
import os
import signal
import subprocess
import sys
import sysconfig

import psutil
import pytest

import dueline
from tests.local.processes import expect_gone, taken_port
from tests.support.tools import eventually

FORKING_PROGRAM = """
import os, sys, dueline

with dueline.embedded(sys.argv[1]) as client:
    if os.fork() == 0:
        sys.exit()  # This leaves the block, and must not stop the server.
    os.wait()
    if (sleeper := os.fork()) == 0:
        sys.stdin.read()
        os._exit(0)
    print(client.enqueue("work").id, flush=True)
    sys.stdin.read()
"""


def server_of(db, parent=None):
    children = psutil.Process(parent).children
    [server] = eventually(lambda: [each for each in children() if database_of(each) == db])
    return server


def database_of(process):
    try:
        return process.environ().get("DUELINE_DB")
    except psutil.Error:
        return None


def test_the_server_dies_with_a_killed_program_whose_fork_lives_on(sqlite_db):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKING_PROGRAM, sqlite_db], **pipes) as program:
        run_id = program.stdout.readline().strip()
        server = server_of(sqlite_db, program.pid)
        program.send_signal(signal.SIGKILL)
        expect_gone([server])
    with dueline.embedded(sqlite_db) as client:
        assert client.get_run(run_id).job_type == "work"


def test_it_works_with_async_and_outlasts_a_crash_of_the_server(sqlite_db, monkeypatch, caplog):
    # These are for some other server.
    monkeypatch.setenv("DUELINE_AUTH", "1")
    monkeypatch.setenv("DUELINE_ADDRESS", "127.0.0.1:1")
    double = dueline.task(lambda ctx, n: 2 * n, name="double")

    async def main():
        async with dueline.embedded(sqlite_db) as client:
            run = await client.enqueue(double.bind(21))
            server_of(sqlite_db).kill()
            worker = dueline.Worker(client.address, tasks=[double])
            working = asyncio.create_task(worker.run_async())
            assert await run.result(60) == 42
            worker.stop()
            await working
            return server_of(sqlite_db)

    assert not asyncio.run(main()).is_running()
    assert "exit code -9; starting it again" in caplog.text


def test_a_start_that_is_cancelled_leaves_no_server(sqlite_db):
    async def main():
        entering = asyncio.create_task(dueline.embedded(sqlite_db).__aenter__())
        await asyncio.sleep(0)
        server = server_of(sqlite_db)
        entering.cancel()
        await asyncio.wait([entering])
        assert not server.is_running()

    asyncio.run(main())


def refusal(*arguments, **options):
    with pytest.raises(dueline.DuelineError) as caught, dueline.embedded(*arguments, **options):
        pass
    [line] = str(caught.value).splitlines()
    return line


def test_each_failure_to_start_is_one_line(sqlite_db, start_server):
    assert refusal("").startswith("db: is empty")
    with taken_port() as address:
        assert refusal(sqlite_db, listen=address) == (
            f"cannot listen on {address}: the port is already in use; give `listen` another address"
        )
    start_server(sqlite_db)
    assert refusal(sqlite_db).startswith(f"another server is using {sqlite_db}")


def test_the_command_is_found_beside_the_interpreter_or_on_the_path(tmp_path, monkeypatch):
    for folder in ("beside", "path"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "dueline").write_text(f"#!/bin/sh\necho {folder}\nexit 1\n")
        (tmp_path / folder / "dueline").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "beside/python"))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    for folder in ("beside", "path"):
        assert refusal(tmp_path / "app.db") == folder
        os.remove(tmp_path / folder / "dueline")
    assert "neither beside this Python nor on PATH" in refusal(tmp_path / "app.db")
