"""The first ready runs of many lanes, read in a few statements for all who want them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs import ready
from dueline_server.store.runs.ready import Head, WithSpec


class Source(NamedTuple):
    """A lane, or one tenant's share of it."""

    lane_id: int
    tenant_id: int | None = None


class Heads:
    """Ask, send, receive, then take."""

    def __init__(self) -> None:
        self._asked: dict[Source, int] = defaultdict(int)
        self._sent: list[tuple[list[Source], int, Reply[Head]]] = []
        self._read: dict[Source, list[Head]] = {}
        # The sources that may have more runs than were read.
        self._cut_short: set[Source] = set()
        self._taken: set[int] = set()

    def ask(self, sources: Iterable[Source], most: int) -> None:
        for source in sources:
            self._asked[source] += most

    def send(self, tx: Transaction, ceiling: int, *, with_spec: WithSpec) -> None:
        """Sources whose limits are within a factor of two share a statement."""
        alike = defaultdict(list)
        for source, most in self._asked.items():
            alike[source.tenant_id is None, min(most, ceiling).bit_length()].append(source)
        for (is_whole_lane, _), sources in alike.items():
            most = min(ceiling, max(map(self._asked.__getitem__, sources)))
            if is_whole_lane:
                reply = ready.send_heads(
                    tx, [source.lane_id for source in sources], most, with_spec=with_spec
                )
            else:
                reply = ready.send_tenant_heads(tx, sources, most, with_spec=with_spec)
            self._sent.append((sources, most, reply))

    def receive(self) -> None:
        for sources, most, reply in self._sent:
            read: dict[Any, list[Head]] = {source: [] for source in sources}
            if sources[0].tenant_id is None:
                for lane_id, heads in groupby(reply.rows, attrgetter("lane_id")):
                    read[lane_id, None] += heads
            else:
                for head in reply.rows:
                    read[head.lane_id, head.tenant_id].append(head)
            for source, found in read.items():
                found.sort()
                if len(found) == most:
                    self._cut_short.add(source)
            self._read |= read

    def left_in(self, source: Source) -> list[Head]:
        heads, taken = self._read[source], self._taken
        if not taken or taken.isdisjoint(map(attrgetter("seq"), heads)):
            return heads
        return [head for head in heads if head.seq not in taken]

    def last_read(self, source: Source) -> Head | None:
        """Runs that were not read may come right after this one. None if all were read."""
        return self._read[source][-1] if source in self._cut_short else None

    def take_late(self, now: int) -> list[Head]:
        """Those whose start deadline has passed, which no worker may have."""
        late = [
            head
            for _, _, reply in self._sent
            for head in filter(attrgetter("start_deadline_at"), reply.rows)
            if (head.start_deadline_at or 0) <= now
        ]
        self.take(head.seq for head in late)
        return late

    def take_held_back(self) -> dict[int, str]:
        """By seq, what keeps each run from starting for now."""
        held = {
            head.seq: head.held_back_by or ""
            for _, _, reply in self._sent
            for head in filter(attrgetter("held_back_by"), reply.rows)
        }
        self.take(held)
        return held

    def windows_ms(self) -> dict[int, int]:
        """By seq, the shortest window of each run that holds rates."""
        return {
            head.seq: head.window_ms or 0
            for _, _, reply in self._sent
            for head in filter(attrgetter("window_ms"), reply.rows)
        }

    def take(self, seqs: Iterable[int]) -> None:
        self._taken.update(seqs)

    def count_read(self, source: Source) -> int:
        return len(self._read[source])

    def whole_lanes(self) -> Iterator[Source]:
        return (source for source in self._read if source.tenant_id is None)
