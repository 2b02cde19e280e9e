"""Finding the programs that tests need, and waiting without fixed sleeps."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SKIP_MARK = "NOT TESTED:"


def missing(what):
    """Skips loudly on a developer's machine, and fails in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI may skip nothing", pytrace=False)
    pytest.skip(f"{SKIP_MARK} {what} is not installed")


def require_program(name):
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools"), "/usr/sbin"])
    return shutil.which(name, path=path) or missing(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, timeout_s=20, message=""):
    """Returns the first true value of `check()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, message or f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value
