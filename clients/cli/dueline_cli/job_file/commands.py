"""The keys of a job that say how to run a command. None of them is sent to the server."""

from collections.abc import Iterator, Mapping
from typing import Any

from dueline._hosting import COMMAND_TYPE_PREFIX
from dueline_cli import setting_kinds

# Linux allows 128 KiB for one argument or variable, and quoting can make a command longer.
_MAX_BYTES = 24 * 1024

MEANINGS = {
    "command": "A shell command, which `dueline work --jobs` runs. It replaces script.",
    "env": "Variables for the command, added to those of [defaults].",
    "shell": "The shell that runs the command. Default: /bin/sh.",
    "directory": "Where the command runs; ~ is its user's home. Default: this file's folder.",
    "user": "Who the command runs as. Default: the worker's user.",
    "input": "The command's standard input. Default: none.",
}
_TEXT = {"type": "string"}
SCHEMAS = dict.fromkeys(MEANINGS, _TEXT) | {
    "env": {"type": "object", "additionalProperties": {"type": ["string", "integer"]}}
}


def run_type_of(owner: str) -> str:
    """One type serves all of a file's commands, so a worker needs no restart for a new job."""
    return COMMAND_TYPE_PREFIX + owner


def faults_in(given: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the key and the cause. No cause quotes a value, since it may be a secret."""
    for key in [key for key in MEANINGS if key in given]:
        if cause := _env_fault(given[key]) if key == "env" else _text_fault(given[key]):
            yield key, cause
        elif key not in ("env", "input") and not given[key].strip():
            yield key, "is empty"


def _text_fault(value: Any) -> str:
    if not isinstance(value, str):
        return f"must be {setting_kinds.Text.wording}"
    if "\0" in value:
        return "holds a NUL character, which no program can be given"
    if len(value.encode()) > _MAX_BYTES:
        return f"is over the limit of {_MAX_BYTES // 1024} KiB; put it in a file"
    return ""


def _env_fault(variables: Any) -> str:
    if not isinstance(variables, dict):
        return 'must be a table of text, such as { LANG = "C" }'
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            return "has a name that is empty, or holds = or a NUL character"
        if type(value) is not int and (cause := _text_fault(value)):
            return f"{name[:100]} {cause}"
    return ""
