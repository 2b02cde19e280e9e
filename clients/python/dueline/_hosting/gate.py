"""Command lines that run their program only once `OPEN` has come on standard input.

A program's process id is known only after it has started. So it waits at a gate until the watchdog
has that id, and if this process dies first, it finds its input ended and never runs.
"""

import os
import re
import sys
from pathlib import Path

OPEN = b"\n"

_CANNOT_START = "dueline: cannot start, errno "
_CANNOT_START_STATUS = 127

# Not a shell, which drops variables with unusual names and runs any file as a script of its own.
_LAUNCHER = f"""
import posix, sys, _signal
if not posix.read(0, 1):
    sys.exit(1)
for ignored_by_python in _signal.SIGPIPE, _signal.SIGXFSZ:
    _signal.signal(ignored_by_python, _signal.SIG_DFL)
try:
    posix.execv(sys.argv[1], sys.argv[1:])
except OSError as error:
    sys.stderr.write({_CANNOT_START!r} + str(error.errno))
    sys.exit({_CANNOT_START_STATUS})
"""


def command_line(program: str | Path) -> list[str]:
    """A program is a shell command, or the path of an executable file."""
    if isinstance(program, Path):
        return [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(program)]
    return ["/bin/sh", "-c", f"read -r _ || exit; {program}"]


def raise_if_not_started(status: int, stderr: str) -> None:
    """Raises the OSError that kept an executable file from starting."""
    if status == _CANNOT_START_STATUS and (found := re.fullmatch(rf"{_CANNOT_START}(\d+)", stderr)):
        raise OSError(int(found[1]), os.strerror(int(found[1])))
