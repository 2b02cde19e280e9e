import json

import pytest

from dueline import AppManifest, AppScheduleManifest, ManifestError, load_manifest
from dueline.v1 import job_pb2

METER = """{"name": "meter", "entrypoint": "./meter.py", "auto_start": "Lazy", "version": "1.0",
 "provides": {"meter.sample": {"description": "Zählerstand"}},
 "capabilities": {"provides": ["meter.export", "meter.sample"]},
 "schedules": [
  {"id": "sample", "cron": "0 */15 * * * *", "capability": "meter.sample",
   "payload": {"exact": [1.10, 1e400, 12345678901234567890123]}},
  {"id": "export", "cron": " 0 0 3 ? * MON#2 ", "capability": "meter.export", "timeout_ms": 6e4,
   "overlap_policy": "Buffer-All", "retry_policy": {"max_retries": 2.0}}]}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "manifest.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_manifest_reads_the_same_however_it_was_saved(path, encoding):
    path.write_text(METER, encoding, newline="\r\n")
    manifest = load_manifest(path)
    assert (manifest.entrypoint, manifest.auto_start) == ("./meter.py", "lazy")
    assert manifest.provides == ["meter.sample", "meter.export"]
    assert manifest.schedules[1].effective_payload() == {}
    sample, export = manifest.to_proto().schedules
    assert sample.payload_json == '{"exact":[1.10,1e400,12345678901234567890123]}'
    assert export.overlap_policy == job_pb2.OVERLAP_POLICY_BUFFER_ALL
    assert (export.timeout_ms, export.retry_policy.max_retries) == (60_000, 2)


def test_every_fault_is_named_with_its_file_and_schedule(path):
    good = {"cron": "* * * * * *", "capability": "c"}
    schedules = [
        good | {"id": "five", "cron": "0 3 * * *"},
        good | {"id": "stray", "cron": "* * * * * ;"},
        good | {"id": "typo", "paylod": {}},
        good | {"id": "list", "payload": [1]},
        good | {"id": "foreign", "capability": "d"},
        good | {"id": "policy", "overlap_policy": "queue", "retry_policy": {"retries": 1}},
        good | {"id": "five"},
        good | {"id": 8},
    ]
    path.write_text(json.dumps({"name": "../x", "provides": ["c"], "schedules": schedules}))
    with pytest.raises(ManifestError) as refusal:
        load_manifest(path)
    expected = [
        "schedule 'typo': 'paylod': unknown key; did you mean 'payload'?",
        "schedule 'list': payload: must be an object",
        "schedule 'policy': retry_policy.'retries': unknown key; did you mean 'max_retries'?",
        "schedules[7]: id: must be a string",
        "name: '../x' must start",
        "schedule 'five': id: is used 2 times",
        "schedule 'five': cron: needs six fields",
        "schedule 'stray': cron: ';' is not allowed",
        "schedule 'foreign': capability: this app does not provide 'd'",
        "schedule 'policy': overlap_policy: 'queue' is not one of",
    ]
    for line, start in zip(str(refusal.value).splitlines(), expected, strict=True):
        assert line.startswith(f"{path}: {start}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"name": "a", "name": "b"}', "'name' appears twice"),
        (b'{"name": "a", "x": NaN}', "NaN"),
        (b'{"name": "a",\n}', "comma"),
        (b'// mine\n{"name": "a"}', "comments"),
        (b'{"name": "\xe4"}', "UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "object"),
        (b"", "empty"),
        (None, "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_with_the_cause(path, content, cause):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ManifestError) as refusal:
        load_manifest(path)
    assert cause in refusal.value.faults[0]


def test_a_manifest_made_in_code_is_checked_alike():
    manifest = AppManifest("app", ["c"], [AppScheduleManifest("", "@daily", "c")])
    with pytest.raises(ManifestError) as refusal:
        manifest.validate()
    assert [fault.split(": ")[1] for fault in refusal.value.faults] == ["id", "cron"]


@pytest.mark.parametrize(
    ("key", "mistaken", "advice"),
    [
        ("schedules", "Schedules", "did you mean 'schedules'?"),
        ("schedules", "schedule", "did you mean 'schedules'?"),
        ("schedules", "crons", "belong under 'schedules'"),
        ("auto_start", "autoStart", "did you mean 'auto_start'?"),
        ("entrypoint", "entry_point", "did you mean 'entrypoint'?"),
    ],
)
def test_a_mistaken_key_is_not_taken_for_one_of_the_apps_own(path, key, mistaken, advice):
    path.write_text(METER.replace(f'"{key}"', f'"{mistaken}"'), "utf-8")
    with pytest.raises(ManifestError) as refusal:
        load_manifest(path)
    [fault] = refusal.value.faults
    assert fault.startswith(f"{mistaken!r}: unknown key") and fault.endswith(advice)


@pytest.mark.parametrize("word", ["auto.", "automatic", "\uff41\uff55\uff54\uff4f", "ture"])
def test_a_near_miss_for_auto_is_not_taken_for_lazy(path, word):
    path.write_text(METER.replace("Lazy", word), "utf-8")
    with pytest.raises(ManifestError, match='write "auto" for its own worker'):
        load_manifest(path)
