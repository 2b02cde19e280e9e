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
from dueline_cli.job_settings import SETTINGS, bound_faults, key_of
from dueline_cli.output import FileError

# Twice what one request can carry.
_MAX_FILE_BYTES = 32 * 1024 * 1024
# The server's limit on one sync.
_MAX_JOBS = 10_000

_FAULT_OF_JOB = re.compile(r"jobs\[\d+\]\.([\w.]+): (.*?) \(job (['\"].*?['\"])\)(?:; |$)")

_KEYS = [setting.key for setting in SETTINGS]
# People also reach for the API's names.
_KEY_BY_SPELLING = {s.field.rpartition(".")[2].replace("_", "-"): s.key for s in SETTINGS[::-1]} | {
    key: key for key in _KEYS
}


class JobFile(NamedTuple):
    owner: str
    jobs: list[Job]


def read_job_file(source: str) -> JobFile:
    """`source` is a path, or - for standard input. Raises FileError."""
    document = _parse(source)
    if not document:
        raise FileError(source, ['is empty; it needs an owner, as in owner = "shop", and jobs'])
    owner, tables = document.pop("owner", None), document.pop("jobs", {})
    faults = [f"{key}: unknown key; the file has owner and [jobs.NAME] tables" for key in document]
    if not (isinstance(owner, str) and owner.strip()):
        faults.append('owner: is required, as in owner = "shop", above the first table')
    if not isinstance(tables, dict):
        raise FileError(source, [*faults, "jobs: write each job as a table, as in [jobs.NAME]"])
    if len(tables) > _MAX_JOBS:
        raise FileError(source, [f"has {len(tables):,} jobs; the limit is {_MAX_JOBS:,}"])
    jobs = [Job(job_name=name) for name in tables]
    misread = {job.job_name: dict(_fill(job, tables[job.job_name])) for job in jobs}
    if faults or any(misread.values()):
        raise FileError(source, faults + job_faults(jobs, misread))
    return JobFile(owner, jobs)


def job_faults(jobs: list[Job], misread: dict[str, dict[str, str]] | None = None) -> list[str]:
    """Adds what the server would refuse to the causes of misread keys, by job and key.

    A server's refusal has room for only a few faults, so its checks are run here to name all.
    """
    from dueline_server.domain.errors import Faults
    from dueline_server.domain.job_sync import checked_job

    lines = []
    for job in jobs:
        causes = dict((misread or {}).get(job.job_name, {}))
        refused = Faults()
        if "" not in causes:
            refused.check(checked_job, job)
        for field, cause in refused:
            # A key that was misread is missing now, which is no second fault.
            causes.setdefault(_key_in_file(field), cause)
        where = f"job {words.excerpt(job.job_name)!r}"
        lines += [": ".join(filter(None, [where, key, cause])) for key, cause in causes.items()]
    return lines


def faults_in(refusal: str) -> list[str]:
    """A server's refusal of a sync, with each fault's job and key as a file names them."""
    found = _FAULT_OF_JOB.findall(refusal)
    lines = [f"job {name}: {_key_in_file(field)}: {cause}" for field, cause, name in found]
    rest = _FAULT_OF_JOB.sub("", refusal)
    return [*lines, rest] if rest else lines


def _key_in_file(field: str) -> str:
    return "name" if field == "job_name" else key_of(field)


def _parse(source: str) -> dict[str, Any]:
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) <= _MAX_FILE_BYTES:
            return tomllib.loads(data.decode("utf-8-sig"))
        fault = f"is over the limit of {_MAX_FILE_BYTES // 1024**2} MiB"
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fault = f"is not UTF-8 text (line {line}); save it as UTF-8, as TOML requires"
    except RecursionError:
        fault = "is nested too deeply"
    except ValueError as error:
        fault = f"is not valid TOML: {error}{_line_at_fault(data, str(error))}"
    raise FileError(source, [fault])


def _line_at_fault(data: bytes, error: str) -> str:
    number = error.rpartition("(at line ")[2].partition(",")[0]
    if not number.isdigit():
        return ""
    # As a literal, so that a no-break space or a curly quote shows for what it is.
    return f": {words.excerpt(data.decode().split(chr(10))[int(number) - 1])!a}"


def _fill(job: Job, table: Any) -> Iterator[tuple[str, str]]:
    """Stores a table's values in a job, and yields the key and the cause of each fault."""
    if not isinstance(table, dict):
        yield "", "must be a table of settings, as in [jobs.NAME]"
        return
    given: dict[str, Any] = {}
    for typed, value in table.items():
        key = typed.replace("_", "-")
        if key not in _KEYS:
            yield words.excerpt(typed) or '""', f"unknown key; {_hint(job.job_name, typed, value)}"
        elif key in given:
            yield key, "is given twice"
        given[key] = value
    if "enabled" in given and "paused" in given:
        yield "paused", "cannot be given together with enabled"
    for setting in SETTINGS:
        if setting.key in given:
            try:
                setting.store(job, given[setting.key])
            except ValueError as error:
                yield setting.key, str(error)
    yield from bound_faults(job).items()


def _hint(job_name: str, key: str, value: Any) -> str:
    if key == "owner":
        return "it belongs above the first table"
    if isinstance(value, dict) and "script" in value:
        return f'a name with a dot needs quotes, as in [jobs."{job_name}.{key}"]'
    spelled = key.lower().replace("_", "-")[:100]
    if nearest := difflib.get_close_matches(spelled, _KEY_BY_SPELLING, n=1, cutoff=0.7):
        return f"did you mean {_KEY_BY_SPELLING[nearest[0]]}?"
    return "the keys are the options of `dueline jobs upsert`"
