"""`dueline work` and `dueline host` as whole processes."""

import asyncio
import contextlib
import logging
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from dueline import AsyncClient, AsyncContext, Worker
from dueline._command import words
from dueline._command.init import reap_orphans_if_init
from dueline._hosting.host import Host
from dueline._hosting.runner import Runner

if TYPE_CHECKING:
    from dueline._hosting.job_commands import JobCommands
    from dueline._hosting.posting import Endpoint

log = logging.getLogger(__name__)

_EXIT_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return words.as_text(super().formatMessage(record))


def _start_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("dueline").setLevel(logging.INFO)


def work_until_signal(worker: Worker, runner: Runner, job_types: list[str], command: str) -> None:
    @worker.raw_handler(*job_types)
    async def start_command(ctx: AsyncContext) -> str:
        return await runner.run(ctx, command, None)

    reap_orphans_if_init()
    _start_logging()
    # Not worker.run(): uvloop gives a child sockets for pipes, and /dev/stdin would not open.
    asyncio.run(_work(worker, runner))


def run_commands_until_signal(worker: Worker, runner: Runner, commands: "JobCommands") -> None:
    async def work() -> None:
        following = asyncio.create_task(commands.follow())
        try:
            await _work(worker, runner)
        finally:
            following.cancel()

    commands.attach(worker, runner)
    reap_orphans_if_init()
    _start_logging()
    asyncio.run(work())


async def _work(worker: Worker, runner: Runner) -> None:
    """As `run_async(handle_signals=True)`, and the runner learns of the signal too."""
    working = asyncio.create_task(worker.run_async())

    def on_signal() -> None:
        if not runner.stopping.is_set():
            runner.stopping.set()
            worker.stop()
        elif not working.cancelling():
            working.cancel()

    for number in _EXIT_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    with contextlib.suppress(asyncio.CancelledError):
        await working


def host_until_signal(
    worker: Worker, runner: Runner, server: Mapping[str, Any], root: Path
) -> None:
    reap_orphans_if_init()
    _start_logging()
    log.info("Hosting the apps in %s", root)
    asyncio.run(_host(worker, runner, server, root))


async def _host(worker: Worker, runner: Runner, server: Mapping[str, Any], root: Path) -> None:
    async with AsyncClient(**server, retry=False) as client:
        host = Host(root, client, worker, runner)
        following = asyncio.create_task(host.follow())
        following.add_done_callback(lambda _: worker.stop())
        # These hold until the worker runs, which sets handlers of its own.
        for number in _EXIT_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, following.cancel)
        try:
            # Probes must be answered while there is no app, and so no running worker.
            with worker._answering_probes():
                await _until_first_app(host, following)
                await _work(worker, runner)
        finally:
            following.cancel()
            await asyncio.wait([following])
            # Read in any case, so that asyncio does not print it a second time.
            error = None if following.cancelled() else following.exception()
        if error:
            raise error


async def _until_first_app(host: Host, following: asyncio.Task[NoReturn]) -> None:
    """A worker that connects with no queue names "default", which its token may not allow."""
    served = asyncio.create_task(host.has_served.wait())
    try:
        await asyncio.wait([following, served], return_when=asyncio.FIRST_COMPLETED)
    finally:
        served.cancel()


def post_until_signal(worker: Worker, endpoint: "Endpoint", job_types: list[str]) -> None:
    # Imported only when wanted, since its HTTP client is slow to load.
    from dueline._hosting.posting import Poster

    async def work() -> None:
        poster = Poster(endpoint)
        worker.raw_handler(*job_types)(poster.post)
        try:
            await worker.run_async(handle_signals=True)
        finally:
            await poster.close()

    _start_logging()
    asyncio.run(work())
