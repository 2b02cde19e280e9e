"""An app's manifest: its checks, and the jobs that its schedules become."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from dueline.v1.job_pb2 import Job
from dueline.v1.manifest_pb2 import AppManifest, AppScheduleManifest
from dueline_server.domain import json_objects, limits
from dueline_server.domain.cron import parse_schedule
from dueline_server.domain.cron.dialects import translation_of, with_seconds
from dueline_server.domain.cron.schedule import MAX_EXPRESSION_CHARACTERS
from dueline_server.domain.errors import Fault, Faults, Invalid, quoted
from dueline_server.domain.jobs import checked_definition

# An app is applied in one transaction and listed in one message.
MAX_SCHEDULES = 1_000
MAX_MANIFEST_BYTES = 3 * limits.MIB

_APP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_MAX_APP_NAME_CHARS = limits.MAX_NAME_CHARS - len(limits.APP_QUEUE_PREFIX)
# Where a schedule and its job name one thing differently.
_FIELD_OF_SCHEDULE = {"cron_expr": "cron", "job_name": "id", "script_name": "capability"}


class CheckedManifest(NamedTuple):
    """A manifest with the faults that can be found without the database."""

    manifest: AppManifest
    # Job definitions by schedule id.
    jobs: dict[str, Job]
    faults: Faults


def app_queue(app: str) -> str:
    return limits.APP_QUEUE_PREFIX + app


def check_manifest(given: AppManifest) -> CheckedManifest:
    limits.check_count("manifest.schedules", given.schedules, MAX_SCHEDULES)
    limits.check_count("manifest.provides", given.provides)
    limits.check_size("manifest", given.SerializeToString(), MAX_MANIFEST_BYTES)
    manifest = AppManifest(
        runs_own_worker=given.runs_own_worker,
        name=given.name,
        provides=sorted(set(given.provides)),
        schedules=given.schedules,
    )
    checked = CheckedManifest(manifest, {}, Faults())
    with checked.faults.collecting("manifest"):
        if not _APP_NAME.fullmatch(manifest.name):
            raise Invalid("name", f"{quoted(manifest.name)} does not match {_APP_NAME.pattern}")
        if len(manifest.name) > _MAX_APP_NAME_CHARS:
            raise Invalid("name", f"is longer than the limit of {_MAX_APP_NAME_CHARS} characters")
    # A bad name would otherwise be reported again in each job's name.
    app = "app" if checked.faults else manifest.name
    for capability in manifest.provides:
        with checked.faults.collecting("manifest"):
            limits.check_name("provides", capability, required=True)

    provided, seen_ids = set(manifest.provides), set[str]()
    for position, schedule in enumerate(manifest.schedules):
        faults = _schedule_faults(app, schedule, provided, seen_ids)
        if not faults:
            try:
                checked.jobs[schedule.id] = _job_of(app, schedule)
            except Invalid as invalid:
                faults = invalid.faults
        checked.faults.extend(schedule_fault(position, schedule.id, fault) for fault in faults)
        seen_ids.add(schedule.id)
    return checked


def schedule_fault(position: int, schedule_id: str, fault: Fault) -> Fault:
    field = f"manifest.schedules[{position}].{_FIELD_OF_SCHEDULE.get(fault.field, fault.field)}"
    return Fault(field, f"{fault.cause} (schedule {quoted(schedule_id)})")


def check_slips(manifest: AppManifest, slips: Mapping[str, list[Fault]]) -> None:
    """`slips` are those of the manifest's jobs, by name."""
    Faults(
        schedule_fault(position, schedule.id, fault)
        for position, schedule in enumerate(manifest.schedules)
        for fault in slips.get(f"{manifest.name}/{schedule.id}", ())
    ).raise_any()


def _schedule_faults(
    app: str, schedule: AppScheduleManifest, provided: set[str], seen_ids: set[str]
) -> list[Fault]:
    faults = Faults()
    with faults.collecting():
        limits.check_name("id", schedule.id, required=True)
        if schedule.id in seen_ids:
            raise Invalid("id", "is repeated")
        if len(f"{app}/{schedule.id}") > limits.MAX_NAME_CHARS:
            raise Invalid("id", f"makes a job name over the limit of {limits.MAX_NAME_CHARS}")
    with faults.collecting():
        _check_six_fields(schedule.cron)
        parse_schedule(schedule.cron, schedule.timezone)
    if schedule.capability not in provided:
        cause = f"{quoted(schedule.capability)} is not provided by this app"
        faults.append(Fault("capability", cause))
    with faults.collecting():
        stamped_payload(schedule.payload_json, app)
    return faults


def _check_six_fields(cron: str) -> None:
    words = cron.split()
    meant = translation_of(cron) if len(cron) <= MAX_EXPRESSION_CHARACTERS else None
    advice = ""
    if meant and (expression := with_seconds(meant.expression)) and expression.split() != words:
        advice = f"; {meant._replace(expression=expression).advice()}"
    if len(words) != 6:
        cause = f"must have six fields, seconds first, and has {len(words)}"
        raise Invalid("cron_expr", cause + advice)
    if advice:
        raise Invalid("cron_expr", f"is in another scheduler's form{advice}")


def _job_of(app: str, schedule: AppScheduleManifest) -> Job:
    job = checked_definition(
        Job(
            job_name=f"{app}/{schedule.id}",
            script_name=schedule.capability,
            cron_expr=schedule.cron,
            timezone=schedule.timezone,
            params_json=stamped_payload(schedule.payload_json, app),
            timeout_ms=schedule.timeout_ms,
            concurrency=schedule.concurrency,
            overlap_policy=schedule.overlap_policy,
            retry_policy=schedule.retry_policy,
            misfire_policy=schedule.misfire_policy,
        )
    )
    job.pool, job.external_type, job.external_id = app_queue(app), app, schedule.id
    return job


def stamped_payload(payload_json: str, caller: str) -> str:
    """The payload with `caller` set over any given. The other members keep their exact text."""
    text = limits.check_json("payload_json", payload_json or "{}").strip()
    if not text.startswith("{"):
        raise Invalid("payload_json", "must be a JSON object")
    members = [member for key, member in json_objects.members(text) if key != "caller"]
    stamped = "{" + ", ".join([*members, f'"caller": {json.dumps(caller)}']) + "}"
    limits.check_size("payload_json", stamped.encode())
    return stamped
