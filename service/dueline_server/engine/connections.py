"""Workers' connections to this server: their coming and going, and what each commit tells them."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from dueline_server.domain import run_state
from dueline_server.domain.access import ANONYMOUS
from dueline_server.domain.errors import SchemaChanged, Unavailable
from dueline_server.domain.tries import LOST, RELEASED, Report, server_info
from dueline_server.engine.cluster.registry import Registry
from dueline_server.engine.commands.results import Reports
from dueline_server.engine.dispatch.consumers import Consumer, Consumers, Delivery, Notice
from dueline_server.engine.silence import SilenceWatch
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.engine.writer.group import Committed
from dueline_server.engine.writer.writer import Writer

_NEVER_DELIVERED = server_info("the worker went away before the run was sent")
_NEVER_STARTED = server_info("the worker stopped answering before it had started the run")


class Connections:
    def __init__(
        self, consumers: Consumers, writer: Writer, registry: Registry, *, shared: bool
    ) -> None:
        self._consumers = consumers
        self._writer = writer
        self._registry = registry
        self._shared = shared
        self._connected: set[Consumer] = set()
        self._watches: dict[Consumer, SilenceWatch] = {}
        self.is_draining = False

    def connect(self, consumer: Consumer) -> None:
        if self.is_draining:
            raise Unavailable("the server is shutting down")
        if isinstance(self._writer.trouble, SchemaChanged):
            raise Unavailable(str(self._writer.trouble))
        self._connected.add(consumer)
        self._registry.join(consumer)
        if self._shared:
            # The hint of a run that was just enqueued elsewhere may still be on its way.
            self._writer.expect_runs()

    def streams(self) -> list[Consumer]:
        return [consumer for consumer in self._connected if consumer.is_stream]

    def review(self, consumer: Consumer) -> None:
        """Call after changing what a consumer will take."""
        if self._consumers.review(consumer):
            self._writer.offer(consumer)

    def stall(self, stream_key: str) -> dict[int, str]:
        """Sends no more runs down this stream until it next speaks. Returns its runs by token."""
        for consumer in self._connected:
            if consumer.stream_key == stream_key:
                self._stall(consumer)
                return dict(consumer.run_ids)
        return {}

    def unread(self, stream_key: str, runs_read: int) -> dict[int, str]:
        """The runs, by token, that this stream was sent after its first `runs_read`."""
        for consumer, watch in self._watches.items():
            if consumer.stream_key == stream_key:
                return watch.sent_after(runs_read)
        return {}

    def _stall(self, consumer: Consumer) -> None:
        consumer.stalled = True
        self.review(consumer)

    def watch(self, consumer: Consumer) -> SilenceWatch:
        self._watches[consumer] = SilenceWatch(consumer, self._stall, self._give_up)
        return self._watches[consumer]

    def _give_up(self, consumer: Consumer, run_ids: Mapping[int, str]) -> None:
        """Records as lost the tries, by lease token, that a silent worker has not started."""
        holder_of, reports = self._consumers.holders.get, []
        for token, run_id in run_ids.items():
            # A stream that has closed holds nothing, but a later one may have taken the try over.
            if holder_of(token) is (None if consumer.closed else consumer):
                consumer.notify(Notice(run_id, token, still_held=False))
                reports.append(Report(run_id, token, LOST, _NEVER_STARTED))
        if reports:
            self._stall(consumer)
            self._report(reports)

    def recall(self, queues: Collection[str] | None = None) -> None:
        """Takes back the unstarted runs of every stream that serves one of the queues, or any."""
        for consumer in self._connected:
            if queues is None or any(queue in queues for queue in consumer.profile.queues):
                consumer.recall()

    def disconnect(self, consumer: Consumer) -> None:
        self._connected.remove(consumer)
        self._watches.pop(consumer, None)
        self._consumers.close(consumer)
        self._writer.offer(consumer)
        self._registry.leave(consumer)
        for delivery in consumer.deliveries:
            self._hand_back(delivery)
        consumer.deliveries = []

    def _hand_back(self, delivery: Delivery) -> None:
        self._report(
            [Report(r.id, r.lease_token, RELEASED, _NEVER_DELIVERED) for r in delivery.runs]
        )

    def _report(self, reports: Sequence[Report]) -> None:
        """Ends tries on the server's own word. If this fails, they end with their leases."""
        with suppress(Unavailable):
            self._writer.submit(
                Reports(ANONYMOUS, list(reports)), len(reports) * ITEM_BYTES
            ).cancel()

    def tell(self, committed: Committed) -> None:
        changes, dispatched, consumers = committed.changes, committed.dispatched, self._consumers
        consumers.tell_expired(changes.expired_tries)
        for consumer in consumers.release(changes.ended_tries) - dispatched.offered:
            self._writer.offer(consumer)
        consumers.tell_cancelled(changes.cancelled_tries)
        for consumer in dispatched.offered:
            consumer.was_offered = True
        for consumer, delivery in dispatched.deliveries:
            if consumer.closed:
                self._hand_back(delivery)
            else:
                consumers.deliver(consumer, delivery)
                if watch := self._watches.get(consumer):
                    watch.note_sent(delivery)
        if dispatched.damaged:
            self._report([run_state.damage_report(r.id, r.lease_token) for r in dispatched.damaged])

    def wake_all(self) -> None:
        for consumer in self._connected:
            consumer.has_news.set()

    def drain(self) -> None:
        """Takes no new consumer, and gives the others no more runs."""
        self.is_draining = True
        for consumer in self._connected:
            consumer.draining = True
            self._consumers.review(consumer)
        self.wake_all()
