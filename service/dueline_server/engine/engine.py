"""Puts the moving parts together, and tells each of them what a commit has changed."""

import asyncio
import copy
import logging
import secrets
from contextlib import suppress
from functools import partial

from dueline_server.domain.errors import SchemaChanged, Unavailable
from dueline_server.domain.inbox import RunDecoder
from dueline_server.engine import job_health
from dueline_server.engine.advancing import ClockAdvancer
from dueline_server.engine.cluster.peers import Hint, Peers
from dueline_server.engine.cluster.registry import Registry
from dueline_server.engine.cluster.task_conflicts import TaskConflicts
from dueline_server.engine.connections import Connections
from dueline_server.engine.dispatch.consumers import Consumers
from dueline_server.engine.maintenance.inbox import Inbox
from dueline_server.engine.maintenance.loops import Loops
from dueline_server.engine.maintenance.old_snapshots import OldSnapshots
from dueline_server.engine.maintenance.poller import Poller
from dueline_server.engine.maintenance.pruner import Pruner, Retention
from dueline_server.engine.maintenance.survey import Survey
from dueline_server.engine.maintenance.ticker import Ticker
from dueline_server.engine.maintenance.timed import TimedLoops
from dueline_server.engine.maintenance.vacuum import Vacuum
from dueline_server.engine.maintenance.watchdog import Watchdog
from dueline_server.engine.storage import FollowUp, Storage
from dueline_server.engine.watchers import Watchers
from dueline_server.engine.writer.group import Committed
from dueline_server.engine.writer.writer import Writer
from dueline_server.store.changes import Paused, RunWarning, TryEnded
from dueline_server.store.cluster import presence
from dueline_server.store.db.database import Database
from dueline_server.store.moved_clock import MovableClock

log = logging.getLogger(__name__)

_GOODBYE_TIMEOUT_S = 2.0


class Engine:
    def __init__(
        self,
        database: Database,
        retention: Retention,
        decode_run: RunDecoder,
        *,
        ticking: bool,
        real_time: bool,
        test_clock: MovableClock | None = None,
    ) -> None:
        self.server_id = server_id = secrets.token_hex(6)
        self.retention = retention
        self.shares_database = database.shared
        self._is_stopping = False
        self._database = database
        self._has_started = False

        self.consumers = Consumers()
        self.writer = writer = Writer(database, server_id, self.consumers, real_time=real_time)
        self.storage = storage = Storage(database, writer)
        self.registry = Registry(storage, server_id, ticking=ticking)
        self.connections = Connections(
            self.consumers, writer, self.registry, shared=database.shared
        )
        self.task_conflicts = TaskConflicts(storage, writer, self.registry, shared=database.shared)
        self.watchers = Watchers(storage)
        self._peers = Peers(database, server_id, self._on_hints)

        self.loops = Loops()
        self.ticker = Ticker(storage, server_id)
        self.pruner = Pruner(storage, retention)
        self.inbox = Inbox(database, storage, decode_run)
        self.old_snapshots = OldSnapshots(storage)
        self._timed = TimedLoops(storage, writer, self.ticker if ticking else None)
        self._survey = Survey(storage, writer)
        self._vacuum = Vacuum(database)
        self.poller = Poller(database, storage, writer, self._timed)

        writer.commit_listeners.append(self._on_commit)
        writer.health_listeners.append(self._on_health)
        self.poller.listeners.append(self._on_poll)
        self.advancer: ClockAdvancer | None = None
        if test_clock:
            catch_up = self._follow_test_clock
            self.advancer = ClockAdvancer(
                test_clock, storage, writer, self.connections, self._timed, catch_up
            )

    @property
    def stopping(self) -> bool:
        """Whether streams and waits should end, so that their callers go to another server."""
        return self._is_stopping or isinstance(self.writer.trouble, SchemaChanged)

    def following_changes_with(self, follow_up: FollowUp) -> "Engine":
        """A view for one call. The engine's own parts go on using the plain storage."""
        view = copy.copy(self)
        view.storage = self.storage.following_changes_with(follow_up)
        return view

    async def start(self) -> None:
        loops = self.loops
        loops.start("writer", self.writer.run)
        loops.start("silence watch", self.poller.watch_for_silence)
        if self.shares_database:
            # First, as a stalled server may hold a lock that the start needs.
            loops.start("watchdog", Watchdog(self._database).run)
        await self._take_over()
        await self._survey.run_once()
        await self.poller.run_once()
        await self.registry.publish()
        self._has_started = True

        loops.start("poller", self.poller.run)
        loops.start("registry", self.registry.run)
        loops.start("task conflicts", self.task_conflicts.run)
        loops.start("watchers", self.watchers.run)
        loops.start("pruner", self.pruner.run)
        loops.start("inbox", self.inbox.run)
        self._timed.start(loops)
        loops.start_on_alarm("survey", self._survey.alarm, self._survey.run_once)
        if self.shares_database:
            loops.start("listener", self._peers.run_listener)
            loops.start("notifier", self._peers.run_sender)
            loops.start("snapshot watch", self.old_snapshots.run)
            loops.start_on_alarm("vacuum", self._vacuum.alarm, self._vacuum.run_once)
            # Tells the others that they are no longer alone.
            self._peers.send(Hint.READY)

    async def _take_over(self) -> None:
        if not self.shares_database:
            await self.storage.change(lambda tx: presence.forget_servers(tx, None))
        after: str | None = ""
        while after is not None:
            after = await self.storage.change(partial(job_health.reconsider_broken, after=after))

    def begin_stopping(self) -> None:
        """Hands out no more runs, and ends every wait."""
        self._is_stopping = True
        self.watchers.tell_all()
        self.connections.drain()

    async def stop(self) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_GOODBYE_TIMEOUT_S):
                await self.storage.change(lambda tx: presence.forget_servers(tx, [self.server_id]))
        await self.loops.stop()
        self._database.interrupt_older_than(_GOODBYE_TIMEOUT_S / 2)
        await asyncio.to_thread(self.inbox.close)
        await asyncio.to_thread(self.writer.close)
        await asyncio.to_thread(self.storage.close)

    async def catch_up(self) -> None:
        """Does now what alarms and polls would do soon. For when the clock has been moved."""
        await self.poller.run_once()
        await self._timed.run_once()
        await self.inbox.run_once()
        await self.task_conflicts.run_once()
        await self._survey.run_once()

    async def _follow_test_clock(self) -> None:
        # First, or the server and its workers would seem to have been gone since the last stop.
        await self.registry.publish()
        await self.catch_up()

    def _on_commit(self, committed: Committed) -> None:
        if self.registry.has_peers:
            self._tell_peers(committed)
        self.connections.tell(committed)
        updated = committed.changes.updated_queues.values()
        queues = {settings.name for settings in updated if settings.paused}
        if (of_any_queue := committed.changes.of(Paused)) or queues:
            self.connections.recall(None if of_any_queue else queues)
            if self.registry.has_peers:
                self._peers.send(Hint.RECALL)
        if committed.now is not None:
            self._set_alarms(committed, committed.now + committed.took_us)
        self.watchers.tell(committed.changes.finished_run_ids)
        for message, run_id, job_name, lane_id in committed.changes.of(RunWarning):
            lane = committed.lanes[lane_id]
            about = {"run_id": run_id, "queue": lane.queue, "job_type": lane.job_type}
            log.warning(message, extra=about | ({"job_name": job_name} if job_name else {}))

    def _set_alarms(self, committed: Committed, now: int) -> None:
        self._timed.set_alarms(committed.changes, now)
        self._vacuum.count_tries(len(committed.changes.ended_tries))
        self.pruner.count_finished(len(committed.changes.finished_run_ids))
        if committed.has_recovered and self._has_started:
            # A commit that was cut off may have happened, and the feed may have moved on.
            self._survey.alarm.ring()
            self.writer.audit()

    def _on_health(self) -> None:
        if self.stopping:
            self.watchers.tell_all()
            self.connections.wake_all()

    def _on_poll(self, now: int) -> None:
        self._survey.ring_if_due(now)
        if self.shares_database:
            self.watchers.check_soon()

    def _tell_peers(self, committed: Committed) -> None:
        changes, capped = committed.changes, self.poller.capped_queues
        if committed.dispatched.has_fed:
            self._peers.send(Hint.READY)
        capped.update(name for name, new in changes.updated_queues.items() if new.concurrency_limit)
        ended_in = (committed.lanes[ended.lane_id].queue for ended in changes.of(TryEnded))
        if changes.updated_queues or not capped.isdisjoint(ended_in):
            self._peers.send(Hint.ROOM)
        held_here = self.consumers.holders.keys()
        # A worker knows of the tries that it has reported on, so only the others are urgent.
        if not (held_here >= changes.expired_tries.keys() | changes.cancelled_tries.keys()):
            self._peers.send(Hint.LEASES)
        if changes.finished_run_ids:
            self._peers.send(Hint.FINISHED)

    def _on_hints(self, hints: set[Hint]) -> None:
        self.registry.has_peers = True
        if Hint.READY in hints:
            self.writer.expect_runs()
        if Hint.ROOM in hints:
            self.writer.expect_room()
        if Hint.LEASES in hints:
            self.writer.audit()
        if Hint.RECALL in hints:
            self.connections.recall()
        if Hint.FINISHED in hints:
            self.watchers.check_soon()
