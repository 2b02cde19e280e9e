"""Admits what applications have enqueued or published in SQL from the inbox, oldest first.

It polls, since a NOTIFY from each caller would make their commits take turns.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf

from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain.enqueue import check_items
from dueline_server.domain.errors import Unavailable
from dueline_server.domain.inbox import SQL_CALLER, Options, RunDecoder, decoded_options
from dueline_server.domain.limits import MIB
from dueline_server.engine.commands.inbox import admit
from dueline_server.engine.storage import Storage
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.engine.writer.work import locks_of
from dueline_server.store import inbox
from dueline_server.store.db.database import Database
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.inbox import Head, InboxRow
from dueline_server.store.named_locks import Lock

log = logging.getLogger(__name__)

BATCH_ROWS = 1_000
# This also keeps a batch within the limit on the ids in its `after` lists.
BATCH_BYTES = 2 * MIB
# A run waits half of the time between two looks, on average. Each look costs CPU, so the server
# looks often only while rows keep coming, less often for a minute after the last, and then seldom.
BUSY_POLL_S, _BUSY_FOR_S = 0.005, 20.0
RECENT_POLL_S, _RECENT_FOR_S = 0.12, 60.0
IDLE_POLL_S = 0.9
# A watch keeps its connection, which after a switchover may lead to the wrong host.
_LONGEST_WATCH_S = 5.0
# About as long as another server takes to commit the rows that it holds.
_YIELD_S = 0.02


class Inbox:
    def __init__(self, database: Database, storage: Storage, decode: RunDecoder) -> None:
        self._database = database
        self._storage = storage
        self._decode = decode
        self._one_batch_at_a_time = asyncio.Lock()
        # When each of the last two batches was found.
        self._found_at = self._found_before_at = -inf
        self._looked_at = time.monotonic()
        self._watcher = ThreadPoolExecutor(1, thread_name_prefix="dueline-inbox")
        self._closed = threading.Event()

    async def run(self) -> None:
        await self.run_once()
        # On SQLite the inbox holds only what a copy brought.
        while self._database.shared:
            pause = partial(self._pause, until=time.monotonic() + _LONGEST_WATCH_S)
            await asyncio.wrap_future(self._watcher.submit(self._database.wait_for_inbox, pause))
            await self.run_once()

    def _pause(self, until: float) -> bool:
        now = time.monotonic()
        if now - self._found_before_at < _BUSY_FOR_S:
            pause_s = BUSY_POLL_S
        else:
            pause_s = RECENT_POLL_S if now - self._found_at < _RECENT_FOR_S else IDLE_POLL_S
        # The time that it took to admit the last rows counts as part of the pause.
        is_closed = self._closed.wait(max(0, self._looked_at + pause_s - now))
        self._looked_at = time.monotonic()
        return not is_closed and now < until

    def close(self) -> None:
        self._closed.set()
        self._watcher.shutdown()

    async def run_once(self) -> None:
        """Admits every row that is committed."""
        while await self._admit_batch():
            pass

    async def admit_named(self, ids: Collection[str]) -> None:
        """Returns once none of these is in the inbox. Whatever is ahead of them goes first."""
        while await self._storage.read(inbox.holds_any, ids):
            await self._admit_batch()

    async def admit_committed(self) -> None:
        """Returns once the rows that are committed now have been admitted."""
        if newest := await self._storage.read(inbox.newest_ids):
            await self.admit_named(newest)

    async def _admit_batch(self) -> bool:
        """Returns whether rows are left."""
        async with self._one_batch_at_a_time:
            head, options, locks = await self._storage.read(self._read_head)
            if not head.rows:
                return False
            self._found_before_at, self._found_at = self._found_at, time.monotonic()
            admitted = await self._admit_or_isolate(head.rows, options, locks)
            if not admitted:
                await asyncio.sleep(_YIELD_S)
            return head.has_more or admitted < len(head.rows)

    def _read_head(self, tx: Transaction) -> tuple[Head, dict[bytes, Options], Collection[Lock]]:
        """Decoding is slow, so it is done here and not on the writer's thread."""
        head = inbox.head(tx, BATCH_ROWS, BATCH_BYTES)
        texts = {row.options_json for row in head.rows if not row.is_event}
        options = {text: decoded_options(text, self._decode) for text in texts}
        return head, options, _locks_of(head.rows, options)

    async def _admit_or_isolate(
        self, rows: list[InboxRow], options: dict[bytes, Options], locks: Collection[Lock]
    ) -> int:
        """A row that breaks its batch is found by halving and failed, so that it stops no other."""
        try:
            return await self._admit(rows, options, locks)
        except Unavailable:
            raise
        except Exception:
            if len(rows) == 1:
                log.exception("a run from SQL could not be stored", extra={"run_id": rows[0].id})
        if len(rows) > 1:
            return await self._admit_or_isolate(rows[: len(rows) // 2], options, locks)
        text, fault = rows[0].options_json, "the server could not store this run; see its log"
        fields = (options.get(text) or decoded_options(text, self._decode)).fields
        return await self._admit(rows, {text: Options(fields, fault)}, locks)

    async def _admit(
        self, rows: list[InboxRow], options: dict[bytes, Options], locks: Collection[Lock]
    ) -> int:
        size = sum(ITEM_BYTES + len(row.data) + len(row.options_json) for row in rows)
        task = partial(admit, head=rows, options=options)
        return await self._storage.change(task, size=size, locks=locks)


def _locks_of(rows: list[InboxRow], options: dict[bytes, Options]) -> Collection[Lock]:
    """The locks of the keys that the rows name. Rows with the same options are checked once."""
    items = []
    for job_type, text in {(row.job_type, row.options_json) for row in rows if not row.is_event}:
        items.append(NewRun(job_type=job_type))
        items[-1].MergeFrom(options[text].fields)
        del items[-1].after[:]
    return locks_of(check_items(items, True, SQL_CALLER))
