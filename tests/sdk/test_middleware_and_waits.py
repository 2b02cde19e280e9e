"""Middleware that wraps each try in a transaction keeps the work of the steps that were stored."""

from contextlib import asynccontextmanager, contextmanager

import pytest

from dueline import Snooze, Worker
from tests.sdk.statuses import WAIT_S


class Invoices:
    def __init__(self):
        self.pending, self.committed = [], []

    def insert(self):
        self.pending.append("invoice")

    @contextmanager
    def transaction(self, ctx):
        self.pending.clear()
        yield
        self.committed += self.pending

    @asynccontextmanager
    async def async_transaction(self, ctx):
        with self.transaction(ctx):
            yield


@pytest.mark.parametrize("style", ["plain", "async", "async middleware"])
@pytest.mark.parametrize("pause", ["wait", "snooze", "snooze with no step"])
def test_an_invoice_is_committed_once(style, pause, live_server, client, start):
    invoices, snoozes = Invoices(), [Snooze(0)]

    def plain(ctx):
        invoices.insert() if pause == "snooze with no step" else ctx.step("bill", invoices.insert)
        if pause == "wait":
            ctx.wait("due", 0.2)
        elif snoozes:
            raise snoozes.pop()

    async def awaited(ctx):
        if pause == "snooze with no step":
            invoices.insert()
        else:
            await ctx.step("bill", invoices.insert)
        if pause == "wait":
            await ctx.wait("due", 0.2)
        elif snoozes:
            raise snoozes.pop()

    middleware = invoices.async_transaction if style == "async middleware" else invoices.transaction
    worker = Worker(live_server.address, middleware=[middleware])
    handler = worker.handler(plain if style == "plain" else awaited)
    start(worker)
    client.enqueue(handler).result(WAIT_S)
    assert invoices.committed == ["invoice"]
