"""Spans, times and rates that are accepted read back the same once they are written out."""

import re
from datetime import UTC
from decimal import Decimal, localcontext

import typer

from dueline._command import words
from dueline._command.values import milliseconds
from dueline_cli import rates, values
from tests.fuzz.support import assert_readable, text_of

UNITS_MS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}

SEEDS = [
    *(b"250ms", b"1h 30M", b"1.5d", b"0", b"6M", b"soon"),
    *(b"-2h", b"now", b"2027-01-31T09:00:00.5+01:00", b"2027-01-31 09:00 UTC", b"2027-01-31"),
    *(b"100/s", b"api=5/10m,cost=2,shared"),
]
WORDS = [*UNITS_MS, ".", "/", "=", ",cost=", ",shared", "9" * 15, "0001-01-01T00:00", "\u0663"]


def check(data):
    text = text_of(data)
    return any([check_span(text), check_time(text), check_rate(text)])


def read(parser, refusal, *arguments):
    """None if the parser refuses, as it is documented to, with advice and not Python's words."""
    try:
        return parser(*arguments)
    except refusal as error:
        assert_readable(error)
        assert not str(error).startswith(("invalid literal", "Invalid literal", "Exceeds"))
        return None


def check_span(text):
    if (span := read(milliseconds, ValueError, text)) is None:
        return False
    *parts, _ = re.split("(ms|[smhd])", "".join(text.lower().split()))
    with localcontext(prec=2 * len(text) + 30):
        amounts = zip(parts[::2], parts[1::2], strict=True)
        assert span == round(sum(Decimal(number) * UNITS_MS[unit] for number, unit in amounts))
    if span < 10**15:
        assert milliseconds(words.span(span) or "0") == span
    return True


def check_time(text):
    if (time := read(values.moment, typer.BadParameter, "--at", text)) is None:
        return False
    assert time.tzinfo is UTC
    assert values.moment("--at", words.instant(time)) == time.replace(microsecond=0)
    return True


def check_rate(text):
    is_queue_rate = read(values.rate, typer.BadParameter, "--rate-limit", text) is not None
    if (rate := read(rates.read, ValueError, text)) is None:
        return is_queue_rate
    # The server refuses a rate with any of these at 0.
    if rate.limit and 0 < rate.per_ms < 10**15 and rate.cost:
        assert rates.read(rates.written(rate)) == rate
    return True
