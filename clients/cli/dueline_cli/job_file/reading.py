"""Reads a file of jobs, and names each fault with its job and key."""

import difflib
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

from dueline.v1.job_pb2 import Job
from dueline_cli import words
from dueline_cli.job_file import commands
from dueline_cli.job_file.defaults import with_defaults
from dueline_cli.job_settings import SETTINGS, key_of, with_unit
from dueline_cli.output import FileError

# Twice what one request can carry.
_MAX_FILE_BYTES = 32 * 1024 * 1024
# The server's limit on one sync.
_MAX_JOBS = 10_000

_FAULT_OF_JOB = re.compile(r"jobs\[\d+\]\.([\w.]+): (.*?) \(job (['\"].*?['\"])\)(?:; |$)")

_KEYS = [*(setting.key for setting in SETTINGS), *commands.MEANINGS]
_EXCLUSIVE_KEYS = (("paused", "enabled"), ("script", "command"), ("params", "command"))
# People also reach for the API's names.
_KEY_BY_SPELLING = {s.field.rpartition(".")[2].replace("_", "-"): s.key for s in SETTINGS[::-1]} | {
    key: key for key in _KEYS
}


class JobFile(NamedTuple):
    owner: str
    jobs: list[Job]
    # By job name, the keys that say how to run its command, for each job that has one.
    commands: dict[str, dict[str, Any]]
    # By job name, the keys whose values come from [defaults] alone.
    inherited: dict[str, set[str]]


def read_job_file(source: str) -> JobFile:
    """`source` is a path, or - for standard input. Raises FileError."""
    document = _parse(source)
    if not document:
        raise FileError(source, ['is empty; it needs an owner, as in owner = "shop", and jobs'])
    owner, tables = document.pop("owner", None), document.pop("jobs", {})
    defaults, misread_defaults = _read_defaults(document.pop("defaults", {}))
    layout = "the file has owner, [defaults] and [jobs.NAME] tables"
    faults = [f"{key}: unknown key; {layout}" for key in document]
    if not (isinstance(owner, str) and owner.strip()):
        faults.append('owner: is required, as in owner = "shop", above the first table')
    faults += [_fault_line("defaults", key, cause) for key, cause in misread_defaults.items()]
    if not isinstance(tables, dict):
        raise FileError(source, [*faults, "jobs: write each job as a table, as in [jobs.NAME]"])
    if len(tables) > _MAX_JOBS:
        raise FileError(source, [f"has {len(tables):,} jobs; the limit is {_MAX_JOBS:,}"])
    file = JobFile(str(owner), [], {}, {})
    misread = {name: add_job(file, name, table, defaults) for name, table in tables.items()}
    if faults or any(misread.values()):
        raise FileError(source, list(dict.fromkeys(faults + job_faults(file, misread))))
    return file


def add_job(file: JobFile, name: str, table: Any, defaults: dict[str, Any]) -> dict[str, str]:
    """Reads a job's table into `file`, and returns the cause of each fault by its key."""
    job = Job(job_name=name)
    file.jobs.append(job)
    if not isinstance(table, dict):
        return {"": "must be a table of settings, as in [jobs.NAME]"}
    own, causes = _known_keys(name, table)
    given = with_defaults(own, defaults)
    file.inherited[name] = given.keys() - own.keys()
    causes |= dict(_fill(job, given))
    command_keys = [key for key in commands.MEANINGS if key in given]
    if "command" in given:
        job.script_name = commands.run_type_of(file.owner)
        file.commands[name] = {key: given[key] for key in command_keys}
    else:
        causes |= dict.fromkeys(command_keys, "is only for a job that has a command")
    return causes


def job_faults(file: JobFile, misread: dict[str, dict[str, str]] | None = None) -> list[str]:
    """Adds what the server would refuse to the causes of misread keys, by job and key.

    A server's refusal has room for only a few faults, so its checks are run here to name all.
    """
    from dueline_server.domain.errors import Faults
    from dueline_server.domain.job_sync import checked_job

    lines = []
    for job in file.jobs:
        causes = dict((misread or {}).get(job.job_name, {}))
        refused = Faults()
        if "" not in causes:
            refused.check(checked_job, job)
        for field, cause in refused:
            # A key that was misread is missing now, which is no second fault.
            causes.setdefault(key_in_file(field), with_unit(field, cause))
        if causes.get("script") == "is required":
            causes["script"] += ", unless the job has a command"
        where, inherited = f"job {words.excerpt(job.job_name)!r}", file.inherited.get(job.job_name)
        for key, cause in causes.items():
            lines.append(_fault_line("defaults" if key in (inherited or ()) else where, key, cause))
    return list(dict.fromkeys(lines))


def _fault_line(where: str, key: str, cause: str) -> str:
    return ": ".join(filter(None, [where, key, cause]))


def faults_in(refusal: str) -> list[str]:
    """A server's refusal of a sync, with each fault's job and key as a file names them."""
    found = _FAULT_OF_JOB.findall(refusal)
    lines = [f"job {name}: {key_in_file(field)}: {cause}" for field, cause, name in found]
    rest = _FAULT_OF_JOB.sub("", refusal)
    return [*lines, rest] if rest else lines


def key_in_file(field: str) -> str:
    return "name" if field == "job_name" else key_of(field)


def read_text(source: str, most_bytes: int = _MAX_FILE_BYTES) -> str:
    """`source` is a path, or - for standard input. Raises FileError."""
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) <= most_bytes:
            return data.decode("utf-8-sig")
        fault = f"is over the limit of {most_bytes // 1024**2} MiB"
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        fault = f"is not UTF-8 text (line {line}); save it as UTF-8"
    raise FileError(source, [fault])


def _parse(source: str) -> dict[str, Any]:
    text = read_text(source)
    try:
        return tomllib.loads(text)
    except RecursionError:
        fault = "is nested too deeply"
    except ValueError as error:
        fault = f"is not valid TOML: {error}{_line_at_fault(text, str(error))}"
    raise FileError(source, [fault])


def _line_at_fault(text: str, error: str) -> str:
    number = error.rpartition("(at line ")[2].partition(",")[0]
    if not number.isdigit():
        return ""
    # As a literal, so that a no-break space or a curly quote shows for what it is.
    return f": {words.excerpt(text.split(chr(10))[int(number) - 1])!a}"


def _read_defaults(table: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the defaults, and the cause of each fault by its key."""
    if not isinstance(table, dict):
        return {}, {"": "must be a table of settings, as in [defaults]"}
    defaults, causes = _known_keys("", table)
    # Whether this one fits depends on a job's misfire window, so it is checked with each job.
    causes |= _fill(Job(), {k: v for k, v in defaults.items() if k != "run-immediately"})
    if defaults.pop("job-id", None) is not None:
        causes["job-id"] = "belongs to one job, and cannot be a default"
    return defaults, causes


def _known_keys(job_name: str, table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the table with its keys spelled one way, and the cause of each fault by its key."""
    given, causes = {}, {}
    for typed, value in table.items():
        key = typed.replace("_", "-")
        if key not in _KEYS:
            causes[words.excerpt(typed) or '""'] = f"unknown key; {_hint(job_name, typed, value)}"
            continue
        if key in given:
            causes[key] = "is given twice"
        given[key] = value
    return given, causes


def _fill(job: Job, given: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Stores a table's values in a job, and yields the key and the cause of each fault."""
    for key, other in _EXCLUSIVE_KEYS:
        if key in given and other in given:
            yield key, f"cannot be given together with {other}"
    for setting in SETTINGS:
        if setting.key in given:
            try:
                setting.store(job, given[setting.key])
            except ValueError as error:
                yield setting.key, str(error)
    yield from commands.faults_in(given)


def _hint(job_name: str, key: str, value: Any) -> str:
    if key == "owner":
        return "it belongs above the first table"
    if job_name and isinstance(value, dict) and value.keys() & {"script", "command", "cron"}:
        return f'a name with a dot needs quotes, as in [jobs."{job_name}.{key}"]'
    spelled = key.lower().replace("_", "-")[:100]
    if nearest := difflib.get_close_matches(spelled, _KEY_BY_SPELLING, n=1, cutoff=0.7):
        return f"did you mean {_KEY_BY_SPELLING[nearest[0]]}?"
    return "the keys are the options of `dueline jobs upsert`"
