"""What an importer makes of its source."""

from dataclasses import dataclass, field
from typing import Any

# The server's limit on a job's concurrency. Cron and beat have none.
UNLIMITED_CONCURRENCY = 1_000


class NotCarried(Exception):
    """No job would do what this entry does. The message has the cause, and what to do."""


@dataclass
class Entry:
    """One schedule of the source, or one part of the source that could not be read."""

    # Where it is, such as "line 7".
    place: str
    # As the source has it.
    text: str
    name: str = ""
    # The job's keys and values, as in a file of jobs.
    table: dict[str, Any] = field(default_factory=dict)
    # The source's own comments above it.
    comments: list[str] = field(default_factory=list)
    # What its author should check, although it is carried over.
    warnings: list[str] = field(default_factory=list)
    # Why it is not carried over; empty if it is.
    fault: str = ""


@dataclass
class Source:
    name: str
    entries: list[Entry]
    # What the user has left to do, for the top of the file. A second line in one is a command.
    advice: list[str]
    # By key, a comment on why the jobs have that default.
    reasons: dict[str, str]


def checked_zone(name: str) -> str:
    """The zone's proper name. Raises NotCarried."""
    from dueline_server.domain.errors import Invalid
    from dueline_server.domain.zones import find_zone

    try:
        return find_zone(name).name
    except Invalid as error:
        raise NotCarried(str(error).removeprefix("timezone: ")) from None
