"""A server as a whole process: its event loop, its signals and its first words."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import resource
import signal
import sys
import threading
from contextlib import suppress

from dueline_server.domain.limits import MIB
from dueline_server.server import Running, running
from dueline_server.settings import CannotStart, Settings
from dueline_server.telemetry import logs

log = logging.getLogger(__name__)

# Batches make thousands of short-lived tuples and no cycles; at the default of 700 the collector
# would run many times in each.
_COLLECT_EVERY_OBJECTS = 50_000
# At the default of 5 ms, the event loop keeps the writer from giving the database its next work.
_SWITCH_THREADS_EVERY_S = 0.001
_OTHER_FILES = 1_024
# The parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve_until_signal(settings: Settings) -> None:
    """Raises CannotStart."""
    if settings.log_format not in logs.FORMATS:
        raise CannotStart(f"--log-format takes text or json, not {settings.log_format!r}")
    logging.basicConfig(handlers=[logs.stderr_handler(settings.log_format)])
    logging.captureWarnings(True)
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_not_about_a_lost_caller)
    logging.getLogger("dueline_server").setLevel(logging.INFO)
    _allow_open_files(2 * settings.max_connections + _OTHER_FILES)
    if settings.stop_with_stdin:
        threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    _return_large_blocks()
    gc.set_threshold(_COLLECT_EVERY_OBJECTS)
    sys.setswitchinterval(_SWITCH_THREADS_EVERY_S)
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(_serve(settings))


def _stop_at_end_of_input() -> None:
    """A pipe from the parent ends when the parent does, even if that is killed."""
    with suppress(OSError):
        while os.read(0, 4_096):
            pass
    os.kill(os.getpid(), signal.SIGTERM)


def _is_not_about_a_lost_caller(record: logging.LogRecord) -> bool:
    """gRPC logs an error with a traceback for each reply whose caller left without reading it."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


def _allow_open_files(wanted: int) -> None:
    """Raises the soft limit, which is often too low for a thousand workers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        # macOS may refuse a limit that is under the hard one.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _return_large_blocks() -> None:
    """Has glibc give large blocks back to the system as soon as they are freed.

    By default it raises these thresholds after each large request, up to 64 MiB for each thread.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * MIB)


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:  # It is not built for every platform.
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    async with running(settings) as server:
        gc.freeze()
        _greet(server)
        await stop.wait()


def _greet(server: Running) -> None:
    lines = [f"dueline: listening on {server.address}, storing in {server.location}"]
    if server.http_url:
        lines.append(f"dueline: dashboard at {server.http_url}/")
    if server.engine.advancer:
        log.info("this server is on a test clock, which any admin can move")
    try:
        print(*lines, sep="\n", flush=True)
    except OSError:
        # Nobody is reading. Without this, the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
