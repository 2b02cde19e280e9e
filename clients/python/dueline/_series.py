"""Tells whether repeated calls of one name are the calls that an earlier try made.

The SDK applies this to steps and the server to children, so that both follow one rule.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

Arguments = Mapping[str, str]
"""A digest of each argument's value, by the argument's name."""

# Data with more keys than this is a collection and not a set of arguments.
_MAX_ARGUMENTS = 64
_MAX_NAME_CHARACTERS = 200


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def arguments_in(data: bytes) -> Arguments:
    """The keys of a JSON object are its arguments. Any other data is one argument, with no name."""
    with contextlib.suppress(ValueError, RecursionError):
        # Numbers stay text, so that two which differ only in their last digits are told apart.
        value = json.loads(data, parse_float=lambda digits: ["number", digits])
        if isinstance(value, dict) and 0 < len(value) <= _MAX_ARGUMENTS:
            return {
                name[:_MAX_NAME_CHARACTERS]: digest(json.dumps(each).encode())
                for name, each in value.items()
            }
    return {"": digest(data)}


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
        for name, value in arguments.items():
            if self.first.get(name, value) != value:
                self.varying.add(name)
            if stored and stored.get(name, value) != value:
                self.changed.add(name)
        return sorted(self.varying & self.changed) if self.changed else []


def children_differ(job_type: str, names: list[str]) -> str:
    """The message for a mismatch among children, given what `Series.note` returned."""
    what = ", ".join(repr(name) if name else "data" for name in names)
    return children_mismatch(job_type, f"their {what} differs from an earlier try's")


def children_mismatch(job_type: str, cause: str) -> str:
    return (
        f"the children of type {job_type!r} cannot be matched with those already added: {cause}; "
        "give each a key, such as the id of what it works on"
    )
