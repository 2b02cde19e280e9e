"""Words values for people, in a worker's log and in the output of the `dueline` command."""

import contextlib
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import Any

_UNITS_MS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1))
# Enough of a payload or an error to recognise it. --json has the whole.
_EXCERPT_CHARACTERS = 200
# Controls, line separators, marks that reorder text, and halves of characters.
_ACTS_ON_TERMINAL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(value: object) -> str:
    """On one line, with what a terminal would obey spelled out."""
    return _ACTS_ON_TERMINAL.sub(lambda found: ascii(found[0])[1:-1], str(value))


def instant(moment: datetime, zone: tzinfo = UTC) -> str:
    return moment.astimezone(zone).isoformat(timespec="seconds").replace("+00:00", "Z")


def span(milliseconds: int) -> str:
    """Exact, in the form that options take: "1h30m". Empty for 0."""
    text = ""
    for unit, size in _UNITS_MS:
        whole, milliseconds = divmod(milliseconds, size)
        text += f"{whole}{unit}" if whole else ""
    return text


def age(milliseconds: int) -> str:
    """Rounded down to the second once it is that long."""
    return span(milliseconds if milliseconds < 1_000 else milliseconds // 1_000 * 1_000)


def excerpt(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _EXCERPT_CHARACTERS else f"{text[:_EXCERPT_CHARACTERS]}..."


def applied(reply: Any) -> str:
    """What applying a manifest changed."""
    if not reply.changed:
        return "no changes"
    has_job_changes = reply.created or reply.updated or reply.retired
    return job_counts(reply) if has_job_changes else "capabilities changed"


def job_counts(reply: Any) -> str:
    """What a manifest or a sync did to jobs."""
    kinds = [k for k in ("created", "updated", "retired", "unchanged") if getattr(reply, k)]
    return ", ".join(f"{len(getattr(reply, kind)):,} {kind}" for kind in kinds)


@contextlib.contextmanager
def own_warnings() -> Iterator[None]:
    """For a command that shows a reply's warnings itself, so that the SDK does not log them too."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    log = logging.getLogger("dueline.jobs")
    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)
