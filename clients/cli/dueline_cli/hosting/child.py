"""One child process: fed its input, read within bounds, and ended with all that it started."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# The server's limit on a result.
_RESULT_BYTES = 256 * 1024
# With the rest of a failure's info, this stays within the server's 8 KiB.
_ERROR_BYTES = 6 * 1024
# From SIGTERM to SIGKILL. A stopping worker waits 2 s for its handlers.
_TERMINATION_S = 1.5
# After the child exits, for a filter that it started, such as tee, to pass on the last output.
_LAST_OUTPUT_S = 0.5

# Reads a group's id, then waits for the end of a pipe that only this process holds open.
_WATCHDOG = 'read -r group || exit; read -r _; kill -s KILL -- "-$group"'


class Exit(NamedTuple):
    # Negative for a signal.
    status: int
    stdout: str
    stderr: str


class _Tail:
    """The end of a stream, as text that takes at most so many bytes in UTF-8."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._kept = bytearray()

    def add(self, data: bytes) -> None:
        self._kept += data
        del self._kept[: -self._most_bytes]

    def text(self) -> str:
        # The mark that replaces a bad byte takes three, so the text must be cut again.
        valid = self._kept.decode(errors="replace").encode()
        return valid[-self._most_bytes :].decode(errors="ignore")


class _Pipes(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.tails = {1: _Tail(_RESULT_BYTES), 2: _Tail(_ERROR_BYTES)}
        self.exited = asyncio.Event()
        # It has exited, and nothing that it started holds its output open.
        self.quiet = asyncio.Event()
        self._open = set(self.tails)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.tails[fd].add(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open.discard(fd)
        self._check_quiet()

    def process_exited(self) -> None:
        self.exited.set()
        self._check_quiet()

    def _check_quiet(self) -> None:
        if self.exited.is_set() and not self._open:
            self.quiet.set()

    async def until_quiet(self, most_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(most_s):
                await self.quiet.wait()


async def run_child(
    command: Sequence[str], folder: Path | None, environment: Mapping[str, str], data: bytes
) -> Exit:
    """Raises OSError if it cannot start. However this ends, the child's process group is gone."""
    pipes = _Pipes()
    with _watchdog() as watchdog_pipe:
        starting = asyncio.ensure_future(
            asyncio.get_running_loop().subprocess_exec(
                lambda: pipes, *command, cwd=folder, env=environment, start_new_session=True
            )
        )
        try:
            # Cancelled here, asyncio would kill the child and leave the rest of its group.
            child, _ = await asyncio.shield(starting)
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                await _end((await starting)[0], pipes)
            raise
        try:
            # Before its input, so that a child which has its input cannot outlive this process.
            os.write(watchdog_pipe, b"%d\n" % child.get_pid())
            # Written as the child reads, and dropped if it never does.
            _stdin(child).write(data)
            _stdin(child).close()
            await pipes.exited.wait()
            await pipes.until_quiet(_LAST_OUTPUT_S)
        except asyncio.CancelledError:
            _signal_group(child, signal.SIGTERM)
            await pipes.until_quiet(_TERMINATION_S)
            raise
        finally:
            await _end(child, pipes)
    return Exit(child.get_returncode() or 0, pipes.tails[1].text(), pipes.tails[2].text())


async def _end(child: asyncio.SubprocessTransport, pipes: _Pipes) -> None:
    _signal_group(child, signal.SIGKILL)
    if _stdin(child).get_write_buffer_size():
        _stdin(child).abort()
    try:
        await pipes.exited.wait()
    finally:
        child.close()


def _stdin(child: asyncio.SubprocessTransport) -> asyncio.WriteTransport:
    pipe = child.get_pipe_transport(0)
    assert isinstance(pipe, asyncio.WriteTransport)
    return pipe


def _signal_group(child: asyncio.SubprocessTransport, number: signal.Signals) -> None:
    # The group may be empty by now, or hold only what runs as another user.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.get_pid(), number)


@contextlib.contextmanager
def _watchdog() -> Iterator[int]:
    """A pipe. The group whose id is written to it is killed if this process dies, however."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,
    ) as watchdog:
        assert watchdog.stdin is not None
        try:
            yield watchdog.stdin.fileno()
        finally:
            watchdog.kill()
