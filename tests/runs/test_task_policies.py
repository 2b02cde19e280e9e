"""A run takes its task's retry policy and timeout, wherever it names none of its own."""

import pytest

from tests.support.calls import refused

CHARGE = {"retry_policy": {"max_retries": 0, "max_redeliveries": 0}, "timeout_ms": 5_000}
TASKS = {"work": CHARGE}


def test_a_run_enqueued_by_name_is_not_retried_if_its_task_says_so(api):
    run_id = api.enqueue()
    [run] = api.reserve(tasks=TASKS)
    assert (run.max_retries, run.timeout_ms) == (0, 5_000)
    api.report(run, "FAILED")
    status = api.status(run_id)
    assert (api.state(run_id), status.max_retries, status.timeout_ms) == ("FAILED", 0, 5_000)


def test_the_server_enforces_the_tasks_timeout_and_redeliveries(server, api):
    slow = api.enqueue()
    api.reserve(tasks=TASKS)
    lost = api.enqueue()
    api.reserve(tasks=TASKS, lease_ms=1_000)
    server.advance(6)
    assert (api.state(slow), api.outcomes(slow)) == ("FAILED", ["TIMED_OUT"])
    assert (api.state(lost), api.outcomes(lost)) == ("FAILED", ["LOST"])


def test_each_field_that_a_run_names_wins_even_at_its_default(api):
    named = [
        ({"retry_policy": {"max_retries": 3}}, (3, 5_000)),
        ({"retry_policy": {"base_delay_ms": 1}}, (0, 5_000)),
        ({"timeout_ms": 9}, (0, 9)),
        ({"no_timeout": True}, (0, 0)),
        ({"job_type": "other"}, (3, 0)),
    ]
    wanted = {api.enqueue(**fields): policy for fields, policy in named}
    runs = api.reserve(len(named), tasks=TASKS)
    assert {run.id: (run.max_retries, run.timeout_ms) for run in runs} == wanted


def test_a_jobs_runs_take_what_the_job_leaves_unset(api):
    tasks = {"work": {"retry_policy": {"max_retries": 7}, "timeout_ms": 5_000}}
    plain = api.upsert("plain")
    assert not plain.HasField("retry_policy")
    api.upsert("own", retry_policy={"max_retries": 0}, no_timeout=True)
    for name in ("plain", "own"):
        # What is read back means the same when it is saved again.
        assert api.UpsertJob(job=api.GetJob(job_name=name).job).job.current_revision == 1
        api.RunNow(job_name=name)
    policies = {r.job_name: (r.max_retries, r.timeout_ms) for r in api.reserve(2, tasks=tasks)}
    assert policies == {"plain": (7, 5_000), "own": (0, 0)}


def test_a_child_takes_the_policy_of_its_own_task(api):
    api.enqueue("parent", retry_policy={"max_retries": 9}, timeout_ms=60_000)
    [parent] = api.reserve()
    api.enqueue(parent={"run_id": parent.id, "lease_token": parent.lease_token})
    [child] = api.reserve(tasks=TASKS)
    assert (child.max_retries, child.timeout_ms) == (0, 5_000)


def test_a_retry_takes_the_policy_of_the_code_that_runs_it(api):
    run_id = api.enqueue()
    api.report(api.reserve(tasks=TASKS)[0], "FAILED")
    api.RetryRun(run_id=run_id)
    [run] = api.reserve(tasks={"work": {"timeout_ms": 8_000}})
    assert run.timeout_ms == 8_000


def test_a_run_that_its_task_makes_at_most_once_is_not_sent_ahead(api):
    for _ in range(3):
        api.enqueue()
    stream = api.subscribe(capacity=1, prefetch=5, tasks=TASKS)
    stream.sync()
    assert stream.runs.qsize() == 1


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"timeout_ms": -1}, "worker.tasks['work'].timeout_ms"),
        ({"retry_policy": {"max_retries": 101}}, "worker.tasks['work'].retry_policy.max_retries"),
    ],
)
def test_a_declaration_out_of_range_is_refused(sqlite_db, start_server, task, cause):
    with refused("INVALID_ARGUMENT", cause):
        start_server(sqlite_db).api.reserve(tasks={"work": task})


def test_a_timeout_and_no_timeout_are_refused_together(api):
    for call in (api.enqueue, api.upsert):
        with refused("INVALID_ARGUMENT", "no_timeout: cannot be given together with timeout_ms"):
            call(no_timeout=True, timeout_ms=1)
