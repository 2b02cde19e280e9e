"""The database as the event loop sees it: reads on a pool of threads, changes via the writer."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from dueline_server.domain.errors import Unavailable
from dueline_server.engine.group import Task
from dueline_server.engine.writer import ITEM_BYTES, Writer
from dueline_server.store.database import READERS, Database
from dueline_server.store.transaction import Transaction

_READ_TIMEOUT_S = 9.0
# A task runs a handful of statements, which take about as long as this many items of a batch.
_TASK_BYTES = 64 * ITEM_BYTES

Args = ParamSpec("Args")
Answer = TypeVar("Answer")


class Storage:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database = database
        self._writer = writer
        self._readers = ThreadPoolExecutor(READERS, thread_name_prefix="dueline-reader")

    async def read(
        self,
        query: Callable[Concatenate[Transaction, Args], Answer],
        /,
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Answer:
        """Runs `query` on one snapshot. It never holds up the writer."""

        def on_snapshot() -> Answer:
            with self._database.read() as tx:
                return query(tx, *args, **kwargs)

        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                return await asyncio.get_running_loop().run_in_executor(self._readers, on_snapshot)
        except TimeoutError:
            raise Unavailable("storage is unavailable: the database is not answering") from None

    async def change(
        self, task: Callable[[Transaction], Answer], *, size: int = 0, takes_turn: bool = True
    ) -> Answer:
        """Runs `task` in the writer's next group, perhaps more than once, and commits it once."""
        answer: Answer = await self._writer.submit(Task(task, takes_turn), _TASK_BYTES + size)
        return answer

    async def next_commit(self) -> None:
        await self.change(lambda tx: None, takes_turn=False)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
