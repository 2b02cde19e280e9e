"""A server as a whole process: its event loop, its signals and its first words."""

import asyncio
import gc
import logging
import signal

import uvloop

from dueline_server.server import running
from dueline_server.settings import Settings

# Batches make thousands of short-lived tuples and no cycles; at the default of 700 the collector
# would run many times in each.
_COLLECT_EVERY_OBJECTS = 50_000


def serve_until_signal(settings: Settings) -> None:
    """Raises CannotStart."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("dueline_server").setLevel(logging.INFO)
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    async with running(settings) as server:
        gc.freeze()
        gc.set_threshold(_COLLECT_EVERY_OBJECTS)
        print(f"dueline: listening on {server.address}, storing in {server.location}", flush=True)
        await stop.wait()
