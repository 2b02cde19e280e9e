"""The settings of a run that no query needs, and the JSON in which they are stored."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from dueline_server.domain.retries import Retries

DEFAULT_MAX_CHILDREN = 1_000
DEFAULT_MAX_DEPTH = 10

# Pairs of a name and its value, sorted.
Tags = tuple[tuple[str, str], ...]


class Rate(NamedTuple):
    """A `KeyRateLimit`. It is stored as a JSON array, so its fields must keep their order."""

    key: str
    limit: int
    per_ms: int
    cost: int
    shared: bool


class Spec(NamedTuple):
    """Its JSON leaves out the defaults, so the defaults are part of the stored format."""

    retries: Retries = Retries()
    binary: bool = False
    actor_json: str = "null"
    traceparent: str = ""
    # Applies again if the run is retried after its key has been pruned.
    concurrency_limit: int = 1
    job_revision: int = 0
    root_run_id: str = ""
    depth: int = 0
    max_children: int = DEFAULT_MAX_CHILDREN
    max_depth: int = DEFAULT_MAX_DEPTH
    start_within_ms: int = 0
    # It runs even if a run in its `after` does not succeed.
    runs_after_failure: bool = False
    # It can never run: it stands for a call in SQL that was refused, or is on a corrupt page.
    is_refused: bool = False
    # What was stored could not be read, so the other fields are only defaults.
    is_damaged: bool = False
    # A bit for each field of the retry policy and the timeout that its task may decide. See
    # `domain.task_policies`.
    unset: int = 0
    # The seq of the event that started its root run, if one did.
    event_seq: int = 0
    tags: Tags = ()
    # The id of the run that RepeatRun made it from.
    repeat_of: str = ""
    # For a repeat, the instant from which the first run of its line heard events.
    hears_since: int = 0
    ordered: bool = False
    # A run above it is ordered.
    is_below_ordered: bool = False
    rates: tuple[Rate, ...] = ()

    @property
    def is_from_event(self) -> bool:
        return bool(self.event_seq) and not self.depth

    def without_rates(self) -> "Spec":
        return self._replace(rates=()) if self.rates else self

    def encode(self) -> bytes:
        return _encoded(self)

    @staticmethod
    def decode(stored: bytes) -> "Spec":
        """Never raises, as one bad row must not stop other runs. Unknown keys are ignored."""
        return _decode_small(stored) if len(stored) <= _SMALL_SPEC_BYTES else _decode_large(stored)


def _decode(stored: bytes) -> Spec:
    try:
        fields = json.loads(stored)
        fields["tags"] = tuple((str(name), str(value)) for name, value in fields.get("tags", ()))
        fields["rates"] = tuple(map(_stored_rate, fields.get("rates", ())))
        return Spec(Retries(**_known(Retries, fields)), **_known(Spec, fields))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return Spec(is_damaged=True)


# Runs with keys or tags of their own have many different specs, and each is read several times.
# Few large ones are kept, to bound the memory.
_SMALL_SPEC_BYTES = 512
_decode_small, _decode_large = lru_cache(16_384)(_decode), lru_cache(256)(_decode)


def _stored_rate(fields: list[Any]) -> Rate:
    rate = Rate(*fields)
    if list(map(type, rate)) != [str, int, int, int, bool] or min(rate[1:4]) < 1:
        raise TypeError("rates")
    return rate


def _known(record: type[Spec | Retries], fields: dict[str, Any]) -> dict[str, Any]:
    defaults = record._field_defaults
    known = {name: value for name, value in fields.items() if name in defaults}
    for name, value in known.items():
        kind = type(defaults[name])
        if not isinstance(value, (int | float) if kind is float else kind):
            raise TypeError(name)
    return known


_COMPACT_JSON = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)


@lru_cache(maxsize=256)
def _encoded(spec: Spec) -> bytes:
    fields = {**_without_defaults(spec.retries), **_without_defaults(spec)}
    fields.pop("retries", None)
    return _COMPACT_JSON.encode(fields).encode()


def _without_defaults(record: Spec | Retries) -> dict[str, object]:
    return {
        name: value
        for (name, default), value in zip(record._field_defaults.items(), record, strict=True)
        if value != default
    }
