"""Tasks that a child process can import."""

import asyncio
import contextlib
import ctypes
import functools
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import date
from pathlib import Path
from types import MappingProxyType

from dueline import InvalidArgumentError, RetryPolicy, Snooze, task

once = functools.partial(task, retry_policy=RetryPolicy(max_retries=0))


@contextlib.contextmanager
def journaled(folder):
    """Leaves a file for each process, which says how far its lifespan got."""
    if Path(folder, "broken").exists():
        raise ConnectionError("no database")
    entry = Path(folder, str(os.getpid()))
    entry.write_text("entered")
    yield os.getpid()
    entry.write_text("left")


@contextlib.contextmanager
def logged(ctx):
    logging.getLogger("shop").info("%s begins", ctx.job_type, extra={"lock": threading.Lock()})
    yield


@once
def describe(ctx):
    on_main_thread = threading.current_thread() is threading.main_thread()
    return {
        "pid": os.getpid(),
        "state": ctx.state,
        "main": on_main_thread,
        "grpc": "grpc" in sys.modules,
    }


@once
def echo(ctx, value):
    return value


@once
def uses_ctx(ctx, day: date) -> list:
    if not ctx.checkpoint:
        ctx.save_checkpoint("saved")
        raise Snooze(0)
    try:
        ctx.enqueue("echo", queue="app/refused")
    except InvalidArgumentError as error:
        refusal = str(error)
    child = ctx.enqueue("echo", MappingProxyType({"value": day}))
    return [ctx.checkpoint.decode(), child.result(30), refusal]


@once
async def awaits_ctx(ctx, day: date) -> list:
    await ctx.save_checkpoint("saved")
    children = await asyncio.gather(
        *(ctx.enqueue(echo.bind(each)) for each in (day, "x" * 200_000))
    )
    return [
        ctx.checkpoint.decode(),
        await children[0].result(30),
        len(await children[1].result(30)),
    ]


@once
def fails(ctx):
    class Unpicklable(Exception):
        pass

    try:
        return {}["key"]
    except KeyError as error:
        raise Unpicklable("out of stock") from error


@once
def dies(ctx, way: str):
    if way == "segfault":
        ctypes.string_at(0)
    if way == "exit":
        os._exit(3)
    # This is all that the kernel does to a process when memory runs out.
    os.kill(os.getpid(), signal.SIGKILL)


@once
def sleeps(ctx, note: Path):
    """Until its note is deleted."""
    note.write_text(str(os.getpid()))
    while note.exists():
        ctx.sleep(0.02)
    return os.getpid()


@once
def spins(ctx):
    while True:
        time.sleep(0.01)


@once
async def spins_on_a_thread(ctx):
    await asyncio.to_thread(spins, ctx)


@once
def holds_gil(ctx, note: Path, seconds: int = 600):
    program = subprocess.Popen(["sleep", "600"])
    note.write_text(f"{os.getpid()} {program.pid}")
    # A function called through PyDLL keeps the GIL.
    ctypes.PyDLL(None).sleep(seconds)
    program.kill()


def with_db(function):
    @functools.wraps(function)
    def wrapper(ctx, *args, **kwargs):
        return function(ctx, *args, db=threading.Lock(), **kwargs)

    return wrapper


@once
@with_db
def supplied(ctx, day: date, db: threading.Event) -> str:
    return f"{day:%A} {db.locked()}"


@once
@with_db
async def supplied_async(ctx, day: date, db: threading.Event) -> str:
    await ctx.save_checkpoint("")
    return f"{day:%A} {db.locked()}"


def without_wraps(ctx, day: date):
    return supplied_async(ctx, day)


@once
async def interrupted(ctx):
    async def interrupt():
        raise KeyboardInterrupt

    await asyncio.create_task(interrupt())


def run_synchronously(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return wrapper


@task
@run_synchronously
async def on_own_loop(ctx, day: date) -> str:
    await ctx.enqueue("child")
    await ctx.wait("pause", 0.05)
    return await ctx.step("name", day.strftime, "%A")
