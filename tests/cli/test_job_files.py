"""`dueline jobs sync`, `export` and `schema`, and the file that they share."""

import json
import re
import tomllib

import jsonschema
import pytest
import typer

from dueline.v1.job_pb2 import Job
from dueline_cli.job_settings import SETTINGS
from dueline_cli.main import app
from dueline_server.api.protobuf_requests import is_repeated
from tests.support.clock import at
from tests.support.tools import ROOT

EVERY_KEY = """\
owner = "shop"

[jobs.cron]
script = "report"
cron = "@every 14d"
timezone = "Europe/Berlin"
anchor = 2027-01-04T08:00:00Z
start = 2027-02-01T00:00:00.000001Z
end = 2030-01-01T00:00:00Z
exclude = [2027-12-24, 2027-12-25]
jitter = "1m30s"
params = { region = "eu", "a b" = [1, 2.5, { deep = true }] }
queue = "reports"
concurrency = 2
overlap = "buffer-all"
catch-up = 5
misfire-window = "1h"
run-immediately = false
timeout = "2h"
retries = 4
retry-delay = "0s"
retry-multiplier = 1.5
retry-randomization = 0.0
retry-max-delay = "10m"
max-redeliveries = 0
max-children = 0
max-depth = 3
priority = -3
weight = 2
tenant = 0
actor = '"ann"'
region = "eu"
label = { gpu = "yes" }
sig-hash = "abc"
alert-after-failures = 2
alert-no-success-for = "15d"
alert-queue = "ops"
alert = true

[jobs."once.only"]
script = "migrate"
at = 2027-06-01T00:00:00Z
params = '{"n": 1.10, "none": null}'
"""


@pytest.fixture
def sync(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def attempt(text, *flags):
        (tmp_path / "jobs.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli.attempt("jobs", "sync", "jobs.toml", *flags)

    return attempt


def settable_fields(message, prefix=""):
    for field in message.fields:
        inner = field.message_type
        if inner and inner.file.package == "dueline.v1" and not is_repeated(field):
            yield from settable_fields(inner, f"{field.name}.")
        elif field.number < Job.NEXT_RUN_AT_FIELD_NUMBER:
            yield prefix + field.name


def test_every_field_has_an_option_a_key_and_a_place_in_the_manual():
    implied = {"job_name", "schedule_kind", "no_timeout"}
    assert set(settable_fields(Job.DESCRIPTOR)) - implied <= {s.field for s in SETTINGS}
    upsert = typer.main.get_command(app).commands["jobs"].commands["upsert"]
    options = {name for each in upsert.params for name in each.opts + each.secondary_opts}
    manual = (ROOT / "docs/jobs-as-code.md").read_text()
    for setting in SETTINGS:
        assert f"--{setting.key}" in options
        assert re.search(rf"^\| .*`{setting.key}`", manual, re.MULTILINE), setting.key


def test_an_export_is_the_file_that_was_synced_and_fits_the_schema(cli, api, sync):
    assert sync(EVERY_KEY).out.endswith("shop: 2 created\n")
    job = api.GetJob(job_name="cron").job
    assert job.params_json == '{"region":"eu","a b":[1,2.5,{"deep":true}]}'
    assert (job.alert.no_success_for_ms, job.retry_policy.max_delay_ms) == (1_296_000_000, 600_000)
    cli("jobs", "pause", "cron")
    assert cli("jobs", "export") == EVERY_KEY
    assert sync(EVERY_KEY) == (0, "shop: no changes\n", "")

    schema = json.loads(cli("jobs", "schema"))
    document = json.loads(json.dumps(tomllib.loads(EVERY_KEY), default=str))
    jsonschema.validate(document, schema)
    for wrong in ({"corn": "@daily"}, {"timeout": 30}, {"retry_delay": "soon"}, {"overlap": "x"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"owner": "a", "jobs": {"a": {"script": "s", **wrong}}}, schema)


def test_options_and_keys_make_the_same_job(cli, sync):
    sync(EVERY_KEY)
    flags = ["--no-run-immediately", "--alert", "--label", "gpu=yes"]
    flags += ["--exclude", "2027-12-25", "--exclude", "2027-12-24"]
    for key, value in tomllib.loads(EVERY_KEY)["jobs"]["cron"].items():
        if key not in ("run-immediately", "alert", "label", "exclude"):
            text = json.dumps(value, separators=(",", ":")) if key == "params" else value
            flags += [f"--{key}", text]
    assert "unchanged at revision 1" in cli("jobs", "upsert", "cron", *flags)
    shown = cli("jobs", "get", "cron")
    assert "counted from Monday 2027-01-04 (Europe/Berlin), except on 2027-12-24 and" in shown
    assert "after 2 failures or 15d without a success" in shown
    assert len(cli.json("jobs", "list", "--owner", "shop", "--health", "ok")) == 2


def test_syncing_an_export_changes_no_job_whatever_its_text(cli, api, sync):
    nasty = "'\"\\ \x7f\u202e\u2028\U000e0001é\t\n"
    params = [json.dumps({nasty: nasty}, ensure_ascii=False, separators=(",", ":"))]
    params += ['{"a":1e400}', '{"a":1.0,"a":2}', '{"a":"\\ud800"}', f'{{"a":{2**63}}}', " 1\r\n"]
    for n, text in enumerate(params):
        api.upsert(f"a.b \"{n}' \\ \u202e", params_json=text, enabled=n > 0)
    api.upsert("window", misfire_policy={"max_misfire_window_secs": 2**63 - 1})
    api.upsert("eager", misfire_policy={"run_immediately": True}, run_once_at=at("9999-01-01"))
    api.upsert("days", cron_expr="@daily", excluded_dates=[f"2027-02-0{n}" for n in range(1, 9)])
    api.ApplyManifest(manifest={"name": "app"})

    exported = cli.attempt("jobs", "export", "--owner", "shop")
    assert "9 jobs with no owner: a sync will give them to 'shop'" in exported.err
    assert sync(exported.out).out.count('owner: (none) -> "shop"') == 9
    assert [job.current_revision for job in api.ListJobs().jobs] == [1] * 9
    assert sync(cli("jobs", "export")).out == "shop: no changes\n"


def test_an_export_is_of_one_owner(cli, api):
    for owner in ("a", "b"):
        api.SyncJobs(owner=owner, jobs=[{"job_name": f"of-{owner}", "script_name": "work"}])
    api.upsert("loose")
    assert "--owner one of a, b" in cli.refusal("jobs", "export")
    for flags, names in [((), ["of-a"]), (["--unowned"], ["loose", "of-a"])]:
        assert list(tomllib.loads(cli("jobs", "export", "--owner", "a", *flags))["jobs"]) == names


def test_a_dry_run_shows_each_field_that_would_change(api, sync):
    start = 'owner = "shop"\n[jobs.a]\nscript = "s"\n'
    sync(start + 'cron = "@daily"\nretries = 2\nexclude = [2027-05-01]\n[jobs.b]\nscript = "s"')
    before = api.ListJobs()
    edited = 'cron = "0 0 9 ? * mon"\nparams = { n = 1 }\nexclude = [2027-05-02]\npaused = true\n'
    result = sync(start + edited + '[jobs.c]\nscript = "s"\ntimeout = "90s"', "--dry-run")
    assert result.out.splitlines() == [
        "+ c",
        '    script = "s"',
        '    timeout = "1m30s"',
        "~ a",
        '    cron: "@daily" -> "0 0 9 ? * mon"',
        "    exclude: -2027-05-01 +2027-05-02",
        "    params: {} -> { n = 1 }",
        "    retries: 2 -> (none)",
        "    enabled: true -> false",
        "- b",
        "shop: 1 created, 1 updated, 1 retired (dry run)",
    ]
    assert api.ListJobs() == before


def test_each_fault_is_named_with_its_file_job_and_key(api, sync):
    faults = {
        'corn = "@daily"': "corn: unknown key; did you mean cron?",
        'timeout_ms = "1s"': "timeout_ms: unknown key; did you mean timeout?",
        'owner = "x"': "owner: unknown key; it belongs above the first table",
        'at = "+1h"': "at: '+1h' is relative",
        "at = 2027-01-01T09:00:00": "at: '2027-01-01 09:00:00' has no zone",
        "timeout = 30": "timeout: must be a span with its unit",
        "retries = true": "retries: must be a whole number, not true",
        "priority = 9999999999": "priority: is out of range",
        'retry-delay = "1s"\nretry_delay = "2s"': "retry-delay: is given twice",
        "params = { n = nan }": "params: holds inf, nan",
        "params = '{'": "params: is not valid JSON",
        "label = { gpu = true }": "label: must be a table of text",
        'cron = "rate(5 minutes)"': "cron: is in another scheduler's form; write '@every 5m'",
        'cron = "@daily"\nexclude = ["24.12.2027"]': "exclude: '24.12.2027' is not a date",
        'timezone = "Berlin"': "timezone: 'Berlin' is not an IANA time zone",
        'alert-queue = "app/a"': "alert-queue: 'app/a' is under",
    }
    tables = [f'[jobs.j{n}]\nscript = "s"\n{lines}\n' for n, lines in enumerate(faults)]
    result = sync('owner = "shop"\n[jobs.good]\nscript = "s"\n' + "".join(tables))
    assert (result.code, result.out) == (1, "")
    for n, (line, fault) in enumerate(zip(result.err.splitlines(), faults.values(), strict=True)):
        assert line.startswith(f"dueline: jobs.toml: job 'j{n}': {fault}")

    # More than a server's refusal has room for.
    many = "".join(f'[jobs.j{n}]\ncron = "61 * * * *"\n' for n in range(50))
    lines = sync('owner = "shop"\n' + many).err.splitlines()
    assert (len(lines), lines[-2]) == (
        100,
        "dueline: jobs.toml: job 'j49': script: is required, unless the job has a command",
    )
    assert not api.ListJobs().jobs


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("# nothing yet", "is empty"),
        ('[jobs.a]\nscript = "s"', "owner: is required"),
        ('owner = "shop"', "add --allow-empty"),
        ('owner = "shop"\n[job.a]\nscript = "s"', "job: unknown key"),
        ('owner = "shop"\n[[jobs]]\nscript = "s"', "write each job as a table"),
        ('owner = "shop"\n[jobs.a.b]\nscript = "s"', 'needs quotes, as in [jobs."a.b"]'),
        ('owner = "shop"\n[jobs.a]\n[jobs.a]', "(at line 3"),
        ("owner = \u201cshop\u201d", "\\u201cshop"),
        ('owner = "shop"'.encode("utf-16"), "save it as UTF-8"),
        ("a = " + "[" * 5_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_misshapen_says_how(sync, text, fault):
    result = sync(text)
    assert result.code == 1
    assert result.err.startswith("dueline: jobs.toml: ") and fault in result.err


def test_a_file_as_windows_saves_it_or_people_type_it_is_the_same(sync):
    sync(EVERY_KEY)
    typed = EVERY_KEY.replace("retry-delay", "retry_delay").replace("= 4", '= "4"')
    typed = typed.replace("2027-01-04T08:00:00Z", '"2027-01-04 09:00+01:00"')
    typed = typed.replace('{ gpu = "yes" }', '["gpu=yes"]').replace("2027-12-24", '"2027-12-24"')
    assert sync(typed.replace("\n", "\r\n").encode("utf-8-sig")).out == "shop: no changes\n"


def test_cron_shows_anchors_exclusions_and_two_readings_with_or_without_a_server(cli, offline):
    flags = ["--anchor", "2027-01-04T09:00Z", "--after", "2027-01-01T00:00Z", "--count", 2]
    for command in (cli, offline):
        assert command("cron", "@every 14d", *flags, "--exclude", "2027-01-18").splitlines() == [
            "Every 14 days at 09:00, counted from Monday 2027-01-04 (UTC), except on 2027-01-18",
            "  Mon 2027-01-04T09:00:00Z",
            "  Mon 2027-02-01T09:00:00Z",
        ]
        assert "write '0 0 8 1-7 * +SAT'" in command.refusal("cron", "0 0 8 1-7 * SAT")
