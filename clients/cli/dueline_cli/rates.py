"""A rate of a key, as it is written in an option or a file: `api=100/m,cost=5,shared`."""

import re
from typing import TYPE_CHECKING

import typer

import dueline
from dueline_cli import values, words

if TYPE_CHECKING:
    from dueline.v1.limit_pb2 import KeyRateLimit

_RATE = re.compile(r"(.+?)=\s*(\d+\s*/[^,=]+)(?:,\s*cost=(\d{1,15}))?(,\s*shared)?\s*")


def read(text: str) -> "dueline.RateLimit":
    """Raises ValueError with the cause."""
    if not (found := _RATE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a rate such as api=100/m or api=100/m,cost=5,shared")
    key, rate, cost, shared = found.groups()
    try:
        limit, per_ms = values.rate("", rate) or (0, 0)
    except typer.BadParameter as error:
        raise ValueError(error.message) from None
    return dueline.RateLimit(key, limit, per_ms, int(cost or 1), bool(shared))


def from_option(texts: list[str] | None) -> "list[dueline.RateLimit] | None":
    try:
        return list(map(read, texts or ())) or None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--rate-limit") from None


def written(rate: "KeyRateLimit") -> str:
    cost = f",cost={rate.cost}" if rate.cost > 1 else ""
    return f"{rate.key}={rate.limit}/{words.span(rate.per_ms)}{cost}{',shared' * rate.shared}"
