"""The kinds of value that a job's settings take, from an option or from a file.

Each kind reads a value into a field, writes the field back as a file has it, and describes itself
for JSON Schema. Reading raises ValueError with the cause.
"""

import json
import math
import re
from datetime import UTC, date, datetime, time
from typing import Any, ClassVar

import typer

from dueline._command import values as plain_values
from dueline_cli import rates, values, words

_WHOLE_NUMBER = re.compile(r"\s*[+-]?[0-9]{1,30}\s*")
_OVERLAP_POLICIES = ["buffer-one", "skip", "buffer-all", "replace"]
_SPAN_PATTERN = r"^(0|(\d+(\.\d+)?\s*(ms|s|m|h|d)\s*)+)$"


class Kind:
    wording: ClassVar[str]
    types: ClassVar[tuple[type, ...]]
    schema: ClassVar[dict[str, Any]]

    def store(self, holder: Any, field: str, given: Any) -> None:
        if type(given) not in self.types:
            raise self.misfit(given)
        self.assign(holder, field, self.read(given))

    def misfit(self, given: Any) -> ValueError:
        shown = json.dumps(given, default=str, ensure_ascii=False)
        return ValueError(f"must be {self.wording}, not {words.excerpt(shown)}")

    def read(self, given: Any) -> Any:
        return given

    def assign(self, holder: Any, field: str, value: Any) -> None:
        try:
            setattr(holder, field, value)
        except ValueError:
            cause = "is not Unicode text" if isinstance(value, str) else "is out of range"
            raise OutOfRange(cause) from None

    def written(self, value: Any) -> Any:
        return value


class OutOfRange(ValueError):
    """The value is well formed, and its field cannot hold it."""


class Text(Kind):
    wording, types = "text in quotes", (str,)
    schema: ClassVar = {"type": "string"}


class Whole(Kind):
    wording, types = "a whole number", (int, float, str)
    schema: ClassVar = {"type": "integer"}

    def read(self, given: Any) -> int:
        if isinstance(given, str) and _WHOLE_NUMBER.fullmatch(given):
            return int(given)
        if isinstance(given, str) or (isinstance(given, float) and not given.is_integer()):
            raise self.misfit(given)
        return int(given)


class Count(Whole):
    """A number for which the API reads 0 as the default of 1, and never as none or no limit."""

    wording = "a whole number, 1 or more"
    schema: ClassVar = {"type": "integer", "minimum": 1}

    def read(self, given: Any) -> int:
        if (count := super().read(given)) < 1:
            raise self.misfit(given)
        return count


class Number(Kind):
    wording, types = "a number", (int, float, str)
    schema: ClassVar = {"type": "number"}

    def read(self, given: Any) -> float:
        try:
            return float(given)
        except (ValueError, OverflowError):
            raise self.misfit(given) from None


class Flag(Kind):
    wording, types = "true or false", (bool,)
    schema: ClassVar = {"type": "boolean"}


class OppositeFlag(Flag):
    def read(self, given: bool) -> bool:
        return not given


class NestedFlag(Flag):
    """A flag of an optional message, which only true brings into being."""

    def assign(self, holder: Any, field: str, value: bool) -> None:
        if value != getattr(holder, field):
            super().assign(holder, field, value)


class Presence(Flag):
    """Whether a message is there at all."""

    def assign(self, holder: Any, field: str, value: bool) -> None:
        if value:
            getattr(holder, field).SetInParent()
        else:
            holder.ClearField(field)

    def written(self, value: Any) -> bool:
        return True


class Span(Kind):
    wording, types = 'a span with its unit, such as "30s", "90m" or "7d"', (str, int)
    schema: ClassVar = {"anyOf": [{"type": "string", "pattern": _SPAN_PATTERN}, {"const": 0}]}

    def read(self, given: str | int) -> int:
        if isinstance(given, int) and given != 0:
            raise self.misfit(given)
        return plain_values.milliseconds(str(given))

    def written(self, value: int) -> str:
        return words.span(value) or "0s"


class FiresInWindow(Flag):
    def assign(self, holder: Any, field: str, value: bool) -> None:
        if not (value or holder.max_misfire_window_secs):
            raise ValueError("false has no effect without misfire-window; set one, such as 1s")
        super().assign(holder, field, value)


class Timeout(Span):
    """A timeout of 0 is none, whatever the job's task declares."""

    def assign(self, holder: Any, field: str, value: int) -> None:
        super().assign(holder, field, value)
        holder.no_timeout = not value


class MisfireWindow(Span):
    """In whole seconds."""

    def assign(self, holder: Any, field: str, value: int) -> None:
        if not holder.max_misfire_window_secs:
            # With no window the flag had no effect, so a stored job's false was never chosen.
            holder.ClearField("run_immediately")
        super().assign(holder, field, -(-value // 1_000))

    def written(self, value: int) -> str:
        return super().written(value * 1_000)


class Time(Kind):
    wording, types = "a time with its zone, such as 2027-01-31T09:00:00Z", (datetime, date, str)
    schema: ClassVar = {"type": "string", "examples": ["2027-01-31T09:00:00+01:00"]}

    def read(self, given: date | str) -> datetime:
        text = str(given).strip()
        if text.lower() == "now" or text.startswith(("+", "-")):
            raise ValueError(f"{text!r} is relative, so each sync would move it; write the time")
        try:
            return values.moment("", text)
        except typer.BadParameter as error:
            raise ValueError(error.message.replace(", now, +10m or -2h", "")) from None

    def assign(self, holder: Any, field: str, value: datetime) -> None:
        getattr(holder, field).FromDatetime(value)

    def written(self, value: Any) -> datetime:
        moment: datetime = value.ToDatetime(UTC)
        return moment


class Dates(Kind):
    wording, types = "a list of dates, such as [2027-12-24]", (list, date, str)
    schema: ClassVar = {"type": ["array", "string"], "items": {"type": "string", "format": "date"}}

    def read(self, given: Any) -> list[str]:
        items = given if isinstance(given, list) else [given]
        if not all(type(item) in (date, str) for item in items):
            raise self.misfit(given)
        return [text for item in items for text in str(item).split(",")]

    def assign(self, holder: Any, field: str, value: list[str]) -> None:
        getattr(holder, field)[:] = value

    def written(self, value: Any) -> list[date]:
        return [date.fromisoformat(text.strip()) for text in value]


class Labels(Kind):
    wording, types = 'a table of text, such as { gpu = "a100" }', (dict, list, str)
    schema: ClassVar = {
        "type": ["object", "array", "string"],
        "additionalProperties": {"type": "string"},
        "items": {"type": "string", "pattern": "="},
    }

    def read(self, given: Any) -> dict[str, str]:
        items = [given] if isinstance(given, str) else given
        texts = items.values() if isinstance(items, dict) else items
        if not all(isinstance(text, str) for text in texts):
            raise self.misfit(given)
        return items if isinstance(items, dict) else plain_values.labels(items)

    def assign(self, holder: Any, field: str, value: dict[str, str]) -> None:
        holder.ClearField(field)
        getattr(holder, field).update(value)

    def written(self, value: Any) -> dict[str, str]:
        return dict(sorted(value.items()))


class Rates(Kind):
    wording, types = 'a list of rates, such as ["api=100/m"]', (list, str)
    schema: ClassVar = {"type": ["array", "string"], "items": {"type": "string", "pattern": "="}}

    def read(self, given: Any) -> list[Any]:
        items = [given] if isinstance(given, str) else given
        if not all(isinstance(text, str) for text in items):
            raise self.misfit(given)
        return [rates.read(text).to_proto() for text in items]

    def assign(self, holder: Any, field: str, value: list[Any]) -> None:
        holder.ClearField(field)
        getattr(holder, field).extend(value)

    def written(self, value: Any) -> list[str]:
        return list(map(rates.written, value))


class Overlap(Kind):
    wording, types = "buffer-one, skip, buffer-all or replace", (str,)
    schema: ClassVar = {"enum": _OVERLAP_POLICIES}

    def read(self, given: str) -> int:
        name = given.strip().lower().replace("_", "-")
        if name not in _OVERLAP_POLICIES:
            raise ValueError(f"{given!r} is not {self.wording}")
        # The list is in the order of the enum, which starts at 1.
        return _OVERLAP_POLICIES.index(name) + 1

    def written(self, value: int) -> str:
        return _OVERLAP_POLICIES[value - 1]


class Json(Kind):
    """A string is JSON text, and any other value stands for itself."""

    wording, types = "a table or JSON text", (str, dict, list, int, float, bool)
    schema: ClassVar = {"examples": [{"region": "eu"}, '{"region": "eu"}']}

    def read(self, given: Any) -> str:
        if isinstance(given, str):
            if not given.strip():
                raise ValueError("is empty, and JSON is needed")
            return given
        try:
            return _as_json(given)
        except (ValueError, RecursionError):
            raise ValueError("holds inf, nan or deep nesting, which JSON here cannot") from None

    def written(self, value: str) -> Any:
        """As a table only if that gives back the same text, which the server keeps exactly."""
        try:
            table = json.loads(value)
            if isinstance(table, dict) and _fits_toml(table) and _as_json(table) == value:
                return table
        except ValueError:
            pass
        return value


class Params(Json):
    """A task's arguments have names. Anything else is for a program, and must be JSON text."""

    def read(self, given: Any) -> str:
        text = super().read(given)
        if not isinstance(given, str | dict):
            raise ValueError(
                "must be a table of named arguments, such as { a = 5 }; for a handler that takes "
                f"this very value, write it as JSON text: '{words.excerpt(text)}'"
            )
        return text


def _as_json(value: Any) -> str:
    def iso(moment: date | time) -> str:
        return moment.isoformat()

    return json.dumps(
        value, default=iso, separators=(",", ":"), ensure_ascii=False, allow_nan=False
    )


def _fits_toml(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_fits_toml, value.values() if isinstance(value, dict) else value))
    if isinstance(value, int | float):
        return math.isfinite(value) if isinstance(value, float) else -(2**63) <= value < 2**63
    return value is not None
