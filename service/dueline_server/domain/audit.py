"""What an audit entry says: who made a change, to what, and why."""

from collections.abc import Collection, Sequence
from enum import IntEnum, StrEnum
from typing import NamedTuple, TypeVar

from dueline_server.domain.times import instant_in_words

Value = TypeVar("Value")


class Kind(StrEnum):
    RUN = "run"
    JOB = "job"
    QUEUE = "queue"
    OTHER = "other"


class Effect(IntEnum):
    """What a change did to a record, where Explain may have to say who did it."""

    OTHER = 0
    PAUSED = 1
    # Of a job, it means that the job was deleted, which cancels its pending runs.
    CANCELLED = 2
    RETRIED = 3


class Subject(NamedTuple):
    """A record that a change touched. Its queue and tenant decide who may read the entry."""

    kind: Kind
    name: str
    queue: str | None
    tenant_id: int | None
    effect: Effect = Effect.OTHER


class Entry(NamedTuple):
    id: str
    at: int
    actor: str
    address: str
    method: str
    target: str
    # How many records it changed.
    changed: int
    reason: str
    details: str

    def in_words(self, noun: str) -> str:
        """Such as "The pause came from `ada` at 2027-01-31T09:00:00Z." """
        because = self.reason and f", with the reason \u201c{self.reason}\u201d"
        return f"The {noun} came from `{self.actor}` at {instant_in_words(self.at)}{because}."


def scope_of(subjects: Sequence[Subject]) -> tuple[str | None, int | None]:
    """The queue and the tenant that all the subjects share. A confined token cannot see None."""
    queues, tenants = {each.queue for each in subjects}, {each.tenant_id for each in subjects}
    return _only(queues), _only(tenants)


def _only(values: Collection[Value]) -> Value | None:
    return next(iter(values)) if len(values) == 1 else None
