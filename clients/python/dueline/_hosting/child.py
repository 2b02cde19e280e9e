"""One child process: fed its input, read within bounds, and ended with all that it started."""

import asyncio
import contextlib
import io
import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dueline._hosting import gate
from dueline._hosting.partial_results import MAX_RESULT_BYTES, result_of
from dueline._hosting.watchdog import Watchdog

if TYPE_CHECKING:
    from pwd import struct_passwd

# With the rest of a failure's info, this stays within the server's 8 KiB.
_ERROR_BYTES = 6 * 1024
# From SIGTERM to SIGKILL. A stopping worker waits 2 s for its handlers.
_TERMINATION_S = 1.5
# After the child exits, for a filter that it started, such as tee, to pass on the last output.
_LAST_OUTPUT_S = 0.5

# The statuses of a program that a request to stop has ended, directly or as a shell reports it.
_STOPPED = (-signal.SIGTERM, -signal.SIGINT, 128 + signal.SIGTERM, 128 + signal.SIGINT)


class Launch(NamedTuple):
    """What to start, and how."""

    # A shell command, or an executable file.
    program: str | Path
    folder: Path | None
    variables: Mapping[str, str]
    # Its standard input.
    data: bytes
    # Who it runs as, if that is not this process's user.
    user: "struct_passwd | None" = None
    # As under cron, the run lasts until its output is closed, and what it leaves running goes on.
    like_cron: bool = False


class Exit(NamedTuple):
    # Negative for a signal.
    status: int
    # Its standard output, as a run's result.
    result: str
    stderr: str
    # It failed after a signal to stop that this process did not send.
    was_told_to_stop: bool


class _Tail:
    """The last bytes of a stream."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self.kept = bytearray()

    def add(self, data: bytes) -> None:
        self.kept += data
        del self.kept[: -self._most_bytes]

    def text(self) -> str:
        """As text that takes no more bytes than may be kept."""
        # The mark that replaces a bad byte takes three, so the text must be cut again.
        valid = self.kept.decode(errors="replace").encode()
        return valid[-self._most_bytes :].decode(errors="ignore")


class _Pipes(asyncio.SubprocessProtocol):
    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self._on_output = on_output
        # One byte more than a result can hold shows that the output did not fit.
        self.tails = {1: _Tail(MAX_RESULT_BYTES + 1), 2: _Tail(_ERROR_BYTES)}
        self.exited = asyncio.Event()
        # It has exited, and nothing that it started holds its output open.
        self.quiet = asyncio.Event()
        self._open = set(self.tails)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.tails[fd].add(data)
        self._on_output(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open.discard(fd)
        self._check_quiet()

    def process_exited(self) -> None:
        self.exited.set()
        self._check_quiet()

    def _check_quiet(self) -> None:
        if self.exited.is_set() and not self._open:
            self.quiet.set()

    async def until_quiet(self, most_s: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(most_s):
                await self.quiet.wait()


class _Input(asyncio.BaseProtocol):
    """Tells the watchdog when all is written, or the child has stopped reading."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.end_input()


async def run_child(launch: Launch, on_output: Callable[[bytes], None]) -> Exit:
    """Raises OSError if it cannot start. The child's process group ends with it."""
    pipes, spares_group = _Pipes(on_output), False
    read_end, write_end = os.pipe()
    with (
        io.FileIO(read_end) as stdin,
        io.FileIO(write_end, "w") as input_pipe,
        Watchdog(write_end) as watchdog,
    ):
        child = await _start(launch, stdin, pipes)
        stdin.close()
        try:
            # Without a watchdog, the gate stays shut.
            if watchdog.guard(child.get_pid()):
                await _feed_until_exit(input_pipe, gate.OPEN + launch.data, watchdog, pipes)
                await pipes.until_quiet(None if launch.like_cron else _LAST_OUTPUT_S)
                spares_group = launch.like_cron
        except asyncio.CancelledError:
            _signal_group(child, signal.SIGTERM)
            await pipes.until_quiet(_TERMINATION_S)
            raise
        finally:
            if spares_group:
                child.close()
            else:
                await _end(child, pipes)
        status, stderr = child.get_returncode() or 0, pipes.tails[2].text()
        gate.raise_if_not_started(status, stderr)
        was_told_to_stop = status in _STOPPED or (status != 0 and await watchdog.was_signalled())
    return Exit(status, result_of(bytes(pipes.tails[1].kept), "last"), stderr, was_told_to_stop)


async def _start(launch: Launch, stdin: io.FileIO, pipes: _Pipes) -> asyncio.SubprocessTransport:
    starting = asyncio.ensure_future(
        asyncio.get_running_loop().subprocess_exec(
            lambda: pipes,
            *gate.command_line(launch.program),
            stdin=stdin,
            cwd=launch.folder,
            env={**launch.variables, **({"PWD": str(launch.folder)} if launch.folder else {})},
            start_new_session=True,
            **_identity_of(launch.user),
        )
    )
    try:
        # Cancelled here, asyncio would close the transport before its pipes are connected.
        return (await asyncio.shield(starting))[0]
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            await _end((await starting)[0], pipes)
        raise


def _identity_of(user: "struct_passwd | None") -> dict[str, Any]:
    if user is None:
        return {}
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}


async def _feed_until_exit(pipe: io.FileIO, data: bytes, watchdog: Watchdog, pipes: _Pipes) -> None:
    """The data is written as the child reads, and dropped if it never does."""
    feed, _ = await asyncio.get_running_loop().connect_write_pipe(lambda: _Input(watchdog), pipe)
    try:
        feed.write(data)
        feed.close()
        await pipes.exited.wait()
    finally:
        if feed.get_write_buffer_size():
            # What is left of the group must not see its input end half-way.
            feed.set_protocol(asyncio.BaseProtocol())
            feed.abort()


async def _end(child: asyncio.SubprocessTransport, pipes: _Pipes) -> None:
    _signal_group(child, signal.SIGKILL)
    try:
        await pipes.exited.wait()
    finally:
        child.close()


def _signal_group(child: asyncio.SubprocessTransport, number: signal.Signals) -> None:
    # The group may be empty by now, or hold only what runs as another user.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.get_pid(), number)
