"""A shell beside each program, which kills the program's group if this process dies."""

import asyncio
import contextlib
import subprocess
from typing import Self

# Its input is a pipe that only this process holds open, so the end of that input means death.
# It outlasts the signals that a service manager sends to every process, and remembers them.
_SCRIPT = """
trap 'signalled=1 interrupted=1' TERM INT HUP
next_line() { while interrupted=; ! read -r line; do [ "$interrupted" ] || return 1; done; }
next_line || exit
group=$line
while next_line; do
  case $line in
    end-input) exec >&- ;;
    report) exit "${signalled:-0}" ;;
  esac
done
kill -s KILL -- "-$group"
"""


class Watchdog:
    def __init__(self, program_input: int) -> None:
        """It holds `program_input` open, so that a program never takes half its input for all."""
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=program_input,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._process:
            self._process.kill()

    def guard(self, group: int) -> bool:
        """False if the watchdog has been killed."""
        return self._send(str(group))

    def end_input(self) -> None:
        self._send("end-input")

    async def was_signalled(self) -> bool:
        """Ends the watchdog. A signal that reached it was sent to the whole service."""
        self._send("report")
        return await asyncio.to_thread(self._process.wait) != 0

    def _send(self, line: str) -> bool:
        pipe = self._process.stdin
        if pipe and not pipe.closed:
            with contextlib.suppress(BrokenPipeError):
                return bool(pipe.write(f"{line}\n".encode()))
        return False
