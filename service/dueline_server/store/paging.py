"""Cuts a page short by size, before its large values are read."""

from collections.abc import Sequence
from typing import Any

from dueline_server.domain.limits import REPLY_BUDGET_BYTES


def within_budget(
    sized: Sequence[Sequence[Any]], most: int, budget_bytes: int = REPLY_BUDGET_BYTES
) -> tuple[list[Any], bool]:
    """The leading keys of (key, size) pairs that fit, at least one; and whether any are left."""
    keys: list[Any] = []
    for key, size in sized[:most]:
        budget_bytes -= size
        if keys and budget_bytes < 0:
            break
        keys.append(key)
    return keys, len(keys) < len(sized)
