"""Bad input is refused with its field and its cause, and stores nothing."""

import json
import uuid

from google.rpc import error_details_pb2
from grpc_status import rpc_status

from tests.support.calls import refused

MIB = 1024 * 1024
RUN_ID = str(uuid.uuid4())

BAD_JOBS = [
    ({"job_name": ""}, "job_name: is required"),
    ({"job_name": "n" * 201}, "job_name: has 201 characters; the limit is 200"),
    ({"job_name": "a\0b"}, "job_name: contains the control character U+0000"),
    ({"script_name": " "}, "script_name: is required"),
    ({"job_id": "7"}, "job_id: '7' is not a UUID"),
    ({"cron_expr": "61 * * * *"}, "cron_expr: "),
    ({"cron_expr": "1," * 500 + "1 * * * *"}, "1,000"),
    ({"cron_expr": "@daily", "timezone": "Europe/Berlim"}, "Europe/Berlin"),
    ({"schedule_kind": "SCHEDULE_KIND_CRON"}, "cron_expr: is required"),
    ({"schedule_kind": 9}, "schedule_kind: 9 is not"),
    ({"overlap_policy": 9}, "overlap_policy: 9 is not"),
    ({"cron_expr": "@daily", "run_once_at": {"seconds": 1}}, "run_once_at: cannot be set"),
    ({"run_once_at": {"seconds": 2**60}}, "run_once_at: is not a time"),
    ({"params_json": "{'a': 1}"}, "params_json: is not valid JSON"),
    ({"params_json": '{"a": NaN}'}, "NaN is not a JSON value"),
    ({"params_json": "[" * 65 + "]" * 65}, "limit of 64 levels"),
    ({"params_json": "[" * 100_000}, "limit of 64 levels"),
    ({"params_json": json.dumps("x" * MIB)}, "the limit is 1 MiB"),
    ({"actor_json": json.dumps("x" * 65_536)}, "the limit is 64 KiB"),
    ({"weight": 65_536}, "weight: is 65,536; the limit is 65,535"),
    ({"jitter_ms": -1}, "jitter_ms: is -1"),
    ({"pool": "app/meter"}, "pool: 'app/meter' is under 'app/'"),
    ({"placement": {"labels": {"": "x"}}}, "placement.labels key: is required"),
]
BAD_RUNS = [
    ({"job_type": ""}, "job_type: is required"),
    ({"id": "nope"}, "id: 'nope' is not a UUID"),
    ({"data": "x" * (MIB + 1)}, "data: is 1,048,577 bytes; the limit is 1 MiB"),
    ({"binary_data": b"x" * (MIB + 1)}, "binary_data: is 1,048,577 bytes"),
    ({"queue": "app/meter"}, "queue: 'app/meter' is under"),
    ({"weight": -1}, "weight: is -1"),
    ({"delay_ms": -1}, "delay_ms: is -1"),
    ({"delay_ms": 2**62}, "delay_ms: "),
    ({"delay_ms": 1, "run_at": {"seconds": 1}}, "delay_ms: cannot be given together"),
    ({"run_at": {"nanos": -1}}, "run_at: is not a time"),
    ({"timeout_ms": 86_400_001}, "timeout_ms: is 86,400,001; the limit is 86,400,000"),
    ({"retry_policy": {"max_retries": 101}}, "retry_policy.max_retries: is 101"),
    ({"retry_policy": {"backoff_multiplier": float("nan")}}, "retry_policy.backoff_multiplier: "),
    ({"concurrency_limit": 2}, "concurrency_limit: needs a concurrency_key"),
    ({"unique_key": "a\nb"}, "unique_key: contains"),
    ({"actor_json": "me"}, "actor_json: is not valid JSON"),
    ({"parent": {}}, "parent.run_id: is required"),
]
BAD_REQUESTS = [
    ("UpsertJob", {}, "job: is required"),
    ("GetJob", {}, "job_name: is required"),
    ("GetRun", {"run_id": "x"}, "run_id: 'x' is not a UUID"),
    ("GetRun", {"run_id": RUN_ID, "wait_ms": -1}, "wait_ms: is -1"),
    ("ListJobs", {"page_size": -1}, "page_size: is -1"),
    ("ListJobs", {"page_token": "é"}, "page_token: is not"),
    ("ListRuns", {"page_token": "TGlzdEpvYnM6YQ=="}, "page_token: is not"),
    ("ListRuns", {"queue": "\0"}, "queue: contains"),
    ("ClaimDue", {"partitions": [64]}, "partitions: is 64"),
    ("ReserveRun", {"worker": {"lease_ms": 999}}, "worker.lease_ms: is 999"),
    ("ReserveRun", {"worker": {"capacity": -1}}, "worker.capacity: is -1"),
    ("Enqueue", {"runs": [{"job_type": "t"}] * 10_001}, "runs: has 10,001 items"),
    ("Enqueue", {"runs": [{"job_type": "t", "data": "x" * MIB}] * 17}, "the limit is 16 MiB"),
    ("ReportResult", {"results": [{}] * 10_001}, "results: has 10,001 items"),
    ("Heartbeat", {"leases": [{"run_id": RUN_ID, "checkpoint": b"x" * (MIB + 1)}]}, "leases[0]."),
    ("CancelRuns", {"dry_run": True}, "give at least one"),
    ("UpdateQueue", {"name": "q", "rate_limit": {"runs": 1}}, "rate_limit.per_ms: is 0"),
    ("Explain", {}, "either run_id or job_name"),
]


def test_bad_requests_name_the_field_and_the_cause_and_store_nothing(api):
    for fields, message in BAD_JOBS:
        with refused("INVALID_ARGUMENT", "job.", message):
            api.upsert(**fields)
    for fields, message in BAD_RUNS:
        with refused("INVALID_ARGUMENT", f"runs[1].{message}"):
            api.Enqueue(runs=[{"job_type": "fine"}, {"job_type": "t", **fields}])
    for method, fields, message in BAD_REQUESTS:
        with refused("INVALID_ARGUMENT", message):
            getattr(api, method)(**fields)
    assert not (api.ListJobs().jobs or api.ListRuns().runs or api.ListQueues().queues)


def test_independent_items_are_refused_one_by_one(api):
    runs = [{"job_type": "t", **fields} for fields, _ in BAD_RUNS] + [{"job_type": "fine"}]
    *bad, good = api.Enqueue(runs=runs, independent=True).runs
    for answer, (_, message) in zip(bad, BAD_RUNS, strict=True):
        assert (answer.id, answer.error_code, message in answer.error) == ("", 3, True)
    assert [run.id for run in api.all_runs()] == [good.id]


def test_many_faults_fit_the_trailers_and_come_with_details(api):
    for bad_id in ("x", "\U0001f600" * 500):
        with refused("INVALID_ARGUMENT", "runs[0].id") as caught:
            api.Enqueue(runs=[{"job_type": "t", "id": bad_id}] * 1_000)
        error, details = caught.value, error_details_pb2.BadRequest()
        status = rpc_status.from_call(error)
        status.details[0].Unpack(details)
        assert details.field_violations[0].field == "runs[0].id"
        assert error.details().endswith(f"and {1_000 - len(details.field_violations)} more")
        assert len(error.details().encode()) + status.ByteSize() < 4_096


def test_bytes_that_are_not_a_request_are_bad_input(api):
    get_job = api.channel.unary_unary("/dueline.v1.SchedulerService/GetJob")
    with refused("INVALID_ARGUMENT", "UTF-8"):
        get_job(b"\x0a\x02\xff\xfe")


def test_text_that_looks_like_sql_or_an_array_stays_text(api):
    names = [
        "'; DROP TABLE jobs; --",
        '{"a",NULL}',
        "NULL",
        "None",
        "a\\",
        '"',
        "%s :now ?",
        "é 😀",
    ]
    params = ' {"n": 123456789012345678901234567890, "z": "\\u0000", "f": 1.10} '
    runs = [
        {"job_type": n, "queue": n, "unique_key": n, "concurrency_key": n, "data": n + "\0"}
        for n in names
    ]
    api.Enqueue(runs=runs)
    for name in names:
        assert api.upsert(name, params_json=params).params_json == params
        assert [job.job_name for job in api.ListJobs(name_prefix=name).jobs] == [name]
        [run] = api.reserve(9, worker_id=name, queues=[name])
        assert (run.job_type, run.data) == (name, name + "\0")
        api.report(run, "FAILED_PERMANENTLY", info=name + "\0")
        [status] = api.ListRuns(concurrency_key=name).runs
        [ended] = status.run_info
        assert (status.unique_key, ended.worker_id, ended.info) == (name, name, name + "\0")


def test_an_id_is_the_same_however_it_is_typed(api):
    assert api.enqueue(id=f" {RUN_ID.upper()} ") == RUN_ID
    assert api.status(RUN_ID.replace("-", "")).id == RUN_ID
