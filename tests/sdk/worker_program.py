"""A worker for tests that need a process of its own."""

import asyncio
import logging
import os
import sys
import threading

from dueline import Worker

announcer = logging.StreamHandler(sys.stdout)
announcer.addFilter(lambda record: record.msg.startswith("Draining"))
logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[announcer])

worker = Worker(capacity=20, grace=600)


@worker.handler
async def poison(ctx):
    print("poison", flush=True)
    os._exit(1)


@worker.handler
async def healthy(ctx):
    await asyncio.sleep(0.05)


@worker.handler
def until_input(ctx):
    print("started", flush=True)
    return input()


@worker.handler
def stuck(ctx):
    print("started", flush=True)
    threading.Event().wait()


@worker.handler
async def stuck_in_executor(ctx):
    print("started", flush=True)
    await asyncio.to_thread(threading.Event().wait)


worker.run()
