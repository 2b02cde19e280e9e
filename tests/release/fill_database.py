"""Has the last release store a little of everything, and records what it then answers.

It runs on the release's own code and test helpers; see `make_databases.py`.
"""

import json
import os
import sys
import traceback
import uuid
from pathlib import Path

import sleeping_workflows
from google.protobuf.json_format import MessageToDict, ParseDict

from dueline.v1 import service_pb2
from dueline_server.engine.maintenance.cascades import Cascades
from dueline_server.store import tokens
from dueline_server.store.cluster import presence
from dueline_server.store.opening import open_database
from dueline_server.web.history import History
from tests.support.calls import Api, lease
from tests.support.clock import ManualClock, at
from tests.support.rows import execute
from tests.support.servers import Server, create_token

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
NO_RETRIES = {"max_retries": 0}


def store_tokens(db):
    secrets = {
        "ops": create_token(db, "ops", "admin"),
        "reader": create_token(db, "reader", "viewer"),
        "shop": create_token(db, "shop", "producer", tenant_id=7),
        "mailer": create_token(db, "mailer", "worker", queues=["mail", "fair"]),
        "revoked": create_token(db, "revoked", "admin"),
    }
    database = open_database(db)
    with database.write() as tx:
        tokens.revoke(tx, "revoked")
    database.close()
    return secrets


def store_jobs(server, api):
    cron = {"schedule_kind": "SCHEDULE_KIND_CRON", "cron_expr": "* * * * *"}
    once = {"schedule_kind": "SCHEDULE_KIND_RUN_ONCE"}
    manual = {"schedule_kind": "SCHEDULE_KIND_MANUAL"}
    nightly = cron | {
        "cron_expr": "0 3 * * *",
        "timezone": "Europe/Berlin",
        "script_sig_hash": "abc123",
        "start_at": at("2026-12-01 00:00:00"),
        "end_at": at("2030-01-01 00:00:00"),
        "pool": "reports",
        "region": "eu",
        "placement": {"labels": {"disk": "ssd"}},
        "actor_json": '{"user": "zoë"}',
        "concurrency": 2,
        "overlap_policy": "OVERLAP_POLICY_BUFFER_ALL",
        "timeout_ms": 90_000,
        "retry_policy": {"max_retries": 5, "base_delay_ms": 1_500, "backoff_multiplier": 3},
        "misfire_policy": {"max_misfire_window_secs": 600, "max_catch_up": 3},
        "parent_limits": {"max_children": 4, "max_depth": 2},
        "priority": -3,
        "weight": 2,
        "tenant_id": 7,
    }
    for edition in range(3):
        api.upsert("nightly", "report", params_json=f'{{"edition":  {edition}}}', **nightly)
    api.Backfill(job_name="nightly", start=at("2026-12-29 00:00:00"), end=server.clock.now)
    api.upsert("jittered", pool="jittered", **cron | {"cron_expr": "@daily", "jitter_ms": 60_000})
    api.upsert("overlapping", pool="overlapping", overlap_policy="OVERLAP_POLICY_SKIP", **cron)
    api.upsert("paused", pool="paused", **cron)
    api.upsert("once", pool="once", run_once_at=at("2027-01-01 00:00:30"), **once)
    api.upsert("later", pool="later", run_once_at=at("2027-01-01 02:00:00"), **once)
    api.upsert("manual", pool="manual", **manual)
    api.upsert("deleted", pool="deleted", **manual)
    for name in ("manual", "deleted"):
        api.RunNow(job_name=name, traceparent=TRACEPARENT)
        api.report(api.reserve(queues=[name])[0], info="ran")
    api.DeleteJob(job_name="deleted")

    api.PauseJob(job_name="paused")
    for _ in range(3):
        server.advance(60)
    api.ResumeJob(job_name="paused")
    api.PauseJob(job_name="paused")
    api.report(api.reserve(queues=["once"])[0])
    api.upsert("misfired", pool="misfired", **cron)

    schedule = {"id": "sample", "cron": "0 0 * * * *", "capability": "meter.sample"}
    provides = ["meter.sample", "meter.export"]
    api.ApplyManifest(manifest={"name": "meter", "provides": provides, "schedules": [schedule]})
    api.InvokeCapability(capability="meter.export", payload_json='{"unit": "GiB"}')


def store_runs(server, api):
    """Returns the runs that the test goes on with: ids by name, and leases by name."""
    ids, leases = {}, {}

    def add(name, queue=None, **fields):
        ids[name] = api.enqueue(queue=queue or name, **fields)

    def start(name, queue=None, **fields):
        add(name, queue, **fields)
        [run] = api.reserve(queues=[queue or name], worker_id=f"for-{name}")
        assert run.id == ids[name]
        return run

    text = "\ufeffnaïve 'quoted' \\ 日本語\n"
    api.report(start("succeeded", data=text, traceparent=TRACEPARENT), info=text)
    api.report(start("binary", binary_data=bytes(range(256)), tenant_id=-(2**63)))
    api.report(start("failed", retry_policy=NO_RETRIES), "FAILED", info="no luck")
    api.report(start("permanent"), "FAILED_PERMANENTLY", info="never")
    start("timed-out", timeout_ms=1_000, retry_policy=NO_RETRIES)
    start("lost-twice")
    server.advance(600)
    api.reserve(queues=["lost-twice"])
    server.advance(600)

    add("cancelled")
    api.CancelRun(run_id=ids["cancelled"])
    backoff = {"base_delay_ms": 600_000, "backoff_randomization": 0}
    api.report(start("backing-off", retry_policy=backoff), "FAILED", info="first")
    snoozed = start("snoozed")
    api.heartbeat(snoozed, checkpoint=b"\x00half")
    api.report(snoozed, "RELEASED", delay_ms=600_000)
    add("delayed", delay_ms=600_000)
    for name, priority in (("second", 0), ("third", 0), ("first", 5)):
        add(name, "ordered", priority=priority)
    add("unique", unique_key="clé", tenant_id=7)
    add("placed", region="eu", placement={"labels": {"gpu": "a100"}}, weight=3)

    leases["running"] = lease(running := start("running"))
    api.heartbeat(running, checkpoint=b"\xffstep 2")
    leases["stopping"] = lease(start("stopping"))
    api.CancelRun(run_id=ids["stopping"])
    leases["parent"] = lease(start("parent", actor_json='{"user": 1}', tenant_id=7))
    for name in ("child", "sibling"):
        add(name, "children", parent=leases["parent"])
    child = api.reserve(queues=["children"])[0]
    add("grandchild", "children", parent=lease(child))
    api.report(child)

    key = {"concurrency_key": "example.com", "concurrency_limit": 2}
    leases["key-holder"] = lease(start("key-holder", "keyed", **key))
    start("other-key-holder", "keyed", **key)
    add("blocked", "keyed", **key)
    add("also-blocked", "keyed", **key)
    api.UpdateQueue(name="limited", concurrency_limit=1)
    leases["limit-holder"] = lease(start("limit-holder", "limited"))
    add("over-limit", "limited")
    api.UpdateQueue(name="rated", rate_limit={"runs": 2, "per_ms": 600_000})
    for name in ("rated-1", "rated-2"):
        api.report(start(name, "rated"))
    add("over-rate", "rated")
    api.UpdateQueue(name="mail", paused=True)
    add("held-back", "mail")
    api.UpdateQueue(name="fair", fair_tenants=True)
    for number, tenant_id in enumerate((1, 1, 1, 2)):
        add(f"fair-{number}", "fair", tenant_id=tenant_id)
    api.subscribe(worker_id="streamer", queues=["idle"], labels={"os": "linux"}, capacity=4)
    return ids, leases


def store_later_features(api):
    """Fills the tables that the oldest schema lacks. Returns the runs' ids by name."""
    ids = {"large": api.enqueue(queue="large", data="large " * 600), "absorbed": str(uuid.uuid4())}
    debounced = {"queue": "debounced", "debounce": {"key": "search", "wait_ms": 600_000}}
    ids["debounced"] = api.enqueue(data="first", **debounced)
    api.enqueue(id=ids["absorbed"], data="second", **debounced)
    ids["logged"] = api.enqueue(queue="logged")
    api.report(*api.reserve(queues=["logged"]), output={"log": "naïve\n".encode()})
    yearly = {"job_name": "owned", "script_name": "work", "cron_expr": "@yearly"}
    api.SyncJobs(owner="shop", jobs=[yearly | {"schedule_kind": "SCHEDULE_KIND_CRON"}])
    return ids


def leave_a_cancel_unfinished(api):
    """One transaction takes a cancel 40 runs down a chain, and the loop for the rest never runs."""
    Cascades._carry_on = lambda self, tx: False
    chain = [api.enqueue(queue="chain")]
    for _ in range(42):
        chain.append(api.enqueue(queue="chain", after=chain[-1:]))
    api.CancelRun(run_id=chain[0])


def questions(api, notes):
    yield "GetRunLog", {"run_id": notes["runs"]["logged"]}
    for run_id in notes["workflows"].values():
        yield from ((method, {"run_id": run_id}) for method in ("ListSteps", "ListDependencies"))
    yield from ((method, {}) for method in ("ListJobs", "ListApps", "ListQueues", "ListWorkers"))
    for name in [job.job_name for job in api.ListJobs().jobs] + ["deleted"]:
        yield from ((method, {"job_name": name}) for method in ("ListRevisions", "ListSkips"))
    yield "ListRuns", {"page_size": 1_000}
    parent = api.ListRuns(queue="parent").runs[0]
    for narrowed in (
        {"job_name": "nightly"},
        {"state": "JOB_STATE_FAILED"},
        {"tenant_id": 1},
        {"concurrency_key": "example.com"},
        {"parent_run_id": parent.id},
    ):
        yield "ListRuns", narrowed


def fields_by_message():
    files = [service_pb2.DESCRIPTOR, *service_pb2.DESCRIPTOR.dependencies]
    messages = (message for file in files for message in file.message_types_by_name.values())
    return {message.name: " ".join(message.fields_by_name) for message in messages}


def short_frame(stack, frame):
    """Stored tracebacks should not name the folders of the machine that wrote them."""
    return f'  File "{Path(frame.filename).name}", line {frame.lineno}, in {frame.name}\n'


def fill(db, notes):
    traceback.StackSummary.format_frame_summary = short_frame
    secrets = store_tokens(db)
    server = Server(db, clock=ManualClock(), auth=True)
    api = Api(server.address, secrets["ops"])
    store_jobs(server, api)
    ids, leases = store_runs(server, api)
    is_postgres = db.startswith("postgres")
    servers = [server]
    if is_postgres:
        # Servers write to `ready_feed` only when they have a peer.
        servers.append(Server(db, clock=server.clock, auth=True))
    for each in reversed(servers):
        each.publish_workers()
    ids |= store_later_features(api)
    workflows = sleeping_workflows.put_to_sleep(server, secrets["ops"])
    leave_a_cancel_unfinished(api)
    server.advance(0)
    server.run(History(server.engine.storage).sample())

    # As if killed, the servers leave their rows behind.
    presence.forget_servers = lambda tx, server_ids: None
    for each in servers:
        each.stop()
    if is_postgres:
        options = json.dumps({"queue": "from-sql"})
        [(run_id,)] = execute(db, "SELECT dueline.enqueue('work', '{}', ?::jsonb)", options)
        ids["from-sql"] = str(run_id)
    now = server.clock.now.replace(tzinfo=None).isoformat()
    found = {"now": now, "tokens": secrets, "runs": ids, "leases": leases, "workflows": workflows}
    notes.write_text(json.dumps(found | {"effects_before": sleeping_workflows.effects}))
    # One handler is still running, and a clean exit would hand its run back.
    os._exit(0)


def record(db, notes):
    """A new server on the database answers and wakes the workflows, as today's will."""
    found = json.loads(notes.read_text())
    server = Server(db, clock=ManualClock(found["now"]), auth=True)
    api = Api(server.address, found["tokens"]["ops"])
    server.advance(0)
    found["answers"] = []
    for method, fields in questions(api, found):
        request = ParseDict(fields, getattr(service_pb2, f"{method}Request")())
        response = getattr(api.stub, method)(request, metadata=api.metadata)
        answer = MessageToDict(response, preserving_proto_field_name=True)
        found["answers"].append({"method": method, "request": fields, "response": answer})
    found["fields"] = fields_by_message()
    found["endings"] = sleeping_workflows.wake(server, found["tokens"]["ops"], found["workflows"])
    server.stop()
    notes.write_text(json.dumps(found, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    {"fill": fill, "record": record}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
