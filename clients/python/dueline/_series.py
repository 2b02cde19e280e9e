"""Tells whether repeated calls of one name are the calls that an earlier try made.

The SDK applies this to steps and the server to children, so that both follow one rule.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

Arguments = Mapping[str, str]
"""A digest of each argument's value, by the argument's name."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


@dataclass(slots=True)
class Series:
    """The calls of one name that are matched by their order.

    An argument may differ from call to call, as a loop's item does, or from try to try, as a
    refreshed token does. One that does both shows that the calls have been reordered or replaced.
    """

    varying: set[str] = field(default_factory=set)
    """The arguments that have differed among the calls of one try."""
    changed: set[str] = field(default_factory=set)
    """The arguments in which a call of this try differs from the stored call that it matched."""
    first: Arguments | None = None
    """The arguments of this try's first call."""

    def note(self, arguments: Arguments, stored: Arguments | None) -> list[str]:
        """Adds a call, and returns the arguments that show a mismatch, if any do."""
        if self.first is None:
            self.first = arguments
        self.varying |= _differing(arguments, self.first)
        self.changed |= _differing(arguments, stored or {})
        return sorted(self.varying & self.changed)


def _differing(one: Arguments, other: Arguments) -> set[str]:
    return {name for name in one.keys() & other.keys() if one[name] != other[name]}
