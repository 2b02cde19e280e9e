"""Changes to dictionaries that can be taken back together."""

from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_ABSENT = object()


class Journal:
    def __init__(self) -> None:
        self._replaced: list[tuple[dict[Any, Any], Any, Any]] = []

    def put(self, table: dict[Key, Value], key: Key, value: Value) -> None:
        self._replaced.append((table, key, table.get(key, _ABSENT)))
        table[key] = value

    def keep(self) -> None:
        self._replaced.clear()

    def take_back(self) -> None:
        """Undoes every `put` since the last `keep`."""
        while self._replaced:
            table, key, earlier = self._replaced.pop()
            if earlier is _ABSENT:
                del table[key]
            else:
                table[key] = earlier
