"""One database transaction, and the record of what it changed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import sqlalchemy as sa

from dueline_server.domain.runs import Lane
from dueline_server.store.sql import Sql

Row = tuple[Any, ...]

NEVER = 2**62


class Contended(Exception):
    """The optimistic path met another writer or a duplicate: run again, cautiously."""


class Driver(Protocol):
    """What a transaction needs from its dialect."""

    def run(self, raw: Any, sql: Sql, rows: Sequence[Row], params: dict[str, Any]) -> list[Row]: ...

    def try_exclusive(self, raw: Any) -> bool: ...


@dataclass(slots=True)
class Changes:
    """What the rest of the server must hear about, once the transaction has committed."""

    new_lanes: dict[int, Lane] = field(default_factory=dict)
    ready_lanes: set[int] = field(default_factory=set)
    # The earliest new instant at which a run comes due, a try expires or a job ticks.
    promote_at: int = NEVER
    reap_at: int = NEVER
    tick_at: int = NEVER
    # (run id, lease token) of tries that ended, and of those whose worker should stop.
    ended_tries: list[tuple[str, int]] = field(default_factory=list)
    cancelled_tries: list[tuple[str, int]] = field(default_factory=list)
    finished_run_ids: list[str] = field(default_factory=list)
    queues_changed: bool = False
    # For the log: (run id, what befell it, job name, lane id).
    mishaps: list[tuple[str, str, str | None, int]] = field(default_factory=list)

    # For metrics. Runs of a batch mostly share a key, so these stay small.
    # (lane id, microseconds from due to started)
    waits: Counter[tuple[int, int]] = field(default_factory=Counter)
    # (lane id, outcome, microseconds from started to ended)
    outcomes: Counter[tuple[int, int, int]] = field(default_factory=Counter)
    # Microseconds from a tick to the storing of its run.
    tick_lateness: Counter[int] = field(default_factory=Counter)
    # Ticks by SkipReason; a span too long to count adds the least that it can be.
    skipped_ticks: Counter[int] = field(default_factory=Counter)


class Transaction:
    """Reads the time once, at its start.

    On PostgreSQL, writers of plain runs work side by side under row locks. Whatever counts
    before it writes (slots, queue limits, jobs, cancels) first calls `take_turn`, which leaves
    it the only writer. That is what SQLite always gives, so one body of rules serves both.
    """

    def __init__(
        self,
        driver: Driver,
        connection: sa.Connection,
        now: int,
        known_lanes: dict[int, Lane],
        *,
        exclusive: bool = False,
        cautious: bool = False,
    ) -> None:
        self.now = now
        self.known_lanes = known_lanes
        self.exclusive = exclusive
        # Look for duplicates before inserting, rather than trusting that there are none.
        self.cautious = cautious
        self.needed_turn = False
        self.writes = 0
        self.changes = Changes()
        # Slots that may have room, or too many holders, until `slots.settle` runs.
        self.unsettled_slots: set[str] = set()
        self._driver = driver
        self._connection = connection
        self._raw = connection.connection.dbapi_connection

    def take_turn(self) -> None:
        self.needed_turn = True
        if not self.exclusive:
            if not self._driver.try_exclusive(self._raw):
                raise Contended
            self.exclusive = True

    def run(self, sql: Sql, rows: Sequence[Row] = (), /, **params: Any) -> list[Row]:
        if sql.rows and not rows:
            return []
        self.writes += sql.writes
        return self._driver.run(self._raw, sql, rows, params)

    def execute(
        self, statement: sa.Executable, values: dict[str, Any] | None = None
    ) -> sa.CursorResult[*tuple[Any, ...]]:
        self.writes += statement.is_dml
        return self._connection.execute(statement, values)
