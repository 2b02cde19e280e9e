"""A run's rates, and the format strings from which a task makes its keys and tags."""

import dataclasses
import re
import string
from collections.abc import Collection, Iterator, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from dueline._errors import InvalidArgumentError
from dueline._fields import build
from dueline.v1 import limit_pb2


@dataclasses.dataclass(frozen=True)
class RateLimit:
    """The tries that name `key` may cost at most `limit` in any window of `per_ms`.

    A key is per tenant, unless it is `shared`. The latest limit given for it applies.
    """

    key: str
    limit: int
    per_ms: int
    cost: int = 1
    shared: bool = False

    def to_proto(self) -> limit_pb2.KeyRateLimit:
        return build(limit_pb2.KeyRateLimit, **vars(self))

    @classmethod
    def from_proto(cls, rate: limit_pb2.KeyRateLimit) -> "RateLimit":
        return cls(rate.key, rate.limit, rate.per_ms, rate.cost or 1, rate.shared)


def rate_messages(rates: Any) -> list[limit_pb2.KeyRateLimit]:
    if not isinstance(rates, list | tuple) or not all(isinstance(r, RateLimit) for r in rates):
        raise InvalidArgumentError(f"rate_limits: must be a list of RateLimit, not {rates!r}")
    return [rate.to_proto() for rate in rates]


def tag_texts(tags: Mapping[str, Any]) -> dict[str, str]:
    """An id may be given as it is, and is stored as text."""
    if not isinstance(tags, Mapping):
        raise InvalidArgumentError(f"tags: must be a dict such as {{'order': 42}}, not {tags!r}")
    try:
        return {name: _FORMATTER.format_field(value, "") for name, value in tags.items()}
    except TypeError as error:
        raise InvalidArgumentError(f"tags: {error}") from None


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        """Other values have no text that equal ones are sure to share, which a key needs."""
        value = value.value if isinstance(value, Enum) else value
        if not isinstance(value, str | int | UUID | date | Decimal):
            raise TypeError(f"{value!r} is not text, a whole number, a UUID, a date or an enum")
        return format(value, format_spec)


_FORMATTER = _Formatter()


def _templates(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if key := options.get("concurrency_key"):
        yield "concurrency_key", key
    yield from (("rate_limits", rate.key) for rate in options.get("rate_limits") or ())
    yield from (("tags", text) for text in tag_texts(options.get("tags") or {}).values())


def arguments_named(
    options: Mapping[str, Any], task: str, known: Collection[str] | None
) -> set[str]:
    """The arguments that a task's keys and tags use. `known` is None if it takes any."""
    named = set()
    for option, template in _templates(options):
        try:
            fields = [field for _, field, _, _ in _FORMATTER.parse(template) if field is not None]
        except ValueError as error:
            raise InvalidArgumentError(f"{option}: {template!r}: {error}") from None
        for name in (re.split(r"[.\[]", field)[0] for field in fields):
            if not name.isidentifier() or (known is not None and name not in known):
                raise InvalidArgumentError(
                    f"{option}: {template!r} names {name!r}, which is not an argument of {task}; "
                    f"it has {', '.join(sorted(known or ())) or 'none'}"
                )
            named.add(name)
    return named


def filled_in(options: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A task's options, with the keys and tags that these arguments give."""

    def fill(option: str, template: str) -> str:
        try:
            text = _FORMATTER.vformat(template, (), arguments)
        except KeyError as missing:
            cause = f"the arguments, or the job's own params, have no {missing}"
            raise InvalidArgumentError(f"{option}: cannot fill in {template!r}: {cause}") from None
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{option}: cannot fill in {template!r}: {error}") from None
        if not text and option != "tags":
            raise InvalidArgumentError(f"{option}: {template!r} gives an empty key")
        return text

    filled = dict(options)
    if key := options.get("concurrency_key"):
        filled["concurrency_key"] = fill("concurrency_key", key)
    if rates := options.get("rate_limits"):
        filled["rate_limits"] = [
            dataclasses.replace(r, key=fill("rate_limits", r.key)) for r in rates
        ]
    if tags := options.get("tags"):
        filled["tags"] = {name: fill("tags", text) for name, text in tag_texts(tags).items()}
    return filled
