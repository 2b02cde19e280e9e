"""Finds the transactions that a Django application has open. It never imports Django."""

import sys
from typing import Any


def is_in_test_transaction(connection: Any) -> bool:
    """Whether a `TestCase` has wrapped the connection in a transaction that never commits."""
    return any(block._from_testcase for block in connection.atomic_blocks)


def is_in_transaction(connection: Any) -> bool:
    """Whether the application is inside `atomic()`. A test's own transaction does not count."""
    if not is_in_test_transaction(connection):
        return bool(connection.in_atomic_block)
    # Inside a test's transaction, only a block with a savepoint can be rolled back by itself.
    return any(block.savepoint and not block._from_testcase for block in connection.atomic_blocks)


def database_in_transaction() -> str | None:
    """The key in DATABASES of a connection that this thread has inside `atomic()`, if any."""
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections is None or not sys.modules["django.conf"].settings.configured:
        return None
    opened = connections.all(initialized_only=True)
    return next((each.alias for each in opened if is_in_transaction(each)), None)
