"""Finding the programs that tests need, and waiting without fixed sleeps."""

import os
import shutil
import socket
import time
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SKIP_MARK = "NOT TESTED:"
# From 32768 up, the system may give a port to any connection before the program has bound it.
_PORTS = range(10_000, 32_768)
_PORTS_GIVEN = ROOT / ".tools/ports-given"


def missing(what):
    """Skips loudly on a developer's machine, and fails in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI may skip nothing", pytrace=False)
    pytest.skip(f"{SKIP_MARK} {what} is not installed")


def require_program(name):
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools"), "/usr/sbin"])
    return shutil.which(name, path=path) or missing(name)


def free_port():
    """A port that no other test has been given, for a program that will bind it later."""
    _PORTS_GIVEN.parent.mkdir(exist_ok=True)
    with _PORTS_GIVEN.open("ab", buffering=0) as tally:
        for _ in _PORTS:
            # An append is atomic, so each process that makes one gets a number of its own.
            tally.write(b".")
            port = _PORTS[(zlib.crc32(bytes(ROOT)) + tally.tell()) % len(_PORTS)]
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise AssertionError("no port is free")


def eventually(check, timeout_s=20, message=""):
    """Returns the first true value of `check()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, message or f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value
