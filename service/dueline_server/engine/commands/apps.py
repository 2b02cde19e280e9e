"""Applies and deletes apps, and invokes their capabilities."""

from collections.abc import Iterable

from dueline.v1.service_pb2 import ApplyManifestResponse
from dueline_server.domain import job_sync
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Fault, Invalid, NotFound, quoted
from dueline_server.domain.ids import new_id
from dueline_server.domain.job_sync import Plan, WantedJob
from dueline_server.domain.jobs import StoredJob
from dueline_server.domain.manifests import CheckedManifest, app_queue, check_slips, schedule_fault
from dueline_server.domain.runs import InsertParams, Lane
from dueline_server.domain.spec import Spec
from dueline_server.domain.timetable import Timetable
from dueline_server.engine import tracing, transitions
from dueline_server.engine.commands import job_changes
from dueline_server.engine.coordination import quotas
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows
from dueline_server.store.schedules import apps, jobs


def plan(tx: Transaction, principal: Principal, checked: CheckedManifest) -> ApplyManifestResponse:
    """What applying would do. Raises Invalid with every fault, in the manifest and beyond it."""
    _refuse_if_faulty(tx, checked)
    current = jobs.load(tx, jobs.names_of_app(tx, checked.manifest.name))
    return _plan(tx, principal, checked, current)[1]


def _refuse_if_faulty(tx: Transaction, checked: CheckedManifest) -> None:
    """Call it before the app's name reaches a statement, as the name may be the fault."""
    if checked.faults:
        raise Invalid.of(checked.faults + _clashes(tx, checked))


def _plan(
    tx: Transaction, principal: Principal, checked: CheckedManifest, current: dict[str, StoredJob]
) -> tuple[Plan, ApplyManifestResponse]:
    if faults := _clashes(tx, checked):
        raise Invalid.of(faults)
    manifest = checked.manifest
    wanted = {job.job_name: WantedJob(job, Timetable.of(job)) for job in checked.jobs.values()}
    planned = job_changes.with_returning(tx, principal, job_sync.plan(wanted, current))
    check_slips(manifest, job_sync.slips_of(planned, tx.now))
    app = apps.get(tx, manifest.name)

    def schedule_ids(job_names: Iterable[str]) -> list[str]:
        return [name.removeprefix(f"{manifest.name}/") for name in job_names]

    return planned, ApplyManifestResponse(
        created=[job.definition.external_id for job in planned.created],
        updated=[job.definition.external_id for _, job in planned.updated],
        retired=schedule_ids(stored.job_name for stored in planned.retired),
        unchanged=schedule_ids(planned.unchanged),
        warnings=job_sync.warnings_about(planned, wanted),
        changed=planned.changes_anything
        or not app
        or app.manifest.provides != manifest.provides
        or app.manifest.runs_own_worker != manifest.runs_own_worker,
    )


def _clashes(tx: Transaction, checked: CheckedManifest) -> list[Fault]:
    manifest = checked.manifest
    # Names with faults of their own cannot be stored, so there is no use looking for them.
    capabilities = [name for name in manifest.provides if "\0" not in name]
    faults = [
        Fault("manifest.provides", f"{quoted(name)} is already provided by app {quoted(app)}")
        for name, app in sorted(apps.providers(tx, capabilities).items())
        if app != manifest.name
    ]
    stored = jobs.load(tx, [job.job_name for job in checked.jobs.values()])
    for position, schedule in enumerate(manifest.schedules):
        other = stored.get(f"{manifest.name}/{schedule.id}")
        if other is not None and not other.parsed().external_type:
            fault = Fault("id", f"clashes with the ordinary job {quoted(other.job_name)}")
            faults.append(schedule_fault(position, schedule.id, fault))
    return faults


def apply(tx: Transaction, principal: Principal, checked: CheckedManifest) -> ApplyManifestResponse:
    _refuse_if_faulty(tx, checked)
    name = checked.manifest.name
    apps.lock(tx, name)
    planned, report = _plan(tx, principal, checked, jobs.lock(tx, jobs.names_of_app(tx, name)))
    if report.changed:
        job_changes.apply(tx, principal, planned)
        apps.save(tx, checked.manifest)
    return report


def delete(tx: Transaction, principal: Principal, name: str) -> list[str]:
    """Returns the ids of the schedules that it retired."""
    apps.lock(tx, name)
    if apps.get(tx, name) is None or not principal.sees(app_queue(name), None):
        raise NotFound(f"name: there is no app named {quoted(name)}")
    retired = job_changes.retire(tx, list(jobs.lock(tx, jobs.names_of_app(tx, name)).values()))
    apps.delete(tx, name)
    return sorted(stored.parsed().external_id for stored in retired)


def invoke(
    tx: Transaction, principal: Principal, capability: str, payload_json: str, traceparent: str
) -> rows.Loaded:
    app = apps.providers(tx, [capability]).get(capability)
    if app is None or not principal.sees_queue(app_queue(app)):
        raise NotFound(f"capability: no app provides {quoted(capability)}")
    quotas.check_room(tx, principal)
    traceparent = tracing.mark("dueline.invoke", capability, traceparent)
    tenant_id, run_id = principal.tenant_id, new_id()
    lane = Lane(app_queue(app), capability, tenanted=tenant_id is not None)
    params = InsertParams(
        lane,
        Spec(traceparent=traceparent).encode(),
        tenant_id=tenant_id,
        quota_id=principal.quota_id,
    )
    transitions.add(tx, [run_id], [payload_json.encode()], [params])
    return rows.load(tx, [run_id], with_data=True)[run_id]
