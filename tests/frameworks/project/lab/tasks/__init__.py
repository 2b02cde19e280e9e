import asyncio
import os
import time

# A model can be imported only once Django is set up, also in a child process.
from django.contrib.contenttypes.models import ContentType
from django.db import transaction
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished, task_started

import dueline


class OutOfStock(Exception):
    pass


@receiver([task_started, task_finished])
def announce(sender, task_result, **_):
    print(f"signal {task_result.id} {task_result.status}", flush=True)


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task
async def add(a, b):
    await asyncio.sleep(0)
    return a + b


@task
def refuse():
    raise OutOfStock("no more")


@task(takes_context=True, retry_policy=dueline.RetryPolicy(max_retries=2, base_delay_ms=1))
def succeed_at(context, attempt):
    if context.attempt < attempt:
        raise OutOfStock("not yet")
    return context.task_result.id


@task(timeout_ms=200)
def overrun():
    time.sleep(0.5)


@task
async def hang():
    await asyncio.sleep(3_600)


@task
def return_a_set():
    return {1}


@dueline.task
def describe(ctx, power: int) -> tuple[str, int, int]:
    return ContentType.__name__, 2**power, os.getpid()


def double(number):
    return number * 2


double_later = task(double)


@task
def countdown(number):
    if number:
        countdown.enqueue(number - 1)


@task(on_commit=False)
def audit():
    pass


@dueline.task
def invoice(ctx, atomic_around_step: bool) -> str:
    if atomic_around_step:
        with transaction.atomic():
            return ctx.step("insert", lambda: "inserted")
    return ctx.step("insert", transaction.atomic(lambda: "inserted"))
