"""Reads manifest.json."""

import dataclasses
import difflib
import json
import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dueline import _json
from dueline._errors import ManifestError
from dueline._manifest import AppManifest, AppScheduleManifest, schedule_label, shape_faults
from dueline._policies import MisfirePolicy, Policy, RetryPolicy, read_policy

_APP_KEYS = ("name", "provides", "capabilities", "schedules", "entrypoint", "auto_start")
_OWN_WORKER_WORDS = ("auto", "true")
_WORDING: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def load_manifest(path: str | os.PathLike[str]) -> AppManifest:
    """Reads a manifest.json and checks its shape, with no server.

    Raises ManifestError, naming the file, the schedule and each fault.
    """
    source = os.fspath(path)
    try:
        document = _json.decode_exactly(Path(path).read_bytes())
    except OSError as error:
        raise ManifestError(source, [f"cannot be read: {error.strerror}"]) from None
    except UnicodeDecodeError as error:
        raise ManifestError(source, [f"is not Unicode text; save it as UTF-8 ({error})"]) from None
    except json.JSONDecodeError as error:
        raise ManifestError(source, [_syntax_fault(error)]) from None
    except ValueError as error:
        raise ManifestError(source, [f"is not valid JSON: {error}"]) from None
    if not isinstance(document, dict):
        raise ManifestError(source, ["must hold a JSON object"])

    faults: list[str] = []
    manifest = _read_app(_Object(document, "", faults))
    # A value of the wrong type was read as absent, and need not be called missing as well.
    misread = {fault.partition(": must be")[0] + ": is required" for fault in faults}
    faults += [fault for fault in shape_faults(manifest) if fault not in misread]
    if faults:
        raise ManifestError(source, faults)
    return manifest


def _syntax_fault(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "is empty"
    found = error.doc[error.pos :].partition("\n")[0][:30]
    fault = f"is not valid JSON: {error.msg}: line {error.lineno} column {error.colno}"
    if found.startswith(("/", "#")):
        return f"{fault}; JSON allows no comments"
    if found.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        return f"{fault}; JSON allows no comma before {found[0]!r}"
    return f"{fault}, at {found!r}" if found else fault


@dataclasses.dataclass
class _Object:
    """A JSON object, read key by key. Faults are collected so that all are reported at once."""

    members: Mapping[str, Any]
    where: str
    faults: list[str]

    def fault(self, key: str, cause: str) -> None:
        self.faults.append(f"{self.where}{key}: {cause}")

    def get(self, key: str, *types: type) -> Any:
        value = _json.as_whole(self.members.get(key))
        if value is None or type(value) in types:
            return value
        wanted = " or ".join(_WORDING[each] for each in types)
        self.fault(key, f"must be {wanted}, not {_json.encode_exactly(value, key)[:80]}")
        return None

    def child(self, key: str) -> "_Object":
        return _Object(self.get(key, dict) or {}, f"{self.where}{key}.", self.faults)

    def refuse_keys_outside(self, record_type: type) -> None:
        known = [each.name for each in dataclasses.fields(record_type)]
        for key in self.members:
            if key not in known:
                nearest = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(known)}"
                self.fault(repr(key), f"unknown key; {hint}")


def _refuse_mistaken_keys(app: _Object) -> None:
    """Other keys are the app's own. But to ignore a misspelt "schedules" would retire them all."""
    missing = [key for key in _APP_KEYS if key not in app.members]
    for key, value in app.members.items():
        if key in _APP_KEYS:
            continue
        spelling = key.strip().lower()
        nearest = difflib.get_close_matches(spelling, missing, n=1, cutoff=0.85)
        if spelling in _APP_KEYS or nearest:
            app.fault(repr(key), f"unknown key; did you mean {(nearest or [spelling])[0]!r}?")
        elif _holds_schedules(value):
            app.fault(repr(key), "unknown key; schedules belong under 'schedules'")
    if _holds_schedules(app.members.get("capabilities")):
        app.fault("capabilities", "holds schedules, which belong at the top, under 'schedules'")


def _holds_schedules(value: Any, depth: int = 2) -> bool:
    if isinstance(value, dict) and {"cron", "capability"} <= value.keys():
        return True
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and any(_holds_schedules(item, depth - 1) for item in inner)


def _read_app(app: _Object) -> AppManifest:
    _refuse_mistaken_keys(app)
    name = app.get("name", str) or ""
    provides = _read_provides(app) + _read_provides(app.child("capabilities"))
    schedules = []
    for index, members in enumerate(app.get("schedules", list) or []):
        if isinstance(members, dict):
            where = f"{schedule_label(members.get('id'), index)}: "
            schedules.append(_read_schedule(_Object(members, where, app.faults)))
        else:
            app.fault(f"schedules[{index}]", "must be an object")
    return AppManifest(
        name,
        list(dict.fromkeys(provides)),
        schedules,
        entrypoint=app.get("entrypoint", str),
        auto_start=_read_auto_start(app),
    )


def _read_auto_start(app: _Object) -> bool | str | None:
    """Every word but two means that the host starts the app, so a near miss must not pass."""
    given: bool | str | None = app.get("auto_start", bool, str)
    if not isinstance(given, str):
        return given
    word = given.strip().lower()
    plain = unicodedata.normalize("NFKC", word)
    if word not in _OWN_WORKER_WORDS and difflib.get_close_matches(plain, _OWN_WORKER_WORDS):
        app.fault("auto_start", f'is {given!r}; write "auto" for its own worker, or else "lazy"')
    return word


def _read_provides(holder: _Object) -> list[str]:
    names = list(holder.get("provides", dict, list) or [])
    if not all(isinstance(name, str) for name in names):
        holder.fault("provides", "must list the names of capabilities, as strings")
    return [name for name in names if isinstance(name, str)]


def _read_schedule(schedule: _Object) -> AppScheduleManifest:
    schedule.refuse_keys_outside(AppScheduleManifest)
    return AppScheduleManifest(
        id=schedule.get("id", str) or "",
        cron=schedule.get("cron", str) or "",
        capability=schedule.get("capability", str) or "",
        payload=schedule.get("payload", dict),
        timezone=schedule.get("timezone", str),
        timeout_ms=schedule.get("timeout_ms", int),
        concurrency=schedule.get("concurrency", int),
        overlap_policy=schedule.get("overlap_policy", str),
        retry_policy=_read_policy(schedule, "retry_policy", RetryPolicy),
        misfire_policy=_read_policy(schedule, "misfire_policy", MisfirePolicy),
    )


def _read_policy(schedule: _Object, key: str, policy_type: type[Policy]) -> Policy | None:
    found = schedule.child(key)
    if not found.members:
        return None
    found.refuse_keys_outside(policy_type)
    policy, faults = read_policy(policy_type, found.members)
    for fault in faults:
        schedule.fault(key, fault)
    return policy
