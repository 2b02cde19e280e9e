import copy
import dataclasses
import json
import math
import pickle
import uuid
from datetime import datetime

import pytest

from dueline import (
    AlertPolicy,
    Client,
    InvalidArgumentError,
    Job,
    JobBuilder,
    MisfirePolicy,
    RetryPolicy,
    Worker,
)
from dueline.v1 import job_pb2

CHRONON_JOB = """{
  "job_id": "6f1c1b0e-5d0b-4c58-9a55-0d5a4c1e7b21", "job_name": "once", "script_name": "migrate",
  "script_sig_hash": "", "enabled": false, "schedule_kind": "run_once", "cron_expr": null,
  "timezone": null, "run_once_at": "2027-01-02T03:04:05.123456789Z", "partition_hash": null,
  "placement_json": {"gpu": "a100"}, "actor_json": {"user": 9007199254740993},
  "params_json": {"rate": 0.10000000000000000001}, "concurrency": 2, "timeout_ms": null,
  "retry_policy_json": {"max_attempts": 4, "base_delay_ms": 0, "backoff_multiplier": 1.0,
                        "max_delay_ms": 9},
  "misfire_policy_json": {"run_immediately": true, "max_misfire_window_secs": 60},
  "parent_limits_json": {"max_depth": 0}, "current_revision": 3,
  "created_at": "2027-01-01T00:00:00Z", "updated_at": "2027-01-01T01:00:00+01:00"
}"""


def test_a_baseline_job_is_an_enabled_cron_job_with_its_own_id():
    job = Job("nightly", "report")
    assert (job.enabled, job.schedule_kind, job.cron_expr) == (True, "cron", None)
    assert uuid.UUID(job.job_id) != uuid.UUID(Job("nightly", "report").job_id)
    assert job.retry_policy().max_retries == 0
    assert Job.from_json(job.to_json()) == job


def test_enabled_is_sent_only_when_set():
    job = Job("nightly", "report")
    assert not job.to_proto().HasField("enabled")
    assert not JobBuilder("report", "nightly").to_proto().HasField("enabled")
    job.enabled = True
    assert job.to_proto().HasField("enabled")
    paused = JobBuilder("report", "nightly").disabled().to_proto()
    assert paused.HasField("enabled") and not paused.enabled


def sent_enabled(job):
    message = job.to_proto()
    return message.enabled if message.HasField("enabled") else None


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda job: dataclasses.replace(dataclasses.replace(job), priority=1),
        copy.copy,
        copy.deepcopy,
        lambda job: pickle.loads(pickle.dumps(job)),
    ],
)
def test_a_copy_sends_enabled_only_if_it_was_set(duplicate):
    unset = duplicate(Job("a", "b"))
    assert (unset.enabled is True, sent_enabled(unset)) == (True, None)
    assert dataclasses.asdict(unset)["enabled"] is True
    for value in (True, False):
        assigned = duplicate(unset)
        assigned.enabled = value
        for job in (
            assigned,
            Job("a", "b", enabled=value),
            dataclasses.replace(unset, enabled=value),
        ):
            assert sent_enabled(job) is sent_enabled(duplicate(job)) is value


def test_chronons_json_reaches_the_message_with_its_numbers_intact():
    job = Job.from_json(CHRONON_JOB)
    message = job.to_proto()
    assert message.schedule_kind == job_pb2.SCHEDULE_KIND_RUN_ONCE
    assert message.params_json == '{"rate":0.10000000000000000001}'
    assert message.actor_json == '{"user":9007199254740993}'
    assert (message.retry_policy.max_retries, message.retry_policy.base_delay_ms) == (4, 0)
    assert dict(message.placement.labels) == {"gpu": "a100"}
    assert message.parent_limits.HasField("max_depth")
    assert job.misfire_policy() == MisfirePolicy(True, 60)
    assert json.loads(job.to_json())["run_once_at"] == "2027-01-02T03:04:05.123456789Z"
    assert Job.from_proto(message).to_proto() == message


@pytest.mark.parametrize("policy", [None, "x", [], {"max_attempts": "3", "run_immediately": 1}])
def test_a_null_or_invalid_policy_reads_as_the_default(policy):
    job = Job("a", "b", retry_policy_json=policy, misfire_policy_json=policy)
    assert job.retry_policy() == RetryPolicy(max_retries=0)
    assert job.misfire_policy() == MisfirePolicy()


def test_clamping_applies_the_servers_bounds():
    job = Job("a", "b", concurrency=5_000, timeout_ms=-1)
    job.set_retry_policy(RetryPolicy(500, 10**12, math.nan, max_delay_ms=10**12))
    job.clamp_security_bounds()
    assert (job.concurrency, job.timeout_ms) == (1_000, None)
    assert job.retry_policy() == RetryPolicy(100, 86_400_000, 1.0, max_delay_ms=86_400_000)


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: JobBuilder("s").manual().build(), "job_name"),
        (lambda: JobBuilder("s", "j").run_once_at(datetime.fromisoformat("2027-01-01")), "zone"),
        (lambda: JobBuilder("s", "j").overlap_policy("skipp"), "overlap_policy.*buffer_all"),
        (lambda: JobBuilder("s", "j").priority(2**40), "priority"),
        (lambda: JobBuilder("s", "j").params(tags={1}), "params_json.*set"),
        (lambda: JobBuilder("s", "j").retry_policy(RetryPolicy(-1)), "max_retries"),
        (lambda: Job.from_json('{"job_name": "j"}'), "script_name"),
        (lambda: Job.from_json('{"job_name": "j", "script_name": "s", "cron": "x"}'), "cron"),
        (lambda: Job.from_json('{"job_name": "j", "script_name": "s", "enabled": 0}'), "enabled"),
    ],
)
def test_a_bad_definition_names_its_field(make, fault):
    with pytest.raises(InvalidArgumentError, match=fault):
        make().to_proto()


def test_the_signature_hash_covers_only_the_names_of_required_arguments():
    def hash_of(function):
        return Worker().handler(function, name="h").sig_hash

    original = hash_of(lambda ctx, a, b: None)
    assert original == "1eb7c54d52831bbf"  # Stored in users' jobs, so it may never change.
    assert hash_of(lambda context, b, *, a, c=1, **more: None) == original
    assert hash_of(lambda ctx, a, b, c: None) != original
    assert hash_of(lambda ctx, a, b=1: None) != original


def test_a_handler_starts_a_builder_that_can_serve_as_a_template():
    handler = Worker().handler("report")(lambda ctx, region: region)
    template = handler.job_with_params("eu", region="eu").cron("@daily", timezone="Europe/Berlin")
    first, second = template.build(), template.name("us").params({"region": "us"}).build()
    assert (first.script_name, first.script_sig_hash) == ("report", handler.sig_hash)
    assert (first.params_json, second.params_json) == ({"region": "eu"}, {"region": "us"})
    assert first.job_id != second.job_id
    assert handler(None, "ap") == "ap"


def test_a_calendar_and_an_alert_survive_the_server_and_json(live_server, caplog):
    monday = datetime.fromisoformat("2099-01-05T09:00Z")
    fortnightly = JobBuilder("pay", "payroll").cron("@every 14d").anchor_at(monday)
    fortnightly.excluded_dates([monday.date(), "2099-01-19"]).alert(after_failures=2)
    with Client(live_server.address) as client:
        report = JobBuilder("report", "report").cron("@daily")
        assert len(client.sync_jobs(iter([fortnightly, report]), owner="shop").created) == 2
        client.pause_job("report")
        client.sync_jobs([fortnightly], owner="shop")
        client.sync_jobs([fortnightly, report], owner="shop")
        job = Job.from_proto(client.get_job("payroll"))
        assert not client.upsert_job(Job.from_json(job.to_json())).changed
        with pytest.raises(InvalidArgumentError, match=r"jobs\[1\]\.priority"):
            client.sync_jobs([job, report.priority(2**40)], owner="shop")

    assert (job.owner, job.health, job.alert) == ("shop", "ok", AlertPolicy(after_failures=2))
    assert job.next_run_at == datetime.fromisoformat("2099-02-02T09:00Z")
    warnings = [record.getMessage() for record in caplog.records if record.name == "dueline.jobs"]
    assert ["'report' is paused" in text for text in warnings] == [True]
    assert "alert" not in Job("a", "b").to_json()
