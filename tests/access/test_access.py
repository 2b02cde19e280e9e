"""Walks every method in the service descriptor, so that a new RPC cannot be left open."""

from datetime import timedelta

import grpc
import pytest
from google.protobuf import text_format

from dueline.v1 import service_pb2
from tests.support.calls import CALL_TIMEOUT_S, lease, refused, result
from tests.support.probes import code_of
from tests.support.servers import create_token

METHODS = service_pb2.DESCRIPTOR.services_by_name["SchedulerService"].methods_by_name

READS = {
    *("GetJob", "ListJobs", "ListRevisions", "ListSkips", "PreviewSchedule", "Explain"),
    *("GetRun", "ListRuns", "ListQueues", "ListWorkers", "ListApps", "GetServerInfo"),
    "ListFailures",
    "ListPauses",
    "GetRunLog",
    "ListEvents",
    *("ListSteps", "ListDependencies"),
}
PRODUCING = {"Enqueue", "InvokeCapability", "CancelRun", "CancelRuns", "RetryRun", "RetryRuns"}
PRODUCING |= {"RepeatRun"}
ALLOWED = {
    "viewer": READS | {"ListAuditEntries"},
    "producer": READS | PRODUCING | {"SignalRun", "PublishEvent"},
    "worker": {"ReserveRun", "ReportResult", "Heartbeat", "Subscribe", "Enqueue", "GetServerInfo"}
    | {"StoreStep", "StartWait", "AddChild", "ListSteps", "ListDependencies"},
    "admin": set(METHODS),
}


def call(api, method, **fields):
    """Returns the response, or a stream's first."""
    if not METHODS[method].client_streaming:
        return getattr(api, method)(**fields)
    request = getattr(service_pb2, f"{method}Request")(**fields)
    stream = getattr(api.stub, method)(iter([request]), CALL_TIMEOUT_S, api.metadata)
    try:
        return next(stream)
    finally:
        stream.cancel()


def test_without_a_good_token_every_method_is_refused(guarded, over_protocol):
    token = create_token(guarded.settings.db, "ops", "admin")
    api = over_protocol(guarded.api)
    for header in (None, "", "Bearer", "Bearer dl_guess", token, f"Basic {token}"):
        api.metadata = [] if header is None else [("authorization", header)]
        assert {code_of(call, api, method) for method in METHODS} == {"UNAUTHENTICATED"}
    api.metadata = [("authorization", f"bearer  {token}")]
    assert code_of(api.ListJobs) == "OK"


def test_each_role_may_call_exactly_its_own_methods(holder_of, over_protocol):
    for role, allowed in ALLOWED.items():
        api = over_protocol(holder_of(role, role))
        codes = {method: code_of(call, api, method) for method in METHODS}
        assert {method for method in METHODS if codes[method] != "PERMISSION_DENIED"} == allowed
        assert codes.pop("AdvanceClock") != "OK"  # This server has no test clock.
        assert set(codes.values()) <= {"OK", "INVALID_ARGUMENT", "PERMISSION_DENIED"}, codes


def test_a_worker_enqueues_only_children_of_what_it_holds(holder_of):
    producer, worker = holder_of("producer", "producer"), holder_of("worker", "worker")
    with refused("PERMISSION_DENIED", "only children"):
        worker.enqueue()
    producer.enqueue()
    [parent] = worker.reserve()
    with refused("FAILED_PRECONDITION", "lease"):
        worker.enqueue(parent={"run_id": parent.id, "lease_token": "1"})
    assert producer.status(worker.enqueue(parent=lease(parent))).parent_run_id == parent.id


def test_changes_record_who_made_them(holder_of):
    ada, bob = holder_of("ada", "admin"), holder_of("bob", "admin")
    ada.upsert(priority=1)
    bob.upsert(priority=2)
    revisions = ada.ListRevisions(job_name="job").revisions
    assert [revision.changed_by for revision in revisions] == ["token:bob", "token:ada"]
    ada.ApplyManifest(manifest={"name": "app", "provides": ["can"]})
    invoked = bob.InvokeCapability(capability="can", payload_json='{"caller": "token:ada"}')
    assert "token:bob" in invoked.status.payload and "token:ada" not in invoked.status.payload


class Victim:
    """Tenant 1's records, on the queue `theirs`. Each shows "private" if it shows at all."""

    def __init__(self, server, root, worker):
        self._root = root
        home = {"tenant_id": 1, "queue": "theirs", "job_type": "private"}
        job = {"tenant_id": 1, "pool": "theirs", "cron_expr": "* * * * *"}
        root.upsert("their-job", "private", **job, overlap_policy="OVERLAP_POLICY_SKIP")
        root.ApplyManifest(manifest={"name": "their-app", "provides": ["private"]})
        root.UpdateQueue(name="theirs", concurrency_limit=100)
        root.PublishEvent(name="private", tenant_id=1)
        root.Pause(tenant_id=1, key="private")
        self.start = server.clock.now
        server.advance(60)
        server.advance(60)
        self.pending = root.enqueue(**home)
        self.cancelled = root.CancelRun(run_id=root.enqueue(**home)).status.id
        root.enqueue(**home, priority=9)
        [failing] = worker.reserve(queues=["theirs"])
        worker.report(failing, "FAILED_PERMANENTLY", info="private")
        root.enqueue(**home, priority=9)
        [self.held] = worker.reserve(queues=["theirs"], worker_id="private", lease_ms=3_600_000)

    def records(self):
        root = self._root
        queue = next(queue for queue in root.ListQueues().queues if queue.name == "theirs")
        return [
            root.all_runs(queue="theirs"),
            root.GetJob(job_name="their-job"),
            root.ListRevisions(job_name="their-job"),
            root.ListApps(),
            root.ListEvents(),
            (queue.paused, queue.concurrency_limit),
        ]

    def attempts(self):
        """For each method, requests aimed at these records, and how each must end."""
        job, pending = {"job_name": "their-job"}, {"run_id": self.pending}
        span = {"start": self.start, "end": self.start + timedelta(minutes=5)}
        worker = {"worker": {"queues": ["theirs"], "capacity": 9}}
        filters = [{"tenant_id": 1}, {"queue": "theirs"}, {"job_type": "private"}, job]
        texts = {"id_contains": self.pending, "error_contains": "private", "worker_id": "private"}
        searches = [*filters, *({name: text} for name, text in texts.items())]
        new_run = {"job_type": "work", "queue": "mine"}
        hidden, denied, empty = {"NOT_FOUND"}, {"PERMISSION_DENIED"}, {"OK"}
        own_job = {"job_name": "my-job", "script_name": "work", "pool": "mine"}
        return {
            **dict.fromkeys(
                ["GetJob", "DeleteJob", "PauseJob", "ResumeJob", "ListRevisions", "ListSkips"],
                ((job, hidden),),
            ),
            "UpsertJob": [
                ({"job": own_job | job}, hidden),
                ({"job": own_job | {"tenant_id": 1, "pool": "theirs"}}, denied),
            ],
            "SyncJobs": [
                ({"owner": "me", "jobs": [own_job | job]}, denied),
                ({"owner": "me", "jobs": [own_job | {"tenant_id": 1, "pool": "theirs"}]}, denied),
            ],
            "RunNow": [(job, hidden)],
            "Backfill": [(job | span, hidden)],
            "ClaimDue": [({}, denied)],
            "AdvanceClock": [({"by_ms": 1}, denied)],
            "GetServerInfo": [({}, empty)],
            "ListAuditEntries": [({"actor": "root"}, empty), ({"target": self.cancelled}, empty)],
            "PreviewSchedule": [({"cron_expr": "@daily"}, empty)],
            "ListJobs": [(asked, empty) for asked in ({}, {"tenant_id": 1}, {"pool": "theirs"})],
            "Enqueue": [
                ({"runs": [new_run | {"tenant_id": 1, "queue": "theirs"}]}, denied),
                ({"runs": [new_run | {"parent": lease(self.held)}]}, hidden),
                ({"runs": [new_run | {"id": self.pending}]}, {"ALREADY_EXISTS"}),
            ],
            "GetRun": [(pending | {"wait_ms": 60_000}, hidden)],
            "GetRunLog": [(pending, hidden), ({"run_id": self.held.id}, hidden)],
            "UpdateRun": [(pending | {"priority": 5}, hidden)],
            "CancelRun": [
                (asked, hidden)
                for asked in (pending, pending | {"dry_run": True}, {"run_id": self.held.id})
            ],
            "PublishEvent": [({"name": "go", "tenant_id": 1}, denied)],
            "ListEvents": [(asked, denied | empty) for asked in ({}, {"tenant_id": 1})],
            **dict.fromkeys(["RetryRun", "RepeatRun"], (({"run_id": self.cancelled}, hidden),)),
            "SignalRun": [(pending | {"name": "go"}, hidden)],
            **dict.fromkeys(["ListSteps", "ListDependencies"], ((lease(self.held), hidden),)),
            "StoreStep": [(result(self.held, name="step"), hidden)],
            "StartWait": [(lease(self.held, name="wait", kind="STEP_KIND_CHILDREN"), hidden)],
            "AddChild": [(lease(self.held, child={"job_type": "child"}), hidden)],
            "Explain": [(pending, hidden), (job, hidden)],
            "ListRuns": [(asked | {"count_total": True}, empty) for asked in [{}, *searches]],
            "ListFailures": [(asked, empty) for asked in [{}, *filters]],
            **{
                method: [(asked | {"dry_run": dry}, empty) for asked in searches for dry in (1, 0)]
                for method in ("CancelRuns", "RetryRuns")
            },
            **{
                method: [
                    (asked, denied)
                    for asked in ({"job_type": "a"}, {"tenant_id": 0}, {"tenant_id": 1, "key": "k"})
                ]
                for method in ("Pause", "Resume")
            },
            "ListPauses": [({}, empty)],
            "UpdateQueue": [({"name": "theirs", "paused": True}, denied)],
            **dict.fromkeys(["ListQueues", "ListWorkers", "ListApps"], (({}, empty),)),
            # A tenant may share a queue with others, and then gets only its own runs.
            "ReserveRun": [(worker, denied | empty)],
            "Subscribe": [
                (worker, denied | empty),
                ({"worker": {"queues": ["mine"]}, "results": [result(self.held)]}, empty),
            ],
            "ReportResult": [
                ({"results": [result(self.held), result(self.held, "FAILED")]}, empty)
            ],
            "Heartbeat": [({"leases": [lease(self.held, checkpoint=b"forged")]}, empty)],
            "ApplyManifest": [({"manifest": {"name": "their-app"}}, denied)],
            "DeleteApp": [({"name": "their-app"}, hidden)],
            "InvokeCapability": [({"capability": "nobodys"}, hidden)],
        }


@pytest.mark.parametrize("confinement", [{"tenant_id": 0}, {"queues": ["mine"]}])
def test_a_confined_admin_neither_sees_nor_touches_the_records_of_others(
    guarded, holder_of, over_protocol, confinement
):
    victim = Victim(guarded, holder_of("root", "admin"), holder_of("w", "worker", tenant_id=1))
    stranger = over_protocol(holder_of("stranger", "admin", **confinement))
    before = victim.records()
    attempts = victim.attempts()
    assert set(attempts) == set(METHODS), "say here how a new method treats a confined token"

    for method, cases in attempts.items():
        for fields, endings in cases:
            try:
                shown, code = text_format.MessageToString(call(stranger, method, **fields)), "OK"
            except grpc.RpcError as error:
                shown, code = error.details(), error.code().name
            assert code in endings, (method, fields, shown)
            signs = [
                "private",
                "count:",
                "total_size:",
                "held: true",
                "accepted: true",
                "pending:",
                "state: ",
            ]
            assert not [sign for sign in signs if sign in shown], (method, fields, shown)
    assert victim.records() == before


def test_a_tenants_token_makes_and_takes_that_tenants_runs(holder_of):
    root, tenant = holder_of("root", "admin"), holder_of("t", "admin", tenant_id=0)
    root.ApplyManifest(manifest={"name": "app", "provides": ["can"]})
    root.Enqueue(runs=[{"job_type": "work"}, {"job_type": "work", "tenant_id": 1}])
    theirs = root.enqueue(unique_key="u", tenant_id=1)

    assert tenant.upsert().HasField("tenant_id")
    own = {
        tenant.enqueue(unique_key="u"),
        tenant.RunNow(job_name="job").status.id,
        tenant.InvokeCapability(capability="can").status.id,
    }
    assert theirs not in own
    assert (
        own == {run.id for run in tenant.all_runs()} == {r.id for r in root.all_runs(tenant_id=0)}
    )
    stream = tenant.subscribe(queues=["default", "app/app"], capacity=10)
    stream.sync()
    assert {run.id for run in stream.take(3)} == own and stream.runs.empty()


def test_a_token_for_one_queue_reaches_no_other(holder_of):
    root, confined = holder_of("root", "admin"), holder_of("q", "admin", queues=["mine"])
    root.ApplyManifest(manifest={"name": "app", "provides": ["can"]})
    with refused("NOT_FOUND"):
        confined.InvokeCapability(capability="can")
    with refused("PERMISSION_DENIED", "default"):
        confined.enqueue()
    confined.enqueue(queue="mine")
    with refused("PERMISSION_DENIED", "default"):
        confined.reserve(queues=["mine", "default"])
    [parent] = confined.reserve(queues=["mine"])
    with refused("PERMISSION_DENIED", "theirs"):
        confined.enqueue(queue="theirs", parent=lease(parent))
    assert confined.status(confined.enqueue(parent=lease(parent))).queue == "mine"


def test_a_tenant_that_takes_a_deleted_jobs_name_inherits_none_of_its_history(guarded, holder_of):
    first, second = (holder_of(f"t{n}", "admin", tenant_id=n) for n in (1, 2))
    first.upsert(cron_expr="* * * * *", overlap_policy="OVERLAP_POLICY_SKIP")
    guarded.advance(60)
    guarded.advance(60)
    assert first.ListSkips(job_name="job").skips
    first.DeleteJob(job_name="job")

    second.upsert()
    assert [r.job.tenant_id for r in second.ListRevisions(job_name="job").revisions] == [2]
    assert not second.all_runs(job_name="job")
    assert not second.ListSkips(job_name="job").skips


def test_a_unique_key_held_out_of_sight_is_refused_rather_than_called_a_duplicate(holder_of):
    first, second = (holder_of(name, "producer", queues=[name]) for name in ("a", "b"))
    run_id = first.enqueue(queue="a", unique_key="k")
    assert first.enqueue(queue="a", unique_key="k") == run_id
    with refused("ALREADY_EXISTS", "unique_key"):
        second.enqueue(queue="b", unique_key="k")
