"""The FastAPI application in docs/local.md, under uvicorn."""

import json
import signal
import sys
import urllib.request

import psutil
import pytest

from tests.cli.command import Service
from tests.local.processes import expect_gone
from tests.support.pages import save_modules
from tests.support.tools import free_port


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_the_server_lives_and_dies_with_the_application(tmp_path, signum):
    save_modules("local.md", tmp_path)
    port, uvicorn = free_port(), [sys.executable, "-m", "uvicorn"]
    with Service("web:app", "--port", port, cwd=tmp_path, command=uvicorn) as web:
        web.wait_for("Uvicorn running")
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/remind/7", b"") as reply:
            assert json.load(reply) == "reminded 7"
        servers = psutil.Process(web.process.pid).children()
        web.stop(signum)
        expect_gone(servers)
        assert "Traceback" not in web.log()
