"""A file of jobs is refused with its faults, or its jobs come back the same from an export."""

from dueline_cli.job_file import commands, writing
from dueline_cli.job_file.reading import job_faults, read_job_file
from dueline_cli.job_settings import SETTINGS, definition_of
from dueline_cli.output import FileError
from dueline_server.domain.job_sync import checked_job
from tests.fuzz.support import as_standard_input

_HEAD = 'owner="o"\n[jobs.j]\nscript="s"\n'
SEEDS = [
    text.encode()
    for text in [
        _HEAD + 'cron="0 3 * * *"\ntimezone="Europe/Berlin"\nexclude=[2027-12-24]\njitter="1m"',
        _HEAD + 'cron="@every 2d"\nstart=2027-01-31T09:00:00Z\nend="2030-01-01T00:00Z"',
        _HEAD + 'at=2027-01-31T09:00:00.5+01:00\nparams={a=[1,2.5,"\\u202e"],b=09:00:00}',
        _HEAD + 'on-event="e"\ntag={a="b"}\nlabel="g=1"\nrate-limit=["k=5/m,cost=2"]',
        _HEAD + 'retries=2\nretry-delay="1s"\nretry-multiplier=1.5\ntimeout=0\ntenant=7\nactor=1',
        _HEAD + 'cron="@daily"\nmisfire-window="1h"\nrun-immediately=false\noverlap="skip"',
        _HEAD + 'alert-after-failures=2\nalert-on-output=true\nweight="3"\npaused=true',
        'owner="o"\n[defaults]\nenv={A=1}\nqueue="q"\n[jobs."a.b"]\ncommand="c"\nenv={B="b"}',
        _HEAD + "crn=1\n[other]",
    ]
]
KEYS = [*(setting.key for setting in SETTINGS), *commands.MEANINGS]
_VALUES = ["0", "-1", "true", '""', "[]", "{}", "inf", "nan", "1e30", "9" * 19, '"9999999999999d"']
WORDS = [*(f"\n{key}={value}\n" for key in KEYS for value in _VALUES), "0001-01-01", "\\u0000"]


def check(data):
    try:
        file = read(data)
    except FileError as refusal:
        assert refusal.faults
        return False
    if job_faults(file):
        return False
    stored = stored_jobs(file)
    exported = read(writing.job_file(file.owner, stored).encode())
    assert list(map(definition_of, stored_jobs(exported))) == list(map(definition_of, stored))
    return True


def read(data):
    with as_standard_input(data):
        return read_job_file("-")


def stored_jobs(file):
    return [checked_job(job).definition for job in file.jobs]
