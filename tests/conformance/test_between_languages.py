"""What one language writes, the others read unchanged."""

import json

from tests.conformance.languages import LANGUAGES, enqueue, result_of

TEXT = '\ufeffé 😀 \u2028 中文 \0 <&> "\\ \U0010ffff'
BODIES = [
    (TEXT.encode(), False, None),
    (b"", False, 0),
    (bytes(range(256)), True, 2**63 - 1),
    (b"", True, -(2**63)),
]


def test_data_results_and_tenants_cross_unchanged(api, language, start_worker):
    for each in LANGUAGES:
        start_worker(each)
    for reader in LANGUAGES:
        for number in (2**53 + 1, -(2**63), 2**63 - 1):
            sent = {"text": TEXT, "number": number}
            assert (
                result_of(api, enqueue(api, language, "relay", {"queue": reader, **sent})) == sent
            )
        for data, binary, tenant in BODIES:
            tenant_id = None if tenant is None else str(tenant)
            sent = {"hex": data.hex(), "binary": binary, "tenant_id": tenant_id}
            order = {"queue": reader, "job_type": "inspect", **sent}
            produced = result_of(api, enqueue(api, language, "produce", order))["id"]
            assert result_of(api, produced) == {**sent, "actor": None}

    actor = {"user": 2**63 - 1, "name": TEXT}
    run_id = enqueue(api, language, "inspect", actor_json=json.dumps(actor))
    assert result_of(api, run_id)["actor"] == actor


def test_another_language_resumes_a_checkpoint_and_adds_no_child_twice(api, language, start_worker):
    successor = LANGUAGES[LANGUAGES.index(language) - 1]
    progress = {"hex": bytes(range(256)).hex()}
    resumable = enqueue(api, "shared", "checkpoint", progress)
    parent = enqueue(api, "shared", "parent", {"hold": True}, tenant_id=7)
    first = start_worker(language, queue="shared")
    first.await_line("started", resumable)
    first.await_line("started", parent)
    assert first.stop() == 0

    second = start_worker(successor, queue="shared")
    assert result_of(api, resumable) == progress
    assert [ended.worker_id for ended in api.status(resumable).run_info] == [first.id, second.id]
    children = result_of(api, parent)["children"]
    assert [(run.id, run.tenant_id) for run in api.all_runs(parent_run_id=parent)] == [
        (child, 7) for child in children
    ]
    assert [result_of(api, child)["number"] for child in children] == [1, 2, 3]
