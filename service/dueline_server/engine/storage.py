"""The database as the event loop sees it: reads on pools of threads, changes via the writer."""

import asyncio
import copy
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from dueline_server.domain.errors import NotYet, Unavailable
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.engine.writer.work import Task
from dueline_server.engine.writer.writer import NOT_ANSWERING, Writer
from dueline_server.store.db.database import READERS, SEARCHERS, Database
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.named_locks import Lock

_READ_TIMEOUT_S = 9.0
# A task runs a handful of statements, which take about as long as this many items of a batch.
_TASK_BYTES = 64 * ITEM_BYTES
# How often, and for how long, a change that must wait for other work is tried again.
_NOT_YET_INTERVAL_S = 0.05
_NOT_YET_TIMEOUT_S = 9.0
# Resting twice as long as a batch took leaves the writer free two thirds of the time.
_REST_FACTOR = 2
_LONGEST_REST_S = 0.1
# A server that has had no enqueue and no word from a worker for this long has nobody to rest for.
_IDLE_AFTER_S = 10.0

Args = ParamSpec("Args")
Answer = TypeVar("Answer")
# Takes a task's transaction, and what the task returned.
FollowUp = Callable[[Transaction, Any], None]


class Storage:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database = database
        self._writer = writer
        self._readers = ThreadPoolExecutor(READERS, thread_name_prefix="dueline-reader")
        self._searchers = ThreadPoolExecutor(SEARCHERS, thread_name_prefix="dueline-searcher")
        self._follow_up: FollowUp | None = None

    def following_changes_with(self, follow_up: FollowUp) -> "Storage":
        """The same storage, but each task that writes is followed up in its own transaction."""
        view = copy.copy(self)
        view._follow_up = follow_up
        return view

    async def read(
        self,
        query: Callable[Concatenate[Transaction, Args], Answer],
        /,
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Answer:
        """Runs a query by key on one snapshot. It never holds up the writer."""
        return await self._on_snapshot(self._readers, lambda tx: query(tx, *args, **kwargs))

    async def search(
        self,
        query: Callable[Concatenate[Transaction, Args], Answer],
        /,
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Answer:
        """As `read`, for a query that may scan or count. It holds up no `read` either."""
        return await self._on_snapshot(self._searchers, lambda tx: query(tx, *args, **kwargs))

    async def _on_snapshot(
        self, threads: ThreadPoolExecutor, query: Callable[[Transaction], Answer]
    ) -> Answer:
        def run() -> Answer:
            with self._database.read() as tx:
                return query(tx)

        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                return await asyncio.get_running_loop().run_in_executor(threads, run)
        except TimeoutError:
            raise Unavailable(NOT_ANSWERING) from None

    async def change(
        self, task: Callable[[Transaction], Answer], *, size: int = 0, locks: Collection[Lock] = ()
    ) -> Answer:
        """Runs `task` in the writer's next group, perhaps more than once, and commits it once."""
        if self._follow_up is not None:
            task = partial(_followed, task, self._follow_up)
        gives_up_at = time.monotonic() + _NOT_YET_TIMEOUT_S
        while True:
            try:
                answer: Answer = await self._writer.submit(Task(task, locks), _TASK_BYTES + size)
                return answer
            except NotYet:
                if time.monotonic() > gives_up_at:
                    raise
            await asyncio.sleep(_NOT_YET_INTERVAL_S)

    async def change_in_batches(self, batch: Callable[[Transaction], bool]) -> None:
        """Commits `batch` until it returns False, resting in between to keep any traffic quick."""
        while True:
            began = time.monotonic()
            if not await self.change(batch):
                return
            if self._writer.last_traffic_at > began - _IDLE_AFTER_S:
                await asyncio.sleep(min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST_S))

    async def next_commit(self) -> None:
        await self.change(lambda tx: None)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._searchers.shutdown(cancel_futures=True)


def _followed(
    task: Callable[[Transaction], Answer], follow_up: FollowUp, tx: Transaction
) -> Answer:
    writes_before = tx.writes
    answer = task(tx)
    if tx.writes != writes_before:
        follow_up(tx, answer)
    return answer
