"""An app's manifest, and the checks of its shape that need no server."""

import copy
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from dueline import _json
from dueline._errors import InvalidArgumentError, ManifestError
from dueline._fields import build
from dueline._policies import MisfirePolicy, RetryPolicy
from dueline.v1 import manifest_pb2

_APP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_NOT_IN_CRON = re.compile(r"[^A-Za-z0-9*,\-/?#+|\s]")


@dataclass
class AppScheduleManifest:
    """One schedule of an app. The fields after `payload` are as in `Job`."""

    id: str
    cron: str
    capability: str
    payload: dict[str, Any] | None = None
    _: KW_ONLY
    timezone: str | None = None
    timeout_ms: int | None = None
    concurrency: int | None = None
    overlap_policy: str | None = None
    retry_policy: RetryPolicy | None = None
    misfire_policy: MisfirePolicy | None = None

    def effective_payload(self) -> dict[str, Any]:
        """A copy of the payload, or {} if there is none. The server adds `caller` to it."""
        return {} if self.payload is None else copy.deepcopy(self.payload)

    def to_proto(self) -> manifest_pb2.AppScheduleManifest:
        values = {name: value for name, value in vars(self).items() if name != "payload"}
        payload = _json.encode_exactly({} if self.payload is None else self.payload, "payload")
        return build(manifest_pb2.AppScheduleManifest, **values, payload_json=payload)


@dataclass
class AppManifest:
    """What an app provides and when it wants to be called. `load_manifest` reads one.

    `entrypoint` and `auto_start` are for the app's host.
    """

    name: str
    provides: list[str] = field(default_factory=list)
    schedules: list[AppScheduleManifest] = field(default_factory=list)
    _: KW_ONLY
    entrypoint: str | None = None
    auto_start: bool | str | None = None

    @property
    def runs_own_worker(self) -> bool:
        """Whether `auto_start` tells the host to leave the app alone."""
        return str(self.auto_start).strip().lower() in ("auto", "true")

    def validate(self) -> None:
        """Raises ManifestError, naming each fault. Only a server can tell if a cron ever fires."""
        if faults := list(shape_faults(self)):
            raise ManifestError(f"app {self.name!r}", faults)

    def to_proto(self) -> manifest_pb2.AppManifest:
        return build(
            manifest_pb2.AppManifest,
            name=self.name,
            provides=self.provides,
            schedules=[schedule.to_proto() for schedule in self.schedules],
            runs_own_worker=self.runs_own_worker,
        )


def schedule_label(schedule_id: Any, index: int) -> str:
    named = isinstance(schedule_id, str) and schedule_id.strip()
    return f"schedule {schedule_id!r}" if named else f"schedules[{index}]"


def shape_faults(manifest: AppManifest) -> Iterator[str]:
    if not manifest.name:
        yield "name: is required"
    elif not _APP_NAME.fullmatch(manifest.name):
        yield (
            f"name: {manifest.name!r} must start with a letter or digit, "
            "and hold only those, '.', '_' and '-'"
        )
    if not all(capability.strip() for capability in manifest.provides):
        yield "provides: a capability's name is empty"
    for schedule_id, uses in Counter(schedule.id for schedule in manifest.schedules).items():
        if schedule_id and uses > 1:
            yield f"schedule {schedule_id!r}: id: is used {uses} times"
    provided = set(manifest.provides)
    for index, schedule in enumerate(manifest.schedules):
        for fault in _schedule_faults(schedule, provided):
            yield f"{schedule_label(schedule.id, index)}: {fault}"


def _schedule_faults(schedule: AppScheduleManifest, provided: set[str]) -> Iterator[str]:
    if not schedule.id.strip():
        yield "id: is required"
    count = len(schedule.cron.split())
    if count == 0:
        yield "cron: is required"
    elif count != 6:
        hint = f"; did you mean {'0 ' + schedule.cron.strip()!r}?" if count == 5 else ""
        yield f"cron: needs six fields, seconds first, but {schedule.cron!r} has {count}{hint}"
    elif stray := _NOT_IN_CRON.search(schedule.cron):
        yield f"cron: {stray[0]!r} is not allowed in {schedule.cron!r}"
    if not schedule.capability:
        yield "capability: is required"
    elif schedule.capability not in provided:
        yield f"capability: this app does not provide {schedule.capability!r}"
    if not isinstance(schedule.payload, dict | None):
        yield "payload: must be an object"
    try:
        schedule.to_proto()
    except InvalidArgumentError as error:
        yield str(error)
