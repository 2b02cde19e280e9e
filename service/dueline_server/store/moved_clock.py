"""The clock of `serve --test-clock`, and the record in the database of how far it has been moved.

The table is not part of the schema. It is made at the first move, so no other database has it.
"""

import sqlalchemy as sa

from dueline_server.domain.times import span_in_words
from dueline_server.store.db.database import CannotOpen, Database, system_clock
from dueline_server.store.db.transaction import Transaction

_test_clock = sa.Table(
    "test_clock", sa.MetaData(), sa.Column("ahead_us", sa.BigInteger, nullable=False)
)


class MovableClock:
    """Runs as the host's clock does, but some way ahead of it."""

    def __init__(self) -> None:
        self.ahead_us = 0

    def __call__(self) -> int:
        return system_clock() + self.ahead_us


def save(tx: Transaction, ahead_us: int) -> None:
    tx.execute(sa.schema.CreateTable(_test_clock, if_not_exists=True))
    tx.execute(_test_clock.delete())
    tx.execute(_test_clock.insert().values(ahead_us=ahead_us))


def read(database: Database) -> int:
    """How far ahead of the real time the database is; 0 unless a test clock has moved it."""
    if database.shared:
        return 0
    with database.engine.connect() as connection:
        if not sa.inspect(connection).has_table(_test_clock.name):
            return 0
        return connection.scalar(sa.select(_test_clock)) or 0


def refuse_if_moved(database: Database) -> None:
    """On the real clock, its runs and jobs would wait for times that are still far off."""
    if ahead_us := read(database):
        raise CannotOpen(
            f"a test clock has moved {database.location} {span_in_words(ahead_us)} ahead, so only "
            "--test-clock can serve it; use another database for real work"
        )
