"""Makes a set of jobs match a list: the checks of SyncJobs, and the plan that manifests share."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Final, NamedTuple

from dueline.v1.job_pb2 import Job
from dueline.v1.service_pb2 import JobChange, SyncJobsRequest, SyncJobsResponse
from dueline_server.domain import limits
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.errors import (
    AlreadyExists,
    FailedPrecondition,
    Fault,
    Faults,
    Invalid,
    PermissionDenied,
    quoted,
)
from dueline_server.domain.ids import checked_uuid
from dueline_server.domain.job_slips import slips_in
from dueline_server.domain.jobs import (
    RetiredJob,
    StoredJob,
    check_copied_params,
    check_event_params,
    checked_definition,
    counted_from_start,
)
from dueline_server.domain.timetable import Timetable

# A reply names the jobs given and as many retired ones, and must stay under 4 MiB.
_MAX_NAME_BYTES = limits.MAX_BATCH_ITEMS * limits.MAX_NAME_CHARS
_MAX_WARNING_BYTES = 64 * limits.KIB
_NAMED_IN_REFUSAL = 5
# They are all read at once. This is twice what one request can carry.
_MAX_TOUCHED_BYTES = 32 * limits.MIB

# Jobs in a long list tend to differ only in these.
_OWN_FIELDS: Final = ("job_name", "job_id", "enabled", "params_json", "tenant_id")
_NO_JOB: Final = Job()


class WantedJob(NamedTuple):
    """A checked definition, and what else its caller chose."""

    definition: Job
    # Shared by jobs that are alike, to spare the writer making it for each.
    timetable: Timetable
    job_id: str | None = None
    # None leaves a pause as it is.
    enabled: bool | None = None
    # What it was before it was retired, if it is coming back.
    earlier: RetiredJob | None = None

    @property
    def has_fired_before(self) -> bool:
        """Whether it is a one-off that is coming back with a time that it had already settled."""
        once_at, earlier = self.timetable.once_at, self.earlier
        return earlier is not None and once_at is not None and once_at == earlier.last_tick_at

    @property
    def comes_back_paused(self) -> bool:
        return self.enabled is None and self.earlier is not None and not self.earlier.enabled

    def in_place_of(self, stored: StoredJob | None) -> "WantedJob":
        """Fills in the one default that depends on what is stored."""
        job = counted_from_start(self.definition, stored)
        if job is self.definition:
            return self
        return self._replace(definition=job, timetable=Timetable.of(job))

    def slips(self, stored: StoredJob | None, now: int) -> list[Fault]:
        before = stored.parsed() if stored else _NO_JOB
        if self.has_fired_before:
            before = Job(run_once_at=self.definition.run_once_at)
        return list(slips_in(self.definition, self.timetable, before, now))


class Plan(NamedTuple):
    owner: str | None
    created: list[WantedJob]
    updated: list[tuple[StoredJob, WantedJob]]
    retired: list[StoredJob]
    unchanged: list[str]

    @property
    def changes_anything(self) -> bool:
        return bool(self.created or self.updated or self.retired)


def checked_job(job: Job) -> WantedJob:
    faults = Faults()
    job_id = faults.check(checked_uuid, "job_id", job.job_id) if job.job_id else None
    definition = faults.check(checked_definition, job)
    faults.raise_any()
    return WantedJob(definition, Timetable.of(definition), job_id, _enabled(job))


def _enabled(job: Job) -> bool | None:
    return job.enabled if job.HasField("enabled") else None


def confine(definition: Job, principal: Principal) -> None:
    """Gives a job its caller's tenant, and refuses one that would be out of the caller's reach."""
    principal.check_queue(definition.pool)
    if definition.HasField("alert"):
        principal.check_queue(definition.alert.queue)
    if (tenant_id := principal.tenant_for(tenant_of(definition))) is not None:
        definition.tenant_id = tenant_id


def check_request(request: SyncJobsRequest, principal: Principal) -> dict[str, WantedJob]:
    """Returns the jobs by name. Raises Invalid with every fault."""
    limits.check_count("jobs", request.jobs)
    faults = Faults()
    faults.check(limits.check_name, "owner", request.owner, required=True)
    if not (request.jobs or request.allow_empty):
        faults.append(Fault("jobs", "is empty; to delete all the owner's jobs, set allow_empty"))
    wanted: dict[str, WantedJob] = {}
    checker = _AlikeJobs()
    for position, job in enumerate(request.jobs):
        name = job.job_name
        try:
            if name in wanted:
                raise Invalid("job_name", "is repeated")
            wanted[name] = checker.check(job)
        except Invalid as invalid:
            faults += [_fault_of_job(position, name, fault) for fault in invalid.faults]
    if len("".join(wanted).encode()) > _MAX_NAME_BYTES:
        faults.append(Fault("jobs", f"have over {_MAX_NAME_BYTES:,} bytes of names in all"))
    faults.raise_any()
    for name, each in wanted.items() if principal.is_confined else ():
        try:
            confine(each.definition, principal)
        except PermissionDenied as refusal:
            raise PermissionDenied(f"job {quoted(name)}: {refusal}") from None
    return wanted


def _fault_of_job(position: int, name: str, fault: Fault) -> Fault:
    return Fault(f"jobs[{position}].{fault.field}", f"{fault.cause} (job {quoted(name)})")


class _AlikeJobs:
    """Checks what jobs have in common once, which is most of the cost of a long list."""

    def __init__(self) -> None:
        self._checked: dict[bytes, WantedJob] = {}

    def check(self, job: Job) -> WantedJob:
        shared = Job()
        shared.CopyFrom(job)
        for field in _OWN_FIELDS:
            shared.ClearField(field)
        key = shared.SerializeToString(deterministic=True)
        if model := self._checked.get(key):
            # The whole check names every fault, where this one stops at the first.
            with suppress(Invalid):
                return _modelled_on(model, job)
        self._checked[key] = checked_job(job)
        return self._checked[key]


def _modelled_on(alike: WantedJob, job: Job) -> WantedJob:
    """It must repeat each check of `checked_job` that reads one of `_OWN_FIELDS`."""
    model, definition = alike.definition, Job()
    definition.CopyFrom(model)
    definition.job_name = limits.check_name("job_name", job.job_name, required=True)
    if (params_json := job.params_json or "{}") != model.params_json:
        definition.params_json = limits.check_json("params_json", params_json)
        check_copied_params("", model.misfire_policy.max_catch_up, params_json + model.actor_json)
        if model.on_event:
            check_event_params(params_json)
    if job.HasField("tenant_id"):
        definition.tenant_id = job.tenant_id
    else:
        definition.ClearField("tenant_id")
    job_id = checked_uuid("job_id", job.job_id) if job.job_id else None
    return WantedJob(definition, alike.timetable, job_id, _enabled(job))


def check_may_sync(owner: str, touched: Iterable[StoredJob], principal: Principal) -> None:
    """`touched` are the owner's jobs, and those that have a name in its list."""
    clashes = []
    for stored in touched:
        if stored.owner == owner and not principal.is_confined:
            continue
        job = stored.parsed()
        if not principal.sees(job.pool, tenant_of(job)):
            # The message does not name the job, which the caller may not see.
            raise PermissionDenied(f"the sync would touch a job out of {principal.label}'s reach")
        if app := job.external_type:
            clashes.append(f"{quoted(job.job_name)} belongs to the manifest of app {quoted(app)}")
        elif stored.owner not in (None, owner):
            clashes.append(f"{quoted(job.job_name)} belongs to the owner {quoted(stored.owner)}")
    if clashes:
        raise FailedPrecondition("; ".join(f"job {clash}" for clash in sorted(clashes)))


def check_touched_bytes(size: int) -> None:
    if size > _MAX_TOUCHED_BYTES:
        raise FailedPrecondition(
            f"the stored jobs that this sync would touch hold {size:,} bytes; the limit is "
            f"{limits.size_in_words(_MAX_TOUCHED_BYTES)}. Delete the largest, or sync in parts "
            "under several owners"
        )


def check_ids(wanted: Mapping[str, WantedJob], holders: Mapping[str, str], planned: Plan) -> None:
    """`holders` has the name of the stored job that has each id. A retired job gives its id up."""
    retired = {stored.job_name for stored in planned.retired}
    holders = {job_id: name for job_id, name in holders.items() if name not in retired}
    for name, job in wanted.items():
        if job.job_id and holders.setdefault(job.job_id, name) != name:
            raise AlreadyExists(f"job {quoted(name)}: job_id: {job.job_id} belongs to another job")


def plan(
    wanted: Mapping[str, WantedJob], current: Mapping[str, StoredJob], owner: str | None = None
) -> Plan:
    """What turns the current jobs into the wanted ones, both by name."""
    retired = [current[name] for name in sorted(current.keys() - wanted.keys())]
    planned = Plan(owner, [], [], retired, [])
    for name, given in wanted.items():
        stored = current.get(name)
        job = given.in_place_of(stored)
        if stored is None:
            planned.created.append(job)
        elif (
            stored.owner == owner
            and job.enabled in (None, stored.enabled)
            and job.definition == stored.parsed()
        ):
            planned.unchanged.append(name)
        else:
            planned.updated.append((stored, job))
    return planned


def with_returning(
    planned: Plan, retired: Iterable[RetiredJob], held_ids: Iterable[str], principal: Principal
) -> Plan:
    """Tells each new job what it was, if it was retired. `held_ids` are those of stored jobs."""
    taken_ids = {*held_ids, *(job.job_id for job in planned.created)}
    by_name = {job.job_name: job for job in retired if principal.sees(job.pool, job.tenant_id)}
    created = []
    for job in planned.created:
        earlier = by_name.get(job.definition.job_name)
        # Another tenant's job of the same name is another job.
        if earlier and earlier.tenant_id == tenant_of(job.definition):
            job_id = job.job_id if earlier.job_id in taken_ids else earlier.job_id
            taken_ids.add(job_id)
            job = job._replace(earlier=earlier, job_id=job_id)
        created.append(job)
    return planned._replace(created=created)


def check_keeps_some(planned: Plan) -> None:
    """A list that shares no job with an owner's several is most likely another owner's list."""
    keeps_one = planned.unchanged or any(job.owner == planned.owner for job, _ in planned.updated)
    if len(planned.retired) > 1 and not keeps_one:
        names = ", ".join(quoted(job.job_name) for job in planned.retired[:_NAMED_IN_REFUSAL])
        more = ", ..." * (len(planned.retired) > _NAMED_IN_REFUSAL)
        raise FailedPrecondition(
            f"this list keeps none of the {len(planned.retired):,} jobs of the owner "
            f"{quoted(planned.owner or '')} ({names}{more}). To have both sets, give this one an "
            "owner of its own; to delete those, set allow_empty"
        )


def warnings_about(planned: Plan, wanted: Mapping[str, WantedJob]) -> list[str]:
    return [
        f"job {quoted(job.definition.job_name)} is paused, as it was when it was retired"
        for job in planned.created
        if job.comes_back_paused
    ] + [
        f"job {quoted(name)}: {warning}"
        for name, job in wanted.items()
        for warning in job.timetable.warnings
    ]


def slips_of(planned: Plan, now: int) -> dict[str, list[Fault]]:
    """The slips in the jobs that a plan creates or updates, by name."""
    changing = [*((None, job) for job in planned.created), *planned.updated]
    return {
        job.definition.job_name: slips
        for stored, job in changing
        if (slips := job.slips(stored, now))
    }


def check_slips(wanted: Mapping[str, WantedJob], planned: Plan, now: int) -> None:
    if slips := slips_of(planned, now):
        raise Invalid.of(
            [
                _fault_of_job(position, name, fault)
                for position, name in enumerate(wanted)
                for fault in slips.get(name, ())
            ]
        )


def report(planned: Plan, wanted: Mapping[str, WantedJob]) -> SyncJobsResponse:
    warnings = warnings_about(planned, wanted)
    response = SyncJobsResponse(
        created=[job.definition.job_name for job in planned.created],
        updated=[stored.job_name for stored, _ in planned.updated],
        retired=[stored.job_name for stored in planned.retired],
        unchanged=planned.unchanged,
    )
    bytes_left = _MAX_WARNING_BYTES
    for position, warning in enumerate(warnings):
        if (bytes_left := bytes_left - len(warning.encode())) < 0:
            response.warnings.append(f"and {len(warnings) - position:,} more warnings")
            break
        response.warnings.append(warning)
    bytes_left = limits.REPLY_BUDGET_BYTES - response.ByteSize()
    for stored, job in planned.updated:
        change = _change(stored, job, planned.owner)
        if (size := change.ByteSize()) <= bytes_left:
            response.changes.append(change)
            bytes_left -= size
    return response


def _change(stored: StoredJob, wanted: WantedJob, owner: str | None) -> JobChange:
    change = JobChange(before=stored.parsed(), after=wanted.definition)
    before, after = change.before, change.after
    before.owner, after.owner = stored.owner or "", owner or ""
    before.enabled = stored.enabled
    after.enabled = stored.enabled if wanted.enabled is None else wanted.enabled
    for field in ("params_json", "actor_json", "excluded_dates"):
        if getattr(before, field) == getattr(after, field):
            before.ClearField(field)
            after.ClearField(field)
    return change
