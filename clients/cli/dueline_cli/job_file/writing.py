"""Writes jobs as TOML: a whole file, or what a sync changes in them."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from dueline_cli import words
from dueline_cli.job_settings import SETTINGS, definition_of, without_defaults

if TYPE_CHECKING:
    from dueline.v1.job_pb2 import Job
    from dueline.v1.service_pb2 import JobChange

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
# Longer lists get a line for each item, so that a change to one is a change to one line.
_MAX_ITEMS_ON_A_LINE = 6


def job_file(owner: str, jobs: Iterable["Job"]) -> str:
    lines = [f"owner = {toml(owner)}"]
    for job in jobs:
        lines += ["", header(job.job_name)]
        for key, value in without_defaults(job).items():
            if isinstance(value, list) and len(value) > _MAX_ITEMS_ON_A_LINE:
                lines += [f"{key} = [", *(f"  {toml(item)}," for item in value), "]"]
            else:
                lines.append(f"{key} = {toml(value)}")
    return "\n".join(lines)


def header(job_name: str) -> str:
    return f"[jobs.{_key(job_name)}]"


def for_standard_output(text: str) -> str:
    """TOML is UTF-8, so in any other encoding only ASCII can be written as it is."""
    if (sys.stdout.encoding or "utf-8").lower() == "utf-8":
        return text
    return re.sub(r"[^\0-\x7f]", lambda found: _escaped(found[0]), text)


def settings_of(job: "Job") -> Iterator[str]:
    for key, value in without_defaults(job).items():
        yield f"{key} = {words.excerpt(toml(value))}"


def differences(change: "JobChange") -> Iterator[str]:
    before, after = (
        {"owner": job.owner or None, "enabled": job.enabled, **definition_of(job)}
        for job in (change.before, change.after)
    )
    for key in ["owner", *(setting.key for setting in SETTINGS)]:
        old, new = before.get(key), after.get(key)
        if isinstance(old, list) and isinstance(new, list):
            moves = [f"-{item}" for item in old if item not in new]
            moves += [f"+{item}" for item in new if item not in old]
            if moves:
                yield f"{key}: {words.excerpt(' '.join(moves))}"
        elif (texts := (_shown(old), _shown(new)))[0] != texts[1]:
            yield f"{key}: {' -> '.join(map(words.excerpt, texts))}"


def _shown(value: Any) -> str:
    return "(none)" if value is None else toml(value)


def toml(value: Any) -> str:
    """One value on one line. Libraries write tables as sections, and leave U+202E and its kin."""
    if isinstance(value, dict):
        members = ", ".join(f"{_key(key)} = {toml(item)}" for key, item in value.items())
        return f"{{ {members} }}" if members else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    if isinstance(value, datetime | date):
        return value.isoformat().replace("+00:00", "Z")
    # A literal string spares escapes. It cannot have any, so it is only for printable ASCII.
    if isinstance(value, str) and re.fullmatch("[ -&(-~]*", value) and {'"', "\\"} & set(value):
        return f"'{value}'"
    # JSON's strings, numbers and booleans are TOML's too.
    text = json.dumps(value, ensure_ascii=False)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else _escaped(c) for c in text)
    )


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else toml(name)


def _escaped(character: str) -> str:
    return f"\\U{ord(character):08X}" if ord(character) > 0xFFFF else f"\\u{ord(character):04X}"
