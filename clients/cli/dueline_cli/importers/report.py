"""Checks imported entries as a sync would, and writes them as a file of jobs."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from dueline_cli import output
from dueline_cli.commands.cron import tick_in_zone
from dueline_cli.importers.entries import Entry, NotCarried, Source
from dueline_cli.job_file import writing
from dueline_cli.job_file.reading import JobFile, add_job, key_in_file
from dueline_server.domain.errors import Faults
from dueline_server.domain.job_slips import slips_in
from dueline_server.domain.job_sync import checked_job
from dueline_server.domain.times import LATEST, to_timestamp

_TIMES_SHOWN = 3
_COMMENT_COLUMNS = 98
# These say what one job is, so they stay with it even if all jobs agree.
_NEVER_DEFAULTS = ("script", "command", "input", "params", "cron", "anchor")


def job_file(source: Source, owner: str, now_us: int) -> str:
    """Gives a fault to each entry that a sync would refuse, so that the rest can be synced."""
    times: dict[str, list[str]] = {}
    for entry in source.entries:
        if not entry.fault:
            try:
                if entry.name in times:
                    raise NotCarried(f"another entry is named {entry.name!r}; rename one")
                times[entry.name] = _next_times(entry, owner, now_us)
            except NotCarried as refusal:
                entry.fault = str(refusal)

    lines = [*_comment(f"Imported from {source.name}.")]
    for advice in source.advice:
        sentence, _, command = advice.partition("\n")
        lines += _comment(sentence, "- ") + ([_one_line(f"#     {command}")] if command else [])
    lines += ["", f"owner = {writing.toml(owner)}"]
    defaults = _shared([entry.table for entry in source.entries if not entry.fault])
    if defaults:
        lines += ["", "[defaults]"]
    for key, value in defaults.items():
        lines += [*_comment(source.reasons.get(key, "")), f"{key} = {writing.toml(value)}"]
    for entry in source.entries:
        lines += ["", *_entry_lines(entry, defaults, times.get(entry.name, []))]
    return "\n".join(lines)


def _next_times(entry: Entry, owner: str, now_us: int) -> list[str]:
    """Raises NotCarried with what a sync would say."""
    file, refused = JobFile(owner, [], {}, {}), Faults()
    causes = add_job(file, entry.name, entry.table, {})
    [job] = file.jobs
    if not causes:
        checked = refused.check(checked_job, job)
        if checked:
            definition, timetable = checked.definition, checked.timetable
        faults = list(refused) or slips_in(definition, timetable, type(job)(), now_us)
        causes = {key_in_file(field): cause for field, cause in faults}
    if causes:
        raise NotCarried("; ".join(f"{key}: {cause}" for key, cause in causes.items()))
    ticks = map(to_timestamp, islice(timetable.between(now_us + 1, LATEST), _TIMES_SHOWN))
    return [tick_in_zone(tick, job.timezone) for tick in ticks if tick]


def _shared(tables: list[dict[str, Any]]) -> dict[str, Any]:
    """For each key that all jobs have, the value that most of them give it."""
    shared: dict[str, Any] = {}
    for key, first in tables[0].items() if tables else ():
        if key in _NEVER_DEFAULTS or not all(key in table for table in tables):
            continue
        values = [table[key] for table in tables]
        if isinstance(first, dict):
            if common := {k: v for k, v in first.items() if all(e.get(k) == v for e in values)}:
                shared[key] = common
        else:
            [(value, times)] = Counter(values).most_common(1)
            if times * 2 > len(tables):
                shared[key] = value
    return shared


def _entry_lines(entry: Entry, defaults: dict[str, Any], times: list[str]) -> Iterator[str]:
    yield from map(_one_line, entry.comments)
    yield _one_line(f"# {entry.place}: {entry.text}")
    if entry.fault:
        yield from _comment(entry.fault, "NOT IMPORTED: ")
        return
    yield f"# next: {', '.join(times)}"
    for warning in entry.warnings:
        yield from _comment(warning, "warning: ")
    yield writing.header(entry.name)
    for key, value in entry.table.items():
        if key in defaults and isinstance(value, dict):
            value = {name: item for name, item in value.items() if name not in defaults[key]}
        if value != defaults.get(key) and value != {}:
            yield f"{key} = {writing.toml(value)}"


def _comment(text: str, label: str = "") -> list[str]:
    return textwrap.wrap(
        _one_line(text),
        _COMMENT_COLUMNS,
        initial_indent=f"# {label}",
        subsequent_indent="#   " if label else "# ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _one_line(text: str) -> str:
    """Spells out control characters, so that a source's text cannot end its comment."""
    return output.as_text(text.replace("\t", " "))
