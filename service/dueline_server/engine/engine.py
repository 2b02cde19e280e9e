"""Puts the moving parts together, and passes each commit's news on to those who need it."""

import asyncio
import logging
import secrets
from contextlib import suppress

from dueline_server.domain.access import ANONYMOUS
from dueline_server.domain.errors import Unavailable
from dueline_server.domain.tries import RELEASED, Report, server_info
from dueline_server.engine.group import Committed, Committer
from dueline_server.engine.loops import Loops
from dueline_server.engine.peers import Hint, Peers
from dueline_server.engine.results import Reports
from dueline_server.engine.retention import Pruner, Retention
from dueline_server.engine.roster import Roster
from dueline_server.engine.storage import Storage
from dueline_server.engine.takers import Delivery, Taker, Takers
from dueline_server.engine.ticker import Ticker
from dueline_server.engine.waiters import Waiters
from dueline_server.engine.writer import ITEM_BYTES, Writer
from dueline_server.store import jobs, presence
from dueline_server.store.database import Database
from dueline_server.store.transaction import Transaction

log = logging.getLogger(__name__)

# The slow poll under the wake-ups. It also notices an outage, and a clock that has stepped.
POLL_INTERVAL_S = 1.0
# No transaction of ours takes this long, so its connection is as good as dead.
_INTERRUPT_AFTER_S = 20.0
# PostgreSQL's autovacuum comes once a minute at best; by then dead index entries slow dispatch.
_TIDY_AFTER_TRIES = 50_000
_GOODBYE_TIMEOUT_S = 2.0
_NEVER_DELIVERED = server_info("the worker went away before the run was sent")


class Engine:
    def __init__(
        self, database: Database, retention: Retention, *, ticking: bool, real_time: bool
    ) -> None:
        self.server_id = secrets.token_hex(6)
        self.retention = retention
        self.takers = Takers()
        self._database = database
        self._ticking = ticking
        self._committer = Committer(database, self.server_id, self.takers.holders, real_time)
        self.writer = Writer(self._committer, self.takers, ticking=ticking)
        self.writer.commit_listeners.append(self._on_commit)
        self.storage = Storage(database, self.writer)
        self.ticker = Ticker(self.storage, self.writer, self._committer, self.server_id)
        self.roster = Roster(self.storage, self.server_id, ticking=ticking)
        self.waiters = Waiters(self.storage)
        self.pruner = Pruner(self.storage, retention)
        self.loops = Loops()
        self._peers = Peers(database, self.server_id, self._on_hints)
        self._connected: set[Taker] = set()
        self._tries_since_tidy = 0
        self.stopping = False

    async def start(self) -> None:
        self.loops.start("writer", self.writer.run)
        self.loops.start("poll", self._poll)
        await self.storage.change(self._take_over)
        await self.roster.publish()
        self.loops.start("roster", self.roster.run)
        self.loops.start("pruner", self.pruner.run)
        self.loops.start("waiters", self.waiters.run)
        if self._ticking:
            self.loops.start("ticker", self.ticker.run)
        if self._database.shared:
            self.loops.start("listener", self._peers.run_listener)
            self.loops.start("notifier", self._peers.run_sender)
            self.loops.start("vacuum", self._tidy)
            # Tells the others that they are no longer alone.
            self._peers.send(Hint.READY)

    def _take_over(self, tx: Transaction) -> None:
        jobs.reconsider_broken(tx)
        if not self._database.shared:
            presence.forget_servers(tx, None)

    def begin_stopping(self) -> None:
        """Hands out no more runs, and ends every wait."""
        self.stopping = True
        self.waiters.tell_all()
        for taker in self._connected:
            taker.draining = True
            taker.has_news.set()
            self.takers.review(taker)

    async def stop(self) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_GOODBYE_TIMEOUT_S):
                await self.storage.change(lambda tx: presence.forget_servers(tx, [self.server_id]))
        await self.loops.stop()
        self._database.interrupt_older_than(_GOODBYE_TIMEOUT_S / 2)
        await asyncio.to_thread(self.writer.close)
        await asyncio.to_thread(self.storage.close)

    async def catch_up(self) -> None:
        """Does now what timers and polls would do soon. For when the clock has been moved."""
        while True:
            self.writer.wake(survey=True, audit=True)
            now = await self.storage.change(lambda tx: tx.now, takes_turn=False)
            horizon = self._committer.horizon
            if min(horizon.promote_at, horizon.reap_at) > now:
                break
        if self._ticking:
            await self.ticker.run_once()

    def connect(self, taker: Taker) -> None:
        if self.stopping:
            raise Unavailable("the server is shutting down")
        self._connected.add(taker)
        self.roster.join(taker)
        if self._database.shared:
            # The hint of a run that was just enqueued elsewhere may still be on its way.
            self.writer.survey_next_time()

    def review(self, taker: Taker) -> None:
        """Call after changing what a taker will take."""
        if self.takers.review(taker):
            self.writer.wake_for_taker()

    def disconnect(self, taker: Taker) -> None:
        self._connected.remove(taker)
        self.takers.close(taker)
        self.roster.leave(taker)
        for delivery in taker.deliveries:
            self._hand_back(delivery)
        taker.deliveries = []

    def _hand_back(self, delivery: Delivery) -> None:
        """Spares unsent runs the wait for their leases to end. If this fails, they just wait."""
        items: list[Report] = [
            (row[1], row[0], RELEASED, _NEVER_DELIVERED, None) for row in delivery.rows
        ]
        with suppress(Unavailable):
            self.writer.submit(Reports(ANONYMOUS, items), len(items) * ITEM_BYTES).cancel()

    def _on_commit(self, committed: Committed) -> None:
        changes = committed.changes
        if self.roster.has_peers:
            self._tell_peers(committed)
        for run_id, mishap, job_name, lane_id in changes.mishaps:
            lane = committed.lanes[lane_id]
            about = {"run_id": run_id, "queue": lane.queue, "job_type": lane.job_type}
            log.warning(mishap, extra=about | ({"job_name": job_name} if job_name else {}))
        self.takers.tell_expired(committed.expired)
        now_hungry = self.takers.release(token for _, token in changes.ended_tries)
        if not committed.offered.issuperset(now_hungry):
            self.writer.wake_for_taker()
        self.takers.tell_cancelled(changes.cancelled_tries)
        for taker, delivery in committed.deliveries:
            if taker.closed:
                self._hand_back(delivery)
            else:
                self.takers.deliver(taker, delivery)
        self.waiters.tell(changes.finished_run_ids)
        self._tries_since_tidy += len(changes.ended_tries)

    def _tell_peers(self, committed: Committed) -> None:
        changes, committer = committed.changes, self._committer
        left_over = committer.ready_lanes and (changes.ready_lanes or committed.deliveries)
        freed_room = committer.any_queue_capped and changes.ended_tries
        if left_over or freed_room or changes.queues_changed:
            self._peers.send(Hint.READY)
        held_here = self.takers.holders
        if any(
            token not in held_here for _, token in changes.ended_tries + changes.cancelled_tries
        ):
            self._peers.send(Hint.LEASES)
        if changes.finished_run_ids:
            self._peers.send(Hint.FINISHED)

    def _on_hints(self, hints: set[Hint]) -> None:
        self.roster.has_peers = True
        if Hint.READY in hints:
            self.writer.survey_next_time()
            if self.takers.any_hungry():
                self.writer.wake()
        if Hint.LEASES in hints and self.takers.holders:
            self.writer.wake(survey=True, audit=True)
        if Hint.FINISHED in hints:
            self.waiters.check_soon()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            self.writer.give_up_if_stuck()
            self._database.interrupt_older_than(_INTERRUPT_AFTER_S)
            self.writer.wake(survey=True, audit=self._database.shared)
            if self._database.shared:
                self.waiters.check_soon()

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            if self._tries_since_tidy >= _TIDY_AFTER_TRIES:
                self._tries_since_tidy = 0
                await asyncio.to_thread(self._database.tidy)
